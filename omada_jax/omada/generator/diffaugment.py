"""DiffAugment (Zhao and others, 2020): the discriminator sees every image perturbed."""

import jax
import jax.numpy as jnp

from omada_jax.imaging.crop import cropped
from omada_jax.runtime import devices


def diffaugment(key: jax.Array, image: jax.Array) -> jax.Array:
    """Colour jitter, a shift of up to an eighth, and a cutout of half a side, on one image."""
    height, width, _ = image.shape
    brightness, saturation, contrast, *place = jax.random.uniform(key, (7,))
    image = image + (brightness - 0.5)
    grey = image.mean(axis=-1, keepdims=True)
    image = grey + (image - grey) * 2 * saturation
    image = image.mean() + (image - image.mean()) * (contrast + 0.5)
    image = _shifted(image, jnp.stack(place[:2]))
    hole = _band(height, place[2])[:, None] & _band(width, place[3])[None]
    return jnp.where(hole[..., None], 0.0, image)


def _shifted(image: jax.Array, uniforms: jax.Array) -> jax.Array:
    reach = (round(image.shape[0] / 8), round(image.shape[1] / 8))
    corner = jnp.floor(uniforms * (2 * jnp.array(reach) + 1)).astype(jnp.int32)
    if not devices.on_cpu():
        return cropped(image, corner, reach)
    # As matrix products, the shift has a gradient that needs no scatter.
    down, across = (
        (jnp.arange(size)[:, None] + corner[axis] - reach[axis] == jnp.arange(size)).astype(float)
        for axis, size in enumerate(image.shape[:2])
    )
    return jnp.einsum("ij,jkc,lk->ilc", down, image, across)


def _band(size: int, uniform: jax.Array) -> jax.Array:
    return jnp.abs(jnp.arange(size) + 0.5 - uniform * size) < size / 4
