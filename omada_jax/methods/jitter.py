"""Random brightness and tone. Black stays black, so an empty background stays empty."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from omada_jax.methods.base import Augmentation, Batch


@dataclasses.dataclass(frozen=True)
class Jitter(Augmentation):
    strength: float  # At most 0.5, which keeps the tone curve rising.

    distorts = True

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        draws = jax.random.uniform(key, (2, len(batch.images), 1, 1, 1), minval=-1)
        gain, bend = self.strength * draws
        images = jnp.minimum(batch.images * (1 + gain), 1)
        return batch.replace(images=images + 2 * bend * images * (1 - images))
