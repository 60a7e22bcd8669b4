"""The Vision Transformer (Dosovitskiy and others, 2021), which DINOv2 also is."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from omada_jax.networks.pooling import mean_and_spread

# PyTorch's bicubic kernel. `jax.image.resize` and Pillow use -0.5.
_CUBIC = -0.75


class ViT(nn.Module):
    """Its position embeddings are for one size of image. `scaled` is DINOv2's LayerScale."""

    width: int
    depth: int
    heads: int
    hidden: int
    patch: int
    epsilon: float
    scaled: bool
    dtype: Any = jnp.float32

    @property
    def blocks(self) -> list[str]:
        return [f"block{number}" for number in range(self.depth)]

    @property
    def feature_sizes(self) -> list[int]:
        return [self.width] * 6

    groups = feature_sizes  # Its released name.

    @property
    def grid_sizes(self) -> list[int]:
        return [self.width] * 3

    @property
    def smallest_side(self) -> int:
        return self.patch

    @property
    def leading(self) -> int:
        """How many tokens come before the patches."""
        return 1

    @staticmethod
    def activation(x: jax.Array) -> jax.Array:
        """The exact GELU, in the form that ONNX Runtime fuses. `nn.gelu`, by erfc, is slower."""
        return 0.5 * x * (1 + jax.lax.erf(x / 2**0.5))

    @staticmethod
    def resampling(before: int, after: int) -> np.ndarray:
        """The matrix [after, before] that resamples one axis, with its edges repeated."""
        centres = (np.arange(after) + 0.5) * before / after - 0.5
        taps = np.floor(centres)[:, None] + np.arange(-1, 3)
        d = np.abs(taps - centres[:, None])
        near = ((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1
        far = _CUBIC * (((d - 5) * d + 8) * d - 4)
        of_tap = np.eye(before)[taps.clip(0, before - 1).astype(int)]
        return np.einsum("at,atb->ab", np.where(d <= 1, near, far), of_tap)

    def resized(self, params: dict[str, Any], height: int, width: int) -> dict[str, Any]:
        stem = params["stem"]
        first, grid = np.split(stem["positions"], [self.leading])
        side = math.isqrt(len(grid))
        rows, columns = (self.resampling(side, length // self.patch) for length in (height, width))
        grid = columns @ np.tensordot(rows, grid.reshape(side, side, -1), 1)
        positions = np.concatenate([first, grid.reshape(-1, first.shape[1])], dtype=np.float32)
        return params | {"stem": stem | {"positions": positions}}

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.pooled(self.outputs(images))

    def with_grids(self, images: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        """The grids are from halfway through, from three quarters, and from the end."""
        outputs = self.outputs(images)
        shape = (images.shape[0], *(side // self.patch for side in images.shape[1:3]), self.width)
        chosen = [outputs[(self.depth * quarters - 1) // 4] for quarters in (2, 3, 4)]
        return self.pooled(outputs), [x[:, self.leading :].reshape(shape) for x in chosen]

    def pooled(self, outputs: list[jax.Array]) -> jax.Array:
        """The class token and the patches' mean and spread, halfway through and at the end."""
        pooled = [
            part
            for tokens in (outputs[(self.depth - 1) // 2], outputs[-1])
            for part in (tokens[:, 0], *mean_and_spread(tokens[:, self.leading :]))
        ]
        return jnp.concatenate(pooled, axis=-1)

    @nn.compact
    def outputs(self, images: jax.Array) -> list[jax.Array]:
        """Each block's tokens after the final norm. The class token is the first."""
        x = _Embedding(self.width, self.patch, self.leading, self.dtype, name="stem")(images)
        norm, outputs = layer_norm(self.epsilon, "norm"), []
        sizes = (self.heads, self.hidden, self.epsilon, self.scaled)
        for name in self.blocks:
            x = _Block(*sizes, self.activation, self.dtype, name=name)(x)
            outputs.append(norm(x))
        return outputs


class RegisterViT(ViT):
    """DINOv2 with registers (Darcet and others, 2024): spare tokens, after the class token."""

    registers: int = 4

    @property
    def leading(self) -> int:
        return 1 + self.registers

    @staticmethod
    def resampling(before: int, after: int) -> np.ndarray:
        """It antialiases, and PyTorch then does as Pillow does."""
        rows = Image.fromarray(np.eye(before, dtype=np.float32))
        return np.asarray(rows.resize((before, after), Image.Resampling.BICUBIC))


def layer_norm(epsilon: float, name: str) -> nn.Module:
    # The fast variance loses digits on the few very large activations that these models have.
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


class _Embedding(nn.Module):
    width: int
    patch: int
    leading: int
    dtype: Any

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        count, height, width, channels = images.shape
        side, rows, columns = self.patch, height // self.patch, width // self.patch
        grid = images[:, : rows * side, : columns * side]
        grid = grid.reshape(count, rows, side, columns, side * channels).swapaxes(2, 3)
        patches = grid.reshape(count, rows * columns, side * side * channels)
        x = nn.Dense(self.width, dtype=self.dtype, name="patches")(patches)
        # The leading tokens are the first of the positions.
        shape = (self.leading + rows * columns, self.width)
        positions = self.param("positions", nn.initializers.zeros, shape)
        return jnp.pad(x, ((0, 0), (self.leading, 0), (0, 0))) + positions


class _Block(nn.Module):
    heads: int
    hidden: int
    epsilon: float
    scaled: bool
    activation: Callable[[jax.Array], jax.Array]
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        count, tokens, width = x.shape
        size = width // self.heads

        def dense(features: int, name: str, y: jax.Array) -> jax.Array:
            return nn.Dense(features, dtype=self.dtype, name=name)(y)

        def scale(name: str, y: jax.Array) -> jax.Array:
            return y * self.param(name, nn.initializers.ones, (width,)) if self.scaled else y

        y = layer_norm(self.epsilon, "norm1")(x)
        query, key, value = (
            dense(width, name, y).reshape(count, tokens, self.heads, size).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = jnp.einsum("nhqd,nhkd->nhqk", query * size**-0.5, key)
        y = nn.softmax(scores.astype(jnp.float32)).astype(value.dtype) @ value
        x = x + scale("scale1", dense(width, "out", y.swapaxes(1, 2).reshape(x.shape)))
        y = dense(self.hidden, "up", layer_norm(self.epsilon, "norm2")(x))
        return x + scale("scale2", dense(width, "down", self.activation(y)))
