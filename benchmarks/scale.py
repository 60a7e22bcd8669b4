"""Whole runs: how they grow with the work, how soon they start, and how good the dry run is.

Writes runs/scale.json. Every run is `omada train` in a process of its own, on random images, with
a compilation cache that starts empty.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_SHAPE = (32, 32, 3)
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600}
_COMMAND = "import sys; from omada_jax.commands import main; sys.exit(main(sys.argv[1:]))"
_UNTIL_A_STEP = (
    "import os; from omada_jax.runtime import monitor; "
    "monitor.Monitor.advance = lambda self: os._exit(0); " + _COMMAND
)


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    workdir: Path


class Machine:
    def __init__(self, folder: Path):
        self._folder = folder

    def images(self, count: int) -> str:
        path, total = self._folder / f"{count}.npz", count + 1000
        if not path.exists():
            x = np.random.default_rng(0).integers(256, size=(2000 + total, *_SHAPE), dtype=np.uint8)
            y = np.arange(len(x)) % 10
            np.savez(path, x_train=x[:total], y_train=y[:total], x_test=x[total:], y_test=y[total:])
        return f"--config.data.source={path}"

    def train(self, *flags: str, script: str = _COMMAND, cache: str = "shared") -> Measured:
        workdir = Path(tempfile.mkdtemp(dir=self._folder), "run")  # No neighbours to copy from.
        command = [sys.executable, "-c", script, "train", f"--workdir={workdir}", *flags]
        return self.run(command, cache)._replace(workdir=workdir)

    def run(self, command: list[str], cache: str = "shared") -> Measured:
        start = time.perf_counter()
        with subprocess.Popen(
            command,
            env={**os.environ, "XDG_CACHE_HOME": str(self._folder / cache)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            assert process.stdout
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(output)
        return Measured(time.perf_counter() - start, usage.ru_maxrss / 1024, output, self._folder)


def growth(machine: Machine, phase: str, pair: list[list[str]], images: int) -> dict[str, Any]:
    """A run, and one with ten times the work. `images` is how many more that one holds."""
    machine.train(*pair[0])  # Fills the cache.
    runs = [machine.train(*flags) for flags in pair]
    timings = [json.loads((run.workdir / "timing.json").read_text()) for run in runs]
    seconds = [timing["seconds"][phase] for timing in timings]
    return {
        "phase_seconds": seconds,
        "time_ratio": seconds[1] / seconds[0],
        "peak_megabytes": [run.megabytes for run in runs],
        "added_data_megabytes": images * int(np.prod(_SHAPE)) / 2**20,
    }


def scale(machine: Machine) -> dict[str, Any]:
    one_epoch = "--config.train.epochs=1"
    omada = ["--config=small:omada", machine.images(1000), one_epoch, "--config.generator.steps=1"]

    def sets(*sizes: tuple[int, int]) -> list[list[str]]:
        return [
            [*omada, f"--config.attack.set_size={n}", f"--config.attack.samples_per_path={each}"]
            for n, each in sizes
        ]

    base = [["--config=small:base", machine.images(count), one_epoch] for count in (5000, 50_000)]
    return {
        "images": growth(machine, "classifier", base, 45_000),
        "paths": growth(machine, "attack", sets((4096, 1), (40_960, 1)), 36_864),
        "set_size": growth(machine, "attack", sets((4096, 1), (40_960, 10)), 36_864),
    }


def first_step(machine: Machine) -> dict[str, Any]:
    def seconds(choices: str) -> float:
        flags = f"--config=small:{choices}", machine.images(5000)
        return machine.train(*flags, script=_UNTIL_A_STEP, cache=choices).seconds

    return {
        choices: {"first_run": seconds(choices), "second_run": seconds(choices)}
        for choices in ("base", "recommended", "omada", "base,net=wrn")
    }


def dry_run(machine: Machine) -> dict[str, Any]:
    """The estimate, and then the run itself, as a user would take them."""
    cases = {
        "small:base": [machine.images(5000), "--config.train.epochs=10"],
        "digits:recommended": [],
        "digits:omada": [],
    }
    results = {}
    for config, flags in cases.items():
        said = machine.train(f"--config={config}", *flags, "--dry-run", cache=config).output
        found = re.search(r"about ([\d.]+) (\w+) .*\nmemory +about ([\d.]+) GB", said)
        assert found, said
        real = machine.train(f"--config={config}", *flags, cache=config)
        results[config] = {
            "seconds": {"estimated": float(found[1]) * _UNITS[found[2]], "real": real.seconds},
            "gigabytes": {"estimated": float(found[3]), "real": real.megabytes * 2**20 / 1e9},
        }
    return results


def main() -> None:
    parts = {part.__name__: part for part in (scale, first_step, dry_run)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--out", type=Path, default=Path("runs/scale.json"))
    arguments, results = parser.parse_args(), {}
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.only:
            results[name] = parts[name](Machine(Path(folder)))
            print(name, json.dumps(results[name]), flush=True)
            arguments.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
