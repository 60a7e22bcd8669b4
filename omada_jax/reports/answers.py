"""Whether a table of answers is still as we wrote it, and how its rows were decided."""

import collections
import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from omada_jax.decision import Answers, Decision
from omada_jax.decision.answer_table import actions_text
from omada_jax.decision.answer_table import answers_csv as answers_csv
from omada_jax.reports.terminal import as_text
from omada_jax.storage import edits

_ROWS_AT_ONCE = 4096


def is_unedited(path: Path, decision: Decision | None = None) -> bool:
    """Whether a file is such a table, and still as it was written.

    With no checksum on record, each row must follow from its own probabilities and `decision`.
    """
    try:
        with path.open(encoding="utf-8", newline="") as file:
            rows = csv.reader(file)
            header, confidences = next(rows), collections.defaultdict(list)
            if (edited := edits.is_edited(path)) is not None:
                return not edited and header[1:3] == ["label", "confidence"]
            while block := list(itertools.islice(rows, _ROWS_AT_ONCE)):
                titles, *expected = _written_again(header, block, decision)
                for row, (_, label, *rest) in zip(block, expected, strict=True):
                    if titles != header or row[2:] != rest or row[1] not in (label, ""):
                        return False
                    confidences[bool(row[1])].append(float(row[2]))
    except (ValueError, IndexError, StopIteration, csv.Error):
        return False
    # Labels are left empty only below a threshold, and never beside an action.
    lowest_labelled = 0 if "action" in header else min(confidences[True], default=2)
    return any(confidences.values()) and max(confidences[False], default=-1) < lowest_labelled


def _written_again(
    header: list[str], rows: list[list[str]], decision: Decision | None
) -> Iterator[list[str]]:
    names = [title.removeprefix("prob_") for title in header if title.startswith("prob_")]
    probabilities, answers = np.array([row[-len(names) :] for row in rows], float), None
    if "action" in header and decision and tuple(names) == decision.class_names:
        familiarity = np.array([r[5] for r in rows], float) if "familiarity" in header else None
        answers = decision.on_calibrated(probabilities, familiarity)
    files = None if header[0] == "row" else [row[0] for row in rows]
    text = "".join(answers_csv(files, names, probabilities, answers))
    return csv.reader(io.StringIO(text, newline=""))


def tally(answers: Answers) -> str:
    return actions_text(collections.Counter(answers.actions), answers.familiarity is not None)


def shares_text(
    class_names: Sequence[str], rows: int, shares: Any, intervals: Any, is_adapted: bool
) -> str:
    """The estimated mix of classes, the commonest first."""
    table = [["Class", "Share", "95% interval", "About"]]
    for k in np.argsort(-shares, kind="stable"):
        span = " to ".join(f"{end:.1%}" for end in intervals[k])
        table.append([class_names[k], f"{shares[k]:.1%}", span, f"{shares[k] * rows:,.0f}"])
    title = "The decision is adapted to" if is_adapted else "These rows have"
    return f"{title} this mix of classes:\n{as_text(table)}"
