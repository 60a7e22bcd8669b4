"""A set's pooled features, on which the kernel head can be fitted many times in a minute."""

import collections
import dataclasses
import itertools
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import omada_jax
from benchmarks.photo_sets import first_of_tile
from omada_jax.classifier import kernel
from omada_jax.data.source import SPLITS
from omada_jax.decision import Decision
from omada_jax.decision.judging import judge
from omada_jax.evaluation import Predictions
from omada_jax.runs import splits
from omada_jax.runs.plan import make_plan


@dataclasses.dataclass(frozen=True)
class Photos:
    """`units` are each part of the features at unit length. `objects` number what is shown."""

    units: list[np.ndarray]
    labels: np.ndarray
    objects: np.ndarray
    class_names: list[str]

    @classmethod
    def of(cls, source: str, workdir: Path) -> "Photos":
        if not (file := workdir / f"{Path(source).name}-features.npz").exists():
            workdir.mkdir(parents=True, exist_ok=True)
            np.savez(file, **_arrays(source))
        with np.load(file) as kept:
            labels, rows = kept["labels"], np.arange(len(kept["labels"]))
            if (objects := _tiles(kept["names"], labels)) is None:
                objects, rows = np.unique(kept["copies"], return_index=True)
            z = (kept["features"][rows] - kept["mean"]) / kept["scale"]
            parts = np.split(z, np.cumsum(kept["sizes"])[:-1], axis=1)
            units = [part / np.linalg.norm(part, axis=1, keepdims=True) for part in parts]
            return cls(units, labels[rows], objects, kept["classes"].tolist())

    def draw(self, objects: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of that many objects, and all the others."""
        chosen = np.random.default_rng(seed).permutation(np.unique(self.objects))[:objects]
        is_chosen = np.isin(self.objects, chosen)
        return np.flatnonzero(is_chosen), np.flatnonzero(~is_chosen)

    def fit(self, rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Logits for these rows, each without its object, and the final head's for every row."""
        units = [unit[rows].__getitem__ for unit in self.units]
        given = (labels, rows, len(self.class_names), len(rows))
        repeats = len(np.unique(objects := self.objects[rows])) < len(rows)
        fit = kernel.fit(units, *given, together=objects if repeats else None)
        scores = (
            np.exp(unit @ fit.params[f"landmarks{n}"] - 1) @ fit.params[f"weights{n}"]
            for n, unit in enumerate(self.units)
        )
        return fit.held_out, sum(scores, fit.params["bias"])

    def predictions(self, logits: np.ndarray, rows: np.ndarray) -> Predictions:
        return Predictions(logits, self.labels[rows]).grouped(self.objects[rows])


def _arrays(source: str) -> dict[str, Any]:
    keys = {"data.source": source, "data.image_size": 224, "model.patch_scores": False}
    config = omada_jax.load_config("photos", keys)
    with tempfile.TemporaryDirectory() as folder:
        plan = make_plan(config, Path(folder, "run"))
    assert plan.features
    everyone = plan.features.of_splits(len(SPLITS))
    return plan.features.standard | {
        "features": everyone.features,
        "labels": everyone.labels,
        "copies": everyone.identities,
        "sizes": plan.features.sizes,
        "names": [name for split in splits.of(plan.dataset) for name in split.names or ()],
        "classes": plan.dataset.class_names,
    }


def _tiles(names: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """A number for each photo's tile, if these are the tiles."""
    if not all(re.search(r"exp\d+_num_\d+", name) for name in names):
        return None
    files, tiles = list(map(Path, names)), {}
    numbers: dict[Path, int] = {}
    for label in np.unique(labels):
        for file, first in first_of_tile(itertools.compress(files, labels == label)).items():
            tiles[file] = numbers.setdefault(first, len(numbers))
    return np.array([tiles[file] for file in files])


def outcome(decision: Decision, test: Predictions) -> dict[str, float]:
    """Of the first promise. `over` includes the test set's own noise, unless that is the truth."""
    entry = judge(decision, decision.answer(test), test.require_labels(), test.groups)
    promise = entry["promises"][0]
    found = promise["test"] or {"kept": True, "broken": False}
    return {
        "made": promise["made"],
        "over": not found["kept"],
        "over by more than chance": found["broken"],
        "answered": entry["test"]["answered"],
    }


def means(draws: Iterable[dict[str, dict[str, float]]]) -> dict[str, dict[str, float]]:
    """In %, for each case and figure."""
    kept: dict[str, dict[str, list[float]]] = collections.defaultdict(dict)
    for draw in draws:
        for case, figures in draw.items():
            for name, value in figures.items():
                kept[case].setdefault(name, []).append(value)
    return {
        case: {name: round(100 * float(np.mean(values)), 1) for name, values in figures.items()}
        for case, figures in kept.items()
    }
