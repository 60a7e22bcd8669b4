"""DiffAugment (Zhao and others, 2020): the discriminator sees every image perturbed."""

import jax
import jax.numpy as jnp


def diffaugment(key: jax.Array, image: jax.Array) -> jax.Array:
    """Colour jitter, a shift of up to an eighth, and a cutout of half a side, on one image."""
    height, width, _ = image.shape
    brightness, saturation, contrast, *place = jax.random.uniform(key, (7,))
    image = image + (brightness - 0.5)
    grey = image.mean(axis=-1, keepdims=True)
    image = grey + (image - grey) * 2 * saturation
    image = image.mean() + (image - image.mean()) * (contrast + 0.5)
    # As matrix products, the shift has a gradient that needs no scatter.
    image = jnp.einsum("ij,jkc,lk->ilc", _shift(height, place[0]), image, _shift(width, place[1]))
    hole = _band(height, place[2])[:, None] & _band(width, place[3])[None]
    return jnp.where(hole[..., None], 0.0, image)


def _shift(size: int, uniform: jax.Array) -> jax.Array:
    reach = round(size / 8)
    offset = jnp.floor(uniform * (2 * reach + 1)) - reach
    positions = jnp.arange(size)
    return (positions[:, None] + offset == positions[None]).astype(jnp.float32)


def _band(size: int, uniform: jax.Array) -> jax.Array:
    return jnp.abs(jnp.arange(size) + 0.5 - uniform * size) < size / 4
