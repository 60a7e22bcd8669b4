"""What happened on each row. Every metric is a function of this."""

import math
from typing import NamedTuple

import numpy as np

from omada_jax.evaluation.predictions import Predictions, row_blocks

__all__ = ["IMPOSSIBLE_NLL", "Outcomes", "outcomes_of"]

# What a true class with probability exactly zero costs, in place of infinity.
IMPOSSIBLE_NLL = -math.log(np.finfo(np.float64).eps)


class Outcomes(NamedTuple):
    """An entry a row; `probs` is [rows, classes]. Soft labels make `correct` a share."""

    probs: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    correct: np.ndarray
    nll: np.ndarray
    brier: np.ndarray
    soft_labels: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Outcomes":
        """The outcomes of these rows."""
        return Outcomes._make(None if values is None else values[rows] for values in self)


def outcomes_of(predictions: Predictions, temperature: float = 1.0) -> Outcomes:
    """Pools, scales and compares with the labels. A tie goes to the first class."""
    blocks = row_blocks(predictions.rows, predictions.classes)
    if len(blocks) == 1:
        return _of_block(predictions, temperature)
    probs, parts = np.empty((predictions.rows, predictions.classes), np.float32), []
    for rows in blocks:
        own = _of_block(predictions.take(rows), temperature)
        probs[rows] = own.probs
        parts.append(own[1:-1])
    columns = map(np.concatenate, zip(*parts, strict=True))
    return Outcomes._make([probs, *columns, predictions.soft_labels])


def _of_block(predictions: Predictions, temperature: float) -> Outcomes:
    labels, soft = predictions.require_labels(), predictions.soft_labels
    rows = np.arange(predictions.rows)
    probs = predictions.pooled(temperature)
    # Chosen before scaling, so that rounding cannot make the temperature change an answer.
    predicted = predictions.pooled().argmax(-1)
    if soft is not None:
        losses = np.nan_to_num(-predictions.log_pooled(temperature), posinf=IMPOSSIBLE_NLL)
        expected = (
            np.einsum("nk,nk->n", soft, losses),
            1 + np.einsum("nk,nk->n", probs, probs - 2 * soft),
        )
        return Outcomes(
            probs, labels, predicted, probs[rows, predicted], soft[rows, predicted], *expected, soft
        )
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
