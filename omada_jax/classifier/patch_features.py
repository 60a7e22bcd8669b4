"""A kernel head's inputs when it looks at patches: the backbone's features, then a pool's."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.classifier.features import Extractor, put_on, taken_from
from omada_jax.data import cache
from omada_jax.data.images.lazy import LazyImages, Pixels
from omada_jax.networks.patch_pool import PatchPool
from omada_jax.runtime import devices

_IMAGES_HELD, _BATCH = 128, 8


class PatchFeatures:
    """Gives float32 [images, size]. The `extractor` must give details."""

    def __init__(self, extractor: Extractor, pool: PatchPool, variables: Mapping[str, np.ndarray]):
        def of_details(variables: Any, details: jax.Array) -> jax.Array:
            with jax.default_matmul_precision("highest"):
                return pool(variables, details.astype(jnp.float32))

        self._extractor, self._variables = extractor, devices.replicate(dict(variables))
        self._map = devices.RowMap(of_details, _BATCH * jax.device_count())
        self._size = extractor.size + sum(pool.sizes) + pool.num_classes
        digest = hashlib.sha256(b"".join(variables[name].tobytes() for name in sorted(variables)))
        name = cache.key(extractor.folder.name, digest.hexdigest())
        self._shelf = cache.Shelf(extractor.folder.with_name(name))

    def __call__(self, images: Pixels) -> np.ndarray:
        """A data set's images are cached. Corrupted sets are arrays, and would only fill it."""
        if not isinstance(images, LazyImages):
            return np.concatenate([self._of(few, 0) for few in self._extractor.hashed(images)])
        starts = range(0, len(images), _IMAGES_HELD)
        parts = [self._of(images.select(slice(s, s + _IMAGES_HELD)), 2) for s in starts]
        return np.concatenate(parts)

    def remembered(self, images: Pixels) -> np.ndarray:
        """For prediction. It keeps its own result, since a new image's details are large."""
        parts = []
        for known in self._extractor.hashed(images):
            parts.append(part := np.empty((len(known), self._size), np.float32))
            missing = taken_from(self._shelf, known, part)
            if len(new := np.flatnonzero(devices.any_host(*missing))):
                part[new] = self._of(known.select(new), keep=1)
                put_on(self._shelf, known.hashes[new], part[new])
        return np.concatenate(parts)

    def _of(self, images: LazyImages, keep: int) -> np.ndarray:
        features, details = self._extractor.outputs(images, keep)
        return np.concatenate([features, self._map(self._variables, details)], axis=1)
