"""How far the counts of `omada train --dry-run` lie from a compiler's and from a real run's.

python -m benchmarks.dry_run memory --config=cifar100 --config.data.source=cifar100.npz
python -m benchmarks.dry_run disk --config=digits
"""

import argparse
import sys
import tempfile
from pathlib import Path

import jax

from omada_jax.commands import config_flags
from omada_jax.config import load_config
from omada_jax.runs import pipeline
from omada_jax.runs.estimates import tpu_check, workload
from omada_jax.runs.plan import Plan, make_plan
from omada_jax.runtime import devices, host, topology


def memory(plan: Plan) -> None:
    """An accelerator's form of each program, given to the compiler that is here."""
    with devices.imagining(topology.Topology("v5e", str(devices.count())).stand_ins()):
        for phase, name, program in tpu_check.programs(plan):
            found = topology.measure(program, jax.devices())
            _show(f"{phase} {name}", found["activation_bytes"], found["scratch_bytes"])


def disk(plan: Plan) -> None:
    loads, folder = workload.count(plan), Path(plan.workdir)
    pipeline.run(plan)

    def size(*patterns: str) -> int:
        paths = {path for pattern in patterns for path in folder.glob(pattern)}
        return sum(path.stat().st_size for path in paths if path.is_file())

    for phase in [*plan.phases, "classifier"]:
        real = size(f"checkpoints/{phase}/**/*", f"artefacts/{phase}-*/*")
        _show(phase, loads[phase].disk_bytes, real)
    _show("whole run", sum(load.disk_bytes for load in loads.values()), size("**/*"))
    _show("host memory", max(load.host_bytes for load in loads.values()), host.peak_memory())


def _show(name: str, counted: float, real: float) -> None:
    print(f"{name:<24} {counted / 1e6:9.2f} MB counted, {real / 1e6:9.2f} real", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("what", choices=("memory", "disk"))
    config_flags.add_config_flag(parser)
    arguments, overrides = config_flags.parse(parser, sys.argv[1:])
    config = load_config(arguments.config, {"precision": "float32", **overrides})
    with tempfile.TemporaryDirectory() as workdir:
        {"memory": memory, "disk": disk}[arguments.what](make_plan(config, Path(workdir, "run")))
