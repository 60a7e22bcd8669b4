"""Logits and labels: all that metrics, temperature scaling and plots know of a model."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.errors import UserError
from omada_jax.evaluation.checks import (
    LARGE,
    SUM_TOLERANCE,
    RowNamer,
    checked_groups,
    checked_labels,
    checked_logits,
    checked_probs,
    checked_soft_labels,
    row_number,
)
from omada_jax.evaluation.pooling import log_pooled, log_softmax, softmax

__all__ = ["Predictions"]


class Predictions:
    """Logits [members, rows, classes] and, unless the data has none, labels [rows].

    Logits [rows, classes] are an ensemble of one. `where` names a row in error messages. With
    `soft_labels` [rows, classes], a metric is its mean over a label drawn from each row's shares.

    Examples:
      >>> Predictions([[[0.0, 0.0]], [[np.log(3), 0.0]]], [0]).pooled()
      array([[0.625, 0.375]])
    """

    labels: np.ndarray | None
    soft_labels: np.ndarray | None
    groups: np.ndarray | None = None

    def __init__(
        self,
        logits: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        where: RowNamer = row_number,
        soft_labels: ArrayLike | None = None,
    ) -> None:
        self.logits = checked_logits(logits, where)
        self._given_probs: np.ndarray | None = None
        self._label(self.logits.shape, labels, soft_labels, where)

    def _label(
        self, shape: tuple[int, ...], labels: Any, soft_labels: Any, where: RowNamer
    ) -> None:
        self.members, self.rows, self.classes = shape
        self.notes: list[str] = []
        self.soft_labels = self.labels = None
        if soft_labels is not None:
            self.soft_labels = checked_soft_labels(soft_labels, self.rows, self.classes)
            labels = self.soft_labels.argmax(-1) if labels is None else labels
        if labels is not None:
            self.labels = checked_labels(labels, self.rows, self.classes, where)

    def __repr__(self) -> str:
        probs, members = self.pooled(), f", {self.members} members" * (self.members > 1)
        text = f"Predictions: {self.rows:,} rows, {self.classes} classes{members}; "
        if self.labels is not None:
            text += f"accuracy {np.mean(probs.argmax(-1) == self.labels):.2%}, "
        return f"{text}mean confidence {probs.max(-1).mean():.2%}"

    @classmethod
    def from_probs(
        cls,
        probs: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        where: RowNamer = row_number,
        soft_labels: ArrayLike | None = None,
    ) -> "Predictions":
        """Predictions from probabilities, which are kept as given so that ties stay ties."""
        made, values = cls.__new__(cls), checked_probs(probs, where)
        made._label(values.shape, labels, soft_labels, where)
        sums = values.sum(-1, keepdims=True, dtype=np.float64)
        if abs(worst := sums.flat[np.abs(sums - 1).argmax()] - 1) > SUM_TOLERANCE + 1e-9:
            values = values / sums.astype(values.dtype)
            made.notes.append(
                f"a row of probabilities sums to {1 + worst:.4g}. Rounding explains that, so each "
                "row is normalised. More decimals would give truer figures."
            )
        made._given_probs = values
        return made

    @cached_property
    def logits(self) -> np.ndarray:
        """[members, rows, classes]."""
        # Reached only for probabilities, since logits are set from the start.
        assert self._given_probs is not None
        with np.errstate(divide="ignore"):
            return np.log(self._given_probs)

    @property
    def are_probs(self) -> bool:
        return self._given_probs is not None

    def grouped(self, groups: ArrayLike | None) -> "Predictions":
        """With a value for each row, which the rows that show one object share."""
        made = copy.copy(self)
        made.groups = None if groups is None else checked_groups(groups, self.rows)
        return made

    def member(self, index: int) -> "Predictions":
        """One member's predictions, alone."""
        return self.take(slice(None), slice(index, index + 1 or None))

    def take(self, rows: slice | np.ndarray, members: slice = slice(None)) -> "Predictions":
        taken = Predictions.__new__(Predictions)
        scores = (self.logits if self._given_probs is None else self._given_probs)[members][:, rows]
        taken._given_probs = scores if self.are_probs else None
        if not self.are_probs:
            taken.logits = scores
        taken._label(scores.shape, None, None, row_number)
        taken.labels = None if self.labels is None else self.labels[rows]
        taken.soft_labels = None if self.soft_labels is None else self.soft_labels[rows]
        taken.groups = None if self.groups is None else self.groups[rows]
        return taken

    def blocks(self) -> Iterator["Predictions"]:
        """All the rows, so few at a time that float64 copies of their scores are small."""
        parts = row_blocks(self.rows, self.classes)
        return iter([self]) if len(parts) == 1 else map(self.take, parts)

    @cached_property
    def answers(self) -> np.ndarray:
        """The likeliest class. A tie goes to the first."""
        return np.concatenate([block.pooled().argmax(-1) for block in self.blocks()])

    @property
    def confidence(self) -> np.ndarray:
        return np.concatenate([block.pooled().max(-1) for block in self.blocks()])

    def drawn_labels(self) -> np.ndarray:
        """The labels. Of soft ones, a draw from each: what one rater might have said."""
        if self.soft_labels is None:
            return self.require_labels()
        draws = np.random.default_rng([self.rows, 0x50F7]).random((self.rows, 1))
        return np.minimum((self.soft_labels.cumsum(-1) <= draws).sum(-1), self.classes - 1)

    def pooled(self, temperature: float = 1.0) -> np.ndarray:
        """The mean of the members' probabilities [rows, classes], scaled after pooling."""
        return self._pooled if temperature == 1 else softmax(self._scaled(temperature))

    def log_pooled(self, temperature: float = 1.0) -> np.ndarray:
        """The logarithm of `pooled`, exact even where that underflows to zero."""
        return self._log_pooled if temperature == 1 else log_softmax(self._scaled(temperature))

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
            return _frozen(self._given_probs.mean(0, dtype=np.float64))
        total = softmax(self.logits[0])
        for logits in self.logits[1:]:
            total += softmax(logits)
        return _frozen(total / self.members)

    @cached_property
    def _log_pooled(self) -> np.ndarray:
        if self._given_probs is not None:
            with np.errstate(divide="ignore"):
                return _frozen(np.log(self._pooled))
        return _frozen(log_pooled(self.logits))


def row_blocks(rows: int, classes: int) -> list[slice]:
    step = rows if rows * classes <= LARGE else max(1, LARGE // 4 // classes)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _frozen(values: np.ndarray) -> np.ndarray:
    # The array is cached, so a caller's edit would change every later metric.
    values.flags.writeable = False
    return values
