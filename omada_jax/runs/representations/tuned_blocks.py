"""A backbone's last blocks train on the output of the others, which see each image once."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from omada_jax.classifier.activations import FrozenBlocks, after_frozen_blocks
from omada_jax.classifier.model import Model
from omada_jax.data import Dataset, Preprocessing
from omada_jax.data.images.lazy import Pixels
from omada_jax.runs.estimates.stopwatch import timed
from omada_jax.runs.representations.features import Features
from omada_jax.runs.representations.pretrained import FrozenFeatures, TunedBackbone
from omada_jax.settings import Settings

if TYPE_CHECKING:
    from omada_jax.runs.parts import Parts
    from omada_jax.runs.phases.phase import Trial
    from omada_jax.runs.plan import Plan

# Training does not mind the rounding. Predictions must be those of the exported model.
_DTYPES = {"train": "float16", "validation": "float32", "test": "float32"}
_IMAGES_TO_TIME = 4


@dataclasses.dataclass(frozen=True)
class TunedBlocks(TunedBackbone):
    frozen_blocks: FrozenBlocks | None = None

    @classmethod
    def on(
        cls, dataset: Dataset, settings: Settings, parts: Parts, features: Features | None
    ) -> TunedBlocks:
        features = TunedBackbone.on(dataset, settings, parts, features).features
        assert features
        given = (cls.inputs(parts, dataset), settings.model.tune_blocks, settings.data.cache_dir)
        return cls(features, FrozenBlocks(features.backbone, *given))

    @property
    def _blocks(self) -> FrozenBlocks:
        assert self.frozen_blocks
        return self.frozen_blocks

    @staticmethod
    def learners_part(whole: Model) -> Model:
        return after_frozen_blocks(whole)

    @staticmethod
    def whole_weights(whole: Model, parts: Parts) -> dict[str, np.ndarray]:
        return FrozenFeatures.whole_weights(whole, parts)

    def trained_on(self, dataset: Dataset) -> Dataset:
        splits = {
            name: dataclasses.replace(split, images=self._blocks.cached(split.images, dtype))
            for name, dtype in _DTYPES.items()
            for split in [getattr(dataset, name)]
        }
        shape = Preprocessing(*self._blocks.shape)
        return dataclasses.replace(dataset, preprocessing=shape, **splits)

    def prepare(self, dataset: Dataset) -> None:
        """The test images wait, since the frozen default may be kept."""
        for name in ("train", "validation"):
            self._blocks.fill(getattr(dataset, name).images, _DTYPES[name])

    def starting_weights(self, model: Model) -> dict[str, np.ndarray]:
        return super().starting_weights(dataclasses.replace(model, inputs=self._blocks.inputs))

    def of(self, images: Pixels) -> Pixels:
        return self._blocks(images)

    def time(self, plan: Plan, trial: Trial) -> Plan:
        sets = ((getattr(plan.dataset, name).images, dtype) for name, dtype in _DTYPES.items())
        new = sum(len(self._blocks.lacking(*each)) for each in sets)
        if new:
            few = self.of(plan.dataset.train.images[:_IMAGES_TO_TIME])
            few[:1]  # It compiles.
            seconds = new * timed(few.__getitem__, slice(None))[0] / len(few)
            trial.seconds[f"frozen blocks of {new:,} images"] = seconds
        plan = super().time(plan, trial)
        assert plan.features
        return dataclasses.replace(plan, representation=TunedBlocks(plan.features, self._blocks))

    @property
    def seconds(self) -> dict[str, float]:
        return {"features": self.features.extractor.seconds + self._blocks.seconds}
