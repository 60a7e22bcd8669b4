"""Applying a fitted decision, which is a few comparisons and needs only NumPy."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.decision.drift import Tails, Usual, shift_warning, strangers_warning
from omada_jax.decision.promises import Promise, absence_warning
from omada_jax.errors import UserError
from omada_jax.evaluation.pooling import log_pooled, log_softmax, softmax

ACTIONS = ("accept", "review", "unfamiliar")
# An accepted answer that a person checks all the same.
CHECK = "check"


class Calibrator(NamedTuple):
    """A scale and a bias for every class, on the pooled log-probabilities."""

    kind: str
    scale: np.ndarray
    bias: np.ndarray

    def __call__(self, log_probs: np.ndarray) -> np.ndarray:
        return softmax(log_probs * self.scale + self.bias)

    def losses(self, log_probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        scaled = log_softmax(log_probs * self.scale + self.bias)
        return -scaled[np.arange(len(labels)), labels]

    def squared_errors(self, log_probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        misses = self(log_probs)
        misses[np.arange(len(labels)), labels] -= 1
        return np.einsum("nk,nk->n", misses, misses)


@dataclasses.dataclass(frozen=True, eq=False)
class Answers:
    """An entry for each row.

    Attributes:
      probabilities: Calibrated, [rows, classes].
      labels: The class to answer. Costs and miss rates can make it another than the likeliest.
      sets: bool [rows, classes].
      familiarity: Only images have it.
      shift: A warning, if the rows as a whole are unlike the held-out ones.
      checked: The accepted rows that were drawn for a spot check, if any were to be.
      class_shares: With `adapt`, each class's estimated share of the rows, unless they are too few.
      class_share_intervals: Their 95% intervals, [classes, 2].
      adapted: Whether the probabilities and thresholds are those for these shares.
    """

    probabilities: np.ndarray
    labels: np.ndarray
    accepted: np.ndarray
    sets: np.ndarray
    unfamiliar: np.ndarray
    familiarity: np.ndarray | None = None
    shift: str | None = None
    checked: np.ndarray | None = None
    class_shares: np.ndarray | None = None
    class_share_intervals: np.ndarray | None = None
    adapted: bool = False

    def __repr__(self) -> str:
        counts = np.bincount(self._action_numbers, minlength=len(ACTIONS))
        return "Answers: " + ", ".join(f"{n:,} {a}" for n, a in zip(counts, ACTIONS, strict=True))

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each label."""
        return self.probabilities[np.arange(len(self.labels)), self.labels]

    @property
    def actions(self) -> np.ndarray:
        actions = np.array(ACTIONS, object)[self._action_numbers]
        if self.checked is not None:
            actions[self.checked] = CHECK
        return actions

    def spot_checked(self, share: float) -> "Answers":
        """Each accepted row gets the action `check` with this chance, anew on every call."""
        drawn = np.random.default_rng().random(len(self.labels)) < share
        return dataclasses.replace(self, checked=self.accepted & drawn) if share else self

    @property
    def _action_numbers(self) -> np.ndarray:
        return np.where(self.unfamiliar, 2, ~self.accepted)


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    """docs/how_it_works.md gives the rule that the fields stand for."""

    class_names: tuple[str, ...]
    calibrator: Calibrator
    costs: np.ndarray | None = None
    flag_from: Mapping[int, float] = dataclasses.field(default_factory=dict)
    set_from: np.ndarray | None = None
    accept_from: float | None = 0.0
    needs_single_set: bool = False
    familiar_from: float | None = None
    promises: tuple[Promise, ...] = ()
    usual: Mapping[str, Usual] = dataclasses.field(default_factory=dict)
    absent_classes: tuple[str, ...] = ()
    reference_checksum: str | None = None
    fills_sets: bool = False
    accept_class_from: Mapping[int, float | None] = dataclasses.field(default_factory=dict)
    tails: tuple[Tails, ...] = ()

    def __repr__(self) -> str:
        title = f"Decision: {len(self.class_names)} classes, calibrator {self.calibrator.kind}"
        return "\n".join([title, *(promise.text for promise in self.promises)])

    @property
    def warnings(self) -> list[str]:
        """What could not be promised and how many labels it would take, and what is assumed."""
        unmade = [promise.text for promise in self.promises if not promise.made]
        return unmade + [absence_warning(self.absent_classes)] * bool(self.absent_classes)

    def on_logits(self, logits: np.ndarray, familiarity: np.ndarray | None) -> Answers:
        """For a network's logits [members, rows, classes]."""
        return self.on_calibrated(self.calibrator(log_pooled(logits)), familiarity)

    def shift(
        self,
        confidence: ArrayLike,
        familiarity: ArrayLike | None = None,
        called: str = "",
        groups: np.ndarray | None = None,
        likeliest: ArrayLike | None = None,
    ) -> str | None:
        """A warning, if these rows are unlike the held-out ones.

        `confidence` is the probability of each row's `likeliest` class.
        """
        compared = {
            name: (self.usual[name], np.asarray(values))
            for name, values in {"familiar": familiarity, "confident": confidence}.items()
            if values is not None and name in self.usual
        }
        called = called or ("these predictions" if familiarity is None else "these images")
        # Images that trained the model score higher, and nobody needs a warning of that.
        warning = shift_warning(called, compared, familiarity is None, groups)
        if warning or "familiar" not in compared:
            return warning
        usual, values = compared["familiar"]
        answers = None if likeliest is None else np.asarray(likeliest)
        return strangers_warning(called, values, answers, self.tails or [Tails(usual)], groups)

    def on_calibrated(self, probabilities: np.ndarray, familiarity: np.ndarray | None) -> Answers:
        rows, classes = np.arange(len(probabilities)), len(self.class_names)
        labels = probabilities.argmax(axis=1)
        top = probabilities[rows, labels, None]
        accepted = (probabilities == top).sum(axis=1) == 1  # Of tied classes, the first is a guess.
        is_clear = (2 * probabilities > top).sum(axis=1) == 1
        if self.costs is not None:
            expected = probabilities @ self.costs
            labels = expected[:, :classes].argmin(axis=1)
            accepted = expected.argmin(axis=1) < classes

        flagged = np.zeros(probabilities.shape, bool)
        for number, least in self.flag_from.items():
            flagged[:, number] = probabilities[:, number] >= least
        overruled = flagged.any(axis=1) & ~flagged[rows, labels]
        labels[overruled] = np.where(flagged, probabilities, -1)[overruled].argmax(axis=1)
        accepted &= ~overruled & (flagged.sum(axis=1) <= 1)

        if self.set_from is None:
            sets = flagged | (labels[:, None] == np.arange(classes))
        else:
            sets = flagged | (probabilities >= self.set_from)
        # A model that is more accurate than its coverage has empty sets for many right answers.
        is_empty = ~sets.any(axis=1)
        accepted &= is_clear | ~is_empty
        if self.needs_single_set:
            accepted &= (sets.sum(axis=1) == 1) & sets[rows, labels]
        # None becomes NaN, which accepts nothing.
        least = np.array([self.class_thresholds, [self.accept_from] * classes], float).max(axis=0)
        accepted &= probabilities[rows, labels] >= least[labels]
        sets[rows, labels] |= accepted & is_empty & self.fills_sets

        unfamiliar = np.zeros(len(rows), bool)
        if familiarity is not None and self.familiar_from is not None:
            unfamiliar = familiarity < self.familiar_from
        return Answers(probabilities, labels, accepted & ~unfamiliar, sets, unfamiliar, familiarity)

    @property
    def class_thresholds(self) -> list[float | None]:
        return [self.accept_class_from.get(n, 0.0) for n in range(len(self.class_names))]


def check_spot_share(share: float) -> None:
    if not 0 <= share <= 1:
        raise UserError(f"--spot-check is {share:g}. Give a fraction, such as 0.02 for 2%.")
