"""The Vision Transformer (Dosovitskiy and others, 2021), which DINOv2 also is."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from omada_jax.networks.pooling import mean_and_spread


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
    def groups(self) -> list[int]:
        return [self.width] * 6

    def __call__(self, images: jax.Array) -> jax.Array:
        """The class token and the patches' mean and spread, halfway through and at the end."""
        outputs = self.outputs(images)
        pooled = [
            part
            for tokens in (outputs[(self.depth - 1) // 2], outputs[-1])
            for part in (tokens[:, 0], *mean_and_spread(tokens[:, 1:]))
        ]
        return jnp.concatenate(pooled, axis=-1)

    @nn.compact
    def outputs(self, images: jax.Array) -> list[jax.Array]:
        """Each block's tokens after the final norm. The class token is the first."""
        x, outputs = _Embedding(self.width, self.patch, self.dtype, name="stem")(images), []
        norm = _norm(self.epsilon, "norm")
        for name in self.blocks:
            x = _Block(self.heads, self.hidden, self.epsilon, self.scaled, self.dtype, name=name)(x)
            outputs.append(norm(x))
        return outputs


def _norm(epsilon: float, name: str) -> nn.Module:
    # The fast variance loses digits on the few very large activations that these models have.
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


class _Embedding(nn.Module):
    width: int
    patch: int
    dtype: Any

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        count, height, width, channels = images.shape
        side, rows, columns = self.patch, height // self.patch, width // self.patch
        grid = images[:, : rows * side, : columns * side]
        grid = grid.reshape(count, rows, side, columns, side * channels).swapaxes(2, 3)
        patches = grid.reshape(count, rows * columns, side * side * channels)
        x = nn.Dense(self.width, dtype=self.dtype, name="patches")(patches)
        # The class token is the first of the positions.
        positions = self.param("positions", nn.initializers.zeros, (1 + rows * columns, self.width))
        return jnp.pad(x, ((0, 0), (1, 0), (0, 0))) + positions


class _Block(nn.Module):
    heads: int
    hidden: int
    epsilon: float
    scaled: bool
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        count, tokens, width = x.shape
        size = width // self.heads

        def dense(features: int, name: str, y: jax.Array) -> jax.Array:
            return nn.Dense(features, dtype=self.dtype, name=name)(y)

        def scale(name: str, y: jax.Array) -> jax.Array:
            return y * self.param(name, nn.initializers.ones, (width,)) if self.scaled else y

        y = _norm(self.epsilon, "norm1")(x)
        query, key, value = (
            dense(width, name, y).reshape(count, tokens, self.heads, size).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = jnp.einsum("nhqd,nhkd->nhqk", query * size**-0.5, key)
        y = nn.softmax(scores.astype(jnp.float32)).astype(value.dtype) @ value
        x = x + scale("scale1", dense(width, "out", y.swapaxes(1, 2).reshape(x.shape)))
        y = dense(self.hidden, "up", _norm(self.epsilon, "norm2")(x))
        # The exact GELU. `nn.gelu` has it by erfc, which is slower.
        y = 0.5 * y * (1 + jax.lax.erf(y * 0.5**0.5))
        return x + scale("scale2", dense(width, "down", y))
