"""ResNet (He and others, 2016), with the stride of a bottleneck in its 3×3 convolution."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from omada_jax.networks.convolution import convolve, is_tiny, plain_convolve
from omada_jax.networks.pooling import mean_and_spread


class ResNet(nn.Module):
    """Batch norm keeps its pretrained statistics, so it is folded into a scale and a bias."""

    stem_width: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    bottleneck: bool
    dtype: Any = jnp.float32

    @property
    def blocks(self) -> list[str]:
        return [f"block{number}" for number in range(sum(self.depths))]

    @property
    def feature_sizes(self) -> list[int]:
        return [self.widths[-2], self.widths[-2], self.widths[-1]]

    groups = feature_sizes  # Its released name.

    @property
    def grid_sizes(self) -> list[int]:
        return list(self.widths[-2:])

    @property
    def smallest_side(self) -> int:
        return 8

    def resized(self, params: dict[str, Any], height: int, width: int) -> dict[str, Any]:
        return params

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.with_grids(images)[0]

    def with_grids(self, images: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        """The features are the last stage but one's mean and spread, and the last one's mean."""
        grids = self.outputs(images)[-2:]
        middle, last = (jax.lax.collapse(x, 1, 3) for x in grids)
        return jnp.concatenate([*mean_and_spread(middle), mean_and_spread(last)[0]], axis=-1), grids

    @nn.compact
    def outputs(self, images: jax.Array) -> list[jax.Array]:
        """Each stage's activations."""
        x = nn.relu(_Conv(self.stem_width, 7, 2, self.dtype, name="stem")(images))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        names, outputs = iter(self.blocks), []
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            for number in range(depth):
                stride = 2 if stage and not number else 1
                x = _Block(width, stride, self.bottleneck, self.dtype, name=next(names))(x)
            outputs.append(x)
        return outputs


class _Conv(nn.Module):
    features: int
    size: int
    stride: int
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.zeros, shape).astype(self.dtype)
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        form = convolve if is_tiny(x, kernel) else plain_convolve
        return form(x.astype(self.dtype), kernel, self.stride, 1) * scale + bias


class _Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width, stride, narrow = self.width, self.stride, self.width // 4
        layers = [(width, 3, stride), (width, 3, 1)]
        if self.bottleneck:
            layers = [(narrow, 1, 1), (narrow, 3, stride), (width, 1, 1)]
        y = x
        for number, layer in enumerate(layers):
            y = _Conv(*layer, self.dtype, name=f"conv{number}")(nn.relu(y) if number else y)
        if stride > 1 or x.shape[-1] != width:
            x = _Conv(width, 1, stride, self.dtype, name="shortcut")(x)
        return nn.relu(x + y)
