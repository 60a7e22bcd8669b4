"""OMADA's half batch: the second half of each batch comes from the OMADA set."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.methods.base import Augmentation, Batch
from omada_jax.methods.gate import ClassGate
from omada_jax.omada.attack.omada_set import OmadaSet, ShiftedSet
from omada_jax.runtime import order

LabelMode = Literal["soft", "hard", "uniform"]


class Drawn(NamedTuple):
    images: Any
    soft_labels: Any
    sources: Any


class _Shifted(NamedTuple):
    images: Any
    soft_labels: Any
    sources: Any
    shifts: Any


@dataclasses.dataclass(frozen=True, eq=False)
class OmadaHalf(Augmentation):
    omada_set: OmadaSet
    label_mode: LabelMode

    before_crop = True

    def supply(self, seed: tuple[int, ...], step: int, batch_size: int) -> Drawn | _Shifted:
        samples, half = self.omada_set, batch_size // 2
        rows = order.batch_rows(seed, len(samples), half, step)
        drawn = Drawn(samples.images[rows], samples.soft_labels[rows], samples.sources[rows])
        return _Shifted(*drawn, samples.shifts[rows]) if isinstance(samples, ShiftedSet) else drawn

    def admits(self, state: Any, drawn: Drawn) -> jax.Array:
        """Which samples take a real image's place."""
        return jnp.ones(len(drawn.images), bool)

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        images, targets, *_ = batch.supplied
        half, num_classes = targets.shape
        if self.label_mode == "hard":
            targets = jax.nn.one_hot(targets.argmax(axis=-1), num_classes)
        elif self.label_mode == "uniform":
            targets = jnp.full_like(targets, 1 / num_classes)
        admitted = self.admits(state, batch.supplied)

        def with_samples(real: jax.Array, samples: jax.Array) -> jax.Array:
            chosen = admitted.reshape(-1, *[1] * (real.ndim - 1))
            return real.at[half:].set(jnp.where(chosen, samples, real[half:]))

        if isinstance(batch.supplied, _Shifted):
            shifts = batch.supplied.shifts
            unmoved = jnp.zeros((len(batch.images), shifts.shape[-1]))
            batch = batch.replace(feature_shift=with_samples(unmoved, shifts))
        return batch.replace(
            images=with_samples(batch.images, images / 255),
            targets=with_samples(batch.targets, targets),
        )


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class GatedOmadaHalf(ClassGate, OmadaHalf):
    """Confidence-adjusted OMADA: only paths that leave an overconfident class give samples."""

    train_labels: np.ndarray
    num_classes: int

    def admits(self, state: jax.Array, drawn: Drawn) -> jax.Array:
        return state[jnp.asarray(self.train_labels)[drawn.sources]]
