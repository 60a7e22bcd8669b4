"""What every trained classifier offers, whether JAX or ONNX Runtime computes its logits."""

import abc
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from omada_jax.data import Preprocessing, conform, list_images, read_image
from omada_jax.data.images.conforming import conform_lazily, conform_picture
from omada_jax.data.images.lazy import LazyImages
from omada_jax.decision import Answers, Decision, fitting
from omada_jax.decision.calibrators import log_probabilities
from omada_jax.decision.request import Request
from omada_jax.errors import UserError
from omada_jax.evaluation import Predictions, measure
from omada_jax.evaluation.checks import checked_groups
from omada_jax.evaluation.grouped_rows import group_numbers
from omada_jax.evaluation.temperature import fit_temperature

ImageFile = str | os.PathLike[str]
# A batch in an array, a folder, or one or a list of files or Pillow images.
Images = np.ndarray | Image.Image | ImageFile | Sequence[Image.Image | ImageFile]


class BaseClassifier(abc.ABC):
    """A trained classifier, from `Run.classifier` or `Bundle.classifier`.

    It takes arrays, files, a folder or Pillow images of any size, and prepares them as in training.

    Attributes:
      temperature: Divides the log of the members' mean probabilities.
      decision: When to answer and when to ask a person.
    """

    def __init__(
        self, preprocessing: Preprocessing, class_names: Sequence[str], temperature: float
    ):
        self.preprocessing, self.class_names = preprocessing, tuple(class_names)
        self.temperature = temperature
        self.decision: Decision | None = None

    @abc.abstractmethod
    def logits(self, images: Images) -> np.ndarray:
        """Each member's logits, [members, images, classes], without the temperature."""

    @abc.abstractmethod
    def logits_and_familiarity(self, images: Images) -> tuple[np.ndarray, np.ndarray | None]:
        """The familiarity is None if the model cannot tell it."""

    @abc.abstractmethod
    def embed(self, images: Images) -> np.ndarray:
        """The features [images, size] of the backbone, or those that enter the last layer."""

    @property
    @abc.abstractmethod
    def seen(self) -> np.ndarray | None:
        """The hashes of the images that trained it, if it has a record of them."""

    @property
    @abc.abstractmethod
    def has_backbone(self) -> bool: ...

    @property
    @abc.abstractmethod
    def weighs_top_logit(self) -> bool:
        """In its familiarity."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Of all that its logits and its familiarity depend on."""

    def share_features(self) -> None:  # noqa: B027 (Not every classifier has features to share.)
        """From now on, a frozen backbone's features go through the cache that training uses."""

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

    def decide(self, images: Images, adapt: bool = False) -> Answers:
        """What `omada predict --decide` writes: labels, actions, sets and familiarity."""
        decision = self.require_decision()
        logits, scores = self.logits_and_familiarity(images)
        answers = decision.answer(Predictions(logits), scores, adapt=adapt)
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
        groups = None if groups is None else checked_groups(groups, len(labels))
        objects = group_numbers(groups, len(labels))
        logits, scores = self._become_familiar(images, objects)
        held_out = Predictions(logits, labels, soft_labels=soft_labels).grouped(groups)
        self.temperature = fit_temperature(held_out).temperature
        given = (log_probabilities(held_out), held_out.drawn_labels())
        self.decision = fitting.fit(
            *given, request, scores, scores, objects, objects, self.weighs_top_logit
        )
        return self.decision.answer(held_out, scores)

    def _become_familiar(
        self, images: Images, objects: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The logits of held-out images, and the familiarity that others like them will have."""
        return self.logits_and_familiarity(images)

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
