"""The layers that networks are built from.

A network asks `Layers` for each convolution, dense layer, norm and dropout. BatchEnsemble,
MC-dropout, Manifold Mixup and mixed precision are then choices of layers, and each network is
written once.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from omada_jax.networks.convolution import Conv, dense_product, scale_members
from omada_jax.networks.normalisation import BatchNorm

# Manifold Mixup may mix at the input (0) or after the first two stages (1, 2).
MIXING_SITES = 3
# BatchEnsemble's per-member vectors, which take no weight decay.
FAST_WEIGHTS = ("input_scale", "output_scale")


def _unchanged(_site: int, x: jax.Array) -> jax.Array:
    return x


@dataclasses.dataclass
class Layers:
    """The choice of layers for one forward pass.

    Attributes:
      members: Above 1, BatchEnsemble layers, for a batch that is tiled member by member.
      training: Whether batch norm uses and updates batch statistics.
      axis_name: The device axis that those statistics span.
      dropout_keys: One key for each row, or a single one in an array for a mask that rows share.
      site: Called by the network with its activations at each mixing site.
      key: For any other draw that a network makes in training. It is the same on every device.
      feature_shift: Added to a pretrained backbone's features, row by row.
    """

    members: int = 1
    dtype: Any = jnp.float32
    training: bool = False
    axis_name: str | None = None
    dropout_rate: float = 0.0
    dropout_keys: jax.Array | None = None
    site: Callable[[int, jax.Array], jax.Array] = _unchanged
    key: jax.Array | None = None
    feature_shift: jax.Array | None = None
    _dropouts: Iterator[int] = dataclasses.field(default_factory=itertools.count, init=False)

    def conv(
        self, features: int, size: int = 3, stride: int = 1, groups: int = 1, bias: bool = False
    ) -> nn.Module:
        layer = functools.partial(Conv, features, size, stride, groups, dtype=self.dtype)
        return self._for_members(layer, bias)

    def dense(self, features: int) -> nn.Module:
        layer = functools.partial(nn.Dense, features, dtype=self.dtype, dot_general=dense_product)
        return self._for_members(layer, True)

    def norm(self, x: jax.Array) -> jax.Array:
        return BatchNorm(self.training, self.axis_name, self.dtype)(x)

    def norm_relu(self, x: jax.Array) -> jax.Array:
        return nn.relu(self.norm(x))

    def dropout(self, x: jax.Array) -> jax.Array:
        if self.dropout_keys is None or not self.dropout_rate:
            return x
        return x * self.mask(self.dropout_rate, x.shape[1:]).astype(x.dtype)

    def mask(self, rate: float, row_shape: Sequence[int], offset: Any = 0) -> jax.Array:
        """Dropout's factors for one layer, with a row for each of `dropout_keys`."""
        assert self.dropout_keys is not None
        layer = next(self._dropouts) + offset
        flat = (math.prod(row_shape),)  # Drawn flat, it compiles several times faster.
        kept = jax.vmap(
            lambda key: jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - rate, flat)
        )(self.dropout_keys)
        return kept.reshape(-1, *row_shape) / (1 - rate)

    def has_masked(self) -> bool:
        """After a forward pass: whether it used dropout."""
        return next(self._dropouts) > 0

    def _for_members(self, layer: Callable[..., Conv | nn.Dense], bias: bool) -> nn.Module:
        if self.members == 1:
            return layer(use_bias=bias)
        return RankOne(functools.partial(layer, use_bias=False), self.members)


def _around_one(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return 1 + 0.5 * jax.random.normal(key, shape)


class RankOne(nn.Module):
    """BatchEnsemble: y = s ⊙ W(r ⊙ x) + b, with a shared W, and r, s and b for each member."""

    make_shared: Callable[..., Conv | nn.Dense]
    members: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shared = self.make_shared(name="shared")
        before = self.param("input_scale", _around_one, (self.members, x.shape[-1]))
        after = self.param("output_scale", _around_one, (self.members, shared.features))
        bias = self.param("bias", nn.initializers.zeros, after.shape)
        if isinstance(shared, Conv):
            y = shared(x, (before, after))
        else:
            y = scale_members(shared(scale_members(x, before)), after)
        by_member = y.reshape(self.members, -1, y.shape[-1])
        return (by_member + bias[:, None].astype(y.dtype)).reshape(y.shape)
