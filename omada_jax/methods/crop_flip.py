"""Standard augmentation: a random crop of the zero-padded image, and a horizontal flip."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from omada_jax.methods.base import Augmentation, Batch


@dataclasses.dataclass(frozen=True)
class CropFlip(Augmentation):
    pad: int
    flip: bool

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        count, *shape = batch.images.shape
        corner_key, flip_key = jax.random.split(key)
        margin = (self.pad, self.pad)
        padded = jnp.pad(batch.images, ((0, 0), margin, margin, (0, 0)))
        corners = jax.random.randint(corner_key, (count, 2), 0, 2 * self.pad + 1)
        images = jax.vmap(lambda x, at: jax.lax.dynamic_slice(x, (at[0], at[1], 0), shape))(
            padded, corners
        )
        if self.flip:
            flipped = jax.random.bernoulli(flip_key, 0.5, (count, 1, 1, 1))
            images = jnp.where(flipped, images[:, :, ::-1], images)
        return batch.replace(images=images)
