"""The CSV of `omada predict` and `omada decide`."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from omada_jax.decision import Answers
from omada_jax.reports.tables import csv_text

_ROWS_AT_ONCE = 4096
_ADDED = ("action", "set", "familiarity")


def answers_csv(
    names: Sequence[object] | None,
    class_names: Sequence[str],
    probabilities: np.ndarray,
    answers: Answers | None = None,
    abstain_below: float = 0.0,
) -> Iterator[str]:
    """A few thousand rows at a time. Rows without `names` are numbered."""
    added = () if answers is None else _ADDED[: 2 + (answers.familiarity is not None)]
    # The prefix keeps a class called "label" or "file" apart from those columns.
    scores = (f"prob_{name}" for name in class_names)
    yield csv_text([("row" if names is None else "file", "label", "confidence", *added, *scores)])
    labels = probabilities.argmax(axis=1) if answers is None else answers.labels
    actions = None if answers is None else answers.actions
    for start in range(0, len(labels), _ROWS_AT_ONCE):
        rows = []
        for row in range(start, min(start + _ROWS_AT_ONCE, len(labels))):
            figures = [float(f"{probability:.7g}") for probability in probabilities[row].tolist()]
            # The threshold meets the figure as it is written, so the file agrees with itself.
            confidence = figures[labels[row]]
            label = None if confidence < abstain_below else class_names[labels[row]]
            cells: list[object] = [row if names is None else names[row], label, confidence]
            if answers is not None and actions is not None:
                members = answers.sets[row].nonzero()[0].tolist()
                cells += [actions[row], "|".join(class_names[number] for number in members)]
                if answers.familiarity is not None:
                    cells.append(float(f"{answers.familiarity[row]:.5g}"))
            rows.append([*cells, *figures])
        yield csv_text(rows)


def is_unedited(path: Path) -> bool:
    """Whether a file has these columns alone, and each label is still the one that was given."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            rows = csv.reader(file)
            _, label, confidence, *rest = header = next(rows)
            if (label, confidence) != ("label", "confidence") or not rest:
                return False
            columns = {title: number for number, title in enumerate(header)}
            return all(title in _ADDED or title.startswith("prob_") for title in rest) and all(
                len(row) == len(header) and _label_fits(row, columns) for row in rows
            )
    except (ValueError, StopIteration, csv.Error):
        return False


def _label_fits(row: list[str], columns: dict[str, int]) -> bool:
    titles = (f"prob_{row[1]}", f"prob_{row[1][1:]}")  # The second is without an apostrophe.
    return not row[1] or any(row[columns[title]] == row[2] for title in titles if title in columns)


def tally(answers: Answers) -> str:
    rows, unfamiliar = len(answers.labels), int(answers.unfamiliar.sum())
    accepted = int(answers.accepted.sum())
    text = f"Of {rows:,}: {accepted:,} accepted, {rows - accepted - unfamiliar:,} for review"
    return text + (f", {unfamiliar:,} unfamiliar." if answers.familiarity is not None else ".")
