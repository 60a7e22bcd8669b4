"""CEDA (Hein and others, 2019): part of the batch becomes blurred noise with a uniform label."""

import dataclasses
import math
from typing import Any

import jax
import jax.extend.random
import jax.numpy as jnp

from omada_jax.methods.base import Augmentation, Batch

_BLUR_RANGE = (1.0, 2.5)


@dataclasses.dataclass(frozen=True)
class Ceda(Augmentation):
    """Half of the noise is images with their pixels permuted, and half is uniform."""

    share: float = 0.5

    takes_shares = True

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        count, *shape = batch.images.shape
        total = batch.share.total(batch.images)
        each = max(1, round(total * self.share / 2))
        # The noise ends the global batch, so what a device has of it ends that device's rows.
        first = max(0, count - 2 * each)
        places = batch.share.positions(batch.images)[first:] - (total - 2 * each)

        permute_key, noise_key, blur_key = jax.random.split(key, 3)
        real = batch.images[first:]
        # In a whole batch it is known which rows get which kind. A share makes both for each row.
        kinds = (slice(each), slice(each, None)) if count == total else (slice(None),) * 2
        keys = jax.random.split(permute_key, each)[jnp.clip(places[kinds[0]], 0, each - 1)]
        permuted = jax.vmap(_permuted)(keys, real[kinds[0]])
        uniform = _uniform_rows(noise_key, places[kinds[1]] - each, shape)
        if count == total:
            noise = jnp.concatenate([permuted, uniform])
        else:
            noise = jnp.where(places[:, None, None, None] < each, permuted, uniform)
        sigmas = jax.random.uniform(blur_key, (2 * each,), jnp.float32, *_BLUR_RANGE)
        images = jax.vmap(_full_range)(jax.vmap(blur)(noise, sigmas[jnp.maximum(places, 0)]))
        images = jnp.where(places[:, None, None, None] >= 0, images, real)
        targets = jnp.where(
            places[:, None] >= 0, 1 / batch.targets.shape[-1], batch.targets[first:]
        )
        return batch.replace(
            images=jnp.concatenate([batch.images[:first], images]),
            targets=jnp.concatenate([batch.targets[:first], targets]),
        )


def _permuted(key: jax.Array, image: jax.Array) -> jax.Array:
    """Each channel is sorted alike, which spares a TPU a look-up for each pixel."""
    planes = image.reshape(-1, image.shape[-1]).T
    return jax.vmap(jax.random.permutation, (None, 0))(key, planes).T.reshape(image.shape)


def _uniform_rows(key: jax.Array, rows: jax.Array, shape: list[int]) -> jax.Array:
    """Those rows of `jax.random.uniform(key, (any number, *shape))`, without drawing the others."""
    size = math.prod(shape)
    counters = (rows[:, None] * size + jnp.arange(size)).astype(jnp.uint32)
    pairs = jnp.stack([jnp.zeros_like(counters), counters])
    words = jax.extend.random.threefry_2x32(jax.random.key_data(key)[:2], pairs)
    return ((words[0] ^ words[1]) >> 9).astype(jnp.float32).reshape(-1, *shape) / 2**23


def blur(image: jax.Array, sigma: jax.Array) -> jax.Array:
    """A Gaussian filter, renormalised at the edges."""

    def weights(size: int) -> jax.Array:
        offsets = jnp.arange(size)[:, None] - jnp.arange(size)
        return jax.nn.softmax(-0.5 * (offsets / sigma) ** 2)

    return jnp.einsum("ij,jkc,lk->ilc", weights(image.shape[0]), image, weights(image.shape[1]))


def _full_range(image: jax.Array) -> jax.Array:
    return (image - image.min()) / jnp.maximum(image.max() - image.min(), 1e-6)
