"""ResNeXt for small images (Xie and others, 2017)."""

import flax.linen as nn
import jax

from omada_jax.errors import UserError
from omada_jax.networks.layers import Layers

_CARDINALITY = 8


class ResNeXt(nn.Module):
    """Eight groups, each `width` channels wide in the first stage."""

    num_classes: int
    depth: int = 29
    width: int = 64

    def __post_init__(self) -> None:
        if self.depth < 11 or (self.depth - 2) % 9:
            raise UserError(f"A ResNeXt's depth is 9n + 2 (11, 20, 29, …), not {self.depth}.")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array, layers: Layers) -> jax.Array:
        for stage in range(3):
            x = layers.site(stage, x)
            if stage == 0:
                x = layers.norm_relu(layers.conv(self.width)(x))
            for block in range((self.depth - 2) // 9):
                x = _Bottleneck(self.width << stage, 2 if stage and not block else 1)(x, layers)
        return layers.dense(self.num_classes)(x.mean(axis=(1, 2)))


class _Bottleneck(nn.Module):
    group_width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, layers: Layers) -> jax.Array:
        inner, features = _CARDINALITY * self.group_width, 4 * self.group_width
        y = layers.norm_relu(layers.conv(inner, size=1)(x))
        y = layers.norm_relu(layers.conv(inner, stride=self.stride, groups=_CARDINALITY)(y))
        y = layers.norm(layers.conv(features, size=1)(layers.dropout(y)))
        if x.shape[-1] != features:
            x = layers.norm(layers.conv(features, size=1, stride=self.stride)(x))
        return nn.relu(x + y)
