"""RegMixup (Pinto and others, 2022): the network trains on each image, and on a mix of it too."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from omada_jax.methods.base import Augmentation, Batch
from omada_jax.methods.mixup import Mixup


@dataclasses.dataclass(frozen=True)
class RegMixup(Augmentation):
    """As in the authors' code, both halves share one pass, and the loss is their mean."""

    alpha: float

    takes_shares = True

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        def interleaved(clean: jax.Array, mixed: jax.Array) -> jax.Array:
            # The rows then have the same order on any number of devices.
            return jax.lax.collapse(jnp.stack([clean, mixed], axis=1), 0, 2)

        return batch.with_rows(interleaved, Mixup(self.alpha).apply(state, batch, key))
