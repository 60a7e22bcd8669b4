"""Features of a picture's parts, for what the mean over all its patches would drown.

A backbone's `details` of an image are the mean of its middle, and then its patches at one or more
depths. The pool makes these features of them:

- that mean, since the subject of a photo is often in the middle;
- at each depth, the mean of the patches that stand out, by their Mahalanobis distance from the
  image's own mean patch;
- for each class, a soft maximum over the patches of a linear score.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# The deviation of the middle's Gaussian weights, as a share of the picture's side.
_MIDDLE = 0.15
# A patch that stands out by one deviation more weighs e to this power times as much.
_SHARPNESS = 2.0


def features_and_details(backbone: Any, params: Any, images: jax.Array) -> tuple[Any, Any]:
    """Both from one pass over normalised images, with a flat row for each image."""
    features, (*earlier, last) = backbone.apply({"params": params}, images, method="with_grids")
    rows, columns = (((np.arange(n) + 0.5) / n - 0.5) / _MIDDLE for n in last.shape[1:3])
    weights = np.exp(-(rows[:, None] ** 2 + columns**2) / 2).reshape(-1, 1)
    middle = (jax.lax.collapse(last, 1, 3) * np.float32(weights / weights.sum())).sum(axis=1)
    patches = jax.lax.collapse(jnp.concatenate(earlier, axis=-1), 1)
    return features, jnp.concatenate([middle, patches], axis=1)


@functools.cache
def detail_size(backbone: Any, height: int, width: int) -> int:
    def details(images: jax.Array) -> Any:
        params = backbone.init(jax.random.key(0), images)["params"]
        return features_and_details(backbone, params, images)[1]

    return jax.eval_shape(details, jax.ShapeDtypeStruct((1, height, width, 3), "float32")).shape[1]


def soft_maximum(scores: jax.Array) -> jax.Array:
    """The logarithm of the mean of the exponentials, over the patches of [images, patches, …]."""
    top = jax.lax.stop_gradient(scores.max(axis=1))
    return top + jnp.log(jnp.exp(scores - top[:, None]).mean(axis=1))


@dataclasses.dataclass(frozen=True)
class PatchPool:
    """`grid_sizes` are the backbone's. `shapes` names the variables that the methods take."""

    grid_sizes: tuple[int, ...]
    num_classes: int

    @property
    def sizes(self) -> list[int]:
        """Of the features that each get a kernel: the middle, then each depth's odd patches."""
        return [self.grid_sizes[-1], *self.grid_sizes[:-1]]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {
            f"whitening{depth}": (size, size) for depth, size in enumerate(self.sizes[1:])
        }
        shapes |= {"mean": (sum(self.sizes),), "scale": (sum(self.sizes),)}
        classes = self.num_classes
        return shapes | {"scoring": (sum(self.sizes[1:]), classes), "bias": (classes,)}

    def split(self, details: Any) -> tuple[Any, Any]:
        """The middle [images, size], and the patches [images, patches, size]."""
        middle, size = self.sizes[0], sum(self.sizes[1:])
        count = (details.shape[1] - middle) // size
        return details[:, :middle], details[:, middle:].reshape(details.shape[0], count, size)

    def depths(self, patches: Any) -> list[Any]:
        ends = np.cumsum([0, *self.sizes[1:]]).tolist()
        return [patches[..., part] for part in map(slice, ends, ends[1:])]

    def pooled(self, variables: Mapping[str, Any], details: jax.Array) -> jax.Array:
        """The features for the kernels, before they are standardised."""
        middle, patches = self.split(details)
        parts = [middle]
        for depth, own in enumerate(self.depths(patches)):
            whitened = (own - own.mean(axis=1, keepdims=True)) @ variables[f"whitening{depth}"]
            distances = jnp.sqrt(jnp.square(whitened).sum(axis=-1) + 1e-6)
            distances -= distances.mean(axis=1, keepdims=True)
            # The constant keeps rounding from choosing among the patches of a blank picture.
            spread = jnp.sqrt(jnp.square(distances).mean(axis=1, keepdims=True) + 1e-2)
            weights = jax.nn.softmax(_SHARPNESS * distances / spread)
            parts.append((weights[..., None] * own).sum(axis=1))
        return jnp.concatenate(parts, axis=1)

    def __call__(self, variables: Mapping[str, Any], details: jax.Array) -> jax.Array:
        """The standardised features for the kernels, and then a score for each class."""
        features = (self.pooled(variables, details) - variables["mean"]) / variables["scale"]
        scores = soft_maximum(self.split(details)[1] @ variables["scoring"]) + variables["bias"]
        return jnp.concatenate([features, scores], axis=1)
