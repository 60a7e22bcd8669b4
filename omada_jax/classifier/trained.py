"""A trained classifier, with all that it needs to label new images."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from omada_jax.classifier.model import Model, Predictor
from omada_jax.data import Preprocessing, conform
from omada_jax.errors import UserError
from omada_jax.runtime import devices

_BATCH_SIZE = 64


class Classifier:
    """Takes NumPy images of any size, and prepares them as training did.

    Attributes:
      weights: The variables of each copy of the network, as NumPy arrays.
      temperature: Divides the log of the members' mean probabilities.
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
        self._predictor = Predictor(model, _BATCH_SIZE)

    @functools.cached_property
    def _replicated(self) -> list[Any]:
        return [devices.replicate(variables) for variables in self.weights]

    def logits(self, images: np.ndarray) -> np.ndarray:
        """Each member's logits, [members, images, classes], without the temperature."""
        if not len(images):
            raise UserError("There are no images to predict.")
        return self._predictor(self._replicated, conform(images, self.preprocessing))

    def predict(self, images: np.ndarray) -> np.ndarray:
        """Calibrated probabilities, [images, classes]."""
        log_probs = special.log_softmax(self.logits(images).astype(np.float64), axis=-1)
        return special.softmax(special.logsumexp(log_probs, axis=0) / self.temperature, axis=-1)
