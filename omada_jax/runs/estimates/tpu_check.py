"""Compiles a plan's phases for devices that are not here, and says whether they fit."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from omada_jax.runs.phases import PHASES
from omada_jax.runs.phases.phase import Prepared
from omada_jax.runs.plan import Plan
from omada_jax.runtime import devices, topology
from omada_jax.runtime.topology import Topology

# The runtime keeps some of a chip's memory, and batches wait there for their steps.
_USABLE = 0.95


def programs(plan: Plan) -> Iterator[tuple[str, str, devices.Program]]:
    """Each phase's programs, with the phase and their own names. Nothing is trained."""
    made = Prepared()
    for phase in plan.all_phases:
        for name, program in PHASES[phase].programs(plan, made).items():
            yield phase, name, program


def held_bytes(plan: Plan, phase: str, program: devices.Program) -> float:
    """What stays on a device between the program's calls."""
    copies = plan.model.copies if phase == "classifier" else 1
    # The loop copies its state to save it, and validation copies the weights.
    return devices.bytes_of(program.held) * copies * (2.5 if program.donates else 1)


def check_memory(plan: Plan, pod: Topology, chips: Sequence[Any]) -> Iterator[tuple[str, bool]]:
    """Lines of a report, each with whether all has fitted so far. Use it while imagining."""
    room, peak, compiled = _USABLE * pod.memory_bytes, 0.0, True
    of_chip = f"of each chip's {pod.memory_bytes / 1e9:.1f} GB"
    for phase, name, program in programs(plan):
        try:
            figures = topology.measure(program, chips)
        except topology.TooLarge as error:
            yield f"{phase} {name}: {error}", False
            peak = np.inf
        else:
            compiled = "scratch_bytes" in figures
            needed = held_bytes(plan, phase, program)
            peak = max(peak, needed := needed + figures.get("scratch_bytes", 0))
            yield (
                f"{phase} {name}: {'' if compiled else 'over '}{needed / 1e9:.2f} GB",
                peak <= room,
            )
        if peak > room:
            yield (
                f"It does not fit {pod}. Take more chips, or lower {PHASES[phase].memory_keys}.",
                False,
            )
            return
    if compiled:
        yield f"It fits {pod}: at most {peak / 1e9:.1f} {of_chip}.", True
    else:
        unknown = (
            f"Weights and optimisers take {peak / 1e9:.1f} {of_chip}. Whether the steps fit too is "
            "unknown without the TPU compiler: pip install 'omada-jax[tpu]', on Linux."
        )
        yield unknown, True
