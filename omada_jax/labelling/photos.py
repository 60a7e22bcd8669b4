"""A folder's photos, in an order that is random but the same every time.

Part of the folder is reserved for the random labels that calibrate a promise. Hard photos are
chosen only from the other part. Otherwise each choice would take a hard photo away from the random
draws, and the model would look better on them than it is.
"""

import functools
import hashlib
import os
import unicodedata
from pathlib import Path
from typing import NamedTuple

from omada_jax.data.images.decoding import Files
from omada_jax.data.images.depth import Depth
from omada_jax.data.images.pictures import depth_of
from omada_jax.data.sources import image_files
from omada_jax.errors import UserError

RESERVED_SHARE = 0.4
# Features are computed for a sample of so many, which bounds the time and the memory.
POOL_SIZE = 10_000
_FILES_FOR_DEPTH = 64


class Photo(NamedTuple):
    id: str  # It depends on the name alone, so it stays as the folder grows.
    name: str
    path: str
    is_reserved: bool


def photo_named(name: str, path: str, seed: int = 0) -> Photo:
    digest = hashlib.sha256(ascii((seed, unicodedata.normalize("NFC", name))).encode()).digest()
    return Photo(digest[:8].hex(), name, path, digest[8] < 256 * RESERVED_SHARE)


class Photos:
    def __init__(self, folder: Path, seed: int = 0):
        self.folder = folder.expanduser().resolve()
        if self.folder.is_file():
            raise UserError(f"{folder} is a file.\nGive the folder that holds the photos.")
        start = len(os.path.join(self.folder, ""))
        walked = image_files.walk(self.folder) if self.folder.is_dir() else ()
        # The second is slower, but says why there are none.
        paths = [*filter(image_files.is_image, walked)] or map(str, image_files.list_images(folder))
        self.all = sorted(photo_named(p[start:].replace(os.sep, "/"), p, seed) for p in paths)
        self.by_id = {photo.id: photo for photo in self.all}
        self.by_path = {photo.path: photo for photo in self.all}

    def at(self, path: str) -> Photo | None:
        return self.by_path.get(path) or self._by_place.get(image_files.place_of(path))

    @functools.cached_property
    def _by_place(self) -> dict[str, Photo]:
        return {image_files.place_of(photo.path): photo for photo in self.all}

    def pool(self, size: int, answered: int) -> list[Photo]:
        """The photos to choose from. There are more once a quarter of them have an answer."""
        return self.all[: size * (1 + 4 * answered // size)]

    @functools.cached_property
    def depth(self) -> Depth:
        return depth_among([photo.path for photo in self.all[:_FILES_FOR_DEPTH]])


def depth_among(paths: list[str]) -> Depth:
    """The scale of files of more than 8 bits, without which a 12-bit scan would look black."""
    return depth_of(Files(paths[:_FILES_FOR_DEPTH]).extremes(), [])
