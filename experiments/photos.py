"""Measures the accuracy of `omada train` on photos, for docs/photos.md. It prints a line a set.

Each SET has train/CLASS and test/CLASS, as `benchmarks.photo_sets` lays them out. A set named
`tiles` is dealt into four folds by tile instead, and no run is told which photos show one tile.
"""

import argparse
import csv
import json
import logging
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

import omada_jax
from benchmarks.photo_sets import first_of_tile
from omada_jax.evaluation import Predictions, measure
from omada_jax.runs.plan import make_plan
from omada_jax.runs.representations.features import features_of

FOLDS = 4


def files_of(source: Path) -> list[Path]:
    return sorted(source.absolute().glob("*/*/*"), key=lambda file: (file.parent.name, file.name))


def tile_folds(source: Path, seed: int = 0) -> Iterator[dict[str, str]]:
    """For each fold, the keys of a table that tests on it. Its column `tile` names the tiles."""
    files = files_of(source)
    firsts: dict[Path, Path] = {}
    for name in {file.parent.name for file in files}:
        firsts |= first_of_tile(file for file in files if file.parent.name == name)
    names = [f"{file.parent.name}/{firsts[file].name}" for file in files]
    tile = np.unique(names, return_inverse=True)[1]
    folds = np.random.default_rng(seed).permutation(tile.max() + 1)[tile] % FOLDS
    for fold in range(FOLDS):
        with tempfile.TemporaryDirectory() as folder:
            with (table := Path(folder, "tiles.csv")).open("w", newline="") as opened:
                (writer := csv.writer(opened)).writerow(["file", "label", "split", "tile"])
                for file, own, number in zip(files, folds, tile, strict=True):
                    split = "test" if own == fold else "train"
                    writer.writerow([file, file.parent.name, split, number])
            yield {"data.source": str(table), "data.label_column": "label"}


def figures(source: Path, keys: Mapping[str, str]) -> dict[str, Any]:
    """Over all test images, each with the temperature of the run that predicted it."""
    sources = tile_folds(source) if source.name == "tiles" else [{"data.source": str(source)}]
    probabilities, labels, runs = [], [], []
    for own in sources:
        config = omada_jax.load_config("photos", {**own, "evaluation.bootstrap": 0, **keys})
        with tempfile.TemporaryDirectory() as folder:
            run = omada_jax.train(config, Path(folder, "run"))
            metrics, test = run.metrics, run.predictions()
        probabilities.append(test.pooled(metrics["temperature"]))
        labels.append(test.drawn_labels())
        runs.append(
            {
                **{k: metrics["decision"]["test"][k] for k in ("answered", "error", "unfamiliar")},
                "expected": round(metrics["held_out"]["accuracy"], 4),
                "weights": metrics["head"]["group_weights"],
                **({"tried": metrics["effort"]["tried"]} if "effort" in metrics else {}),
            }
        )
    pooled, truth = np.concatenate(probabilities), np.concatenate(labels)
    measured = measure(Predictions(np.log(np.maximum(pooled, 1e-30)), truth))
    recalls = np.bincount(truth, pooled.argmax(axis=1) == truth) / np.bincount(truth)
    return {
        "accuracy": round(measured["accuracy"], 4),
        "mean_recall": round(recalls.mean(), 4),
        "scaled_nll": round(measured["nll"], 4),
        "recalls": recalls.round(2).tolist(),
        "runs": runs,
    }


def cost(source: Path, keys: Mapping[str, str]) -> dict[str, float]:
    """The size of the backbone's weights, and its time for a photo on all cores."""
    config = omada_jax.load_config("photos", {"data.source": str(source), **keys})
    with tempfile.TemporaryDirectory() as folder:
        plan = make_plan(config, Path(folder, "run"))
    features, images = features_of(plan), plan.dataset.train.images
    seconds = features.extractor.seconds_an_image(images, np.arange(len(images)))
    size = sum(array.nbytes for array in jax.tree.leaves(features.backbone.params))
    return {"megabytes": round(size / 1e6), "milliseconds": round(1000 * seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="keys")
    parser.add_argument("--cost", action="store_true", help="the backbone's size and time instead")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    keys = dict(each.split("=", 1) for each in options.keys)
    for source in options.sets:
        found = (cost if options.cost else figures)(source, keys)
        print(source.name, *options.keys, json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
