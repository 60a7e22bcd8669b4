"""Finding image files, and passing over what operating systems and editors leave behind."""

import os
from collections.abc import Iterator
from pathlib import Path

from omada_jax.errors import UserError

_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
)
# These count as images so that they are reported as unreadable, and not passed over.
_UNSUPPORTED = (".heic", ".heif")
_LITTER = frozenset({"__macosx", "__pycache__", "@eadir", "desktop.ini", "thumbs.db"})


def list_images(path: str | Path) -> list[Path]:
    """The image files at any depth under a folder, in a fixed order; or the one file given."""
    path = Path(path).expanduser()
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UserError(f"{path} does not exist.\nGive an image file or a folder of them.")
    images = [Path(file) for file in walk(path) if is_image(file)]
    if not images:
        raise UserError(f"{path} holds no images.\nKnown kinds: {' '.join(_SUFFIXES)}")
    return images


def is_image(path: str) -> bool:
    """Whether a file's name says that it is an image."""
    return path.lower().endswith(_SUFFIXES + _UNSUPPORTED)


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, without hidden files and litter."""
    with os.scandir(folder) as found:
        kept = [e for e in found if not e.name.startswith(".") and e.name.lower() not in _LITTER]
    return sorted(kept, key=lambda entry: entry.name)


def walk(folder: str | Path, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every file under a folder. Links are followed, except back to a folder `above`."""
    if (real := os.path.realpath(folder)) in above:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(entry.path, (*above, real))
        else:
            yield entry.path
