"""Per-class figures, and their table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omada_jax.evaluation.declared import names_of_classes
from omada_jax.evaluation.outcomes import Outcomes, outcomes_of
from omada_jax.evaluation.predictions import Predictions
from omada_jax.storage.csv_text import csv_text

__all__ = ["ClassRow", "class_rows", "classes_csv", "csv_text", "names_of_classes"]


class ClassRow(NamedTuple):
    """The test rows of one true class. A figure is None if there is nothing to compute it on."""

    name: str
    n: int
    accuracy: float | None
    confidence: float | None
    gap: float | None
    precision: float | None
    confused_with: str | None


def classes_csv(test: Predictions, class_names: Sequence[str] | None = None) -> str:
    """One row a class: its count, accuracy, confidence, gap, precision and commonest mistake."""
    rows = class_rows(outcomes_of(test), class_names)
    return csv_text([("class", *ClassRow._fields[1:]), *rows])


def class_rows(outcomes: Outcomes, class_names: Sequence[str] | None) -> list[ClassRow]:
    """The figures of each class, in the classes' order."""
    classes = outcomes.probs.shape[1]
    names = names_of_classes(class_names, classes)
    answered = np.bincount(outcomes.predicted, minlength=classes)
    rows = []
    for label, name in enumerate(names):
        own = np.flatnonzero(outcomes.labels == label)
        correct = outcomes.predicted[own] == label
        precision = float(correct.sum() / answered[label]) if answered[label] else None
        if not len(own):
            rows.append(ClassRow(name, 0, None, None, None, precision, None))
            continue
        accuracy, confidence = float(correct.mean()), float(outcomes.confidence[own].mean())
        wrong = outcomes.predicted[own][~correct]
        rival = names[np.bincount(wrong).argmax()] if len(wrong) else None
        rows.append(
            ClassRow(name, len(own), accuracy, confidence, accuracy - confidence, precision, rival)
        )
    return rows
