"""Bundles side by side: their size, their accuracy, and the time for a decision on one photo.

    python -m benchmarks.shipping FULL_BUNDLE SLIM_BUNDLE... [--threads N]

The bundles take turns, and each one's speed is given as a multiple of the first one's.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

from omada_jax.serving.onnx_model import OnnxModel

_TURNS = 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=0)
    options = parser.parse_args()
    models = [OnnxModel(folder, options.threads) for folder in options.bundles]
    times = np.zeros((_TURNS, len(models)))
    for turn, number in np.ndindex(times.shape):
        shape = (1, *models[number].preprocessing.shape)
        image = np.random.default_rng(turn).integers(256, size=shape, dtype=np.uint8)
        start = time.perf_counter()
        models[number].decide(image)
        times[turn, number] = time.perf_counter() - start
    for folder, model, own in zip(options.bundles, models, times.T, strict=True):
        size = sum(file.stat().st_size for file in folder.iterdir() if file.is_file())
        accuracy = model.manifest["metrics"]["test_scaled"]["accuracy"]
        print(
            f"{folder.name}: {size / 1e6:.1f} MB, {accuracy:.2%} right, "
            f"{1000 * statistics.median(own):.1f} ms, {statistics.median(times[:, 0] / own):.2f}×"
        )


if __name__ == "__main__":
    main()
