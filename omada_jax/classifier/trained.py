"""A trained classifier, with all that it needs to label new images."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from omada_jax.classifier.base import BaseClassifier
from omada_jax.classifier.base import ImageFile as ImageFile
from omada_jax.classifier.base import Images as Images
from omada_jax.classifier.descriptors import Describer, embedding, feature_groups
from omada_jax.classifier.frozen import SharedBackbone
from omada_jax.classifier.model import Model, Predictor, images_at_once
from omada_jax.data import Preprocessing
from omada_jax.decision import familiarity
from omada_jax.decision.familiarity import Reference
from omada_jax.networks.pretrained import FROZEN
from omada_jax.runtime import devices

_BATCH_SIZE = 64


class Classifier(BaseClassifier):
    """A classifier that JAX computes.

    Attributes:
      weights: The variables of each copy of the network, as NumPy arrays.
      reference: What tells its familiar images.
    """

    def __init__(
        self,
        model: Model,
        weights: Sequence[Any],
        preprocessing: Preprocessing,
        class_names: Sequence[str],
        temperature: float = 1.0,
    ):
        super().__init__(preprocessing, class_names, temperature)
        self.model, self.weights = model, weights
        self.reference: Reference | None = None
        self.cache_dir = ""
        self._predictor = Predictor(
            model, images_at_once(preprocessing.shape, _BATCH_SIZE), shrinks=True
        )

    def __repr__(self) -> str:
        members = len(self.weights) * self.model.count_members() // self.model.copies
        return (
            f"Classifier: {len(self.class_names)} classes of {self.preprocessing.shape}, "
            f"{members} member(s), temperature {self.temperature:.3f}"
        )

    @functools.cached_property
    def _replicated(self) -> list[Any]:
        return [devices.replicate(variables) for variables in self.weights]

    def share_features(self) -> None:
        if isinstance(self.model, SharedBackbone):
            remembered = self.model.extractor(self.weights[0], self.cache_dir).remembered
            self._head_inputs, size = remembered, self.model.network.feature_size
            self.describe = lambda images: remembered(images)[:, :size]

    @functools.cached_property
    def describe(self) -> Callable[[Any], np.ndarray]:
        """From prepared images to the numbers by which their familiarity is judged."""
        return Describer(self.model, self.weights[0])

    def logits(self, images: Images) -> np.ndarray:
        if self._heads:
            return self._logits_and_descriptors(images)[0]
        return self._predictor(self._replicated, self._prepared(images))

    def logits_and_familiarity(self, images: Images) -> tuple[np.ndarray, np.ndarray | None]:
        if self.reference is None:
            return self.logits(images), None
        logits, described = self._logits_and_descriptors(images)
        return logits, self.reference.score(described, logits)

    def embed(self, images: Images) -> np.ndarray:
        return (self.describe if self.has_backbone else self._embedder)(self._prepared(images))

    @property
    def seen(self) -> np.ndarray | None:
        return self.reference.seen if self.reference else None

    @property
    def has_backbone(self) -> bool:
        return bool(feature_groups(self.model))

    @property
    def weighs_top_logit(self) -> bool:
        return bool(self.reference and self.reference.top_logit)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.model.inputs).encode())
        digest.update(repr((self.model.dropout_rate, self.model.passes)).encode())
        for values in jax.tree.leaves(
            [self.weights, self.reference and self.reference.to_arrays()]
        ):
            digest.update(np.asarray(values).tobytes())
        return digest.hexdigest()

    def _become_familiar(
        self, images: Images, objects: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        logits, described = self._logits_and_descriptors(images)
        if self.reference is None:
            sizes = feature_groups(self.model)
            reference, scores = familiarity.fit(described, sizes, objects=objects)
        else:
            reference, scores = self.reference.extended(described, objects=objects)
        if self.reference is None or self.weighs_top_logit:
            reference = reference.with_top_logit(scores, logits)
        self.reference = reference
        return logits, self.reference.corrected(scores, logits)

    @functools.cached_property
    def _embedder(self) -> Callable[[Any], np.ndarray]:
        of_rows = devices.RowMap(
            functools.partial(embedding, self.model), _BATCH_SIZE, shrinks=True
        )
        return functools.partial(of_rows, self._replicated[0])

    def _logits_and_descriptors(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        prepared = self._prepared(images)
        if not self._heads:
            return self._predictor(self._replicated, prepared), self.describe(prepared)
        # The heads' input starts with the descriptors, so the backbone need not run twice.
        inputs = self._head_inputs(prepared)
        described = inputs[:, : sum(feature_groups(self.model))]
        return self._heads(self._replicated_heads, inputs[:, None, None]), described

    @functools.cached_property
    def _head_inputs(self) -> Callable[[Any], np.ndarray]:
        return Describer(self.model, self.weights[0], "head_inputs")

    @functools.cached_property
    def _heads(self) -> Predictor | None:
        heads = getattr(self.model, "heads", None)
        return heads and Predictor(heads, _BATCH_SIZE, shrinks=True)

    @functools.cached_property
    def _replicated_heads(self) -> list[Any]:
        """Without the backbone, which `_head_inputs` holds."""
        return [
            devices.replicate(own | {FROZEN: {k: own[FROZEN][k] for k in ("mean", "scale")}})
            for own in self.weights
        ]
