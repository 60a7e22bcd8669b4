"""A data set as its reader found it: before decoding, resizing and splitting."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.data.images.arrays import as_images
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.labels import encode, is_soft
from omada_jax.errors import UserError

SPLITS = ("train", "validation", "test")
TEST_FIRST = SPLITS[::-1]
# What people call the splits, in folder names, table cells and array names.
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
_SHOWN = 5


class NoLabels(UserError):
    """A source has only `files` without labels, which can still serve beside another source."""

    def __init__(self, message: str, files: Sequence[str]):
        super().__init__(message)
        self.files = files


@dataclasses.dataclass(frozen=True)
class Problem:
    """A finding about the data. An error stops training; a warning does not."""

    severity: Literal["error", "warning"]
    kind: str
    summary: str
    remedy: str
    items: Sequence[str] = ()

    @property
    def message(self) -> str:
        """The summary, the first few items and the remedy."""
        lines = [self.summary, *(f"  {item}" for item in self.items[:_SHOWN])]
        if len(self.items) > _SHOWN:
            lines.append(f"  and {len(self.items) - _SHOWN:,} more (`omada check --json` has all)")
        return "\n".join([*lines, self.remedy])


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """One of a source's own splits: NHWC images or the paths of files, and labels.

    `soft_labels` are [images, classes], and `labels` then their likeliest classes.
    `label_origins` are None if every label's is `LabelOrigin.RANDOM`.
    """

    images: np.ndarray | list[str]
    labels: np.ndarray
    names: Sequence[str] | None = None
    soft_labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    label_origins: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Part":
        def of(values: Any) -> Any:
            if values is None or isinstance(values, np.ndarray):
                return None if values is None else values[rows]
            return [values[row] for row in rows.tolist()]

        return Part(*(of(getattr(self, field.name)) for field in dataclasses.fields(self)))

    def mass(self, classes: int) -> np.ndarray:
        """How many images each class has, counting shares."""
        if self.soft_labels is None:
            return np.bincount(self.labels, minlength=classes)
        return self.soft_labels.sum(axis=0)


class Correction(NamedTuple):
    """A row of `data.corrections`, or a file in `data.exclude`. `given` is the source's label.

    `score` is the audit's, for a label that it doubted.
    """

    file: str
    action: str
    suggested: str = ""
    given: str = ""
    score: float | None = None


class Disputed(NamedTuple):
    """Images that were excluded for their labels, and the names of those left in their split."""

    images: Part
    beside: Sequence[str]


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Parts by split name. A source that is not split has only "train"."""

    name: str
    parts: dict[str, Part]
    class_names: tuple[str, ...]
    problems: Sequence[Problem] = ()
    corrections: Sequence[Correction] = ()
    disputed: Sequence[Disputed] = ()
    unlabelled: Sequence[str] = ()  # The paths of further files.

    def names(self, split: str) -> Sequence[str]:
        """The files' names, or for arrays such as train[7]."""
        part = self.parts[split]
        return part.names or [f"{split}[{row}]" for row in range(len(part.labels))]


# A class's name, or each class's share or votes.
Label = str | Mapping[str, float]


class Listed(NamedTuple):
    path: str
    name: str
    label: Label
    group: str = ""
    origin: LabelOrigin = LabelOrigin.RANDOM


class Listing(NamedTuple):
    """The labelled files of each split, what was wrong with others, and files without a label."""

    rows: dict[str, list[Listed]]
    problems: list[Problem]
    unlabelled: Sequence[str] = ()

    @staticmethod
    def joined(listings: Sequence["Listing"]) -> "Listing":
        rows: dict[str, list[Listed]] = {}
        for split, own in (pair for listing in listings for pair in listing.rows.items()):
            rows.setdefault(split, []).extend(own)
        problems = [problem for listing in listings for problem in listing.problems]
        return Listing(rows, problems, [path for each in listings for path in each.unlabelled])


def array_source(
    name: str,
    arrays: Mapping[str, ArrayLike],
    keys: Mapping[str, tuple[str, str]],
    class_names: ArrayLike | None = None,
) -> Source:
    """A source from named arrays. `keys` gives the names of each split's images and labels."""
    images = as_images({x: arrays[x] for x, _ in keys.values()}, white=None)
    labels, names = encode({y: arrays[y] for _, y in keys.values()}, class_names)
    for x, y in keys.values():
        if len(images[x]) != len(labels[y]):
            raise UserError(
                f"{x} has {len(images[x]):,} images but {y} has {len(labels[y]):,} labels.\n"
                "Give one label for each image, with the images along the first axis."
            )
    parts = {split: Part(images[x], labels[y]) for split, (x, y) in keys.items() if len(images[x])}
    given = {split: np.asarray(arrays[keys[split][1]]) for split in parts}
    shares = {
        split: own if is_soft(own) and own.shape[1] == len(names) else None
        for split, own in given.items()
    }
    return Source(name, _softened(parts, shares, len(names)), names)


def file_source(
    name: str,
    files: Mapping[str, Sequence[tuple[Any, ...]]],
    problems: Sequence[Problem] = (),
    unlabelled: Sequence[str] = (),
) -> Source:
    """A source from each split's rows, which have the fields of `Listed`."""
    listed = {split: [Listed(*row) for row in rows] for split, rows in files.items() if rows}
    labels = [row.label for rows in listed.values() for row in rows]
    titles = list({t for label in labels for t in ([label] if isinstance(label, str) else label)})
    numbers, names = encode({"The labels": titles})
    number_of = dict(zip(titles, numbers["The labels"].tolist(), strict=True))
    parts, shares = {}, {}
    has_origins = any(row.origin for rows in listed.values() for row in rows)
    for split, rows in listed.items():
        soft = shares[split] = _shares([row.label for row in rows], number_of, len(names))
        hard = [number_of[str(row.label)] for row in rows] if soft is None else soft.argmax(axis=1)
        groups = np.array([row.group for row in rows]) if any(row.group for row in rows) else None
        paths, shown = [row.path for row in rows], [row.name for row in rows]
        origins = np.array([row.origin for row in rows], np.int8) if has_origins else None
        parts[split] = Part(paths, np.array(hard, np.int32), shown, None, groups, origins)
    parts = _softened(parts, shares, len(names))
    return Source(name, parts, names, problems, unlabelled=unlabelled)


def _shares(labels: list[Label], number_of: dict[str, int], classes: int) -> np.ndarray | None:
    if all(isinstance(label, str) for label in labels):
        return None
    shares = np.zeros((len(labels), classes), np.float32)
    for row, label in enumerate(labels):
        for title, share in ({label: 1.0} if isinstance(label, str) else label).items():
            shares[row, number_of[title]] += share
    return shares


def _softened(
    parts: dict[str, Part], shares: Mapping[str, np.ndarray | None], classes: int
) -> dict[str, Part]:
    """If any label is soft, every part gets soft labels."""
    if all(own is None or (np.count_nonzero(own, axis=1) == 1).all() for own in shares.values()):
        return parts
    softened = {}
    for split, part in parts.items():
        own = np.eye(classes)[part.labels] if (given := shares[split]) is None else given
        soft = (own / own.sum(axis=1, keepdims=True)).astype(np.float32)
        softened[split] = dataclasses.replace(part, soft_labels=soft)
    return softened
