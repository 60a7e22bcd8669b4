"""A plan's work, memory and disk, counted from its programs' shapes. Nothing is compiled or run."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax

from omada_jax.reports.terminal import as_text
from omada_jax.runs.estimates import tpu_check
from omada_jax.runs.phases import PHASES
from omada_jax.runs.phases.phase import Work
from omada_jax.runs.plan import Plan
from omada_jax.runtime import devices, host, topology
from omada_jax.storage.checkpoints import KEPT

# A rule of thumb. With fewer images, a device mostly waits for the exchange of gradients.
_FEWEST_A_DEVICE = 16
_EXAMPLE_RATE = 100e12


class Load(NamedTuple):
    """One phase. Its memory is that of one device, and of one host."""

    work: Work
    operations: float
    device_bytes: float
    host_bytes: float

    @property
    def disk_bytes(self) -> int:
        return KEPT * self.work.checkpoint_bytes + sum(self.work.stored.values())


def count(plan: Plan) -> dict[str, Load]:
    """For a run from nothing, on as many devices as there are here."""
    config, held_on_host = copy.deepcopy(plan.config), host.peak_memory()
    if not (config.runtime.needs_accelerator and devices.on_cpu()):
        config.precision = devices.compute_dtype(config.precision)
    # An accelerator's programs have the plain form of each layer, and can be lowered anywhere.
    chips = topology.Topology("v5e", str(devices.count())).stand_ins()
    plan = dataclasses.replace(plan, config=config)
    with devices.imagining(chips):
        programs = {f"{phase} {name}": own for phase, name, own in tpu_check.programs(plan)}
        measured = {name: topology.measure(program, chips) for name, program in programs.items()}
    loads = {}
    for phase in plan.all_phases:
        work, operations, memory = PHASES[phase].work(plan, programs), 0.0, 0.0
        for name, rows in work.rows.items():
            program, figures = programs[name], measured[name]
            each_device = jax.tree.leaves(program.fed)[0].shape[1]
            operations += figures["flops"] * rows / each_device
            held = tpu_check.held_bytes(plan, name.split()[0], program)
            memory = max(memory, held + figures["activation_bytes"])
        held_on_host += work.host_bytes
        # A checkpoint is fetched whole, and copied once more as it is written.
        loads[phase] = Load(work, operations, memory, held_on_host + 2 * work.checkpoint_bytes)
    return loads


def describe(plan: Plan) -> str:
    """Rows to follow those of `Plan.describe`."""
    loads = count(plan)
    sections = {"work": _table(loads), "disk": _disk(loads), "scaling": _scaling(plan, loads)}
    return "\n".join(
        f"{'' if number else title:<11} {line}"
        for title, lines in sections.items()
        for number, line in enumerate(lines)
    )


def _table(loads: Mapping[str, Load]) -> list[str]:
    def row(name: str, own: Sequence[Load]) -> list[str]:
        counts = sum(each.work.steps for each in own), sum(each.work.images for each in own)
        return [
            name,
            *(f"{n:,}" if n and len(own) == 1 else "" for n in counts),
            _sized(sum(each.operations for each in own), "FLOP"),
            _sized(max(each.device_bytes for each in own)),
            _sized(max(each.host_bytes for each in own)),
            _sized(sum(each.disk_bytes for each in own)),
        ]

    table = [["phase", "steps", "images", "operations", "device memory", "host memory", "disk"]]
    table += [row(name, [load]) for name, load in loads.items()]
    table.append(row("whole run", list(loads.values())))
    lines = as_text(table, gap=2).splitlines()
    hours = sum(load.operations for load in loads.values()) / _EXAMPLE_RATE / 3600
    if hours >= 0.1:
        lines.append(
            f"That takes {hours:,.1f} hours if the devices together sustain "
            f"{_sized(_EXAMPLE_RATE, 'FLOP')}/s."
        )
    rough = f"Memory is a rough count for {devices.count()} device(s); --topology asks a compiler."
    return [*lines, rough]


def _disk(loads: Mapping[str, Load]) -> list[str]:
    lines = []
    for name, (work, *_) in loads.items():
        parts = [f"{KEPT} checkpoints of {_sized(work.checkpoint_bytes)}"] * (
            work.checkpoint_bytes > 0
        )
        parts += [f"{_sized(size)} for {what}" for what, size in work.stored.items()]
        lines.append(f"{name}: {', and '.join(parts)}")
    most = sum(load.disk_bytes for load in loads.values())
    most += max(load.work.checkpoint_bytes for load in loads.values())
    return [*lines, f"Leave {_sized(most)} free, since a new checkpoint is saved before one goes."]


def _scaling(plan: Plan, loads: Mapping[str, Load]) -> list[str]:
    settings = plan.settings
    keys = filter(None, (load.work.batch_key for load in loads.values()))
    batches: dict[str, int] = {key: settings[key] for key in keys}
    common = math.gcd(*batches.values())
    counts = [n for n in range(1, common + 1) if common % n == 0]
    listed = " and ".join(f"{key}={size}" for key, size in batches.items())
    lines = [f"A run can use {_either(counts)} device(s), since their number must divide {listed}."]
    for key, size in batches.items():
        # A BatchEnsemble tiles its batch over its members.
        images = size * (plan.model.views if key.startswith("train.") else 1)
        useful = max(n for n in counts if n == 1 or images // n >= _FEWEST_A_DEVICE)
        if useful < common:
            lines.append(
                f"On more than {useful}, {key} leaves each under {_FEWEST_A_DEVICE} images, which "
                "will probably gain little."
            )
    apart = "Seeds"
    if settings.ensemble.kind == "deep" and settings.camixup.gate_on != "ensemble":
        apart = f"Seeds, and the {settings.ensemble.size} members of the ensemble,"
    shared = ", after one generator and set" * ("set" in loads)
    return [*lines, f"{apart} can train apart{shared}: see omada compare --jobs."]


def _either(counts: Sequence[int]) -> str:
    return " or ".join(filter(None, [", ".join(map(str, counts[:-1])), str(counts[-1])]))


def _sized(amount: float, unit: str = "B") -> str:
    amount = float(f"{amount:.3g}")
    power = min(len(str(int(amount))) - 1, 21) // 3
    return f"{amount / 1000**power:g} {' kMGTPEZ'[power].strip()}{unit}"
