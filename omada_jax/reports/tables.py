"""Per-class figures, and CSV text that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import NamedTuple

import numpy as np

from omada_jax.evaluation.outcomes import Outcomes, outcomes_of
from omada_jax.evaluation.predictions import Predictions

__all__ = ["ClassRow", "class_rows", "classes_csv", "csv_text", "names_of_classes"]

_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?")


class ClassRow(NamedTuple):
    """The test rows of one true class. A figure is None if there is nothing to compute it on."""

    name: str
    n: int
    accuracy: float | None
    confidence: float | None
    gap: float | None
    precision: float | None
    confused_with: str | None


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    lines = []
    for row in rows:
        # The writer quotes only the line breaks of its own terminator, so let it end in both.
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\r\n").writerow(map(_cell, row))
        lines.append(buffer.getvalue()[:-2] + "\n")
    # A file name that is not valid Unicode must not stop the text from being saved.
    return "".join(lines).encode("utf-8", "backslashreplace").decode()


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
        correct = outcomes.correct[own]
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


def names_of_classes(class_names: Sequence[str] | None, classes: int) -> list[str]:
    """The given names, or else the classes' numbers."""
    return [str(name) for name in (range(classes) if class_names is None else class_names)]


def _cell(value: object) -> object:
    if value is None or isinstance(value, Number):
        return value
    text = str(value)
    risky = _FORMULA_START.match(text) and not _NEGATIVE_NUMBER.fullmatch(text)
    return f"'{text}" if risky else text
