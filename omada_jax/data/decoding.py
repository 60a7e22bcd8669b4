"""Many image files, decoded once, in parallel, into the cache."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL
from tqdm import tqdm

from omada_jax.data import cache, pictures
from omada_jax.data.preprocessing import Preprocessing, read_image

_FILES_PER_TASK = 64
_MAX_THREADS = 16


class Files:
    """A list of image files. `unreadable` gathers the reasons for failures, by row."""

    def __init__(self, paths: Sequence[str], cache_dir: str | Path = "") -> None:
        self.paths = paths
        self.unreadable: dict[int, str] = {}
        self._folder = cache.directory(cache_dir) / "images"
        self._state = _state(paths)

    def shapes(self) -> np.ndarray:
        """The height, width and channels of each file, or zeros where it is unreadable."""
        return self._cached("Measuring", None, (3,), np.int32, pictures.measure)

    def decode(self, preprocessing: Preprocessing) -> np.ndarray:
        """A uint8 NHWC memory map of the files, with zeros where one is unreadable."""
        return self._cached(
            "Decoding",
            preprocessing,
            preprocessing.shape,
            np.uint8,
            lambda path: read_image(path, preprocessing),
        )

    def _cached(
        self,
        verb: str,
        settings: object,
        shape: tuple[int, ...],
        dtype: type,
        read: Callable[[str], object],
    ) -> np.ndarray:
        path = self._folder / f"{cache.key(self._state, settings, PIL.__version__)}.npy"
        if (stored := cache.read(path)) is not None:
            return stored
        try:
            with cache.writing(path, (len(self.paths), *shape), dtype) as array:
                self._fill(verb, np.asarray(array), read)
                if self.unreadable:
                    raise _Incomplete
        except _Incomplete:
            return array
        return np.load(path, mmap_mode="r", allow_pickle=False)

    def _fill(self, verb: str, array: np.ndarray, read: Callable[[str], object]) -> None:
        def task(start: int) -> int:
            paths = self.paths[start : start + _FILES_PER_TASK]
            for row, path in enumerate(paths, start):
                try:
                    array[row] = read(path)
                except pictures.UnreadableImage as error:
                    self.unreadable[row] = error.reason
            return len(paths)

        # Threads, since Pillow's codecs release the GIL, and forking is unsafe once JAX runs.
        pool = ThreadPoolExecutor(min(_MAX_THREADS, _cores()))
        bar = tqdm(desc=verb, total=len(array), unit="file", delay=1, leave=False, disable=None)
        try:
            for done in pool.map(task, range(0, len(array), _FILES_PER_TASK)):
                bar.update(done)
        finally:
            pool.shutdown(cancel_futures=True)
            bar.close()


class _Incomplete(Exception):
    """Keeps an array with gaps out of the cache, where it would pass for a whole one."""


def _state(paths: Sequence[str]) -> str:
    """A hash that changes when a file is added, removed, moved or rewritten."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            status = os.stat(path)
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        except (OSError, ValueError):
            stamp = "missing"
        digest.update(os.fsencode(f"{os.path.abspath(path)}\0{stamp}\0"))
    return digest.hexdigest()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
