"""The encoder, decoder, latent classifier and discriminator. Images are in [-1, 1].

One family serves every image size. The image is cut into `patch`-sized squares, and that grid is
halved until no side exceeds `base_size`. Each resolution gets one residual block.
"""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from omada_jax.networks.layers import Layers
from omada_jax.networks.pooling import average_pool
from omada_jax.settings import GeneratorSettings


@dataclasses.dataclass(frozen=True)
class Architecture:
    image_shape: tuple[int, ...]
    num_classes: int
    latent_size: int
    channels: int
    multipliers: tuple[int, ...]
    base_size: int
    patch: int
    hidden: int

    @classmethod
    def from_config(
        cls, config: GeneratorSettings, image_shape: tuple[int, ...], num_classes: int
    ) -> "Architecture":
        sizes = ("latent_size", "channels", "base_size", "patch", "hidden")
        return cls(
            image_shape=tuple(image_shape),
            num_classes=num_classes,
            multipliers=tuple(config["multipliers"]),
            **{name: config[name] for name in sizes},
        )

    @property
    def grids(self) -> list[tuple[int, int]]:
        """The height and width at each resolution, finest first."""
        grids = [(-(-self.image_shape[0] // self.patch), -(-self.image_shape[1] // self.patch))]
        while max(grids[-1]) > self.base_size:
            grids.append(((grids[-1][0] + 1) // 2, (grids[-1][1] + 1) // 2))
        return grids

    @property
    def widths(self) -> list[int]:
        """The channels at each resolution. The last multiplier serves all coarser ones."""
        last = len(self.multipliers) - 1
        return [self.channels * self.multipliers[min(i, last)] for i in range(len(self.grids))]


class Scores(NamedTuple):
    image: jax.Array
    latent: jax.Array
    joint: jax.Array


class Encoder(nn.Module):
    """Returns the mean and the standard deviation of z."""

    architecture: Architecture

    @nn.compact
    def __call__(self, images: jax.Array, layers: Layers) -> tuple[jax.Array, jax.Array]:
        x = _ImageFeatures(self.architecture, normalised=True)(images, layers)
        x = layers.dense(2 * self.architecture.latent_size)(layers.norm_relu(x))
        mean, raw_scale = jnp.split(x.astype(jnp.float32), 2, axis=-1)
        return mean, nn.softplus(raw_scale)


class Decoder(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, z: jax.Array, layers: Layers) -> jax.Array:
        def modulated(x: jax.Array) -> jax.Array:
            """Batch norm with a gain and a bias from z, as in BigGAN."""
            dense = nn.Dense(2 * x.shape[-1], kernel_init=nn.initializers.zeros, dtype=layers.dtype)
            gain, bias = jnp.split(dense(z)[:, None, None], 2, axis=-1)
            return nn.relu(layers.norm(x) * (1 + gain) + bias)

        shape = self.architecture
        *finer, (coarsest, width) = zip(shape.grids, shape.widths, strict=True)
        x = layers.dense(coarsest[0] * coarsest[1] * width)(z).reshape(-1, *coarsest, width)
        for grid, width in reversed(finer):
            y = layers.conv(width)(_upsample(modulated(x), grid))
            y = layers.conv(width)(modulated(y))
            x = y + _upsample(layers.conv(width, size=1)(x), grid)
        height, width, channels = shape.image_shape
        x = layers.conv(shape.patch**2 * channels, bias=True)(layers.norm_relu(x))
        return jnp.tanh(_from_patches(x, shape.patch)[:, :height, :width].astype(jnp.float32))


class LatentClassifier(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, z: jax.Array) -> jax.Array:
        hidden = nn.relu(nn.Dense(self.architecture.hidden)(z))
        return nn.Dense(self.architecture.num_classes)(hidden)


class Autoencoder(nn.Module):
    """Everything that plays against the discriminator, and that is kept after training."""

    architecture: Architecture

    def setup(self) -> None:
        self.encoder = Encoder(self.architecture)
        self.decoder = Decoder(self.architecture)
        self.classifier = LatentClassifier(self.architecture)

    def encode(self, images: jax.Array, layers: Layers) -> tuple[jax.Array, jax.Array]:
        return self.encoder(images, layers)

    def decode(self, z: jax.Array, layers: Layers) -> jax.Array:
        return self.decoder(z, layers)

    def classify(self, z: jax.Array) -> jax.Array:
        return self.classifier(z)

    def __call__(self, images: jax.Array, layers: Layers) -> tuple[jax.Array, jax.Array]:
        z, _ = self.encode(images, layers)
        return self.decode(z, layers), self.classify(z)


class Discriminator(nn.Module):
    """Scores the image, the code and the pair. The caller normalises its kernels.

    With `projection`, the pair's score includes the inner product of the code with a linear map of
    the image's features (Miyato and Koyama, 2018). A perceptron learns such products slowly, and
    until it has, nothing tells the encoder and the decoder to invert each other.
    """

    architecture: Architecture
    projection: bool = False

    @nn.compact
    def __call__(self, images: jax.Array, z: jax.Array, layers: Layers) -> Scores:
        def perceptron(x: jax.Array) -> jax.Array:
            x = layers.dense(self.architecture.hidden)(x)
            return nn.relu(x + layers.dense(self.architecture.hidden)(nn.relu(x)))

        of_image = nn.relu(_ImageFeatures(self.architecture, normalised=False)(images, layers))
        of_latent = perceptron(z)
        of_pair = perceptron(jnp.concatenate([of_image, of_latent], axis=-1))
        features = (of_image, of_latent, of_pair)
        image, latent, joint = (layers.dense(1)(x)[:, 0].astype(jnp.float32) for x in features)
        if self.projection:
            joint += (layers.dense(z.shape[-1])(of_image) * z).sum(axis=-1)
        return Scores(image, latent, joint)


class _ImageFeatures(nn.Module):
    """Residual blocks down to a 4×4 grid at most, then one dense layer."""

    architecture: Architecture
    normalised: bool

    @nn.compact
    def __call__(self, images: jax.Array, layers: Layers) -> jax.Array:
        activate = layers.norm_relu if self.normalised else nn.relu
        x = _to_patches(images, self.architecture.patch)
        for level, width in enumerate(self.architecture.widths):
            y = layers.conv(width, bias=not self.normalised)(activate(x) if level else x)
            y = layers.conv(width, bias=not self.normalised)(activate(y))
            if max(x.shape[1:3]) > 4:
                x, y = average_pool(x), average_pool(y)
            x = y + layers.conv(width, size=1)(x)
        x = activate(x).reshape(x.shape[0], x.shape[1] * x.shape[2] * x.shape[3])
        return layers.dense(self.architecture.hidden)(x)


def _upsample(x: jax.Array, grid: tuple[int, int]) -> jax.Array:
    batch, height, width, channels = x.shape
    x = jnp.broadcast_to(x[:, :, None, :, None], (batch, height, 2, width, 2, channels))
    return x.reshape(batch, 2 * height, 2 * width, channels)[:, : grid[0], : grid[1]]


def _to_patches(x: jax.Array, patch: int) -> jax.Array:
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % patch), (0, -x.shape[2] % patch), (0, 0)))
    batch, rows, columns, channels = (
        x.shape[0],
        x.shape[1] // patch,
        x.shape[2] // patch,
        x.shape[3],
    )
    x = x.reshape(batch, rows, patch, columns, patch * channels).swapaxes(2, 3)
    return x.reshape(batch, rows, columns, patch * patch * channels)


def _from_patches(x: jax.Array, patch: int) -> jax.Array:
    batch, rows, columns, depth = x.shape
    x = x.reshape(batch, rows, columns, patch, depth // patch).swapaxes(2, 3)
    return x.reshape(batch, rows * patch, columns * patch, depth // patch**2)
