"""Arrays on disk: those kept between runs, and scratch space for those too large for memory."""

import contextlib
import dataclasses
import hashlib
import logging
import math
import multiprocessing
import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from omada_jax.errors import UserError

CHUNK_BYTES = 16 << 20
IN_MEMORY_BYTES = 512 << 20
# Work on fewer images than this is done again sooner than it is looked up.
WORTH_KEEPING = 500
# Raise this when the same files would decode to other pixels.
_FORMAT = 1
_REMEDY = "Set data.cache_dir to another folder"
_logger = logging.getLogger(__name__)
_warned_of: set[int | None] = set()


def directory(cache_dir: str | Path = "") -> Path:
    """The cache folder: `cache_dir`, or ours under the user's cache."""
    if cache_dir:
        return Path(cache_dir).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "omada-jax"


def key(*parts: object) -> str:
    """A file name that changes whenever one of `parts` does."""
    return hashlib.sha256(repr((_FORMAT, parts)).encode()).hexdigest()[:32]


def chunks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Slices of the first axis that each cover a few megabytes of a uint8 array."""
    step = max(1, CHUNK_BYTES // max(1, math.prod(shape[1:])))
    return (slice(start, start + step) for start in range(0, shape[0], step))


def read(path: Path) -> np.ndarray | None:
    """A read-only memory map of a stored array; None if it is missing or damaged."""
    try:
        # Release 0.2.0 wrote no checksums. Its TFDS sets may be all that an offline machine has.
        is_trusted = not (check := path.with_suffix(".crc")).exists() and "tfds" in path.parts[-3:]
        if not is_trusted and check.read_bytes() != _checksum(path):
            return None
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None


def store(path: Path, array: np.ndarray) -> bool:
    """Keeps an array, whole or not at all. Says whether it could, and warns if not."""
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Not through a memory map, since Windows cannot rename a file that is mapped.
        with partial.open("wb") as file:
            np.save(file, array)
        path.with_suffix(".crc").write_bytes(_checksum(partial))
        partial.replace(path)
    except OSError as error:
        # Nor can it replace one, which is needless where another run has just stored the same.
        if read(path) is None:
            _warn_unwritable(path, error)
            return False
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    return True


@contextlib.contextmanager
def writing(path: Path, shape: tuple[int, ...], dtype: type = np.uint8) -> Iterator[np.ndarray]:
    """An array to fill. It appears at `path` only once the block has ended without an error."""
    make_room(path.parent, math.prod(shape) * np.dtype(dtype).itemsize)
    yield (array := allocate(shape, path.parent, dtype))
    if not store(path, array):
        raise UserError(f"Cannot write {path}.\n{_REMEDY}.")


def _warn_unwritable(path: Path, error: OSError) -> None:
    # The workers that decode images leave this to the process that started them.
    if error.errno not in _warned_of and not multiprocessing.parent_process():
        _warned_of.add(error.errno)
        _logger.warning(
            f"Cannot write to the cache at {path.parent}: {error.strerror or error}.\n"
            f"What it lacks is computed whenever it is needed, which is slower. {_REMEDY}."
        )


def _checksum(path: Path) -> bytes:
    total = 0
    with path.open("rb") as file:
        while block := file.read(CHUNK_BYTES):
            total = zlib.crc32(block, total)
    return total.to_bytes(4)


def allocate(
    shape: tuple[int, ...], cache_dir: str | Path = "", dtype: type = np.uint8
) -> np.ndarray:
    """Zeros to fill; if they are many, a map of a file that vanishes with the process."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) <= IN_MEMORY_BYTES:
        return np.zeros(shape, dtype)
    make_room(folder := directory(cache_dir), size)
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def take(images: np.ndarray, rows: np.ndarray, cache_dir: str | Path = "") -> np.ndarray:
    """`images[rows]` for distinct, ascending rows, without holding a large result in memory."""
    if len(rows) == len(images):
        return images
    taken = allocate((len(rows), *images.shape[1:]), cache_dir)
    for chunk in chunks(taken.shape):
        taken[chunk] = images[rows[chunk]]
    return taken


def make_room(folder: Path, size: int) -> None:
    """Creates a folder, and makes sure that `size` bytes can be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # On Windows, `tempfile` would try other names for ever in a folder that is not ours.
        (probe := folder / uuid.uuid4().hex).touch()
        probe.unlink()
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}.\n{_REMEDY}.") from error
    # A memory map that outgrows its disk kills the process without a message.
    if (free := shutil.disk_usage(folder).free) < size:
        raise UserError(
            f"The images need {size / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f} GB "
            f"free.\n{_REMEDY}, or lower data.image_size."
        )


@dataclasses.dataclass(frozen=True)
class Shelf:
    """Small entries, each a file of its own, so that a new one costs no more than itself."""

    folder: Path

    def __contains__(self, number: int) -> bool:
        """Without reading it, so it may still prove damaged."""
        return os.path.exists(self._path(number))

    def get(self, number: int) -> bytes | None:
        """None if the entry is missing or damaged."""
        try:
            with open(self._path(number), "rb") as file:
                checksum, content = file.read(4), file.read()
        except OSError:
            return None
        return content if checksum == zlib.crc32(content).to_bytes(4) else None

    def put(self, number: int, content: bytes) -> None:
        """Only warns if it cannot. A half-written entry fails its checksum, and is made again."""
        path = Path(self._path(number))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(zlib.crc32(content).to_bytes(4) + content)
        except OSError as error:
            _warn_unwritable(path.parent, error)

    def _path(self, number: int) -> str:
        return f"{self.folder}/{number % 256:02x}/{number:016x}"
