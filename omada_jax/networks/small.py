"""A network that trains in under a minute on two CPU cores."""

import flax.linen as nn
import jax

from omada_jax.networks.layers import Layers
from omada_jax.networks.pooling import max_pool


class Small(nn.Module):
    """Three pooled convolutions and a hidden layer."""

    num_classes: int
    width: int = 16

    @nn.compact
    def __call__(self, x: jax.Array, layers: Layers) -> jax.Array:
        for stage in range(3):
            x = layers.conv(self.width << stage)(layers.site(stage, x))
            # Pooling first leaves the norm a quarter of the work.
            x = layers.norm_relu(max_pool(x) if min(x.shape[1:3]) > 4 else x)
        x = layers.dropout(x.reshape(x.shape[0], x.shape[1] * x.shape[2] * x.shape[3]))
        x = layers.dropout(layers.norm_relu(layers.dense(8 * self.width)(x)))
        return layers.dense(self.num_classes)(x)
