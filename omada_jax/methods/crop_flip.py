"""Standard augmentation as a stage of a method."""

import dataclasses
from typing import Any

import jax

from omada_jax.imaging.crop import crop_and_flip
from omada_jax.methods.base import Augmentation, Batch


@dataclasses.dataclass(frozen=True)
class CropFlip(Augmentation):
    pad: int
    flip: bool

    distorts = takes_shares = True

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        images = crop_and_flip(key, batch.images, self.pad, self.flip, batch.share)
        return batch.replace(images=images)
