"""A frozen backbone's features, computed once for each image and kept by its content."""

import collections
import contextlib
import functools
import os
import shutil
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import joblib
import numpy as np

from omada_jax.classifier.model import Inputs, Model, images_at_once
from omada_jax.data import cache
from omada_jax.data.images.lazy import LazyImages, Pixels
from omada_jax.data.quality.checks import pixel_hashes
from omada_jax.errors import UserError
from omada_jax.networks.backbones import Backbone
from omada_jax.networks.backbones.backbone import describe_network
from omada_jax.networks.patch_pool import detail_size, features_and_details
from omada_jax.runtime import devices
from omada_jax.runtime.monitor import progress_bar

# Small batches stay in a CPU's cache.
_BATCH_ON_CPU, _BATCH_ON_ACCELERATOR = 8, 64
# XLA keeps CPU cores busier with several batches than with one.
_MOST_THREADS = 4
_IMAGES_HELD = 128
_LARGEST_HALF = float(np.finfo(np.float16).max)

# For some images, float32 features and float16 details.
Outputs = tuple[np.ndarray, np.ndarray]


class Extractor:
    """Gives float32 [images, features] for uint8 images of one shape.

    With `details`, the same pass also gives and keeps what a `PatchPool` takes.

    Attributes:
      seconds: The time spent so far on images that were not in the cache.
      folder: Its part of the cache.
    """

    def __init__(
        self, backbone: Backbone, inputs: Inputs, cache_dir: str = "", details: bool = False
    ):
        self._backbone, self._inputs, self.seconds = backbone, inputs, 0.0
        weights = (describe_network(backbone.network), backbone.origin.sha256)
        name = cache.key(weights, list(inputs.mean), list(inputs.std), list(inputs.image_shape))
        self.folder = cache.directory(cache_dir).absolute() / "features" / name
        self._shelf = cache.Shelf(self.folder)
        self._detail_shelf = cache.Shelf(self.folder.parents[1] / "patches" / name)
        self.size = sum(backbone.network.feature_sizes)
        self.detail_size = detail_size(backbone.network, *inputs.image_shape[:2]) if details else 0
        each = _BATCH_ON_CPU if devices.on_cpu() else _BATCH_ON_ACCELERATOR
        self._batch = images_at_once(inputs.image_shape, each) * jax.device_count()
        # Devices that work together must be given their batches in one order.
        self._threads = min(_MOST_THREADS, joblib.cpu_count()) if jax.device_count() == 1 else 1
        self._map: Callable[[np.ndarray], Outputs] | None = None

    def __call__(self, images: Pixels) -> np.ndarray:
        """Without the cache."""
        batches = self._compute(images, np.arange(len(images)), keep=0)
        return np.concatenate([features for features, _ in batches])

    def cached(self, *sets: LazyImages, details: bool = False) -> np.ndarray:
        """The features of all the sets, one after the other. It can insist on the `details`."""
        sizes = [len(images) for images in sets]
        features = np.empty((sum(sizes), self.size), np.float32)
        parts = np.split(features, np.cumsum(sizes)[:-1])
        lacking = [self.lacking(*each, details) for each in zip(sets, parts, strict=True)]
        if total := sum(map(len, lacking)):
            self.check_room(total)
            with progress_bar("features", total, unit="image") as bar:
                for images, part, rows in zip(sets, parts, lacking, strict=True):
                    with contextlib.closing(self._compute(images, rows)) as batches:
                        for number, (batch, _) in enumerate(batches):
                            part[rows[number * self._batch :][: len(batch)]] = batch
                            bar.update(len(batch))
        return features

    def complete(self, images: LazyImages) -> None:
        """Computes in bulk what `outputs` would find lacking."""
        missing = devices.any_host(*self._without_details(images))
        self.cached(images.select(np.flatnonzero(missing)), details=True)

    def remembered(self, images: Pixels) -> np.ndarray:
        """As `cached`, for images whose hashes are not known before they are read."""
        parts = []
        for known in self.hashed(images):
            parts.append(part := np.empty((len(known), self.size), np.float32))
            if len(new := self.lacking(known, part)):
                part[new] = np.concatenate([own for own, _ in self._compute(known, new, keep=1)])
        return np.concatenate(parts)

    def hashed(self, images: Pixels) -> Iterator[LazyImages]:
        """A few at a time, read and with their hashes."""
        step = max(_IMAGES_HELD, 4 * self._batch)
        for start in range(0, len(images), step):
            rows = range(start, min(start + step, len(images)))
            with ThreadPoolExecutor(joblib.cpu_count()) as readers:
                pixels = np.stack(list(readers.map(images.__getitem__, rows)))
            yield LazyImages.of(pixels, pixel_hashes(pixels))

    def outputs(self, images: LazyImages, keep: int = 2) -> Outputs:
        """Of a few images. Of what the cache lacks, it keeps the first `keep` outputs."""
        features = np.empty((len(images), self.size), np.float32)
        details = np.empty((len(images), self.detail_size), np.float16)
        missing = taken_from(self._shelf, images, features)
        missing |= taken_from(self._detail_shelf, images, details)
        if len(new := np.flatnonzero(devices.any_host(*missing))):
            batches = zip(*self._compute(images, new, keep), strict=True)
            features[new], details[new] = map(np.concatenate, batches)
        return features, details

    def lacking(
        self, images: LazyImages, into: np.ndarray | None = None, details: bool = False
    ) -> np.ndarray:
        """The rows that the cache of some host lacks. The others' features go `into` an array."""
        missing = taken_from(self._shelf, images, into)
        if details:
            missing |= self._without_details(images)
        return np.flatnonzero(devices.any_host(*missing))

    def _without_details(self, images: LazyImages) -> np.ndarray:
        return np.array([n not in self._detail_shelf for n in images.hashes.tolist()], bool)

    def check_room(self, images: int) -> None:
        """A cache that cannot be written only slows a run, but a full disk would end it."""
        folder = next(each for each in self.folder.parents if os.path.exists(each))
        needed, free = 2 * self.detail_size * images, shutil.disk_usage(folder).free
        if needed > free and os.access(folder, os.W_OK):
            raise UserError(
                f"The patches of {images:,} images need {needed / 1e9:.1f} GB in {folder}, which "
                f"has {free / 1e9:.1f} GB free.\nSet data.cache_dir to another folder, or "
                "model.patch_scores to False."
            )

    def seconds_an_image(self, images: LazyImages, rows: np.ndarray) -> float:
        """Measured on the first few of `rows`, whose features are kept."""
        warm, timed = np.split(rows, [self._batch])
        list(self._compute(images, warm))
        timed = (timed if len(timed) else warm)[: 2 * self._threads * self._batch]
        before = self.seconds
        batches = list(self._compute(images, timed))
        return (self.seconds - before) / (len(batches) * self._batch)

    def _compute(
        self, images: Any, rows: np.ndarray, keep: int = 2
    ) -> Generator[Outputs, None, None]:
        if not len(rows):
            return
        start = time.monotonic()
        function = self._map = self._map or self._compiled()

        def work(chosen: np.ndarray, pixels: Iterator[np.ndarray]) -> Outputs:
            features, details = function(np.stack(list(pixels)))
            if not np.isfinite(features).all():
                raise UserError(
                    f"The backbone {self._backbone.origin.name} gives features that are not "
                    "finite, so its weights are damaged. Replace them."
                )
            for shelf, values in [(self._shelf, features), (self._detail_shelf, details)][:keep]:
                put_on(shelf, images.hashes[chosen], values)
            return features, details

        # All cores read the next batch meanwhile, so that an accelerator does not wait for it.
        waiting: collections.deque[Future[Outputs]] = collections.deque()
        with (
            ThreadPoolExecutor(joblib.cpu_count()) as readers,
            ThreadPoolExecutor(self._threads) as pool,
        ):
            for chosen in np.split(rows, range(self._batch, len(rows), self._batch)):
                waiting.append(pool.submit(work, chosen, readers.map(images.__getitem__, chosen)))
                if len(waiting) > self._threads:
                    yield waiting.popleft().result()
            yield from (batch.result() for batch in waiting)
        self.seconds += time.monotonic() - start

    def _compiled(self) -> Callable[[np.ndarray], Outputs]:
        network: Any = self._backbone.network
        shape = self._inputs.image_shape
        normalise = Model(network, self._inputs).normalise

        def features(params: Any, images: jax.Array) -> Any:
            with jax.default_matmul_precision("highest"):
                both = features_and_details(network, params, normalise(images / 255))
            details = both[1][:, : self.detail_size].clip(-_LARGEST_HALF, _LARGEST_HALF)
            return both[0], details.astype(np.float16)

        params = devices.replicate(self._backbone.params_for(*shape[:2]))
        return functools.partial(devices.RowMap(features, self._batch), params)


def taken_from(shelf: cache.Shelf, images: LazyImages, into: np.ndarray | None) -> np.ndarray:
    """Fills the rows of `into` that the shelf has, and says which it lacks."""
    missing = np.ones(len(images), bool)
    for row, number in enumerate(images.hashes.tolist()):
        missing[row] = not (stored := shelf.get(number))
        if stored and into is not None:
            into[row] = np.frombuffer(stored, into.dtype.newbyteorder("<"))
    return missing


def put_on(shelf: cache.Shelf, hashes: np.ndarray, rows: np.ndarray) -> None:
    for number, row in zip(hashes.tolist(), rows, strict=True):
        if row.size:
            shelf.put(number, row.astype(row.dtype.newbyteorder("<")).tobytes())
