"""Logits and labels: all that metrics, temperature scaling and plots know of a model."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.errors import UserError
from omada_jax.evaluation.checks import (
    RowNamer,
    checked_labels,
    checked_logits,
    checked_probs,
    row_number,
)

__all__ = ["Predictions"]


class Predictions:
    """Logits [members, rows, classes] and, unless the data has none, labels [rows].

    Logits [rows, classes] are an ensemble of one. `where` names a row in error messages.

    >>> Predictions([[[0.0, 0.0]], [[np.log(3), 0.0]]], [0]).pooled()
    array([[0.625, 0.375]])
    """

    def __init__(
        self, logits: ArrayLike, labels: ArrayLike | None = None, *, where: RowNamer = row_number
    ) -> None:
        self.logits = checked_logits(logits, where)
        self.members, self.rows, self.classes = self.logits.shape
        self.labels = (
            None if labels is None else checked_labels(labels, self.rows, self.classes, where)
        )
        self._given_probs: np.ndarray | None = None

    def __repr__(self) -> str:
        probs, members = self.pooled(), f", {self.members} members" * (self.members > 1)
        text = f"Predictions: {self.rows:,} rows, {self.classes} classes{members}; "
        if self.labels is not None:
            text += f"accuracy {np.mean(probs.argmax(-1) == self.labels):.2%}, "
        return f"{text}mean confidence {probs.max(-1).mean():.2%}"

    @classmethod
    def from_probs(
        cls, probs: ArrayLike, labels: ArrayLike | None = None, *, where: RowNamer = row_number
    ) -> "Predictions":
        """Predictions from probabilities, which are kept as given so that ties stay ties."""
        values = checked_probs(probs, where)
        with np.errstate(divide="ignore"):
            predictions = cls(np.log(values), labels, where=where)
        predictions._given_probs = values
        return predictions

    def member(self, index: int) -> "Predictions":
        """One member's predictions, alone."""
        if self._given_probs is not None:
            return Predictions.from_probs(self._given_probs[index], self.labels)
        return Predictions(self.logits[index], self.labels)

    def pooled(self, temperature: float = 1.0) -> np.ndarray:
        """The mean of the members' probabilities [rows, classes], scaled after pooling."""
        return self._pooled if temperature == 1 else _softmax(self._scaled(temperature))

    def log_pooled(self, temperature: float = 1.0) -> np.ndarray:
        """The logarithm of `pooled`, exact even where that underflows to zero."""
        return self._log_pooled if temperature == 1 else _log_softmax(self._scaled(temperature))

    def require_labels(self) -> np.ndarray:
        """The labels, for work that cannot do without them."""
        if self.labels is None:
            raise UserError("These predictions have no labels. Give the true class of each row.")
        return self.labels

    def _scaled(self, temperature: float) -> np.ndarray:
        if not 0 < temperature < math.inf:
            raise UserError(f"The temperature is {temperature}. Give a positive, finite number.")
        return self._log_pooled / temperature

    @cached_property
    def _pooled(self) -> np.ndarray:
        if self._given_probs is not None:
            return _frozen(self._given_probs.mean(0))
        total = _softmax(self.logits[0])
        for logits in self.logits[1:]:
            total += _softmax(logits)
        return _frozen(total / self.members)

    @cached_property
    def _log_pooled(self) -> np.ndarray:
        if self._given_probs is not None:
            with np.errstate(divide="ignore"):
                return _frozen(np.log(self._pooled))
        total = _log_softmax(self.logits[0])
        for logits in self.logits[1:]:
            np.logaddexp(total, _log_softmax(logits), out=total)
        return _frozen(total - math.log(self.members))


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / _total(weights)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(_total(np.exp(shifted)))


def _total(weights: np.ndarray) -> np.ndarray:
    # Sorted, so that rows which differ only in the order of their classes tie to the last bit.
    return np.sort(weights, axis=-1).sum(-1, keepdims=True)


def _frozen(values: np.ndarray) -> np.ndarray:
    # The array is cached, so a caller's edit would change every later metric.
    values.flags.writeable = False
    return values
