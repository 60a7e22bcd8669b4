"""OMADA's half batch: the second half of each batch comes from the OMADA set."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.attack.omada_set import OmadaSet
from omada_jax.methods.base import Augmentation, Batch
from omada_jax.runtime import order

LabelMode = Literal["soft", "hard", "uniform"]


@dataclasses.dataclass(frozen=True)
class OmadaHalf(Augmentation):
    omada_set: OmadaSet
    label_mode: LabelMode

    before_crop = True

    def supply(
        self, seed: tuple[int, ...], step: int, batch_size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = order.batch_rows(seed, len(self.omada_set), batch_size // 2, step)
        return self.omada_set.images[rows], self.omada_set.soft_labels[rows]

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        images, targets = batch.supplied
        num_classes = targets.shape[-1]
        if self.label_mode == "hard":
            targets = jax.nn.one_hot(targets.argmax(axis=-1), num_classes)
        elif self.label_mode == "uniform":
            targets = jnp.full_like(targets, 1 / num_classes)
        return batch.replace(
            images=batch.images.at[len(images) :].set(images / 255),
            targets=batch.targets.at[len(images) :].set(targets),
        )
