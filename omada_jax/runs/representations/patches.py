"""A data set as a kernel head sees it when it also looks at patches."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from omada_jax import data
from omada_jax.classifier import patches
from omada_jax.classifier.kernel_task import Labelled
from omada_jax.classifier.patch_features import PatchFeatures
from omada_jax.data.images.lazy import LazyImages, Pixels
from omada_jax.data.quality.copies import merged
from omada_jax.networks.patch_pool import PatchPool

if TYPE_CHECKING:
    from omada_jax.runs.representations.features import Features


class Patches:
    """The pool is fitted when it is first needed, unless a stored one has been adopted."""

    def __init__(self, features: Features, num_classes: int):
        self._features, self._extractor = features, features.extractor
        self.pool = PatchPool(tuple(features.backbone.network.grid_sizes), num_classes)

    def fit(self, given: Labelled) -> patches.Fit:
        """For the images of the first splits, as many as are `given`."""
        everyone = LazyImages.joined([split.images for split in self._features.splits])
        self._extractor.complete(everyone)
        copies = np.unique(given.identities, return_inverse=True)[1]
        return patches.fit(
            self.pool,
            lambda rows: self._extractor.outputs(everyone.select(rows))[1],
            given.labels if given.soft_labels is None else given.soft_labels,
            copies if given.groups is None else merged(copies, given.groups),
        )

    @functools.cached_property
    def fitted(self) -> patches.Fit:
        return self.fit(self._features.labelled)

    def adopt(self, variables: Mapping[str, np.ndarray]) -> None:
        """A checkpoint's head goes with its own pool, which a new fit would only come close to."""
        vars(self).pop("dataset", None)
        self._in_use = patches.Fit(dict(variables), np.zeros((0, 0)))
        if "fitted" in vars(self):
            ours = self.fitted.variables
            if all(np.array_equal(variables[name], ours[name]) for name in ours):
                self._in_use = self.fitted

    @functools.cached_property
    def _in_use(self) -> patches.Fit:
        return self.fitted

    def of(self, images: Pixels) -> np.ndarray:
        if isinstance(images, LazyImages):
            self._extractor.complete(images)
        given = (self._extractor, self.pool, self._in_use.variables)
        return PatchFeatures(*given)(images)[:, None, None]

    @functools.cached_property
    def dataset(self) -> data.Dataset:
        """As `Features.dataset`, with the pool's outputs after the features."""
        own, known = self._features.splits, self._in_use.outputs
        if not len(known):
            return self._features.holding([self.of(split.images) for split in own])
        labelled = np.concatenate([self._features.labelled.features, known], axis=1)[:, None, None]
        return self._features.holding([*np.split(labelled, [len(own[0])]), self.of(own[2].images)])
