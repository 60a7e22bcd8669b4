"""Keeps `data.corrections` from flattering a run's promises.

An audit lists the images that the model gets wrong. If those were relabelled or left out of the
calibration set, its errors would vanish from there, and still occur on new images. So corrections
change what is learnt, and the calibration set keeps each image under the label that it had.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from omada_jax.data import Dataset, Split
from omada_jax.data.assembly import pixels
from omada_jax.data.dataset import joined
from omada_jax.data.images.lazy import LazyImages
from omada_jax.data.source import Disputed
from omada_jax.data.sources.corrections import RELABEL
from omada_jax.evaluation import Predictions
from omada_jax.evaluation.grouped_rows import group_numbers
from omada_jax.evaluation.held_out import HeldOut, LabelOrigin
from omada_jax.runs import splits

# The audit's score is 1 − the label's probability.
_WAS_WRONG = 0.5


def as_labelled(
    held_out: HeldOut, dataset: Dataset, predict: Callable[[Any], np.ndarray], cache_dir: str = ""
) -> HeldOut:
    """`predict` gives the model's logits for images like the data set's."""
    if not dataset.corrections:
        return held_out
    calibrating = [dataset.train, dataset.validation][not held_out.cross_fitted :]
    held_out = _with_former_labels(held_out, dataset, calibrating)
    parts = [
        each.images.take(rows)
        for each in dataset.disputed
        if len(rows := np.flatnonzero(_would_calibrate(each, dataset, calibrating)))
    ]
    if not parts:
        return held_out
    lazy = isinstance(dataset.train.images, LazyImages)
    each = [predict(pixels(part.images, dataset.preprocessing, cache_dir, lazy)) for part in parts]
    logits, labels = np.concatenate(each, axis=-2), np.concatenate([p.labels for p in parts])
    by_file = {row.file: row for row in reversed(dataset.corrections)}
    reasons = [by_file[name] for part in parts for name in part.names or ()]

    # Other shots of the object may have trained this model, though not the audit's. Where that one
    # was wrong, a right answer is turned into its mistake, at the same confidence.
    was_wrong = np.array([(row.score or 0) > _WAS_WRONG for row in reasons])
    for n in np.flatnonzero(was_wrong & (Predictions(logits).answers == labels)):
        pair = [labels[n], dataset.class_names.index(reasons[n].suggested)]
        logits[..., n, pair] = logits[..., n, pair[::-1]]

    groups = -1 - np.arange(len(labels))
    if (known := joined(calibrating, "groups")) is not None:
        own = np.concatenate([part.groups for part in parts])
        numbers = dict(zip(known.tolist(), held_out.objects.tolist(), strict=True))
        apart = (-1 - group_numbers(own, len(own))).tolist()
        groups = np.array([numbers.get(*pair) for pair in zip(own.tolist(), apart, strict=True)])
    return dataclasses.replace(held_out, excluded=Predictions(logits, labels).grouped(groups))


def _with_former_labels(held_out: HeldOut, dataset: Dataset, calibrating: list[Split]) -> HeldOut:
    former = {
        row.file: row.given
        for row in dataset.corrections
        if row.action == RELABEL and row.given != row.suggested
    }
    given, origins, restored = held_out.predictions, held_out.origins.copy(), []
    labels = given.require_labels().copy()
    soft = None if given.soft_labels is None else given.soft_labels.copy()
    names = (name for split in calibrating for name in split.origins or [""] * len(split))
    for row, name in enumerate(names):
        if name not in former:
            continue
        if former[name] not in dataset.class_names:  # The corrections emptied its class.
            origins[row] = LabelOrigin.SUGGESTED
            continue
        labels[row] = dataset.class_names.index(former[name])
        restored.append(row)
        if soft is not None:
            soft[row] = np.arange(given.classes) == labels[row]
    predictions = Predictions(given.logits, labels, soft_labels=soft)
    return dataclasses.replace(
        held_out, predictions=predictions, origins=origins, relabelled=restored
    )


def _would_calibrate(disputed: Disputed, dataset: Dataset, calibrating: list[Split]) -> np.ndarray:
    """An image goes with its group, or else as often as the images that lay beside it did."""
    part, beside = disputed.images, set(disputed.beside)
    share = sum(name in beside for split in calibrating for name in split.origins or ())
    numbers = group_numbers(part.groups, len(part.labels))
    draws = (np.random.default_rng(0).permutation(numbers.max() + 1) + 0.5) / (numbers.max() + 1)
    chosen = draws[numbers] * len(beside) < share
    if part.groups is None:
        return chosen
    here, anywhere = (joined(some, "groups") for some in (calibrating, splits.of(dataset)))
    assert here is not None and anywhere is not None
    return np.where(np.isin(part.groups, anywhere), np.isin(part.groups, here), chosen)
