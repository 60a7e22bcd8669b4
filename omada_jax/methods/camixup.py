"""Confidence-adjusted Mixup: mix only where the model is overconfident."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.methods.base import Batch
from omada_jax.methods.gate import ClassGate
from omada_jax.methods.mixup import Mixup


@dataclasses.dataclass(frozen=True)
class ClassGatedMixup(ClassGate, Mixup):
    num_classes: int

    takes_shares = True

    def gate(self, state: jax.Array, batch: Batch) -> jax.Array:
        return state[batch.labels]


class Forgetting(NamedTuple):
    was_right: Any
    counts: Any  # How often each training image has gone from right to wrong.
    median: Any


@dataclasses.dataclass(frozen=True, eq=False)
class ForgettingGatedMixup(Mixup):
    """Mixes a pair when its forgetting counts add up to more than twice the median."""

    train_labels: np.ndarray
    num_classes: int

    takes_shares = True

    def init(self) -> Forgetting:
        size = len(self.train_labels)
        return Forgetting(jnp.zeros(size, bool), jnp.zeros(size, jnp.int32), jnp.float32(0))

    def gate(self, state: Forgetting, batch: Batch) -> jax.Array:
        counts = state.counts[batch.rows]
        return counts + batch.share.mirrored(counts) > 2 * state.median

    def observe(self, state: Forgetting, batch: Batch, logits: jax.Array) -> Forgetting:
        right = logits.argmax(axis=-1) == batch.labels
        forgotten = state.was_right[batch.rows] & ~right
        return state._replace(
            was_right=state.was_right.at[batch.rows].set(right),
            counts=state.counts.at[batch.rows].add(forgotten.astype(jnp.int32)),
        )

    def adapt(self, state: Forgetting, probs: np.ndarray, labels: np.ndarray) -> Forgetting:
        # Once an epoch, since sorting every count at every step would cost more than the step.
        return state._replace(median=np.float32(np.median(state.counts)))

    def mixed_classes(self, state: Forgetting) -> np.ndarray:
        """The chance that an image of each class is mixed with a random partner."""
        needed = np.searchsorted(np.sort(state.counts), 2 * state.median - state.counts, "right")
        chance = 1 - needed / len(state.counts)
        sizes = np.bincount(self.train_labels, minlength=self.num_classes)
        return np.bincount(self.train_labels, chance, self.num_classes) / np.maximum(sizes, 1)
