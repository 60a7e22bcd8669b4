"""Per-class figures, and CSV text that is safe to open in a spreadsheet."""

import csv
import re
import types
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from omada_jax.evaluation.declared import names_of_classes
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
    lines: list[str] = []
    # The writer quotes only the line breaks of its own terminator, so let it end in both.
    sink: Any = types.SimpleNamespace(write=lambda line: lines.append(line[:-2] + "\n"))
    csv.writer(sink, lineterminator="\r\n").writerows(map(_cell, row) for row in rows)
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


def _cell(value: object) -> object:
    if value is None or isinstance(value, (float, Number)):
        return value
    text = str(value)
    risky = _FORMULA_START.match(text) and not _NEGATIVE_NUMBER.fullmatch(text)
    return f"'{text}" if risky else text
