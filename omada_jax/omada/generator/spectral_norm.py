"""Spectral normalisation (Miyato and others, 2018) of every kernel in a parameter tree.

It acts on the tree and not inside the layers, so that real and generated pairs are scored with
exactly the same weights.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util

Vectors = dict[str, jax.Array]


def init_vectors(key: jax.Array, params: Any) -> Vectors:
    """A first guess at each kernel's leading singular vector."""
    flat = traverse_util.flatten_dict(params, sep="-")
    return {
        name: jax.random.normal(jax.random.fold_in(key, index), flat[name].shape[-1:])
        for index, name in enumerate(sorted(flat))
        if name.endswith("kernel")
    }


def normalise(params: Any, vectors: Vectors) -> tuple[Any, Vectors]:
    """Takes one power iteration, and divides each kernel by its largest singular value."""
    flat = traverse_util.flatten_dict(params, sep="-")
    updated = {}
    for name, right in vectors.items():
        matrix = flat[name].reshape(-1, right.size)
        fixed = jax.lax.stop_gradient(matrix)
        left = _unit(fixed @ right)
        projection = left @ matrix
        updated[name] = _unit(jax.lax.stop_gradient(projection))
        flat[name] = flat[name] / (projection @ updated[name])
    return traverse_util.unflatten_dict(flat, sep="-"), updated


def _unit(vector: jax.Array) -> jax.Array:
    return vector / (jnp.linalg.norm(vector) + 1e-12)
