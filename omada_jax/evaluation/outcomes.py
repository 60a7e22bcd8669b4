"""What happened on each row. Every metric is a function of this."""

import math
from typing import NamedTuple

import numpy as np

from omada_jax.evaluation.predictions import Predictions

__all__ = ["IMPOSSIBLE_NLL", "Outcomes", "outcomes_of"]

# What a true class with probability exactly zero costs, in place of infinity.
IMPOSSIBLE_NLL = -math.log(np.finfo(np.float64).eps)


class Outcomes(NamedTuple):
    """Arrays with one entry a row; `probs` is [rows, classes]."""

    probs: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    correct: np.ndarray
    nll: np.ndarray
    brier: np.ndarray

    def take(self, rows: np.ndarray) -> "Outcomes":
        """The outcomes of these rows."""
        return Outcomes(*(values[rows] for values in self))


def outcomes_of(predictions: Predictions, temperature: float = 1.0) -> Outcomes:
    """Pools, scales and compares with the labels. A tie goes to the first class."""
    labels = predictions.require_labels()
    rows = np.arange(predictions.rows)
    probs = predictions.pooled(temperature)
    # Chosen before scaling, so that rounding cannot make the temperature change an answer.
    predicted = predictions.pooled().argmax(-1)
    nll = 0.0 - predictions.log_pooled(temperature)[rows, labels]
    misses = probs.copy()
    misses[rows, labels] -= 1
    return Outcomes(
        probs=probs,
        labels=labels,
        predicted=predicted,
        confidence=probs[rows, predicted],
        correct=predicted == labels,
        nll=np.where(np.isinf(nll), IMPOSSIBLE_NLL, np.maximum(nll, 0.0)),
        brier=np.einsum("nk,nk->n", misses, misses),
    )
