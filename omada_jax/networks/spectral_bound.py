"""Keeps the spectral norm of every convolution and dense layer at or below a bound."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

# A convolution is measured on a map of this side that wraps around. Its norm there is the largest
# over this many frequencies along each axis, and a stride or groups can only lower it.
_SIDE = 8


def spectrally_bounded(bound: float) -> optax.GradientTransformation:
    """Scales each kernel down after its update, by one step of power iteration at a time."""

    def init(params: Any) -> Any:
        def probe(path: Any, leaf: jax.Array) -> jax.Array | None:
            if path[-1].key != "kernel" or leaf.ndim not in (2, 4):
                return None
            side = _SIDE if leaf.ndim == 4 and leaf.shape[:2] != (1, 1) else 1
            shape = (side, side, leaf.shape[-2])
            return jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))

        return jax.tree.map_with_path(probe, params)

    def update(updates: Any, probes: Any, params: Any = None) -> tuple[Any, Any]:
        def bounded(change: jax.Array, kernel: jax.Array, probe: Any) -> tuple[jax.Array, Any]:
            if probe is None:
                return change, None
            norm, probe = _power_step(kernel + change, probe)
            scale = bound / jnp.maximum(norm, bound)
            return scale * change + (scale - 1) * kernel, probe

        pairs = jax.tree.map(bounded, updates, params, probes)
        return tuple(jax.tree.map(lambda _, p, n=n: p[n], updates, pairs) for n in (0, 1))

    return optax.GradientTransformation(init, update)


def _power_step(kernel: jax.Array, probe: jax.Array) -> tuple[jax.Array, jax.Array]:
    kernel = kernel if kernel.ndim == 4 else kernel[None, None]

    def layer(x: jax.Array) -> jax.Array:
        shifted = [jnp.roll(x, shift, (0, 1)) for shift in np.ndindex(kernel.shape[:2])]
        return jnp.concatenate(shifted, axis=-1) @ jax.lax.collapse(kernel, 0, 3)

    output, transposed = jax.vjp(layer, probe)
    (back,) = transposed(output / (jnp.linalg.norm(output) + 1e-12))
    norm = jnp.linalg.norm(back)
    # A kernel that starts at zero must not wipe out its probe.
    return norm, jnp.where(norm > 0, back / (norm + 1e-12), probe)
