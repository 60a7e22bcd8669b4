"""`attack.set`: finished images and soft labels from a user's file, and their control."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import optimize

from omada_jax.data import Dataset, Split, cache
from omada_jax.data.images.arrays import as_images
from omada_jax.errors import UserError, listed
from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.omada.attack.rendering import as_stored
from omada_jax.storage import bundles
from omada_jax.storage.users_files import open_npz

KEY = "attack.set"
_EXAMPLE = "np.savez(path, images=..., soft_labels=..., class_names=...)"
_SUM_WITHIN, _RANGE_WITHIN = 0.01, 0.02
# Another order must gain this share of the judge's accuracy, and so many standard errors.
_LEAST_GAIN, _LEAST_ERRORS = 0.3, 3
_FEWEST_ROWS = 4


def digest(name: str) -> str:
    """The file's content, by which a run knows its set. Empty if no file is named."""
    if name and not Path(name).expanduser().is_file():
        raise UserError(f"{KEY} is {name!r}, which is not a file. Save one with {_EXAMPLE}.")
    return name and bundles.checksum(Path(name).expanduser())


def read(path: Path, dataset: Dataset, seed: int = 0) -> tuple[OmadaSet, bool]:
    """The set, and whether its file names its classes.

    Each sample's source is a random training image of its likeliest class. A file's own `sources`
    are rows of some other run's split.
    """
    with open_npz(path, "the file", _EXAMPLE) as (held, load):
        for name in ("images", "soft_labels"):
            if name not in held:
                raise UserError(f"It holds {listed(held)}, and no {name}. Save it with {_EXAMPLE}.")
        names = load("class_names") if "class_names" in held else _names_in_bundle(path)
        if names is not None:
            _check_names([str(n) for n in np.ravel(names).astype(str)], dataset.class_names)
        images = _checked_images(load("images"), dataset.image_shape)
        labels = _checked_labels(load("soft_labels"), (len(images), dataset.num_classes))
    likeliest = _likeliest(labels, dataset.train)[:, 0]
    sources = _rows_of(likeliest, dataset.train, np.random.default_rng([seed, 0]))
    return OmadaSet(images, labels, sources, np.zeros(len(images), np.int32)), names is not None


def blended(samples: OmadaSet, train: Split, seed: int) -> OmadaSet:
    """The control: the same labels, on blends of real images of their two likeliest classes."""
    classes = _likeliest(samples.soft_labels, train)
    partners = _rows_of(classes[:, -1], train, np.random.default_rng([seed, 1]))
    weights = np.take_along_axis(samples.soft_labels, classes, axis=1)
    shares = (weights[:, -1] / np.maximum(weights.sum(axis=1), 1e-30))[:, None, None, None]
    images = np.empty_like(samples.images)
    for rows in cache.chunks(images.shape):
        own, other = train.images[samples.sources[rows]], train.images[partners[rows]]
        images[rows] = as_stored((1 - shares[rows]) * own + shares[rows] * other, train)
    return dataclasses.replace(samples, images=images)


def other_order(
    labelled: np.ndarray, judged: np.ndarray, classes: int, accuracy: float
) -> dict[int, int]:
    """The columns whose images a judge of that accuracy clearly takes for other classes.

    Half of the rows suggest an order and the others test it, so that chance finds none.
    """
    counts = np.zeros((2, classes, classes))
    np.add.at(counts, (np.arange(len(labelled)) % 2, labelled, judged), 1)
    shares = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1)
    columns, order = optimize.linear_sum_assignment(shares[0] + 1e-6 * np.eye(classes), True)
    moved = columns[(order != columns) & (counts[1].sum(axis=1) >= _FEWEST_ROWS)]
    if len(moved) < 2:
        return {}
    theirs, rows = shares[1, moved, order[moved]], counts[1, moved].sum(axis=1)
    # It must beat the order as given, and also the judge's liking for those classes in any image.
    usual = np.bincount(judged, minlength=classes)[order[moved]] / len(judged)
    own = np.maximum(shares[1, moved, moved], usual)
    errors = rows @ (theirs - own) / max(rows @ (theirs + own), 1) ** 0.5
    is_clear = np.mean(theirs - own) > _LEAST_GAIN * accuracy and errors > _LEAST_ERRORS
    return {int(column): int(order[column]) for column in moved} if is_clear else {}


def _names_in_bundle(path: Path) -> Sequence[str] | None:
    with contextlib.suppress(UserError, KeyError):
        if path.name == bundles.OMADA_SET:
            return bundles.read_manifest(path.parent)["class_names"]
    return None


def _check_names(names: list[str], wanted: Sequence[str]) -> None:
    if names != list(wanted):
        fault = "in another order than" if sorted(names) == sorted(wanted) else "not"
        raise UserError(
            f"Its classes are {fault} the data's. It has {listed(names)}, and the data has "
            f"{listed(wanted)}. Give soft_labels the data's columns, in that order."
        )


def _checked_images(images: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    if images.shape[1:] not in (tuple(shape), tuple(shape[:2]) * (shape[2] == 1) or None):
        raise UserError(
            f"Its images have the shape {images.shape}, where (samples, {shape[0]}, {shape[1]}, "
            f"{shape[2]}) is needed: the height, width and channels of the training images."
        )
    if not len(images):
        raise UserError("It has no images.")
    if images.dtype.kind not in "uif":
        raise UserError(f"Its images are {images.dtype}. Give uint8, or floats from 0 to 1.")
    low, high = images.min(), images.max()
    is_float = images.dtype.kind == "f" and low >= -_RANGE_WITHIN and high <= 1 + _RANGE_WITHIN
    if not is_float and not (images.dtype == np.uint8 and high > 1):
        raise UserError(
            f"Its images are {images.dtype} in the range from {low:.3g} to {high:.3g}. Give uint8 "
            "from 0 to 255, or floats from 0 to 1."
        )
    # One long strip, so that no axis can be taken for the channels.
    strip = images.reshape(len(images), -1, 1)
    return as_images({"images": strip})["images"].reshape(len(images), *shape)


def _checked_labels(labels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if labels.shape != shape or labels.dtype.kind not in "buif":
        raise UserError(
            f"Its soft_labels are {labels.dtype} of the shape {labels.shape}, where {shape} is "
            "needed: a row for each image, with a probability for each class."
        )
    labels = labels.astype(np.float32, copy=False)
    sums = labels.sum(axis=1, keepdims=True)
    is_sound = (labels >= 0).all(axis=1) & (np.abs(sums[:, 0] - 1) <= _SUM_WITHIN)
    for row in np.flatnonzero(~is_sound)[:1]:
        raise UserError(
            f"soft_labels[{row}] ranges from {labels[row].min():.3g} to {labels[row].max():.3g} "
            f"and sums to {sums[row, 0]:.3g}. Give probabilities that sum to 1, and not logits."
        )
    return np.where(np.abs(sums - 1) > 1e-5, labels / sums, labels)


def _likeliest(labels: np.ndarray, train: Split) -> np.ndarray:
    """Each label's two likeliest classes, among those that have a training image."""
    present = np.unique(train.labels)
    return present[np.argsort(-labels[:, present], axis=1, kind="stable")[:, :2]]


def _rows_of(classes: np.ndarray, train: Split, rng: np.random.Generator) -> np.ndarray:
    rows = np.zeros(len(classes), np.int64)
    for label in np.unique(classes):
        wanted = classes == label
        rows[wanted] = rng.choice(np.flatnonzero(train.labels == label), wanted.sum())
    return rows
