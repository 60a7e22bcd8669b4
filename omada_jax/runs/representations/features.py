"""A data set as a frozen backbone sees it. Nothing is computed before it is asked for."""

import copy
import dataclasses
import functools
from typing import TYPE_CHECKING

import numpy as np

from omada_jax import data
from omada_jax.classifier import suspected_shots
from omada_jax.classifier.features import Extractor
from omada_jax.classifier.kernel_task import Labelled
from omada_jax.classifier.model import Inputs
from omada_jax.classifier.patches import standardising
from omada_jax.data.dataset import joined
from omada_jax.data.images.decoding import Files
from omada_jax.data.images.lazy import LazyImages, Pixels
from omada_jax.data.quality.shots import groups_of
from omada_jax.networks.backbones import Backbone
from omada_jax.networks.pretrained import FROZEN
from omada_jax.runs import splits
from omada_jax.runs.representations.patches import Patches

if TYPE_CHECKING:
    from omada_jax.runs.plan import Plan

_IMAGES_FOR_STATISTICS = 1024


class Features:
    def __init__(
        self,
        backbone: Backbone,
        inputs: Inputs,
        photos: data.Dataset,
        cache_dir: str,
        details: bool = False,
    ):
        self.extractor = Extractor(backbone, inputs, cache_dir, details)
        # Unlabelled images need no patches.
        self.plain_extractor, self._cache_dir = Extractor(backbone, inputs, cache_dir), cache_dir
        self.backbone, self.sizes = backbone, backbone.network.feature_sizes
        self._photos, self.splits = photos, splits.of(photos)
        self.sample = photos.train.images.select(
            slice(None, None, -(-len(photos.train) // _IMAGES_FOR_STATISTICS))
        )
        self.patches = Patches(self, photos.num_classes)

    @functools.cached_property
    def _all(self) -> np.ndarray:
        return self.extractor.cached(*(split.images for split in self.splits))

    @functools.cached_property
    def dataset(self) -> data.Dataset:
        """With features [1, 1, size] in the place of images."""
        ends = np.cumsum([len(split) for split in self.splits[:-1]])
        return self.holding(np.split(self._all[:, None, None], ends))

    def holding(self, parts: list[np.ndarray]) -> data.Dataset:
        """With these in the place of each split's images."""
        train, validation, test = (
            dataclasses.replace(split, images=part)
            for split, part in zip(self.splits, parts, strict=True)
        )
        shape = data.Preprocessing(1, 1, parts[0].shape[-1])
        return dataclasses.replace(
            self._photos, train=train, validation=validation, test=test, preprocessing=shape
        )

    @property
    def labelled(self) -> Labelled:
        """The training images, and then the validation images."""
        given = self.of_splits(2)._replace(
            fit_pool=lambda: self.patches.fitted,
            unlabelled=lambda count: self.plain_extractor.cached(self.unlabelled(count)),
        )
        suspicion = self.suspicion
        return (
            given._replace(groups=suspicion.groups) if suspicion and suspicion.is_raised else given
        )

    def unlabelled(self, count: int) -> LazyImages:
        """Up to `count` of the unlabelled images, evenly spaced, less any that cannot be read."""
        paths = self._photos.unlabelled
        rows = np.linspace(0, len(paths) - 1, min(count, len(paths))).astype(int).tolist()
        files = Files([paths[row] for row in rows], self._cache_dir)
        images = files.stream(self._photos.preprocessing)
        return images.select(
            np.setdiff1d(np.arange(len(images)), list(files.unreadable)).astype(int)
        )

    @functools.cached_property
    def suspicion(self) -> suspected_shots.Suspicion | None:
        """Of the `labelled` images, if shots were searched for and no groups were given."""
        if self.splits[0].shots is None or self.splits[0].groups is not None:
            return None
        given, mean, scale = self.of_splits(2), self.standard["mean"], self.standard["scale"]
        assert given.groups is not None
        return suspected_shots.examine(
            lambda rows: (given.features[rows] - mean) / scale, given.labels, given.groups
        )

    def of_splits(self, count: int) -> Labelled:
        """The images of the first `count` splits."""
        own = self.splits[:count]
        labels = np.concatenate([split.labels for split in own])
        if (copies := joined(own, "copies")) is None:
            copies = np.concatenate([split.images.hashes for split in own])
        soft_labels, groups = joined(own, "soft_labels"), groups_of(own)
        return Labelled(self._all[: len(labels)], labels, copies, soft_labels, groups)

    def stand_in(self) -> "Features":
        """Random features, with which the later phases can be timed."""
        other, size = copy.copy(self), sum(self.sizes)
        vars(other).pop("dataset", None)
        other.suspicion = None
        shape = (sum(map(len, other.splits)), size)
        other._all = np.random.default_rng(0).standard_normal(shape, np.float32)
        other.standard = {"mean": np.zeros(size, np.float32), "scale": np.ones(size, np.float32)}
        return other

    @functools.cached_property
    def standard(self) -> dict[str, np.ndarray]:
        """The `mean` and `scale` of each feature, from a sample of the training images."""
        return standardising(self.extractor.cached(self.sample), self.sizes)

    @property
    def start(self) -> dict[str, np.ndarray]:
        """The same, by their names among a network's variables."""
        return {f"{FROZEN}.{name}": array for name, array in self.standard.items()}

    def of(self, images: Pixels) -> np.ndarray:
        """Those of other images. Corrupted sets are arrays, and would only fill the cache."""
        features = (
            self.extractor.cached(images)
            if isinstance(images, LazyImages)
            else self.extractor(images)
        )
        return features[:, None, None]


def features_of(plan: "Plan") -> Features:
    assert plan.features
    return plan.features
