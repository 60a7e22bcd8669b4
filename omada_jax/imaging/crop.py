"""A random crop of the zero-padded image, and a horizontal flip."""

import jax
import jax.numpy as jnp

from omada_jax.runtime import devices
from omada_jax.runtime.sharing import WHOLE, Share


def crop_and_flip(
    key: jax.Array, images: jax.Array, pad: int, flip: bool, share: Share = WHOLE
) -> jax.Array:
    corner_key, flip_key = jax.random.split(key)
    corners = share.of(jax.random.randint(corner_key, (share.total(images), 2), 0, 2 * pad + 1))
    images = jax.vmap(_sliced if devices.on_cpu() else cropped, (0, 0, None))(
        images, corners, (pad, pad)
    )
    if flip:
        flipped = share.of(jax.random.bernoulli(flip_key, 0.5, (share.total(images), 1, 1, 1)))
        images = jnp.where(flipped, images[:, :, ::-1], images)
    return images


def cropped(image: jax.Array, corner: jax.Array, pads: tuple[int, int]) -> jax.Array:
    """The window at `corner` of one padded image, by a fixed move for each bit of the offset.

    A TPU would take a batch's dynamic slices one after the other.
    """
    for axis, pad in enumerate(pads):
        size, bits = image.shape[axis], (2 * pad).bit_length()
        margins = [(pad, 2**bits - 1 - pad) if own == axis else (0, 0) for own in range(3)]
        image = jnp.pad(image, margins)
        for move in (2**bit for bit in reversed(range(bits))):
            near, far = (
                jax.lax.slice_in_dim(image, at, at + size + move - 1, axis=axis) for at in (0, move)
            )
            image = jnp.where(corner[axis] & move, far, near)
    return image


def _sliced(image: jax.Array, corner: jax.Array, pads: tuple[int, int]) -> jax.Array:
    padded = jnp.pad(image, [(pad, pad) for pad in (*pads, 0)])
    return jax.lax.dynamic_slice(padded, (corner[0], corner[1], 0), image.shape)
