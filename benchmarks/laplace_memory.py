"""The peak memory of a run with 1,000 classes, first alone and then as it is given Laplace.

The images are random, and the network's last layer has 640 inputs, as WRN-28-10's does.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import omada_jax
from omada_jax.runtime import host

_CLASSES = 1000


def _run(folder: Path, laplace: bool) -> str:
    settings = {"data.source": str(folder / "images.npz"), "model.width": 80, "train.epochs": 1}
    settings |= {"evaluation.bootstrap": 0, "evaluation.laplace": laplace}
    start = time.monotonic()
    omada_jax.train(omada_jax.load_config("small:base", settings), folder / "run")
    return f"{host.peak_memory() / 1e9:.2f} GB, {time.monotonic() - start:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    count, rng = parser.parse_args().images, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        arrays = {}
        for split, size in (("train", count), ("test", 2 * _CLASSES)):
            arrays[f"x_{split}"] = rng.integers(256, size=(size, 4, 4, 3), dtype=np.uint8)
            arrays[f"y_{split}"] = np.arange(size) % _CLASSES
        np.savez(Path(folder, "images.npz"), **arrays)  # type: ignore[arg-type]
        for title, laplace in (("training", False), ("adding Laplace", True)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(f"{title}: {process.submit(_run, Path(folder), laplace).result()}")


if __name__ == "__main__":
    main()
