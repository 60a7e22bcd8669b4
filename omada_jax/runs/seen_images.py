"""Keeps the images that trained a run's starting weights out of its validation and test splits.

An image is known by 64 bits: its id, or the hash of its pixels as the earlier run prepared them.
"""

import contextlib
import dataclasses
import logging
from typing import Any

import numpy as np

from omada_jax.data import Dataset, Split
from omada_jax.data.config import resolve
from omada_jax.data.dataset import joined
from omada_jax.data.images.lazy import LazyImages
from omada_jax.data.loading import examine
from omada_jax.data.quality.checks import pixel_hashes
from omada_jax.data.quality.copies import merged
from omada_jax.errors import UserError
from omada_jax.evaluation.held_out import ids_of
from omada_jax.runs import splits
from omada_jax.runs.starting_weights import KEY, Start
from omada_jax.settings import DataSettings

_logger = logging.getLogger(__name__)


def find(start: Start, dataset: Dataset, config: DataSettings) -> np.ndarray:
    """All that is known to have trained the weights, with the ids of such images in `dataset`."""
    if not len(start.seen):
        if dataset.train.fingerprint() != start.trained_on:
            _logger.warning(
                "%s does not record its training images. If any of them are among these test "
                "images, the test figures will be too good.",
                KEY,
            )
        return start.seen
    sets = [dataset]
    if config.source and (view := start.preprocessing) and view != dataset.preprocessing:
        with contextlib.suppress(UserError):
            as_then = examine(resolve(config), lambda _: view)[1].dataset
            sets += [as_then] if as_then else []
    found = [ids_of(s)[is_among(s, start.seen)] for each in sets for s in splits.of(each)]
    return np.unique(np.concatenate([start.seen, *found]))


def is_among(split: Split, seen: np.ndarray, hashes: np.ndarray | None = None) -> np.ndarray:
    """`hashes` are the split's `pixel_hashes`, if the caller has them."""
    found = np.isin(pixel_hashes(split.images) if hashes is None else hashes, seen)
    if isinstance(split.images, LazyImages):
        found |= np.isin(split.images.hashes, seen)
    return found


def without(dataset: Dataset, seen: np.ndarray, cache_dir: str = "") -> Dataset:
    """Leaves out the held-out images that were `seen`, their copies, and their groups."""
    if not len(seen):
        return dataset
    everyone = splits.of(dataset)
    ids = np.concatenate([ids_of(split) for split in everyone])
    if not (is_seen := np.isin(ids, seen)).any():
        return dataset
    links = (joined(everyone, field) for field in ("copies", "groups", "shots"))
    together = merged(ids, *(link for link in links if link is not None))
    is_new = ~np.isin(together, together[is_seen])
    kept = np.split(is_new, np.cumsum([len(split) for split in everyone])[:-1])
    for name, split, mask in zip(("validation", "test"), everyone[1:], kept[1:], strict=True):
        if not mask.any():
            raise UserError(
                f"The weights of {KEY} were trained on all {len(split):,} {name} images, or on "
                f"copies of them, so these can tell nothing about new images. Give {name} images "
                "that those weights have not seen, or the data.split_seed that they had."
            )
        if not mask.all():
            warning = (
                f"{(~mask).sum():,} of the {len(split):,} {name} images are left out, because "
                f"the weights of {KEY} were trained on them or on copies of them."
            )
            rest: Any = {name: splits.taken(split, np.flatnonzero(mask), cache_dir)}
            dataset = dataclasses.replace(dataset, warnings=(*dataset.warnings, warning), **rest)
    return dataset
