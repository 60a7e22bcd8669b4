"""AugMix as a stage of a method, without the Jensen-Shannon term, as CAMixup uses it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from omada_jax.imaging.augmix import augmix
from omada_jax.methods.base import Augmentation, Batch


@dataclasses.dataclass(frozen=True)
class AugMix(Augmentation):
    spare_first_member: bool = False

    takes_shares = True

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        images = augmix(key, batch.images, batch.share)
        if self.spare_first_member:
            images = jnp.where(batch.member == 0, batch.images, images)
        return batch.replace(images=images)
