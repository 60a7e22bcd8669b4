"""A trained classifier, with all that it needs to label new images."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from omada_jax.classifier.descriptors import Describer, feature_groups
from omada_jax.classifier.frozen import SharedBackbone
from omada_jax.classifier.model import Model, Predictor, images_at_once
from omada_jax.data import Preprocessing, conform, list_images, read_image
from omada_jax.data.images.conforming import conform_lazily, conform_picture
from omada_jax.data.images.lazy import LazyImages
from omada_jax.decision import Answers, Decision, familiarity, fitting
from omada_jax.decision.calibrators import log_probabilities
from omada_jax.decision.familiarity import Reference
from omada_jax.decision.request import Request
from omada_jax.errors import UserError
from omada_jax.evaluation import Predictions, measure
from omada_jax.evaluation.grouped_rows import group_numbers
from omada_jax.evaluation.temperature import fit_temperature
from omada_jax.networks.pretrained import FROZEN
from omada_jax.runtime import devices

_BATCH_SIZE = 64
ImageFile = str | os.PathLike[str]
# A batch in an array, a folder, or one or a list of files or Pillow images.
Images = np.ndarray | Image.Image | ImageFile | Sequence[Image.Image | ImageFile]


class Classifier:
    """Takes arrays, files or Pillow images of any size, and prepares them as training did.

    Attributes:
      weights: The variables of each copy of the network, as NumPy arrays.
      temperature: Divides the log of the members' mean probabilities.
      decision: When to answer and when to ask a person. `reference` tells its familiar images.
    """

    def __init__(
        self,
        model: Model,
        weights: Sequence[Any],
        preprocessing: Preprocessing,
        class_names: Sequence[str],
        temperature: float = 1.0,
    ):
        self.model, self.weights, self.preprocessing = model, weights, preprocessing
        self.class_names, self.temperature = tuple(class_names), temperature
        self.decision: Decision | None = None
        self.reference: Reference | None = None
        self.cache_dir = ""
        self._predictor = Predictor(
            model, images_at_once(preprocessing.shape, _BATCH_SIZE), shrinks=True
        )

    def __repr__(self) -> str:
        members = len(self.weights) * self.model.views * (self.model.passes or 1)
        return (
            f"Classifier: {len(self.class_names)} classes of {self.preprocessing.shape}, "
            f"{members} member(s), temperature {self.temperature:.3f}"
        )

    @functools.cached_property
    def _replicated(self) -> list[Any]:
        return [devices.replicate(variables) for variables in self.weights]

    def share_features(self) -> None:
        """From now on, a frozen backbone's features go through the cache that training uses."""
        if isinstance(self.model, SharedBackbone):
            remembered = self.model.extractor(self.weights[0], self.cache_dir).remembered
            self._head_inputs, size = remembered, self.model.network.feature_size
            self.describe = lambda images: remembered(images)[:, :size]

    @functools.cached_property
    def describe(self) -> Callable[[Any], np.ndarray]:
        """From prepared images to the numbers by which their familiarity is judged."""
        return Describer(self.model, self.weights[0])

    def logits(self, images: Images) -> np.ndarray:
        """Each member's logits, [members, images, classes], without the temperature."""
        if self._heads:
            return self._logits_and_descriptors(images)[0]
        return self._predictor(self._replicated, self._prepared(images))

    def predict(self, images: Images) -> np.ndarray:
        """Calibrated probabilities, [images, classes]."""
        return np.array(Predictions(self.logits(images)).pooled(self.temperature))

    def calibrate(
        self, images: Images, labels: np.ndarray, soft_labels: np.ndarray | None = None
    ) -> float:
        """Fits the temperature on held-out images, keeps it and returns it."""
        held_out = Predictions(self.logits(images), labels, soft_labels=soft_labels)
        self.temperature, warning = fit_temperature(held_out)
        if warning:
            logging.getLogger(__name__).warning("%s", warning)
        return self.temperature

    def evaluate(self, images: Images, labels: np.ndarray, bins: int = 15) -> dict[str, Any]:
        """The metrics of `predict`. Labels are class numbers."""
        return measure(Predictions(self.logits(images), labels), bins, self.temperature)

    def decide(self, images: Images) -> Answers:
        """What `omada predict --decide` writes: labels, actions, sets and familiarity."""
        decision = self.require_decision()
        logits, scores = self.logits_and_familiarity(images)
        answers = decision.answer(Predictions(logits), scores)
        if answers.shift:
            logging.getLogger(__name__).warning("%s", answers.shift)
        return answers

    def require_decision(self) -> Decision:
        if self.decision is None:
            raise UserError(
                "This model has no decision. Export its run again, or fit one with "
                "`omada calibrate MODEL --data LABELLED_IMAGES --out BUNDLE`."
            )
        return self.decision

    def logits_and_familiarity(self, images: Images) -> tuple[np.ndarray, np.ndarray | None]:
        if self.reference is None:
            return self.logits(images), None
        logits, described = self._logits_and_descriptors(images)
        return logits, self.reference.score(described)

    def fit_decision(
        self,
        images: Images,
        labels: np.ndarray,
        request: Request,
        soft_labels: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Answers:
        """Fits the temperature and the decision on held-out images, which become familiar too.

        Images that share a value of `groups` show one object, and count once.
        """
        logits, described = self._logits_and_descriptors(images)
        held_out = Predictions(logits, labels, soft_labels=soft_labels).grouped(groups)
        self.temperature = fit_temperature(held_out).temperature
        objects = group_numbers(held_out.groups, held_out.rows)
        if self.reference is None:
            sizes = feature_groups(self.model)
            self.reference, scores = familiarity.fit(described, sizes, objects=objects)
        else:
            self.reference, scores = self.reference.extended(described, objects=objects)
        given = (log_probabilities(held_out), held_out.drawn_labels())
        self.decision = fitting.fit(*given, request, scores, scores, objects, objects)
        return self.decision.answer(held_out, scores)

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

    def _prepared(self, images: Images) -> Any:
        images = self._batch(images)
        if not len(images):
            raise UserError("There are no images to predict.")
        if isinstance(images, LazyImages):
            return conform_lazily(images, self.preprocessing)
        shape: tuple[int, ...] = getattr(images, "shape", ())
        # One image would otherwise pass for a batch of thin grey ones.
        if len(shape) == 3 and shape[-1] in (1, 3, 4) and shape[1:] != self.preprocessing.shape[:2]:
            raise UserError(f"An array of shape {shape} is one image. Give a batch: image[None].")
        return conform(images, self.preprocessing)

    def _batch(self, images: Any) -> Any:
        if isinstance(images, str | os.PathLike):
            images = list_images(os.fspath(images))
        images = [images] if isinstance(images, Image.Image) else images
        if not (len(images) and isinstance(images[0], str | os.PathLike | Image.Image)):
            return images
        rows, to = np.arange(len(images)), self.preprocessing

        def read(row: int) -> np.ndarray:
            reader: Any = conform_picture if isinstance(images[row], Image.Image) else read_image
            return reader(images[row], to)

        return LazyImages(to.shape, rows, rows, read)
