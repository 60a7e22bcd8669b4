"""MIMO (Havasi and others, 2021): one network with several inputs and as many heads.

Its members' images are stacked as channels. In training each member has other images, and in a
prediction they all have the same one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from omada_jax.classifier.uncertainty.base import Uncertainty, num_classes
from omada_jax.errors import UserError
from omada_jax.methods import Augmentation, Batch, find_method
from omada_jax.networks.layers import Layers
from omada_jax.settings import Settings


@dataclasses.dataclass(frozen=True)
class Shuffle(Augmentation):
    """Each member takes the batch `repeats` times, in its own order but for a `shared` part."""

    shared: float
    repeats: int

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        order = np.tile(np.arange(len(batch.images)), self.repeats)
        # Spread evenly, since a method may fill the two halves of a batch differently.
        moving = np.flatnonzero(np.diff(np.floor(np.arange(len(order) + 1) * self.shared)) == 0)
        shuffled = jnp.asarray(order).at[moving].set(jax.random.permutation(key, order[moving]))
        return batch.with_rows(lambda rows: rows[shuffled])


@dataclasses.dataclass(frozen=True)
class Mimo(Uncertainty):
    size: int = 3
    shared: float = 0.0
    repeats: int = 1

    name = "mimo"

    @classmethod
    def of(cls, config: Settings) -> Mimo:
        if find_method(config.method).mixes_hidden:
            raise UserError(
                "Manifold Mixup mixes each member's hidden activations with a weight of its own, "
                "and MIMO's members share theirs. MIMO works with plain Mixup."
            )
        own = config.uncertainty
        return cls(own.mimo_size, own.mimo_shared, own.mimo_repeats)

    @property
    def heads(self) -> int:
        return self.size

    def init(self, network: Any, key: jax.Array, images: jax.Array, layers: Layers) -> Any:
        return self._wider(network).init(key, self._stacked(images), layers)

    def apply(
        self, network: Any, variables: Any, images: jax.Array, layers: Layers, mutable: Any = False
    ) -> Any:
        if layers.training and layers.dropout_keys is not None:
            layers.dropout_keys = layers.dropout_keys[: len(images) // self.size]
        found = self._wider(network).apply(
            variables, self._stacked(images), layers, mutable=mutable
        )
        logits = found if mutable is False else found[0]
        logits = jnp.concatenate(jnp.split(logits, self.size, axis=1))
        return logits if mutable is False else (logits, found[1])

    def stages(self) -> Sequence[Augmentation]:
        return [Shuffle(self.shared, self.repeats)]

    def optimiser(self, usual: optax.GradientTransformation) -> optax.GradientTransformation:
        """The members' losses add up, where the step takes their mean."""
        return optax.chain(optax.scale(self.size), usual)

    def _wider(self, network: Any) -> Any:
        return network.clone(num_classes=self.size * num_classes(network))

    def _stacked(self, tiled: jax.Array) -> jax.Array:
        by_member = tiled.reshape(self.size, -1, *tiled.shape[1:])
        return jnp.concatenate([by_member[member] for member in range(self.size)], axis=-1)
