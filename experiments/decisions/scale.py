"""The time and memory of `omada calibrate` and `omada decide` on many rows of ten classes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

_OMADA = Path(sys.executable).with_name("omada")


def measure() -> dict[str, dict[str, float]]:
    found = {}
    for rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as name:
            folder, decision = Path(name), Path(name, "decision.json")
            for file in _write(folder, rows):
                found[f"calibrate {rows} {file.suffix}"] = cost(
                    "calibrate", file, "--out", decision
                )
                out = folder / "answers.csv"
                found[f"decide {rows} {file.suffix}"] = cost("decide", decision, file, "--out", out)
    return found


def cost(*arguments: object) -> dict[str, float]:
    """Of one `omada` command. A small process starts it, since a child inherits peak memory."""
    launch = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start, command = time.perf_counter(), [os.fspath(_OMADA), *map(str, arguments)]
    done = subprocess.run([sys.executable, "-c", launch, *command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    gigabytes = int(done.stdout) * 1024 / 1e9
    return {"seconds": round(time.perf_counter() - start, 1), "gigabytes": round(gigabytes, 2)}


def _write(folder: Path, rows: int) -> list[Path]:
    rng = np.random.default_rng(0)
    logits = 4 * rng.standard_normal((rows, 10), np.float32)
    labels = (2 * logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    np.savez(folder / "scores.npz", logits=logits, labels=labels)
    header = ",".join(["id", "label", *(f"logit_{number}" for number in range(10))])
    table = np.column_stack([np.arange(rows), labels, logits])
    np.savetxt(folder / "scores.csv", table, "%.7g", ",", header=header, comments="")
    return [folder / "scores.npz", folder / "scores.csv"]
