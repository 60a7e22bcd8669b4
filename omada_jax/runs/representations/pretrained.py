"""The ways in which a pretrained backbone serves: once for each image, or in every step."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath

from omada_jax.classifier.model import Inputs, Model
from omada_jax.data import Dataset, Preprocessing
from omada_jax.data.assembly import Framing
from omada_jax.data.config import resolve
from omada_jax.data.images.lazy import LazyImages, Pixels
from omada_jax.data.source import SPLITS
from omada_jax.methods import fits_head
from omada_jax.networks.backbones import Backbone
from omada_jax.omada.attack.feature_space import as_shifts
from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.runs.learners.kernel_head import KernelHeadLearner
from omada_jax.runs.phases.evaluation import corrupted_images
from omada_jax.runs.representations import backbone
from omada_jax.runs.representations.feature_latents import FeatureLatents
from omada_jax.runs.representations.features import Features
from omada_jax.runs.representations.representation import Representation
from omada_jax.settings import Settings

if TYPE_CHECKING:
    from omada_jax.runs.decisions import Describe
    from omada_jax.runs.parts import Parts
    from omada_jax.runs.phases.phase import Trial
    from omada_jax.runs.plan import Plan

_FEW_PASSES = 24  # Not worth timing.


def _backbone_of(parts: Parts) -> Backbone:
    assert parts.backbone
    return parts.backbone


@dataclasses.dataclass(frozen=True)
class _OnBackbone(Representation):
    features: Features = dataclasses.field()
    latent_space, auditor, is_for_photos = FeatureLatents(), KernelHeadLearner(), True
    _needs_details = False

    @staticmethod
    def framing(settings: Settings, parts: Parts, run: epath.Path) -> Framing:
        fast = settings.effort == "fast"
        return backbone.framing(resolve(settings.data), _backbone_of(parts), run, fast)

    @staticmethod
    def inputs(parts: Parts, dataset: Dataset) -> Inputs:
        return backbone.inputs_for(_backbone_of(parts), dataset)

    @staticmethod
    def whole_model(settings: Settings, parts: Parts, inputs: Inputs, labelled: int) -> Model:
        return backbone.model_for(_backbone_of(parts), settings, inputs, labelled)

    @classmethod
    def on(
        cls, dataset: Dataset, settings: Settings, parts: Parts, features: Features | None
    ) -> Representation:
        own, inputs = _backbone_of(parts), cls.inputs(parts, dataset)
        labelled = len(dataset.train) + len(dataset.validation)
        # Under any method, so that a kernel head after it needs no second pass.
        details = backbone.keeps_patches(own, settings, inputs, labelled)
        if not features or (details and not features.extractor.detail_size):
            features = Features(own, inputs, dataset, settings.data.cache_dir, details)
        is_pooled = details and cls is FrozenFeatures and fits_head(settings)
        return (FrozenPatches if is_pooled else cls)(features)

    @staticmethod
    def framed(dataset: Dataset, seen: Preprocessing) -> Dataset:
        is_framed = isinstance(dataset.train.images, LazyImages)
        return dataset if is_framed else backbone.reframed(dataset, lambda _: seen)

    def fixed_descriptors(self, plan: Plan) -> np.ndarray:
        return self.features.of_splits(len(SPLITS)).features

    def network_name(self, settings: Settings) -> str:
        return "a head"

    def describe(self, plan: Plan) -> list[tuple[str, str]]:
        return [
            ("images", backbone.describe_view(plan.dataset.preprocessing)),
            ("backbone", backbone.describe(self.features.backbone, plan.settings)),
        ]

    def time(self, plan: Plan, trial: Trial) -> Plan:
        """The features that it computes for this are kept, and those in the cache cost nothing."""
        extractor, (wanted, uncached) = self.features.extractor, self._passes(plan)
        lacking = [extractor.lacking(images, details=self._needs_details) for images in wanted]
        new, most = sum(map(len, lacking)), int(np.argmax([len(rows) for rows in lacking]))
        a_pass = 0.0
        extractor.check_room(new)
        if new + uncached > _FEW_PASSES:
            rows = lacking[most] if new > _FEW_PASSES else np.arange(len(wanted[most]))
            a_pass = extractor.seconds_an_image(wanted[most], rows)
        total = sum(map(len, wanted))
        title = f"features of {new:,} new images and {total - new:,} cached"
        trial.seconds[title] = (new + uncached) * a_pass
        trial.more_bytes += 4 * total * sum(self.features.sizes)
        return dataclasses.replace(plan, features=self.features.stand_in())

    def _passes(self, plan: Plan) -> tuple[list[LazyImages], int]:
        """The sets whose features the run needs, and how many more images it does not cache."""
        raise NotImplementedError

    @property
    def seconds(self) -> dict[str, float]:
        return {"features": self.features.extractor.seconds}


class FrozenFeatures(_OnBackbone):
    """The learner fits a head alone, on features that are computed once and cached.

    Features have the shape [1, 1, size], so that the stages of every method work on them unchanged.
    """

    @staticmethod
    def learners_part(whole: Any) -> Model:
        return whole.heads

    @staticmethod
    def whole_weights(whole: Model, parts: Parts) -> dict[str, np.ndarray]:
        return backbone.variables_of(_backbone_of(parts), whole)

    def trained_on(self, dataset: Dataset) -> Dataset:
        return self.features.dataset

    def of(self, images: Pixels) -> np.ndarray:
        return self.features.of(images)

    def starting_weights(self, model: Model) -> dict[str, np.ndarray]:
        return self.features.start

    def describer(self, model: Model, variables: Any) -> Describe:
        return lambda features: features[:, 0, 0]

    def describe(self, plan: Plan) -> list[tuple[str, str]]:
        rows = super().describe(plan)
        if plan.settings.model.patch_scores and not self.features.extractor.detail_size:
            rows.append(("patches", "too many to keep, so small things may be missed"))
        return rows

    def _passes(self, plan: Plan) -> tuple[list[LazyImages], int]:
        ood = [s for s in (plan.ood_images, *plan.ood_sets.values()) if isinstance(s, LazyImages)]
        return [*(split.images for split in self.features.splits), *ood], corrupted_images(plan)


class FrozenPatches(FrozenFeatures):
    """For the kernel head, what a pool finds in the patches follows the features."""

    _needs_details = True

    def trained_on(self, dataset: Dataset) -> Dataset:
        return self.features.patches.dataset

    def of(self, images: Pixels) -> np.ndarray:
        return self.features.patches.of(images)

    def describer(self, model: Model, variables: Any) -> Describe:
        return lambda features: features[:, 0, 0, : sum(self.features.sizes)]

    def describe(self, plan: Plan) -> list[tuple[str, str]]:
        size = 2 * self.features.extractor.detail_size * sum(map(len, self.features.splits))
        text = "searched for small things, and used if that helps on held-out images"
        return [*super().describe(plan), ("patches", f"{text}; {size / 1e6:,.0f} MB of cache")]


class TunedBackbone(_OnBackbone):
    """The backbone runs in every step: some of its blocks train, or the method changes pixels."""

    def as_inputs(self, plan: Plan, samples: OmadaSet) -> OmadaSet:
        return as_shifts(samples, self.features.dataset.train, plan.trained_on.train)

    def starting_weights(self, model: Model) -> dict[str, np.ndarray]:
        return self.features.start | backbone.variables_of(self.features.backbone, model)

    def _passes(self, plan: Plan) -> tuple[list[LazyImages], int]:
        everyone = [split.images for split in self.features.splits]
        tuning = plan.settings.tuning
        needs_all = plan.sampler or tuning.head_epochs or tuning.must_win
        return everyone if needs_all else [self.features.sample], 0
