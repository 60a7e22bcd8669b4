"""A data set as its reader found it: before decoding, resizing and splitting."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.data.arrays import as_images
from omada_jax.data.labels import encode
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
    """One of a source's own splits: uint8 NHWC images or the paths of files, and labels."""

    images: np.ndarray | list[str]
    labels: np.ndarray
    names: Sequence[str] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Parts by split name. A source that is not split has only "train"."""

    name: str
    parts: dict[str, Part]
    class_names: tuple[str, ...]
    problems: Sequence[Problem] = ()


def array_source(
    name: str,
    arrays: Mapping[str, ArrayLike],
    keys: Mapping[str, tuple[str, str]],
    class_names: ArrayLike | None = None,
) -> Source:
    """A source from named arrays. `keys` gives the names of each split's images and labels."""
    images = as_images({x: arrays[x] for x, _ in keys.values()})
    labels, names = encode({y: arrays[y] for _, y in keys.values()}, class_names)
    for x, y in keys.values():
        if len(images[x]) != len(labels[y]):
            raise UserError(
                f"{x} has {len(images[x]):,} images but {y} has {len(labels[y]):,} labels.\n"
                "Give one label for each image, with the images along the first axis."
            )
    parts = {split: Part(images[x], labels[y]) for split, (x, y) in keys.items() if len(images[x])}
    return Source(name, parts, names)


def file_source(
    name: str,
    files: Mapping[str, Sequence[tuple[str, str, str]]],
    problems: Sequence[Problem] = (),
) -> Source:
    """A source from each split's rows of (path, name to show, class name)."""
    files = {split: rows for split, rows in files.items() if rows}
    labels, names = encode({split: [row[2] for row in rows] for split, rows in files.items()})
    parts = {
        split: Part([row[0] for row in rows], labels[split], [row[1] for row in rows])
        for split, rows in files.items()
    }
    return Source(name, parts, names, problems)
