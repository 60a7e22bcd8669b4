"""CutMix (Yun and others, 2019): a rectangle of each chosen image comes from its partner."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from omada_jax.methods.base import Augmentation, Batch
from omada_jax.methods.mixup import blend

_LARGEST_AREA = 0.5


@dataclasses.dataclass(frozen=True)
class CutMix(Augmentation):
    """Labels follow the squares of the areas. The areas themselves leave it underconfident."""

    share: float

    distorts = takes_shares = True

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        _, height, width, _ = batch.images.shape
        draws = jax.random.uniform(key, (4, batch.share.total(batch.images), 1))
        chance, area, top, left = batch.share.of(draws, axis=1)
        side = jnp.sqrt(_LARGEST_AREA * area) * (chance < self.share)

        def covered(length: int, start: jax.Array) -> jax.Array:
            offsets = (jnp.arange(length) + 0.5) / length - start * (1 - side)
            return (offsets >= 0) & (offsets < side)

        rows, columns = covered(height, top), covered(width, left)
        pasted = rows.mean(axis=1) * columns.mean(axis=1)
        hole = rows[:, :, None, None] & columns[:, None, :, None]
        weights = (1 - pasted) ** 2 / ((1 - pasted) ** 2 + pasted**2)
        return batch.replace(
            images=jnp.where(hole, batch.share.mirrored(batch.images), batch.images),
            targets=blend(batch.targets, weights, batch.share),
        )
