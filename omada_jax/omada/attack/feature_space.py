"""A backbone's features as OMADA's latent space, where no generator of pixels is within reach."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.spatial import distance

from omada_jax.data import Split
from omada_jax.networks.layers import Layers
from omada_jax.networks.pretrained import FROZEN, MlpHead
from omada_jax.omada.attack.explore import Exploration
from omada_jax.omada.attack.omada_set import OmadaSet, ShiftedSet
from omada_jax.omada.generator.trained import Generator
from omada_jax.runtime import devices

_BATCH_SIZE = 1024


class _Shape(NamedTuple):
    image_shape: tuple[int, int, int]
    num_classes: int
    latent_size: int
    hidden: int


class FeatureSpace(Generator):
    """Its images are features [1, 1, size], and its codes the same features, standardised.

    `variables` are those of a plain head, which is the latent classifier.
    """

    def __init__(self, variables: Any):
        self.variables, self.replicated = variables, devices.replicate(variables)
        self._mean, self._scale = variables[FROZEN]["mean"], variables[FROZEN]["scale"]
        hidden, classes = variables["params"]["head"]["Dense_1"]["kernel"].shape
        self._head, size = MlpHead(classes, hidden), len(self._mean)
        self.architecture: Any = _Shape((1, 1, size), classes, size, hidden)
        self._classify = devices.RowMap(
            lambda variables, z: jax.nn.softmax(self.pure_logits(variables, z)), _BATCH_SIZE
        )

    def encode(self, images: np.ndarray) -> np.ndarray:
        return (images[:, 0, 0] - self._mean) / self._scale

    def decode(self, z: np.ndarray) -> np.ndarray:
        return (z * self._scale + self._mean)[:, None, None]

    def pure_logits(self, variables: Any, z: jax.Array) -> Any:
        return self._head.apply({"params": variables["params"]["head"]}, z, Layers())

    def nearest(self, points: np.ndarray, features: np.ndarray) -> np.ndarray:
        """For each point, the nearest row of `features` in the latent classifier's hidden layer.

        Among the features themselves, a path never gets nearer to any photo than to its first.
        """
        weights = self.variables["params"]["head"]["Dense_0"]

        def hidden(rows: np.ndarray) -> np.ndarray:
            return np.maximum(self.encode(rows) @ weights["kernel"] + weights["bias"], 0)

        own, starts = hidden(points), range(0, len(features), _BATCH_SIZE)
        distances = [distance.cdist(own, hidden(features[n : n + _BATCH_SIZE])) for n in starts]
        return np.concatenate(distances, axis=1).argmin(axis=1)


def in_photos(
    found: Exploration, space: FeatureSpace, features: Split, photos: Split
) -> Exploration:
    """Each frame of both paths becomes the nearest training photo."""
    return found.with_trails(
        lambda trail: {"images": photos.images[space.nearest(trail.images, features.images)]}
    )


def as_shifts(samples: OmadaSet, features: Split, photos: Split) -> OmadaSet:
    """For a backbone in the loop: each path's first photo, and how far the path moved its features.

    The points themselves would go stale as the backbone trains.
    """
    shifts = (samples.images - features.images[samples.sources])[:, 0, 0]
    images = photos.images.select(samples.sources)
    return ShiftedSet(images, samples.soft_labels, samples.sources, samples.steps, shifts)
