"""What the rest of the package sees of the data."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from omada_jax.data.cache import chunks
from omada_jax.data.images.lazy import LazyImages
from omada_jax.data.images.preprocessing import Preprocessing
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.source import Correction, Disputed


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """uint8 NHWC images, int32 labels, and file names if there are any.

    The images are an array, a memory map or `LazyImages`, which all index alike.

    Attributes:
      soft_labels: [images, classes], if the source has them. `labels` are then the likeliest.
      copies: Numbers that copies and near copies share, across the splits.
      groups: Each image's value of `data.group_column`.
      origins: Each image's name in `data.exclude`: its file's, or such as train[7].
      ids: 64 bits for each image that depend on its content alone, and not on its name, its label
        or the preprocessing. None for a split that was put together by hand.
      shots: Numbers that the shots of one object and their copies share, across the splits, if
        `data.find_shots` is set.
      label_origins: Each label's `LabelOrigin`, unless all are of images drawn at random.
    """

    images: Any
    labels: np.ndarray
    names: Sequence[str] | None = None
    soft_labels: np.ndarray | None = None
    copies: np.ndarray | None = None
    groups: np.ndarray | None = None
    origins: Sequence[str] | None = None
    ids: np.ndarray | None = None
    shots: np.ndarray | None = None
    label_origins: np.ndarray | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", np.asarray(self.labels, np.int32))
        if len(self.images) != len(self.labels):
            raise ValueError(f"{len(self.images)} images but {len(self.labels)} labels")

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Split: {len(self):,} images of {self.images.shape[1:]}"

    def fingerprint(self) -> str:
        """A hash of the images and labels, in order. File names do not count."""
        digest = hashlib.sha256(repr(tuple(self.images.shape)).encode())
        content = self.images.hashes if isinstance(self.images, LazyImages) else self.images
        for rows in chunks(content.shape):
            digest.update(np.ascontiguousarray(content[rows]).data)
        digest.update(self.labels.astype("<i4").tobytes())
        if self.soft_labels is not None:
            digest.update(self.soft_labels.astype("<f4").tobytes())
        if self.label_origins is not None and LabelOrigin.CHOSEN in self.label_origins:
            digest.update(self.label_origins.astype("i1").tobytes())
        return digest.hexdigest()


def joined(splits: Sequence[Any], field: str) -> np.ndarray | None:
    """One field of several splits, if they all have it."""
    parts = [getattr(split, field) for split in splits]
    return None if any(part is None for part in parts) else np.concatenate(parts)


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Three splits. Label i means `class_names[i]` in each of them.

    `unlabelled` are the paths of further image files, from which a kernel head may learn.
    """

    name: str
    train: Split
    validation: Split
    test: Split
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    warnings: tuple[str, ...] = ()
    corrections: Sequence[Correction] = ()
    disputed: Sequence[Disputed] = ()
    unlabelled: Sequence[str] = ()

    def __repr__(self) -> str:
        return (
            f"Dataset {self.name}: {len(self.train):,} train, {len(self.validation):,} validation, "
            f"{len(self.test):,} test; {self.num_classes} classes of {self.image_shape}"
        )

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        return self.preprocessing.shape
