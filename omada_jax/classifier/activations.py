"""The output of a backbone's frozen blocks, computed once for each image and kept on disk."""

import dataclasses
import functools
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import joblib
import numpy as np

from omada_jax.classifier.model import Inputs, Model
from omada_jax.data import cache
from omada_jax.data.images.lazy import LazyImages, Pixels
from omada_jax.errors import UserError
from omada_jax.networks.backbones import Backbone
from omada_jax.networks.backbones.backbone import describe_network
from omada_jax.networks.backbones.last_blocks import LastBlocks
from omada_jax.runtime.monitor import progress_bar

_MOST_THREADS, _IMAGES_QUEUED = 8, 32
_logger = logging.getLogger(__name__)


class Activations(LazyImages):
    """They pass for images of [1, size, 1], so that the step and its stages work unchanged."""

    dtype = np.dtype(np.float32)


def after_frozen_blocks(model: Model) -> Model:
    """The same model without those blocks, for `Activations` in the place of images."""
    network: Any = model.network
    last = LastBlocks(network.backbone, network.tuned, tuple(model.inputs.image_shape))
    # The step divides images by 255, and this deviation undoes that.
    inputs = Inputs(_shape_before(last), model.inputs.num_classes, [0.0], [1 / 255])
    return dataclasses.replace(model, network=network.clone(backbone=last), inputs=inputs)


@functools.cache
def _shape_before(last: LastBlocks) -> tuple[int, int, int]:
    images = jax.ShapeDtypeStruct((1, *last.image_shape[:2], 3), jnp.float32)
    variables = jax.eval_shape(last.whole.init, jax.random.key(0), images)
    return jax.eval_shape(last.before, variables, images).shape[1:]


class FrozenBlocks:
    """All of a backbone but its last `tuned` blocks. Each host computes for itself.

    Attributes:
      seconds: The time that `fill` has taken so far.
    """

    def __init__(self, backbone: Backbone, inputs: Inputs, tuned: int, cache_dir: str = ""):
        self._backbone, self.inputs, self.seconds = backbone, inputs, 0.0
        self._last = LastBlocks(backbone.network, tuned, tuple(inputs.image_shape))
        self.shape = _shape_before(self._last)
        weights = (describe_network(backbone.network), backbone.origin.sha256, tuned)
        name = cache.key(weights, list(inputs.mean), list(inputs.std), list(inputs.image_shape))
        self._folder = cache.directory(cache_dir).absolute() / "blocks" / name
        self._has_room = True

    def __call__(self, images: Pixels) -> Activations:
        """Computed whenever they are read, and not kept."""
        rows = np.arange(len(images))
        return Activations(self.shape, rows, rows, lambda row: self._computed(images[row]))

    def cached(self, images: LazyImages, dtype: str) -> Activations:
        """Computed when they are first read, and kept as `dtype`."""
        shelf, largest = cache.Shelf(self._folder / dtype), np.finfo(dtype).max

        def read(row: int) -> np.ndarray:
            if not (stored := shelf.get(number := int(images.hashes[row]))):
                stored = self._computed(images[row]).clip(-largest, largest).astype(dtype).tobytes()
                if self._has_room:
                    shelf.put(number, stored)
            return np.frombuffer(stored, dtype).reshape(self.shape)

        return Activations(self.shape, images.hashes, np.arange(len(images)), read)

    def lacking(self, images: LazyImages, dtype: str) -> LazyImages:
        shelf = cache.Shelf(self._folder / dtype)
        return images.select(np.flatnonzero([not shelf.get(n) for n in images.hashes.tolist()]))

    def fill(self, images: LazyImages, dtype: str) -> None:
        """On several cores, and with a progress bar. Without room for all, it keeps no more."""
        if not len(images := self.lacking(images, dtype)):
            return
        try:
            cache.make_room(self._folder, len(images) * self.shape[1] * np.dtype(dtype).itemsize)
        except UserError as error:
            _logger.warning("The frozen blocks will run in every epoch, which is slow. %s", error)
            self._has_room = False
            return
        start, read = time.monotonic(), self.cached(images, dtype).read
        with (
            progress_bar("frozen blocks", len(images), unit="image") as bar,
            ThreadPoolExecutor(min(_MOST_THREADS, joblib.cpu_count())) as pool,
        ):
            read(0)  # It compiles.
            for first in range(0, len(images), _IMAGES_QUEUED):
                rows = range(len(images))[first : first + _IMAGES_QUEUED]
                bar.update(sum(1 for _ in pool.map(read, rows)))
        self.seconds += time.monotonic() - start

    def _computed(self, image: np.ndarray) -> np.ndarray:
        return np.asarray(self._compiled(image[None]))[0]

    @functools.cached_property
    def _compiled(self) -> Any:
        normalise = Model(self._last.whole, self.inputs).normalise

        def before(params: Any, images: jax.Array) -> jax.Array:
            with jax.default_matmul_precision("highest"):
                return self._last.before({"params": params}, normalise(images / 255))

        params = jax.device_put(self._backbone.params_for(*self.inputs.image_shape[:2]))
        return functools.partial(jax.jit(before), params)
