"""A pretrained backbone with a head. What does not train is in the collection "frozen"."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.networks.backbones.backbone import Origin
from omada_jax.networks.layers import Layers
from omada_jax.networks.patch_pool import PatchPool, features_and_details

FROZEN, BACKBONE, POOL = "frozen", "backbone", "patch_pool"


class Pretrained(nn.Module):
    """Its backbone's weights and its features' `mean` and `scale` start as placeholders.

    Attributes:
      tuned: How many of the backbone's last blocks train; -1 for the whole backbone.
      width: The hidden units of the head "mlp", or the landmarks of the head "kernel".
      reads_features: Whether its input is the backbone's features, and it holds the head alone.
      patches: Whether the head "kernel" also takes what a `PatchPool` finds.
    """

    num_classes: int
    backbone: Any
    origin: Origin
    tuned: int = 0
    head: str = "mlp"
    width: int = 256
    reads_features: bool = False
    patches: bool = False

    @property
    def feature_sizes(self) -> list[int]:
        return self.backbone.feature_sizes

    @property
    def feature_size(self) -> int:
        return sum(self.feature_sizes)

    @property
    def pool(self) -> PatchPool:
        return PatchPool(tuple(self.backbone.grid_sizes), self.num_classes)

    @property
    def head_input_size(self) -> int:
        return self.feature_size + (sum(self.pool.sizes) + self.num_classes if self.patches else 0)

    def split(self, params: dict[str, Any]) -> dict[str, Any]:
        """The backbone's parameters, as this network's variables hold them."""
        blocks = self.backbone.blocks
        trained = params if self.tuned < 0 else blocks[len(blocks) - self.tuned :]
        variables: dict[str, Any] = {}
        for name, part in params.items():
            collection = variables.setdefault("params" if name in trained else FROZEN, {})
            collection.setdefault(BACKBONE, {})[name] = part
        return variables

    def __call__(self, x: jax.Array, layers: Layers) -> jax.Array:
        if self.is_initializing() and not self.reads_features:
            x = jnp.broadcast_to(x, (*x.shape[:3], 3))  # As normalising does to grey images.
            self._add_placeholders(x)
        return self._classify(
            x[:, 0, 0] if self.reads_features else self.head_inputs(x, layers), layers
        )

    def features(self, images: jax.Array, layers: Layers) -> jax.Array:
        params: dict[str, Any] = {
            **self.get_variable(FROZEN, BACKBONE, {}),
            **self.get_variable("params", BACKBONE, {}),
        }
        return self.backbone.clone(dtype=layers.dtype).apply({"params": params}, images)

    def head_inputs(self, images: jax.Array, layers: Layers) -> jax.Array:
        """The `features`, and after them the pool's."""
        if not self.patches:
            return self.features(images, layers)
        frozen: Any = self.variables[FROZEN]
        features, details = features_and_details(self.backbone.clone(), frozen[BACKBONE], images)
        return jnp.concatenate([features, self.pool(frozen[POOL], details)], axis=1)

    def _add_placeholders(self, images: jax.Array) -> None:
        shapes = jax.eval_shape(self.backbone.init, jax.random.key(0), images)
        for collection, part in self.split(jax.tree.map(jnp.zeros_like, shapes["params"])).items():
            self.put_variable(collection, BACKBONE, part[BACKBONE])
        if self.patches:
            self.put_variable(FROZEN, POOL, {k: jnp.ones(v) for k, v in self.pool.shapes.items()})

    @nn.compact
    def _classify(self, features: jax.Array, layers: Layers) -> jax.Array:
        if layers.feature_shift is not None:
            features += layers.feature_shift
        mean = self.variable(FROZEN, "mean", jnp.zeros, self.feature_size).value
        scale = self.variable(FROZEN, "scale", jnp.ones, self.feature_size).value
        z = (features[:, : self.feature_size] - mean) / scale
        if self.head != "kernel":
            return MlpHead(self.num_classes, self.width, name="head")(z, layers)
        sizes = (*self.feature_sizes, *(self.pool.sizes if self.patches else ()))
        head = KernelHead(self.num_classes, sizes, self.width, name="head")
        if not self.patches:
            return head(z)
        pooled, scores = jnp.split(features[:, self.feature_size :], [sum(self.pool.sizes)], axis=1)
        gain = self.param("gain", nn.initializers.zeros, ())
        return head(jnp.concatenate([z, pooled], axis=1)) + gain * scores


class MlpHead(nn.Module):
    """One hidden layer. Manifold Mixup's first two sites are both the features."""

    num_classes: int
    width: int

    @nn.compact
    def __call__(self, z: jax.Array, layers: Layers) -> jax.Array:
        z = layers.dropout(layers.site(1, layers.site(0, z)))
        z = layers.site(2, nn.relu(layers.dense(self.width)(z)))
        return layers.dense(self.num_classes)(layers.dropout(z))


class KernelHead(nn.Module):
    """Σ exp(cos(z, landmark) − 1) · coefficients, over the landmarks and each group of features."""

    num_classes: int
    groups: tuple[int, ...]
    landmarks: int

    @nn.compact
    def __call__(self, z: jax.Array) -> jax.Array:
        zeros = nn.initializers.zeros
        logits = self.param("bias", zeros, (self.num_classes,))
        for number, part in enumerate(jnp.split(z, np.cumsum(self.groups)[:-1], axis=-1)):
            landmarks = self.param(f"landmarks{number}", zeros, (part.shape[-1], self.landmarks))
            weights = self.param(f"weights{number}", zeros, (self.landmarks, self.num_classes))
            unit = part / jnp.sqrt(jnp.square(part).sum(axis=-1, keepdims=True) + 1e-12)
            logits += jnp.exp(unit @ landmarks - 1) @ weights
        return logits
