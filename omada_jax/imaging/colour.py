"""AugMix's colour operations, on uint8 images [..., height, width, channels].

Each follows the `PIL.ImageOps` function of its name. Parameters have one value per image.
"""

import jax
import jax.numpy as jnp

from omada_jax.runtime import devices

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
    one = _equalize_by_products if devices.platform() == "tpu" else _equalize_image
    return jax.vmap(one)(flat).reshape(images.shape)


def _equalize_image(image: jax.Array) -> jax.Array:
    channels = image.shape[-1]
    bins = image.astype(jnp.int32) + 256 * jnp.arange(channels)
    histogram = jnp.zeros(channels * 256, jnp.int32)
    histogram = histogram.at[bins].add(1, mode="promise_in_bounds", wrap_negative_indices=False)
    histogram = histogram.reshape(channels, 256)
    table = _flattening(histogram)
    return table.ravel().at[bins].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _equalize_by_products(image: jax.Array) -> jax.Array:
    """A TPU scatters and gathers slowly. With 16 × 16 levels, both are small matrix products."""
    planes = image.reshape(-1, image.shape[-1]).T
    high, low = (
        jax.nn.one_hot(digit, 16, dtype=jnp.bfloat16, axis=1)
        for digit in (planes >> 4, planes & 15)
    )
    counts = jnp.einsum("chp,clp->chl", high, low, preferred_element_type=jnp.float32)
    # bfloat16 holds every whole number up to 256.
    table = _flattening(counts.reshape(-1, 256).astype(jnp.int32)).astype(jnp.bfloat16)
    looked_up = (jnp.einsum("chl,clp->chp", table.reshape(counts.shape), low) * high).max(axis=1)
    return looked_up.T.reshape(image.shape).astype(jnp.uint8)


def _flattening(histogram: jax.Array) -> jax.Array:
    """The new value of each level, [channels, 256]."""
    darker = jnp.cumsum(histogram, axis=1) - histogram
    step = jnp.max(jnp.where(histogram > 0, darker, 0), axis=1, keepdims=True) // 255
    spread = jnp.minimum(jax.lax.div(darker + step // 2, jnp.maximum(step, 1)), 255)
    return jnp.where(step > 0, spread, jnp.arange(256)).astype(jnp.uint8)


def posterize(images: jax.Array, bits: jax.Array) -> jax.Array:
    """Keeps the highest `bits` bits of every value."""
    mask = 256 - (256 >> bits.astype(jnp.int32))
    return images & mask.astype(jnp.uint8)[..., None, None, None]


def solarize(images: jax.Array, threshold: jax.Array) -> jax.Array:
    """Inverts the values from `threshold` upwards."""
    return jnp.where(images >= threshold[..., None, None, None], ~images, images)
