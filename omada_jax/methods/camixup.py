"""Confidence-adjusted Mixup: mix only where the model is overconfident."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.methods.base import Augmentation, Batch
from omada_jax.methods.gate import ClassGate
from omada_jax.methods.mixup import Mixup, blend, draw_weights

# A point of overconfidence mixes this many more points of the pairs in the next epoch.
_GAIN = 5.0
# A class has few validation images, so its own gap counts for less than that of all.
_OWN_SHARE = 0.25


@dataclasses.dataclass(frozen=True)
class ClassGatedMixup(ClassGate, Mixup):
    num_classes: int

    takes_shares = True

    def gate(self, state: jax.Array, batch: Batch) -> jax.Array:
        return state[batch.labels]


class Chances(NamedTuple):
    of_class: Any  # Of being mixed.
    rounds: Any  # Of validation, so far.


@dataclasses.dataclass(frozen=True)
class BalancedGatedMixup(Augmentation):
    """CAMixup's gate, without its bias between classes.

    There, a class that is mixed gives label mass to partners that give none back. Here both images
    of a pair are mixed or neither is, with one λ, so every class keeps its mass. A class's chance
    of being mixed rises while it and the model are overconfident. For `open_rounds` validations
    all are mixed: Mixup's accuracy comes from early epochs, and its underconfidence from the last.
    """

    alpha: float
    num_classes: int
    open_rounds: int = 0

    takes_shares = True

    def init(self) -> Chances:
        return Chances(jnp.full(self.num_classes, self.open_rounds > 0, jnp.float32), jnp.int32(0))

    def apply(self, state: Chances, batch: Batch, key: jax.Array) -> Batch:
        share, (weight_key, gate_key) = batch.share, jax.random.split(key)
        total = share.total(batch.images)

        def for_pairs(draws: jax.Array) -> jax.Array:
            return share.of(jnp.where(jnp.arange(total) < total // 2, draws, draws[::-1]))

        own = state.of_class[batch.labels]
        chances = (own + share.mirrored(own)) / 2
        is_mixed = for_pairs(jax.random.uniform(gate_key, (total,))) < chances
        weights = jnp.where(is_mixed, for_pairs(draw_weights(weight_key, self.alpha, total)), 1.0)
        return batch.replace(
            images=blend(batch.images, weights, share), targets=blend(batch.targets, weights, share)
        )

    def adapt(self, state: Chances, probs: np.ndarray, labels: np.ndarray) -> Chances:
        if (rounds := state.rounds + 1) < self.open_rounds:
            return state._replace(rounds=rounds)
        excess = probs.max(axis=-1) - (probs.argmax(axis=-1) == labels)
        counts = np.bincount(labels, minlength=self.num_classes)
        own = np.bincount(labels, excess - excess.mean(), self.num_classes) / np.maximum(counts, 1)
        change = _GAIN * (excess.mean() + _OWN_SHARE * own)
        return Chances(np.clip(state.of_class + change, 0, 1), rounds)

    def mixed_classes(self, state: Chances) -> np.ndarray:
        return state.of_class.astype(float)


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
