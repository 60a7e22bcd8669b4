"""Batch norm as one multiplication and one addition."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

_MOMENTUM, _EPSILON = 0.9, 1e-5


class BatchNorm(nn.Module):
    """Equals Flax's, with the same variables.

    That one centres the activations first, and a CPU then stores them and reads them again.
    """

    training: bool
    axis_name: str | None = None
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape, x = x.shape[-1:], x.astype(jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, variance = running_mean.value, running_variance.value
        if self.training:
            axes = tuple(range(x.ndim - 1))
            moments = jnp.stack([power.mean(axes) for power in (x, jnp.square(x))])
            if self.axis_name:
                moments = jax.lax.pmean(moments, self.axis_name)
            mean, variance = moments[0], jnp.maximum(moments[1] - jnp.square(moments[0]), 0)
            for running, now in ((running_mean, mean), (running_variance, variance)):
                running.value = _MOMENTUM * running.value + (1 - _MOMENTUM) * now
        gain = self.param("scale", nn.initializers.ones, shape) * jax.lax.rsqrt(variance + _EPSILON)
        shift = self.param("bias", nn.initializers.zeros, shape) - mean * gain
        return (x * gain + shift).astype(self.dtype)
