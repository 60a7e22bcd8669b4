"""CEDA (Hein and others, 2019): half of the batch becomes blurred noise with a uniform label."""

from typing import Any

import jax
import jax.numpy as jnp

from omada_jax.methods.base import Augmentation, Batch

_BLUR_RANGE = (1.0, 2.5)


class Ceda(Augmentation):
    """A quarter of the batch has its pixels permuted, and a quarter is uniform noise."""

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        count, *shape = batch.images.shape
        half, quarter = count // 2, count // 4
        permute_key, noise_key, blur_key = jax.random.split(key, 3)
        pixels = batch.images[half : half + quarter].reshape(quarter, -1, shape[-1])
        permuted = jax.vmap(jax.random.permutation)(jax.random.split(permute_key, quarter), pixels)
        uniform = jax.random.uniform(noise_key, (quarter, *shape))
        noise = jnp.concatenate([permuted.reshape(quarter, *shape), uniform])
        sigmas = jax.random.uniform(blur_key, (half,), jnp.float32, *_BLUR_RANGE)
        noise = jax.vmap(_full_range)(jax.vmap(blur)(noise, sigmas))
        return batch.replace(
            images=batch.images.at[half:].set(noise),
            targets=batch.targets.at[half:].set(1 / batch.targets.shape[-1]),
        )


def blur(image: jax.Array, sigma: jax.Array) -> jax.Array:
    """A Gaussian filter, renormalised at the edges."""

    def weights(size: int) -> jax.Array:
        offsets = jnp.arange(size)[:, None] - jnp.arange(size)
        return jax.nn.softmax(-0.5 * (offsets / sigma) ** 2)

    return jnp.einsum("ij,jkc,lk->ilc", weights(image.shape[0]), image, weights(image.shape[1]))


def _full_range(image: jax.Array) -> jax.Array:
    return (image - image.min()) / jnp.maximum(image.max() - image.min(), 1e-6)
