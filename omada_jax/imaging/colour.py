"""AugMix's colour operations, on uint8 images [..., height, width, channels].

Each follows the `PIL.ImageOps` function of its name. Parameters have one value per image.
"""

import jax
import jax.numpy as jnp

__all__ = ["autocontrast", "equalize", "posterize", "solarize"]

_PIXEL_AXES = (-3, -2)


def autocontrast(images: jax.Array) -> jax.Array:
    """Stretches each channel to the full range. A flat channel stays as it is."""
    values = images.astype(jnp.int32)
    darkest = values.min(_PIXEL_AXES, keepdims=True)
    span = values.max(_PIXEL_AXES, keepdims=True) - darkest
    stretched = jax.lax.div((values - darkest) * 255, jnp.maximum(span, 1))
    return jnp.where(span > 0, stretched.astype(jnp.uint8), images)


def equalize(images: jax.Array) -> jax.Array:
    """Flattens each channel's histogram.

    A channel with fewer than 255 pixels below its brightest value stays as it is.
    """
    flat = images.reshape(-1, *images.shape[-3:])
    return jax.vmap(_equalize_image)(flat).reshape(images.shape)


def _equalize_image(image: jax.Array) -> jax.Array:
    channels = image.shape[-1]
    bins = image.astype(jnp.int32) + 256 * jnp.arange(channels)
    histogram = jnp.zeros(channels * 256, jnp.int32)
    histogram = histogram.at[bins].add(1, mode="promise_in_bounds", wrap_negative_indices=False)
    histogram = histogram.reshape(channels, 256)
    darker = jnp.cumsum(histogram, axis=1) - histogram
    step = jnp.max(jnp.where(histogram > 0, darker, 0), axis=1, keepdims=True) // 255
    spread = jnp.minimum(jax.lax.div(darker + step // 2, jnp.maximum(step, 1)), 255)
    table = jnp.where(step > 0, spread, jnp.arange(256)).astype(jnp.uint8)
    return table.ravel().at[bins].get(mode="promise_in_bounds", wrap_negative_indices=False)


def posterize(images: jax.Array, bits: jax.Array) -> jax.Array:
    """Keeps the highest `bits` bits of every value."""
    mask = 256 - (256 >> bits.astype(jnp.int32))
    return images & mask.astype(jnp.uint8)[..., None, None, None]


def solarize(images: jax.Array, threshold: jax.Array) -> jax.Array:
    """Inverts the values from `threshold` upwards."""
    return jnp.where(images >= threshold[..., None, None, None], ~images, images)
