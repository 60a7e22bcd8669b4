"""ε-smoothing: (1 − ε)·label + ε·uniform."""

import dataclasses
from typing import Any

import jax
import optax

from omada_jax.methods.base import Augmentation, Batch


@dataclasses.dataclass(frozen=True)
class LabelSmoothing(Augmentation):
    epsilon: float

    takes_shares = True

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        return batch.replace(targets=optax.smooth_labels(batch.targets, self.epsilon))
