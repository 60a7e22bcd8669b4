"""VGG-16 with batch norm (Simonyan and Zisserman, 2015)."""

import flax.linen as nn
import jax

from omada_jax.networks.layers import MIXING_SITES, Layers
from omada_jax.networks.pooling import max_pool

# For each stage: its width as a multiple of the first's, and its number of convolutions.
_STAGES = ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3))


class VGG(nn.Module):
    """`width` is that of the first stage; the two hidden layers are 64 times as wide."""

    num_classes: int
    width: int = 64

    @nn.compact
    def __call__(self, x: jax.Array, layers: Layers) -> jax.Array:
        for stage, (multiple, convolutions) in enumerate(_STAGES):
            if stage < MIXING_SITES:
                x = layers.site(stage, x)
            for _ in range(convolutions):
                x = layers.norm_relu(layers.conv(multiple * self.width, bias=True)(x))
            x = max_pool(x)
        x = x.mean(axis=(1, 2))
        for _ in range(2):
            x = layers.dropout(nn.relu(layers.dense(64 * self.width)(x)))
        return layers.dense(self.num_classes)(x)
