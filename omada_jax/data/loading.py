"""From a config or from arrays to a checked `Dataset`."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.data.assembly import Findings, Framing, assemble, pixels
from omada_jax.data.config import resolve
from omada_jax.data.dataset import Dataset, Split, joined
from omada_jax.data.images.lazy import LazyImages
from omada_jax.data.images.preprocessing import Preprocessing
from omada_jax.data.quality import shots
from omada_jax.data.source import SPLITS, Source, array_source
from omada_jax.data.sources import readers, tfds_source
from omada_jax.errors import UserError, unknown_choice
from omada_jax.settings import DataSettings
from omada_jax.storage.cells import class_numbers

logger = logging.getLogger(__name__)
_Earlier = Callable[[], Iterable[Dataset]]
# What earlier releases made of each data set's source. A changed copy of a data set has no entry.
_EARLIER: weakref.WeakKeyDictionary[Dataset, _Earlier] = weakref.WeakKeyDictionary()


def load(
    config: Mapping[str, Any], framing: Framing | None = None, stored: Collection[str] = ()
) -> Dataset:
    """The data set that the `data` section of a config describes.

    Runs the checks of `omada check`: errors raise `UserError`, and warnings are logged and kept.
    A backbone's `framing` takes the place of the keys for the images' shape. `stored` are
    fingerprints of training splits that earlier runs saw, perhaps as an older release made them.
    """
    settings = resolve(config)

    def earlier() -> Iterator[Dataset]:
        return _as_released(lambda: readers.read(settings, as_released=True), settings, framing)

    try:
        dataset = _checked(examine(settings, framing)[1], earlier)
    except UserError:
        if found := _among(earlier(), stored):
            return _with_warnings_logged(found)
        raise
    return _with_warnings_logged(as_stored(dataset, stored))


def as_stored(
    dataset: Dataset,
    stored: Collection[str],
    framed: Callable[[Dataset], Dataset] = lambda dataset: dataset,
) -> Dataset:
    """`framed(dataset)`, but split as by an earlier release if a stored run trained on that."""
    now, earlier = framed(dataset), map(framed, _EARLIER.get(dataset, tuple)())
    return _among(itertools.chain([now], earlier), stored) or now


def examine(config: DataSettings, framing: Framing | None = None) -> tuple[Source, Findings]:
    """The source, and what a new run makes of it."""
    source = readers.read(config)
    # These sets never grow. They keep the splits on which stored generators were trained.
    is_fixed = config.source == "digits" or config.source.startswith(tfds_source.PREFIX)
    if is_fixed and (config.exclude or config.corrections):
        unedited = examine(dataclasses.replace(config, exclude="", corrections=""), framing)[1]
        source = _split_like(source, unedited.dataset) if unedited.dataset else source
    return source, assemble(source, config, framing, by_position=is_fixed)


def from_arrays(
    x_train: ArrayLike,
    y_train: ArrayLike,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    x_validation: ArrayLike | None = None,
    y_validation: ArrayLike | None = None,
    class_names: ArrayLike | None = None,
    *,
    name: str = "arrays",
    **settings: Any,
) -> Dataset:
    """A data set from arrays in any form that an .npz file may hold.

    Missing splits are made. `settings` are keys of `config.data`, such as `image_size`.
    """
    config = resolve(settings)
    pairs = (x_train, y_train), (x_validation, y_validation), (x_test, y_test)
    arrays, keys = {}, {}
    for split, (images, labels) in zip(SPLITS, pairs, strict=True):
        x, y = f"x_{split}", f"y_{split}"
        if images is not None and labels is not None:
            arrays[x], arrays[y], keys[split] = images, labels, (x, y)
        elif images is not None or labels is not None or split == "train":
            raise UserError(f"One of {x} and {y} is missing. Give both.")
    read = functools.partial(array_source, name, arrays, keys, class_names)
    dataset = _checked(assemble(read(), config), lambda: _as_released(read, config, None))
    return _with_warnings_logged(dataset)


def load_ood(config: DataSettings, like: Dataset) -> np.ndarray | None:
    """The test images of `config.ood_source`, preprocessed as `like` was; None if it is unset."""
    config = resolve(config)
    if not config.ood_source:
        return None
    lazy = isinstance(like.train.images, LazyImages)
    return pixels(readers.read_ood(config), like.preprocessing, config.cache_dir, lazy)


def load_labelled(
    config: Mapping[str, Any], to: Preprocessing, class_names: Sequence[str]
) -> Split:
    """All of a source's images, whatever its splits, for a model that has been trained."""
    source = readers.read(settings := resolve(config))
    for problem in source.problems:
        logger.warning(problem.message)
    numbers = class_numbers(source.class_names, class_names)
    labels = np.concatenate([part.labels for part in source.parts.values()])
    for label in np.unique(labels[numbers[labels] < 0])[:1]:
        unknown = unknown_choice(f"class in {source.name},", source.class_names[label], class_names)
        raise UserError(
            f"{unknown}\nOnly training can teach a model a new class. To add it, put these images "
            "with the earlier ones and train again: `omada train FOLDER`. To go on without it, "
            "leave its images out."
        )
    parts = [pixels(p.images, to, settings.cache_dir, lazy=True) for p in source.parts.values()]
    soft = None
    if shares := [p.soft_labels for p in source.parts.values() if p.soft_labels is not None]:
        soft = np.concatenate(shares) @ (numbers[:, None] == np.arange(len(class_names)))
    named = [part.groups for part in source.parts.values() if part.groups is not None]
    groups = np.concatenate(named) if named else None
    names = [name for part in source.parts for name in source.names(part)]
    origins = joined(list(source.parts.values()), "label_origins")
    images = LazyImages.joined(parts)
    split = Split(images, numbers[labels], names, soft, groups=groups, label_origins=origins)
    if not settings.find_shots:
        return split
    return dataclasses.replace(split, shots=shots.in_splits([split], settings.cache_dir))


def _split_like(source: Source, dataset: Dataset) -> Source:
    parts = {}
    for split in SPLITS:
        own = split if split in source.parts else "train"
        is_there = np.isin(source.names(own), getattr(dataset, split).origins)
        parts[split] = source.parts[own].take(np.flatnonzero(is_there))
    return dataclasses.replace(source, parts=parts)


def _as_released(
    read: Callable[[], Source], config: DataSettings, framing: Framing | None
) -> Iterator[Dataset]:
    """What releases 0.3.0 and 0.2.0 made of a source, each only once it is asked for."""
    with contextlib.suppress(UserError):  # They may not have read such a source.
        source = read()
        for as_before in (False, True):
            if dataset := assemble(source, config, framing, as_before, by_position=True).dataset:
                yield dataset


def _among(datasets: Iterable[Dataset], stored: Collection[str]) -> Dataset | None:
    matches = (dataset for dataset in datasets if dataset.train.fingerprint() in stored)
    return next(matches, None) if stored else None


def _checked(findings: Findings, earlier: _Earlier) -> Dataset:
    if findings.dataset is None:
        errors = [problem.message for problem in findings.problems if problem.severity == "error"]
        raise UserError("\n".join(errors))
    _EARLIER[findings.dataset] = earlier
    return findings.dataset


def _with_warnings_logged(dataset: Dataset) -> Dataset:
    for warning in dataset.warnings:
        logger.warning(warning)
    return dataset
