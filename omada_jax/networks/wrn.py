"""Wide residual networks (Zagoruyko and Komodakis, 2016)."""

import flax.linen as nn
import jax

from omada_jax.errors import UserError
from omada_jax.networks.layers import Layers


class WideResNet(nn.Module):
    num_classes: int
    depth: int = 28
    width: int = 10

    def __post_init__(self) -> None:
        if self.depth < 10 or (self.depth - 4) % 6:
            raise UserError(f"A WRN's depth is 6n + 4 (10, 16, 22, 28, …), not {self.depth}.")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, layers: Layers) -> jax.Array:
        for stage in range(3):
            x = layers.site(stage, x)
            if stage == 0:
                x = layers.conv(16)(x)
            for block in range((self.depth - 4) // 6):
                stride = 2 if stage and not block else 1
                x = _Block((16 * self.width) << stage, stride)(x, layers)
        return layers.dense(self.num_classes)(layers.norm_relu(x).mean(axis=(1, 2)))


class _Block(nn.Module):
    features: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, layers: Layers) -> jax.Array:
        activated = layers.norm_relu(x)
        y = layers.conv(self.features, stride=self.stride)(activated)
        y = layers.conv(self.features)(layers.dropout(layers.norm_relu(y)))
        if x.shape[-1] != self.features:
            x = layers.conv(self.features, size=1, stride=self.stride)(activated)
        return x + y
