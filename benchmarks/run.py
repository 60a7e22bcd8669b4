"""Times each case on both sides, turn by turn, and writes runs/bench.json.

Every side has a process of its own, so that its peak memory is its own and the two libraries'
thread pools never meet.
"""

import argparse
import contextlib
import importlib.metadata
import json
import multiprocessing
import os
import platform
import resource
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

_CONVOLUTIONAL = ("eager", "channels_last", "compile", "graphs")
# Our case, and the peer's modes.
SPEEDUPS = {
    **{net: (f"base,net={net}", _CONVOLUTIONAL) for net in ("small", "wrn", "resnext", "densenet")},
    "generator": ("generator", _CONVOLUTIONAL),
    "attack": ("attack", ("eager", "compile", "graphs")),
    "entropy_set": ("entropy_set", ("eager", "compile", "graphs")),
    "augmix": ("augmix", ("pillow",)),
}
COSTS = {
    "plain": "base,net=wrn",
    "omada": "omada,net=wrn",
    "mixup": "mixup,net=wrn",
    "camixup": "camixup,net=wrn,std_aug=false",
    "deep4": "base,net=wrn,ensemble=deep",
    "batch4": "base,net=wrn,ensemble=batch",
}
# Apart from those, since every side holds its memory at once. Laplace and SWAG have the plain step.
RIVALS = {"plain": COSTS["plain"]} | {
    name: f"{name},net=wrn,std_aug=false" for name in ("focal", "sngp", "mimo", "regmixup")
}
_AGAINST_PLAIN = {"cost": COSTS, "rivals": RIVALS}
_SECONDS_A_TURN = 0.7


def _serve(pipe: Connection, case: str, mode: str, given: Any) -> None:
    if mode == "ours":
        from benchmarks import ours

        work = ours.build(case, full_size=given)
    else:
        from benchmarks import peer

        work = peer.build(case, mode, given)

    def seconds_each(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            work.advance()
        work.wait()
        return (time.perf_counter() - start) / count

    start = time.perf_counter()
    checked = work.check() if work.check else None
    seconds_each(1)
    first = time.perf_counter() - start
    count = max(1, round(_SECONDS_A_TURN / seconds_each(1)))
    pipe.send((checked, work.shared, first))
    while pipe.recv():
        pipe.send(seconds_each(count))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    pipe.send((peak, work.flops() if work.flops else None))


class Side:
    def __init__(self, pipe: Connection):
        self.pipe = pipe
        self.times: list[float] = []
        self.checked, self.shared, self.first_seconds = pipe.recv()

    def take_turn(self) -> None:
        self.pipe.send(True)
        self.times.append(self.pipe.recv())

    def finish(self) -> dict[str, Any]:
        self.pipe.send(False)
        peak, flops = self.pipe.recv()
        low, median, high = np.quantile(self.times, [0.25, 0.5, 0.75]).tolist()
        return {
            "median_seconds": median,
            "quartiles": [low, high],
            "compile_and_check_seconds": self.first_seconds,
            "peak_host_megabytes": peak,
            "flops": flops,
            "images": self.shared["rows"].shape[1] if "rows" in self.shared else None,
        }


@contextlib.contextmanager
def start_side(case: str, mode: str, given: Any) -> Iterator[Side]:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    process = context.Process(target=_serve, args=(far, case, mode, given))
    process.start()
    far.close()
    try:
        yield Side(near)
    finally:
        process.join(5)  # A side that has finished leaves by itself.
        process.kill()
        process.join()


def alternate(sides: dict[str, Side], rounds: int) -> dict[str, dict[str, Any]]:
    for _ in range(rounds):
        for side in sides.values():
            side.take_turn()
    return {name: side.finish() for name, side in sides.items()}


def against_peer(
    name: str, full_size: bool, rounds: int, skip: list[str]
) -> dict[str, dict[str, Any]]:
    case, modes = SPEEDUPS[name]
    with contextlib.ExitStack() as stack:
        sides = {"ours": (ours := stack.enter_context(start_side(case, "ours", full_size)))}
        for mode in (mode for mode in modes if mode not in skip):
            sides[mode] = stack.enter_context(start_side(case, mode, ours.shared))
            if ours.checked is not None:
                loose = name in ("attack", "entropy_set") or ours.shared["dtype"] == "bfloat16"
                np.testing.assert_allclose(
                    sides[mode].checked,
                    ours.checked,
                    rtol=3e-2 if loose else 2e-3,
                    err_msg=f"{name}: the {mode} peer does not compute what we do",
                )
        return alternate(sides, rounds)


def side_by_side(cases: dict[str, str], full_size: bool, rounds: int) -> dict[str, dict[str, Any]]:
    with contextlib.ExitStack() as stack:
        sides = {n: stack.enter_context(start_side(c, "ours", full_size)) for n, c in cases.items()}
        return alternate(sides, rounds)


def main() -> None:
    names = [*SPEEDUPS, *_AGAINST_PLAIN]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--full-size", action="store_true", help="the papers' sizes, for a GPU")
    parser.add_argument(
        "--skip", nargs="*", choices=_CONVOLUTIONAL, help="peer modes (graphs, unless --full-size)"
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--out", type=Path, default=Path("runs/bench.json"))
    arguments = parser.parse_args()
    if arguments.skip is None:
        arguments.skip = [] if arguments.full_size else ["graphs"]
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The sides share one GPU.
    settings = arguments.full_size, arguments.rounds

    libraries = ["jax", *["torch"] * any(name in SPEEDUPS for name in arguments.only)]
    matmul = side_by_side({"matmul": "matmul"}, *settings)["matmul"]
    limit = matmul["flops"] / matmul["median_seconds"]
    results: dict[str, Any] = {
        "machine": {"processor": platform.machine(), "cores": os.cpu_count()},
        "versions": {name: importlib.metadata.version(name) for name in libraries},
        "full_size": arguments.full_size,
        "matmul_gflops": limit / 1e9,
        **{section: {} for section in ("speedup", "cost", "share_of_matmul_rate", "timings")},
        "images_per_second": {},
    }
    for name in arguments.only:
        if name in _AGAINST_PLAIN:
            timed = side_by_side(_AGAINST_PLAIN[name], *settings)
        else:
            timed = against_peer(name, *settings, arguments.skip)
        medians = {side: found["median_seconds"] for side, found in timed.items()}
        results["timings"][name] = timed
        print(
            name,
            {side: f"{1000 * seconds:.1f} ms" for side, seconds in medians.items()},
            flush=True,
        )
        if name in _AGAINST_PLAIN:
            plain = medians.pop("plain")
            results["cost"] |= {side: seconds / plain for side, seconds in medians.items()}
        else:
            ours = medians.pop("ours")
            results["speedup"][name] = min(medians.values()) / ours
            if timed["ours"]["images"]:
                results["images_per_second"][name] = timed["ours"]["images"] / ours
            if "eager" in timed and name != "entropy_set":  # Which does less arithmetic.
                results["share_of_matmul_rate"][name] = timed["eager"]["flops"] / ours / limit
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        arguments.out.write_text(json.dumps(results, indent=2) + "\n")
    for section in ("speedup", "cost", "share_of_matmul_rate", "images_per_second"):
        print(section, {name: round(ratio, 2) for name, ratio in results[section].items()})


if __name__ == "__main__":
    main()
