"""Measures what docs/measured.md reports, and prints it as JSON.

Each SET has train/CLASS and test/CLASS, as `benchmarks.photo_sets` lays them out. `tiles` takes the
magnetic tiles alone, since their file names tell which photos show one tile.
"""

import argparse
import io
import json
import logging
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

import omada_jax
from experiments.photos import files_of, tile_folds
from omada_jax.data.quality.checks import pixel_hashes
from omada_jax.data.quality.shots import find_shots

_SIDE, _TARGETS = 112, (0.05, 0.1, 0.15, 0.2)


def _shot(picture: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """Turned by up to 8°, cut by up to 10% at each edge, under any exposure, mirror and turn."""
    picture = picture.rotate(rng.uniform(-8, 8), Image.Resampling.BICUBIC)
    left, top, right, bottom = rng.uniform(0, 0.1, 4) * np.tile(picture.size, 2)
    picture = picture.crop((left, top, picture.width - right, picture.height - bottom))
    picture = ImageEnhance.Brightness(picture).enhance(rng.uniform(0.6, 1.4))
    if (turn := int(rng.integers(8))) < len(Image.Transpose):
        picture = picture.transpose(Image.Transpose(turn))
    picture.save(saved := io.BytesIO(), "JPEG", quality=85)
    return np.asarray(Image.open(saved).resize((_SIDE, _SIDE)))


def bursts(sources: list[Path], objects: int, shots: int) -> dict[str, Any]:
    """Makes bursts of the sets' photos, and counts the shots whose burst is found whole."""
    rng, files = np.random.default_rng(0), [file for each in sources for file in files_of(each)]
    files = [files[row] for row in rng.permutation(len(files))[:objects]]
    images = np.empty((len(files) * shots, _SIDE, _SIDE, 3), np.uint8)
    for number, file in enumerate(files):
        (picture := Image.open(file).convert("RGB")).thumbnail((2 * _SIDE, 2 * _SIDE))
        images[number * shots :][:shots] = [_shot(picture, rng) for _ in range(shots)]
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1].repeat(shots)
    with tempfile.TemporaryDirectory() as cache:
        start = time.process_time()
        found = find_shots([images], [pixel_hashes(images)], labels, cache).numbers
        seconds = time.process_time() - start
    both = np.unique([found, np.arange(len(files)).repeat(shots)], axis=1)
    return {
        "images": len(images),
        "whole": np.mean(np.bincount(both[1]) == 1),
        "with_another_burst": np.mean(np.bincount(both[0])[found] > 1),
        "largest": int(np.bincount(found).max()),
        "cpu_ms_an_image": 1000 * seconds / len(images),
    }


def _run(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The run's own figures, and promises at several error rates from its held-out predictions."""
    config = omada_jax.load_config("photos", keys)
    config.evaluation.bootstrap = 0
    with tempfile.TemporaryDirectory() as folder:
        run = omada_jax.train(config, Path(folder, "run"))
        metrics, held_out, test = run.metrics, run.predictions("validation"), run.predictions()
    figures = {
        "expected": metrics["held_out"]["accuracy"],
        "accuracy": metrics["test"]["accuracy"],
        "scaled_nll": metrics["test_scaled"]["nll"],
        "unfamiliar": metrics["decision"]["test"]["unfamiliar"],
        "suspected": metrics.get("shots", {}).get("suspected", False),
        "objects": metrics.get("shots", {}).get("objects", 0),
    }
    for target in _TARGETS:
        given: dict[str, Any] = {"logits": held_out.logits, "groups": held_out.groups}
        decision = omada_jax.calibrate(held_out.require_labels(), **given, target_error=target)
        answers = decision.answer(test)
        wrong = (answers.labels != test.labels)[answers.accepted]
        figures[f"made_{target}"] = len(wrong) > 0
        figures[f"broken_{target}"] = bool(wrong.sum() > target * len(wrong))
        figures[f"answered_{target}"] = answers.accepted.mean()
        figures[f"wrong_{target}"] = wrong.sum() / max(len(wrong), 1)
    return figures


def expected(source: Path, keys: Mapping[str, Any]) -> dict[str, Any]:
    """A run on the set's own split, with the search and without it."""
    switch = {"found": "true", "off": "false"}
    keys = {**keys, "data.source": str(source)}
    return {name: _run({**keys, "data.find_shots": on}) for name, on in switch.items()}


def tiles(source: Path, keys: Mapping[str, Any], repeats: int) -> dict[str, Any]:
    """Means over four folds by tile. Only the folds with no groups given are drawn repeatedly."""
    results = {}
    ways: dict[str, tuple[dict[str, str], int]] = {
        "found": ({}, repeats),
        "given": ({"data.group_column": "tile"}, 1),
        "off": ({"data.find_shots": "false"}, 1),
    }
    for name, (own, draws) in ways.items():
        runs = [
            _run({**fold, **keys, **own})
            for seed in range(draws)
            for fold in tile_folds(source, seed)
        ]
        means = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
        results[name] = {"runs": len(runs), **means}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("bursts", "expected", "tiles"))
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET")
    parser.add_argument("--objects", type=int, default=250, help="bursts: how many")
    parser.add_argument("--shots", type=int, default=4, help="bursts: the images in each")
    parser.add_argument("--repeats", type=int, default=5, help="tiles: draws of the four folds")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="keys")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    keys = dict(each.split("=", 1) for each in options.keys)
    if options.what == "bursts":
        results = bursts(options.sets, options.objects, options.shots)
    elif options.what == "tiles":
        results = tiles(options.sets[0], keys, options.repeats)
    else:
        results = {source.name: expected(source, keys) for source in options.sets}
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
