"""Promises after an audit whose suggestions are accepted unseen, and judged on other photos."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from experiments.decisions.heads import Photos, means, outcome
from omada_jax.audit.findings import suspects_among
from omada_jax.data import Dataset, Preprocessing, Split
from omada_jax.data.source import Part, Source
from omada_jax.data.sources.corrections import EXCLUDE, RELABEL, edited
from omada_jax.decision import fitting
from omada_jax.decision.calibrators import log_probabilities
from omada_jax.decision.request import make_request
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.reports.tables import csv_text
from omada_jax.runs.corrected_images import as_labelled
from omada_jax.settings import DataSettings

_MOST_OBJECTS = 500
# An image here is one pixel, which spells its row among the photos.
_PLACES = 256 ** np.arange(3)


def measure(photos: Photos, target_error: float, repeats: int) -> dict[str, Any]:
    request = make_request(photos.class_names, target_error=target_error, calibrator="temperature")
    count = min(_MOST_OBJECTS, len(np.unique(photos.objects)) * 3 // 4)

    def draw(seed: int) -> dict[str, dict[str, float]]:
        train, test = photos.draw(count, seed)

        def judged(held_out: HeldOut, final: np.ndarray) -> dict[str, float]:
            used = held_out.calibration_set
            given = (log_probabilities(used), used.require_labels(), request)
            decision = fitting.fit(*given, groups=used.groups)
            return outcome(decision, photos.predictions(final[test], test))

        dataset, held_out, final = _run(photos, train, [])
        found = {"no corrections": judged(held_out, final)}
        entries = [{"file": name} for name in dataset.train.origins or ()]
        listed = suspects_among(
            held_out.predictions.pooled(), [dataset.train], entries, dataset.class_names
        )
        for which, chosen in (("likely", [s for s in listed if s["likely"]]), ("all", listed)):
            for action in (RELABEL, EXCLUDE):
                rows = [(s["file"], action, s["suggested"], s["score"]) for s in chosen]
                dataset, held_out, final = _run(photos, train, rows)
                honest = as_labelled(held_out, dataset, lambda x, z=final: z[_rows(x)][None])  # type: ignore[misc]
                found[f"{action} {which}, earlier labels"] = judged(honest, final)
                found[f"{action} {which}, corrected labels"] = judged(held_out, final)
        return found

    return means(map(draw, range(repeats)))


def _rows(images: np.ndarray) -> np.ndarray:
    return images[:, 0, 0] @ _PLACES


def _run(photos: Photos, rows: np.ndarray, table: list[Any]) -> tuple[Dataset, HeldOut, np.ndarray]:
    images = (rows[:, None] // _PLACES % 256).astype(np.uint8)[:, None, None]
    names, groups = list(map(str, rows)), photos.objects[rows].astype(str)
    part = Part(images, photos.labels[rows], names, groups=groups)
    source = Source("", {"train": part}, tuple(photos.class_names))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "audit.csv")
        file.write_text(csv_text([("file", "action", "suggested", "score"), *table]), "utf-8")
        source = edited(source, DataSettings(corrections=str(file) if table else ""))
    whole = source.parts["train"]
    train, none = (
        Split(own.images, own.labels, groups=own.groups, origins=own.names)
        for own in (whole, whole.take(np.arange(0)))
    )
    given = (source.class_names, Preprocessing(1, 1, 3), (), source.corrections, source.disputed)
    unseen, final = photos.fit(_rows(train.images), train.labels)
    held_out = HeldOut.of(unseen, [train], cross_fitted=True)
    return Dataset("", train, none, none, *given), held_out, final
