"""2×2 pooling by reshaping. `nn.max_pool`'s gradient takes a CPU longer than a small network."""

import jax
import jax.numpy as jnp
import numpy as np


def _even(x: jax.Array) -> jax.Array:
    """An odd last row or column is repeated, not dropped."""
    if x.shape[1] % 2:
        x = jnp.concatenate([x, x[:, -1:]], axis=1)
    if x.shape[2] % 2:
        x = jnp.concatenate([x, x[:, :, -1:]], axis=2)
    return x


def _windows(x: jax.Array) -> jax.Array:
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels)


def mean_and_spread(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Over the places of [batch, places, channels]. The spread shows what is small and local."""
    mean = x.astype(jnp.float32).mean(axis=1)
    # The constant keeps the gradient finite where a channel is flat.
    return mean, jnp.sqrt(jnp.square(x - mean[:, None]).mean(axis=1) + 1e-6)


def average_pool(x: jax.Array) -> jax.Array:
    return _windows(_even(x)).mean(axis=(2, 4))


def max_pool(x: jax.Array) -> jax.Array:
    return _largest(_even(x))


# JAX's rule for `max` divides by the number of entries that equal the result. That is zero, and
# the gradient NaN, when XLA computes the entries a second time with other rounding.
@jax.custom_vjp
def _largest(x: jax.Array) -> jax.Array:
    return _windows(x).max(axis=(2, 4))


def _largest_and_where(x: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
    batch, height, width, channels = x.shape
    first_won = []
    for run in (width * channels, channels):
        first, second = (x.reshape(-1, 2, run)[:, side] for side in (0, 1))
        first_won.append(first >= second)
        x = jnp.maximum(first, second)
    return x.reshape(batch, height // 2, width // 2, channels), first_won


def _to_the_largest(first_won: list[jax.Array], above: jax.Array) -> tuple[jax.Array]:
    batch, height, width, channels = above.shape
    for won in reversed(first_won):
        chosen = won[:, None] == np.array([[True], [False]])
        above = jnp.where(chosen, above.reshape(won.shape)[:, None], 0)
    return (above.reshape(batch, 2 * height, 2 * width, channels),)


_largest.defvjp(_largest_and_where, _to_the_largest)
