"""Images that stay on disk until some rows are asked for."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np


def pixel_hash(image: np.ndarray, salt: bytes = b"") -> int:
    digest = hashlib.sha256(salt)
    digest.update(np.ascontiguousarray(image).data)
    return int.from_bytes(digest.digest()[:8], "little")


@dataclasses.dataclass(frozen=True, eq=False)
class LazyImages:
    """Indexes as a uint8 NHWC array does, and reads only the rows that it is asked for.

    Attributes:
      hashes: 64 bits for each image, equal where the pixels are.
      rows: What `read` takes, for each image.
    """

    image_shape: tuple[int, int, int]
    hashes: np.ndarray
    rows: np.ndarray
    read: Callable[[int], np.ndarray]

    dtype: ClassVar[np.dtype] = np.dtype(np.uint8)
    ndim = 4

    @classmethod
    def of(cls, images: "Pixels", hashes: np.ndarray) -> "LazyImages":
        if isinstance(images, LazyImages):
            return images
        array, (_, height, width, channels) = np.asarray(images), images.shape
        return cls((height, width, channels), hashes, np.arange(len(array)), array.__getitem__)

    @classmethod
    def joined(cls, parts: Sequence["LazyImages"]) -> "LazyImages":
        hashes = np.concatenate([part.hashes for part in parts])
        places = [(part, row) for part in parts for row in part.rows.tolist()]
        rows = np.arange(len(places))
        return cls(parts[0].image_shape, hashes, rows, lambda n: places[n][0].read(places[n][1]))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.image_shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"LazyImages: {len(self):,} images of {self.image_shape}"

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        rows = self.rows[first]
        images = np.empty((*rows.shape, *self.image_shape), self.dtype)
        for place, row in np.ndenumerate(rows):
            images[place] = self.read(int(row))
        return images[(*[slice(None)] * rows.ndim, *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def select(self, rows: np.ndarray | slice) -> "LazyImages":
        """Those rows, still unread."""
        return dataclasses.replace(self, hashes=self.hashes[rows], rows=self.rows[rows])


Pixels: TypeAlias = np.ndarray | LazyImages
