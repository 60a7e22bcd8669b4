"""CEDA (Hein and others, 2019): part of the batch becomes blurred noise with a uniform label."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from omada_jax.methods.base import Augmentation, Batch

_BLUR_RANGE = (1.0, 2.5)


@dataclasses.dataclass(frozen=True)
class Ceda(Augmentation):
    """Half of the noise is images with their pixels permuted, and half is uniform."""

    share: float = 0.5

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        count, *shape = batch.images.shape
        each = max(1, round(count * self.share / 2))
        first = count - 2 * each
        permute_key, noise_key, blur_key = jax.random.split(key, 3)
        pixels = batch.images[first : first + each].reshape(each, -1, shape[-1])
        permuted = jax.vmap(jax.random.permutation)(jax.random.split(permute_key, each), pixels)
        uniform = jax.random.uniform(noise_key, (each, *shape))
        noise = jnp.concatenate([permuted.reshape(each, *shape), uniform])
        sigmas = jax.random.uniform(blur_key, (2 * each,), jnp.float32, *_BLUR_RANGE)
        noise = jax.vmap(_full_range)(jax.vmap(blur)(noise, sigmas))
        return batch.replace(
            images=batch.images.at[first:].set(noise),
            targets=batch.targets.at[first:].set(1 / batch.targets.shape[-1]),
        )


def blur(image: jax.Array, sigma: jax.Array) -> jax.Array:
    """A Gaussian filter, renormalised at the edges."""

    def weights(size: int) -> jax.Array:
        offsets = jnp.arange(size)[:, None] - jnp.arange(size)
        return jax.nn.softmax(-0.5 * (offsets / sigma) ** 2)

    return jnp.einsum("ij,jkc,lk->ilc", weights(image.shape[0]), image, weights(image.shape[1]))


def _full_range(image: jax.Array) -> jax.Array:
    return (image - image.min()) / jnp.maximum(image.max() - image.min(), 1e-6)
