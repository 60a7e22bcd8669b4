"""The CSV of `omada predict` and `omada decide`."""

import array
import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from omada_jax.decision.rule import CHECK, Answers, Rule
from omada_jax.storage.csv_text import csv_text

_ROWS_AT_ONCE = 4096
_ADDED = ("action", "set", "familiarity")
# An empty column, in which the person who does a spot check writes the true class.
TRUTH = "truth"


def answers_csv(
    names: Sequence[object] | None,
    class_names: Sequence[str],
    probabilities: np.ndarray,
    answers: Answers | None = None,
    abstain_below: float = 0.0,
) -> Iterator[str]:
    """A few thousand rows at a time. Rows without `names` are numbered."""
    added = () if answers is None else _ADDED[: 2 + (answers.familiarity is not None)]
    verdicts = (TRUTH,) if answers is not None and answers.checked is not None else ()
    # The prefix keeps a class called "label" or "file" apart from those columns.
    scores = (f"prob_{name}" for name in class_names)
    yield csv_text(
        [("row" if names is None else "file", "label", "confidence", *added, *verdicts, *scores)]
    )
    labels = probabilities.argmax(axis=1) if answers is None else answers.labels
    actions = None if answers is None else answers.actions
    in_sets = [_in_a_set(name) for name in class_names]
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
                cells += [actions[row], "|".join(in_sets[number] for number in members)]
                if answers.familiarity is not None:
                    cells.append(float(f"{answers.familiarity[row]:.5g}"))
            rows.append([*cells, *[None] * len(verdicts), *figures])
        yield csv_text(rows)


def _in_a_set(name: str) -> str:
    """Quoted where it must be, so that a set is itself a line of CSV with bars for commas."""
    return '"' + name.replace('"', '""') + '"' if re.search(r'^"|^$|[|\r\n]', name) else name


@dataclasses.dataclass
class Totals:
    """All that is kept of the rows. The tests for shift need three numbers of each."""

    rows: int = 0
    abstained: int = 0
    actions: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    confidence: array.array = dataclasses.field(default_factory=lambda: array.array("d"))
    familiarity: array.array = dataclasses.field(default_factory=lambda: array.array("d"))
    likeliest: array.array = dataclasses.field(default_factory=lambda: array.array("h"))

    def add(self, rows: int, facts: Mapping[str, Any]) -> None:
        self.rows += rows
        self.actions.update(facts.get("actions"))
        for name in ("confidence", "familiarity", "likeliest"):
            getattr(self, name).extend(facts.get(name, ()))

    def warnings(self, rule: Rule) -> list[str]:
        shift = rule.shift(self.confidence, self.familiarity or None, likeliest=self.likeliest)
        return list(filter(None, [*rule.warnings, shift]))

    def text(self) -> str:
        return actions_text(self.actions, bool(self.familiarity))


def facts_of(answers: Answers | None) -> dict[str, Any]:
    """What `Totals` adds up, as JSON can hold it."""
    if answers is None:
        return {}
    return {
        "actions": collections.Counter(answers.actions),
        "confidence": answers.probabilities.max(axis=1).tolist(),
        "familiarity": [] if answers.familiarity is None else answers.familiarity.tolist(),
        "likeliest": answers.probabilities.argmax(axis=1).tolist(),
    }


def actions_text(counts: collections.Counter[str], of_images: bool) -> str:
    parts = [f"{counts['accept']:,} accepted", f"{counts['review']:,} for review"]
    parts += [f"{counts['unfamiliar']:,} unfamiliar"] * of_images
    parts += [f"{counts[CHECK]:,} for a spot check"] * bool(counts[CHECK])
    return f"Of {counts.total():,}: {', '.join(parts)}."
