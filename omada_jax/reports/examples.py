"""The labelled rows that a report shows: their confusion matrix, and their mistakes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from omada_jax.decision import Answers
from omada_jax.evaluation.outcomes import Outcomes

_OTHERS = "All others"


@dataclass(frozen=True, eq=False)
class Examples:
    """Predictions with their labels. `answers` are a decision's, and the functions take a row."""

    outcomes: Outcomes
    name: Callable[[int], str]
    image: Callable[[int], np.ndarray] | None = None
    answers: Answers | None = None

    def __len__(self) -> int:
        return len(self.outcomes.labels)


class Mistake(NamedTuple):
    """`action` is the decision's, or "overruled" if it accepted the right class instead."""

    name: str
    truth: str
    answer: str
    confidence: float
    action: str | None
    image: np.ndarray | None


class Matrix(NamedTuple):
    """`counts[i, j]` rows of `names[i]` got the answer `names[j]`.

    If it `is_part`, its last row and column pool the classes that are not named.
    """

    names: list[str]
    counts: np.ndarray
    right: np.ndarray
    is_part: bool


class Confusion(NamedTuple):
    truth: str
    answer: str
    rows: int
    share_of_class: float


def confusion_counts(sets: Sequence[Examples]) -> np.ndarray:
    """[true class, answer], over all of these rows."""
    counts = np.zeros((sets[0].outcomes.probs.shape[1],) * 2, int)
    for each in sets:
        np.add.at(counts, (each.outcomes.labels, each.outcomes.predicted), 1)
    return counts


def matrix(counts: np.ndarray, names: Sequence[str], most: int) -> Matrix:
    """The whole matrix, or else that of the `most` classes in the commonest confusions."""
    right = np.diagonal(counts)
    if len(names) <= most + 1:  # A row for the others would stand for a single class.
        return Matrix(list(names), counts, right, False)
    in_pairs = [number for pair in _commonest_pairs(counts, most**2) for number in pair]
    largest = np.argsort(-counts.sum(axis=1), kind="stable").tolist()
    shown = list(dict.fromkeys(in_pairs + largest))[:most]
    place = np.full(len(names), most)
    place[shown] = np.arange(most)
    pooled = np.zeros((most + 1, most + 1), int)
    np.add.at(pooled, (place[:, None], place), counts)
    right = np.bincount(place, right).astype(int)
    return Matrix([*(names[number] for number in shown), _OTHERS], pooled, right, True)


def commonest_confusions(counts: np.ndarray, names: Sequence[str], most: int) -> list[Confusion]:
    return [
        Confusion(names[i], names[j], int(counts[i, j]), counts[i, j] / counts[i].sum())
        for i, j in _commonest_pairs(counts, most)
    ]


def _commonest_pairs(counts: np.ndarray, most: int) -> list[list[int]]:
    pairs = np.argwhere(counts * ~np.eye(len(counts), dtype=bool))
    return pairs[np.argsort(-counts[tuple(pairs.T)], kind="stable")[:most]].tolist()


def worst_mistakes(sets: Sequence[Examples], names: Sequence[str], most: int) -> list[Mistake]:
    """Those that a decision accepts come first, since no person would see them; then the surest."""
    found = [mistake for each in sets for mistake in _worst_of(each, names, most)]
    return sorted(found, key=lambda each: (each.action != "accept", -each.confidence))[:most]


def _worst_of(rows: Examples, names: Sequence[str], most: int) -> list[Mistake]:
    truth, said, probabilities = rows.outcomes.labels, rows.outcomes.predicted, rows.outcomes.probs
    actions = np.full(len(rows), None)
    if answers := rows.answers:
        # Costs, or a bias for each class, can make a decision's answer another than the model's.
        probabilities, actions, is_right = (
            answers.probabilities,
            answers.actions,
            answers.labels == truth,
        )
        said = np.where(answers.accepted & ~is_right, answers.labels, said)
        actions[answers.accepted & is_right] = "overruled"
    wrong = np.flatnonzero(said != truth)
    order = np.lexsort((-probabilities[wrong, said[wrong]], actions[wrong] != "accept"))
    return [
        Mistake(
            rows.name(row),
            names[truth[row]],
            names[said[row]],
            float(probabilities[row, said[row]]),
            actions[row],
            rows.image(row) if rows.image else None,
        )
        for row in wrong[order[:most]].tolist()
    ]
