"""DenseNet-BC (Huang and others, 2017)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from omada_jax.errors import UserError
from omada_jax.networks.layers import Layers
from omada_jax.networks.pooling import average_pool


class DenseNet(nn.Module):
    """`width` is the growth rate."""

    num_classes: int
    depth: int = 100
    width: int = 12

    def __post_init__(self) -> None:
        if self.depth < 10 or (self.depth - 4) % 6:
            raise UserError(f"A DenseNet's depth is 6n + 4 (10, 16, …, 100), not {self.depth}.")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, layers: Layers) -> jax.Array:
        def unit(x: jax.Array, features: int, size: int) -> jax.Array:
            return layers.dropout(layers.conv(features, size)(layers.norm_relu(x)))

        for stage in range(3):
            x = layers.site(stage, x)
            if stage == 0:
                x = layers.conv(2 * self.width)(x)
            else:
                x = average_pool(unit(x, x.shape[-1] // 2, size=1))
            for _ in range((self.depth - 4) // 6):
                grown = unit(unit(x, 4 * self.width, size=1), self.width, size=3)
                x = jnp.concatenate([x, grown], axis=-1)
        return layers.dense(self.num_classes)(layers.norm_relu(x).mean(axis=(1, 2)))
