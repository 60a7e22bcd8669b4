"""Ends training on undistorted images, which are what the network will be asked about."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.methods.base import Augmentation, Batch


@dataclasses.dataclass(frozen=True)
class Until(Augmentation):
    """Applies a stage that `distorts` before step `last`, and not after."""

    stage: Augmentation
    last: int

    @property
    def takes_shares(self) -> bool:  # type: ignore[override]
        return self.stage.takes_shares

    def supply(self, seed: tuple[int, ...], step: int, batch_size: int) -> np.bool_:
        return np.bool_(step < self.last)

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        changed = self.stage.apply(state, batch, key)
        return batch.replace(
            images=jnp.where(batch.supplied, changed.images, batch.images),
            targets=jnp.where(batch.supplied, changed.targets, batch.targets),
        )
