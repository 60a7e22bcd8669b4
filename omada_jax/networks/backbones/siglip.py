"""SigLIP's image tower (Zhai and others, 2023): a ViT that pools by attention."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from omada_jax.networks.backbones.vit import ViT, layer_norm
from omada_jax.networks.pooling import mean_and_spread


class Siglip(ViT):
    """It has no class token."""

    @property
    def leading(self) -> int:
        return 0

    @property
    def feature_sizes(self) -> list[int]:
        return [self.width] * 5

    @staticmethod
    def activation(x: jax.Array) -> jax.Array:
        return nn.gelu(x, approximate=True)

    def setup(self) -> None:
        self.pool = _AttentionPool(self.heads, self.hidden, self.epsilon, self.dtype)

    def pooled(self, outputs: list[jax.Array]) -> jax.Array:
        """The patches' mean and spread, halfway through and at the end, and then the embedding."""
        middle, last = outputs[(self.depth - 1) // 2], outputs[-1]
        pooled = [*mean_and_spread(middle), *mean_and_spread(last), self.pool(last)]
        return jnp.concatenate(pooled, axis=-1)


class _AttentionPool(nn.Module):
    """One learnt query attends to all the patches."""

    heads: int
    hidden: int
    epsilon: float
    dtype: Any

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        count, length, width = tokens.shape
        size = width // self.heads

        def dense(features: int, name: str, y: jax.Array) -> jax.Array:
            return nn.Dense(features, dtype=self.dtype, name=name)(y)

        query = self.param("query", nn.initializers.zeros, (width,)).reshape(self.heads, size)
        key, value = (
            dense(width, name, tokens).reshape(count, length, self.heads, size)
            for name in ("key", "value")
        )
        weights = nn.softmax((key * query).sum(axis=-1, keepdims=True) * size**-0.5, axis=1)
        x = dense(width, "out", (weights * value).sum(axis=1).reshape(count, width))
        y = dense(self.hidden, "up", layer_norm(self.epsilon, "norm")(x))
        return x + dense(width, "down", Siglip.activation(y))
