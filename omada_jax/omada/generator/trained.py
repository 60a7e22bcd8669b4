"""A trained generator: encode images, decode codes, and classify codes."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.networks.layers import Layers
from omada_jax.omada.generator.networks import Architecture, Autoencoder
from omada_jax.runtime import devices

_BATCH_SIZE = 256


def to_signed(images: Any) -> Any:
    """uint8 to [-1, 1]."""
    return images.astype(np.float32) / 127.5 - 1


class Generator:
    """Works on NumPy arrays of any length, across all devices."""

    def __init__(self, architecture: Architecture, variables: Any, batch_size: int = _BATCH_SIZE):
        self.architecture, self.variables = architecture, variables
        self.replicated = devices.replicate(variables)
        self._network = Autoencoder(architecture)
        self._encode = devices.RowMap(self.pure_encode, batch_size)
        self._decode = devices.RowMap(self.pure_decode, batch_size)
        self._classify = devices.RowMap(
            lambda variables, z: jax.nn.softmax(self.pure_logits(variables, z)), _BATCH_SIZE
        )

    def __repr__(self) -> str:
        shape = self.architecture
        return f"Generator: images of {shape.image_shape}, codes of {shape.latent_size} numbers"

    def with_weights(self, variables: Any) -> "Generator":
        """Another generator of this architecture, which shares the compiled programs."""
        other = copy.copy(self)
        other.variables, other.replicated = variables, devices.replicate(variables)
        return other

    def encode(self, images: np.ndarray) -> np.ndarray:
        """The encoder's mean code for each uint8 image."""
        return self._encode(self.replicated, images)

    def decode(self, z: np.ndarray) -> np.ndarray:
        """A uint8 image for each code."""
        return self._decode(self.replicated, z)

    def classify(self, z: np.ndarray) -> np.ndarray:
        """The latent classifier's probabilities for each code."""
        return self._classify(self.replicated, z)

    def programs(self) -> dict[str, devices.Program]:
        images = np.zeros((1, *self.architecture.image_shape), np.uint8)
        codes = np.zeros((1, self.architecture.latent_size), np.float32)
        return {
            "encoding": self._encode.program(self.variables, images),
            "decoding": self._decode.program(self.variables, codes),
        }

    def pure_encode(self, variables: Any, images: jax.Array) -> Any:
        return self._network.apply(variables, to_signed(images), Layers(), method="encode")[0]

    def pure_decode(self, variables: Any, z: jax.Array) -> jax.Array:
        images: Any = self._network.apply(variables, z, Layers(), method="decode")
        return jnp.round((images + 1) * 127.5).astype(jnp.uint8)

    def pure_logits(self, variables: Any, z: jax.Array) -> Any:
        return self._network.apply(variables, z, method="classify")
