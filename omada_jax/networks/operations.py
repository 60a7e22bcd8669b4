"""Convolution and pooling, in the form that is fast on the platform at hand."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from omada_jax.runtime import devices

# With this few input channels, a matrix product of patches beats XLA's CPU convolution.
_FEW_CHANNELS = 4


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1, groups: int = 1) -> jax.Array:
    """Convolves NHWC `x` with an HWIO kernel of odd size, padded equally on all sides."""
    if devices.on_cpu() and groups > 1:
        # The CPU gradient of a grouped convolution is dozens of times slower than this.
        pairs = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1), strict=True)
        return jnp.concatenate([convolve(part, weights, stride) for part, weights in pairs], -1)
    if devices.on_cpu() and (kernel.shape[0] == 1 or x.shape[-1] <= _FEW_CHANNELS):
        patches = _patches(x, kernel.shape[0], stride)
        flat = _product(jax.lax.collapse(patches, 0, 3), jax.lax.collapse(kernel, 0, 3))
        return flat.reshape(*patches.shape[:3], kernel.shape[-1])
    return plain_convolve(x, kernel, stride, groups)


def plain_convolve(x: jax.Array, kernel: jax.Array, stride: int, groups: int) -> jax.Array:
    pad = kernel.shape[0] // 2
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(pad, pad)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )


@jax.custom_vjp
def _product(rows: jax.Array, weights: jax.Array) -> jax.Array:
    return rows @ weights


def _product_gradients(saved: tuple[jax.Array, jax.Array], above: jax.Array) -> tuple[Any, Any]:
    # JAX's own rule takes the weights' gradient the other way round, and XLA then transposes
    # all of `above` in memory, which takes longer than the product.
    rows, weights = saved
    return above @ weights.T, jax.lax.dot_general(rows, above, (((0,), (0,)), ((), ())))


_product.defvjp(lambda rows, weights: (rows @ weights, (rows, weights)), _product_gradients)


def _patches(x: jax.Array, size: int, stride: int) -> jax.Array:
    _, height, width, _ = x.shape
    pad = size // 2
    x = jnp.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    shifted = [
        jax.lax.slice_in_dim(
            jax.lax.slice_in_dim(x, row, row + height, stride, 1), column, column + width, stride, 2
        )
        for row in range(size)
        for column in range(size)
    ]
    return jnp.concatenate(shifted, axis=-1)


class Conv(nn.Module):
    features: int
    size: int = 3
    stride: int = 1
    groups: int = 1
    use_bias: bool = True
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1] // self.groups, self.features)
        init = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
        kernel = self.param("kernel", init, shape).astype(self.dtype)
        y = convolve(x.astype(self.dtype), kernel, self.stride, self.groups)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(self.dtype)
        return y


def _windows(x: jax.Array) -> jax.Array:
    """2×2 windows on axes 2 and 4. An odd last row or column is repeated, not dropped."""
    if x.shape[1] % 2:
        x = jnp.concatenate([x, x[:, -1:]], axis=1)
    if x.shape[2] % 2:
        x = jnp.concatenate([x, x[:, :, -1:]], axis=2)
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels)


@jax.custom_jvp
def max_pool(x: jax.Array) -> jax.Array:
    # `nn.max_pool` has a gradient that takes longer on a CPU than the rest of a small network.
    return _windows(x).max(axis=(2, 4))


@max_pool.defjvp
def _follow_the_maximum(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[Any, Any]:
    # JAX's rule for `max` divides by the number of entries that equal the result. That is zero,
    # and the gradient NaN, when XLA computes the entries a second time with other rounding.
    x, tangent = _windows(*primals), _windows(*tangents)
    for axis in (2, 3):
        first, second = jnp.unstack(x, axis=axis)
        x = jnp.maximum(first, second)
        of_first, of_second = jnp.unstack(tangent, axis=axis)
        tangent = jnp.where(first >= second, of_first, of_second)
    return x, tangent


def average_pool(x: jax.Array) -> jax.Array:
    return _windows(x).mean(axis=(2, 4))
