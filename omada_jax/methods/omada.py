"""OMADA's half batch: the second half of each batch comes from the OMADA set."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.methods.base import Augmentation, Batch
from omada_jax.methods.gate import ClassGate
from omada_jax.omada.attack.omada_set import OmadaSet, ShiftedSet
from omada_jax.runtime import devices, order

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

    before_crop = takes_shares = True

    def supply(self, seed: tuple[int, ...], step: int, batch_size: int) -> Drawn | _Shifted:
        return self._drawn(order.batch_rows(seed, len(self.omada_set), batch_size // 2, step))

    def supply_shares(self, seed: tuple[int, ...], step: int, batch_size: int) -> Drawn | _Shifted:
        """Samples for the end of each share. All get as many, and the first half ignore theirs."""
        rows = order.batch_rows(seed, len(self.omada_set), batch_size // 2, step)
        return self._drawn(devices.shares(np.tile(rows, 2))[:, -len(rows) :])

    def _drawn(self, rows: np.ndarray) -> Drawn | _Shifted:
        samples = self.omada_set
        arrays = (samples.images, samples.soft_labels, samples.sources)
        drawn = Drawn(*(devices.taken(array, rows) for array in arrays))
        return _Shifted(*drawn, samples.shifts[rows]) if isinstance(samples, ShiftedSet) else drawn

    def admits(self, state: Any, drawn: Drawn) -> jax.Array:
        """Which samples take a real image's place."""
        return jnp.ones(len(drawn.images), bool)

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        images, targets, *_ = batch.supplied
        first, num_classes = len(batch.images) - len(images), targets.shape[-1]
        if self.label_mode == "hard":
            targets = jax.nn.one_hot(targets.argmax(axis=-1), num_classes)
        elif self.label_mode == "uniform":
            targets = jnp.full_like(targets, 1 / num_classes)
        in_second_half = batch.share.positions(batch.images) >= batch.share.total(batch.images) // 2
        admitted = self.admits(state, batch.supplied) & in_second_half[first:]

        def with_samples(real: jax.Array, samples: jax.Array) -> jax.Array:
            chosen = admitted.reshape(-1, *[1] * (real.ndim - 1))
            return jnp.concatenate([real[:first], jnp.where(chosen, samples, real[first:])])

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

    takes_shares = True

    def admits(self, state: jax.Array, drawn: Drawn) -> jax.Array:
        return state[jnp.asarray(self.train_labels)[drawn.sources]]
