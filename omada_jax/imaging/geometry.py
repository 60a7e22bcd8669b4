"""AugMix's geometric operations: one bilinear warp, and the matrices that steer it.

A matrix [..., 2, 3] takes an output position (x, y, 1) to the input position to read, with the
origin at the image's top left corner, as in Pillow's `Image.transform`.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from omada_jax.runtime import devices

__all__ = ["rotation", "shear_x", "shear_y", "translation_x", "translation_y", "warp"]

# The products of `_warp_by_products` grow with the cube of an image's side.
_MOST_PIXELS_FOR_PRODUCTS = 96 * 96


def rotation(degrees: jax.Array, height: int, width: int) -> jax.Array:
    """Turns anticlockwise about the centre."""
    cos, sin = jnp.cos(jnp.deg2rad(degrees)), jnp.sin(jnp.deg2rad(degrees))
    x, y = width / 2, height / 2
    return _matrix(cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y)


def shear_x(slope: jax.Array) -> jax.Array:
    return _matrix(1, slope, 0, 0, 1, 0)


def shear_y(slope: jax.Array) -> jax.Array:
    return _matrix(1, 0, 0, slope, 1, 0)


def translation_x(pixels: jax.Array) -> jax.Array:
    return _matrix(1, 0, pixels, 0, 1, 0)


def translation_y(pixels: jax.Array) -> jax.Array:
    return _matrix(1, 0, 0, 0, 1, pixels)


def _matrix(*entries: ArrayLike) -> jax.Array:
    stacked = jnp.stack(jnp.broadcast_arrays(*entries), axis=-1).astype(jnp.float32)
    return stacked.reshape(*stacked.shape[:-1], 2, 3)


def warp(images: jax.Array, matrices: jax.Array, moves: jax.Array | None = None) -> jax.Array:
    """Resamples uint8 images [..., height, width, channels], each by its matrix, filling black.

    `moves` [images, 2, height, width] are added to the x and y at which each pixel is read.
    """
    flat = images.reshape(-1, *images.shape[-3:])
    is_small = flat.shape[1] * flat.shape[2] <= _MOST_PIXELS_FOR_PRODUCTS
    one = _warp_by_products if is_small and devices.platform() == "tpu" else _warp_image
    return jax.vmap(one)(flat, matrices.reshape(-1, 2, 3), moves).reshape(images.shape)


def _sources(
    matrix: jax.Array, moves: jax.Array | None, height: int, width: int
) -> tuple[jax.Array, ...]:
    """Where each pixel is read, and whether that is inside the image."""
    centres_x, centres_y = jnp.arange(width) + 0.5, jnp.arange(height)[:, None] + 0.5
    # Not a matrix product, which accelerators would compute at reduced precision.
    x, y = (row[0] * centres_x + row[1] * centres_y + row[2] for row in matrix)
    if moves is not None:
        x, y = x + moves[0], y + moves[1]
    return x, y, (x >= 0) & (x < width) & (y >= 0) & (y < height)


def _warp_by_products(
    image: jax.Array, matrix: jax.Array, moves: jax.Array | None = None
) -> jax.Array:
    """Weighs every column and then every row, where a TPU would look pixels up one at a time."""
    height, width, _ = image.shape
    x, y, inside = _sources(matrix, moves, height, width)

    def weights(position: jax.Array, size: int) -> jax.Array:
        centre = jnp.clip(position.ravel() - 0.5, 0, size - 1)
        return jnp.maximum(1 - jnp.abs(centre - jnp.arange(size)[:, None]), 0)

    rows = jnp.einsum("yxc,xp->cyp", image.astype(float), weights(x, width), precision="highest")
    # Weights may add up to just under one, which must not darken a flat area.
    values = jnp.floor((rows * weights(y, height)).sum(axis=1) + 1e-4)
    return jnp.where(inside[..., None], values.T.reshape(image.shape), 0).astype(jnp.uint8)


def _warp_image(image: jax.Array, matrix: jax.Array, moves: jax.Array | None = None) -> jax.Array:
    height, width, channels = image.shape
    x, y, inside = _sources(matrix, moves, height, width)
    *columns, across = _neighbours(x, width)
    *rows, down = _neighbours(y, height)

    # With a pixel's channels in one word, each neighbour costs one look-up.
    words = sum(image[..., c].astype(jnp.int32) << 8 * c for c in range(channels))
    corners = [
        jnp.ravel(words)
        .at[row * width + column]
        .get(mode="promise_in_bounds", wrap_negative_indices=False)
        for row in rows
        for column in columns
    ]
    planes = []
    for c in range(channels):
        a, b, c_, d = ((word >> 8 * c & 255).astype(jnp.float32) for word in corners)
        planes.append(_lerp(_lerp(a, b, across), _lerp(c_, d, across), down).astype(jnp.int32))
    packed = jnp.where(inside, sum(p << 8 * c for c, p in enumerate(planes)), 0)
    return jax.lax.bitcast_convert_type(packed, jnp.uint8)[..., :channels]


def _neighbours(position: jax.Array, size: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The even and the odd pixel on either side of a position, and the weight of the odd one.

    XLA may compute `position` once for the pixels and again, rounded otherwise, for the weight.
    With left and right neighbours that reads the wrong pixel at whole positions. Here a
    neighbour changes only where its weight is zero.
    """
    half = (position - 0.5) / 2
    even, odd = 2 * jnp.floor(half + 0.5), 2 * jnp.floor(half) + 1
    first, second = (jnp.clip(pixel.astype(jnp.int32), 0, size - 1) for pixel in (even, odd))
    return first, second, jnp.abs(2 * half - even)


def _lerp(start: jax.Array, end: jax.Array, weight: jax.Array) -> jax.Array:
    return start + (end - start) * weight
