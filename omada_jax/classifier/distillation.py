"""The stage with which one network learns an ensemble's answers (Hinton and others, 2015).

An ensemble knows its training images by heart, so it has little to teach on those. The student sees
mixes of them, which the ensemble labels as they are made (Beyer and others, 2022).
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from omada_jax.classifier.model import Model
from omada_jax.methods import Augmentation, Batch


@dataclasses.dataclass(frozen=True, eq=False)
class Taught(Augmentation):
    """Replaces the targets with the teachers' mean probabilities.

    Their weights are its state, since as constants they would swell the compiled step.
    """

    model: Model
    teachers: Sequence[Any]
    dtype: Any = jnp.float32

    takes_shares = True

    def init(self) -> Any:
        return list(self.teachers)

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        images, network = self.model.normalise(batch.images), self.model.network
        logits: Any = [
            network.apply(variables, images, self.model.layers(dtype=self.dtype))
            for variables in state
        ]
        probs = jax.nn.softmax(jnp.stack(logits).astype(jnp.float32))
        return batch.replace(targets=probs.mean(axis=0))
