"""A random crop of the zero-padded image, and a horizontal flip."""

import jax
import jax.numpy as jnp


def crop_and_flip(key: jax.Array, images: jax.Array, pad: int, flip: bool) -> jax.Array:
    count, *shape = images.shape
    corner_key, flip_key = jax.random.split(key)
    padded = jnp.pad(images, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    corners = jax.random.randint(corner_key, (count, 2), 0, 2 * pad + 1)
    images = jax.vmap(lambda x, at: jax.lax.dynamic_slice(x, (at[0], at[1], 0), shape))(
        padded, corners
    )
    if flip:
        flipped = jax.random.bernoulli(flip_key, 0.5, (count, 1, 1, 1))
        images = jnp.where(flipped, images[:, :, ::-1], images)
    return images
