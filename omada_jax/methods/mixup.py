"""Mixup and Manifold Mixup. Each row's partner is its mirror in the batch."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from omada_jax.methods.base import Augmentation, Batch
from omada_jax.networks.layers import MIXING_SITES
from omada_jax.runtime.sharing import WHOLE, Share

_QUANTILES = 4096


def draw_weights(key: jax.Array, alpha: float, count: int) -> jax.Array:
    """λ ~ Beta(α, α), folded to max(λ, 1 − λ) so that a row stays mostly its own image."""
    # A table of quantiles: `jax.random.beta` loops, and takes longer to compile than a small net.
    levels = 0.5 + (np.arange(_QUANTILES) + 0.5) / (2 * _QUANTILES)
    quantiles = jnp.asarray(special.betaincinv(alpha, alpha, levels), jnp.float32)
    return quantiles[jax.random.randint(key, (count,), 0, _QUANTILES)]


def blend(array: jax.Array, weights: jax.Array, share: Share = WHOLE) -> jax.Array:
    weights = weights.reshape(-1, *[1] * (array.ndim - 1))
    return weights * array + (1 - weights) * share.mirrored(array)


def _weights_for(batch: Batch, key: jax.Array, alpha: float) -> jax.Array:
    return batch.share.of(draw_weights(key, alpha, batch.share.total(batch.images)))


@dataclasses.dataclass(frozen=True)
class Mixup(Augmentation):
    alpha: float

    takes_shares = True

    def gate(self, state: Any, batch: Batch) -> jax.Array | bool:
        """Which rows are mixed."""
        return True

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        weights = jnp.where(self.gate(state, batch), _weights_for(batch, key, self.alpha), 1.0)
        return batch.replace(
            images=blend(batch.images, weights, batch.share),
            targets=blend(batch.targets, weights, batch.share),
        )


@dataclasses.dataclass(frozen=True)
class MixAlternateRows(Mixup):
    """Gives a distilled network new images to learn on, beside real ones."""

    distorts = takes_shares = True

    def gate(self, state: Any, batch: Batch) -> jax.Array:
        return batch.share.positions(batch.images) % 2 == 0


@dataclasses.dataclass(frozen=True)
class ManifoldMixup(Augmentation):
    alpha: float

    takes_shares = True

    def apply(self, state: Any, batch: Batch, key: jax.Array) -> Batch:
        weight_key, site_key = jax.random.split(key)
        weights = _weights_for(batch, weight_key, self.alpha)
        return batch.replace(
            targets=blend(batch.targets, weights, batch.share),
            hidden_weights=weights,
            hidden_site=jax.random.randint(site_key, (), 0, MIXING_SITES),
        )
