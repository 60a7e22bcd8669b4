"""People's verdicts on spot checks, from the tables of `predict`, `decide` and `serve`."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from omada_jax.decision.answer_table import TRUTH
from omada_jax.decision.rule import CHECK
from omada_jax.errors import UserError, unknown_choice
from omada_jax.storage.cells import RIGHT_WORDS, WRONG_WORDS, class_numbers, loose_name, word_of
from omada_jax.storage.tables import open_table

# Columns that hold the true class, and columns that say whether the answer was right.
_CLASS_TITLES = (TRUTH, "true", "truelabel", "trueclass", "actual", "correctlabel", "verdict")
_RIGHT_TITLES = ("correct", "right", "ok")


class Check(NamedTuple):
    """`answer` is a class's number. `is_wrong` is None while nobody has given a verdict."""

    name: str
    answer: int
    is_wrong: bool | None


@dataclasses.dataclass
class SpotChecks:
    """`others` counts the verdicts on rows that were not drawn for a check."""

    checks: list[Check]
    others: int = 0


def read_spot_checks(paths: Sequence[Path], class_names: Sequence[str]) -> SpotChecks:
    """In the order of the files and their rows. A row that several files hold counts once."""
    found: dict[object, Check] = {}
    others = 0
    for path in paths:
        try:
            for key, check in _rows(path, class_names):
                if key is None:
                    others += 1
                elif key not in found or found[key].is_wrong is None:
                    found[key] = check
                elif check.is_wrong not in (None, found[key].is_wrong):
                    raise UserError(f"{check.name} has another verdict earlier on. Keep one.")
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
    return SpotChecks(list(found.values()), others)


def _rows(path: Path, class_names: Sequence[str]) -> Iterator[tuple[object, Check]]:
    """The key tells one prediction from another. It is None for a verdict that does not count."""

    def is_header(cells: list[str]) -> bool:
        return {"label", "action"} <= set(map(word_of, cells))

    with open_table(path, [is_header]) as table:
        if not table.test:
            raise UserError(
                "It has no columns `label` and `action`. Give a table that `omada predict "
                "--decide --spot-check SHARE` wrote."
            )
        titles = list(map(word_of, table.first[1]))
        columns = [title for title in (*_CLASS_TITLES, *_RIGHT_TITLES) if title in titles]
        if not columns:
            raise UserError(
                f"It has no column `{TRUTH}` for the verdicts. `--spot-check` adds that column, "
                f"and gives some rows the action `{CHECK}`."
            )
        repeats: collections.Counter[object] = collections.Counter()
        for line, cells in table.below_header():
            row = dict.fromkeys(titles, "") | dict(zip(titles, map(str.strip, cells), strict=False))
            column = next((title for title in columns if row[title]), None)
            # Beside `correct`, a class that the model lacks is no slip of the pen.
            if row.get("correct") and class_numbers([row.get(TRUTH, "")], class_names)[0] < 0:
                column = "correct"
            action = row["action"].casefold()
            name = row.get("file") or f"row {row.get('row', line)}"
            if action == CHECK:
                try:
                    answer = _class_of(row["label"], class_names)
                    is_wrong = (
                        _is_wrong(column, row[column], answer, class_names) if column else None
                    )
                except UserError as error:
                    raise UserError(f"Line {line}: {error}") from None
                scores = tuple(cell for title, cell in row.items() if title.startswith("prob"))
                repeats[name, scores] += 1
                key = (name, scores, repeats[name, scores]) if scores else (path.resolve(), line)
                yield key, Check(name, answer, is_wrong)
            elif column and action == "accept":
                yield None, Check("", -1, None)


def _is_wrong(column: str, cell: str, answer: int, class_names: Sequence[str]) -> bool:
    word = loose_name(cell)
    if column in _RIGHT_TITLES:
        if word not in (*RIGHT_WORDS, *WRONG_WORDS, "0", "1", "y", "n"):
            raise UserError(f"`{column}` is {cell!r}. Write yes or no.")
        return word in (*WRONG_WORDS, "0", "n")
    if word in (*RIGHT_WORDS, *WRONG_WORDS) and class_numbers([cell], class_names)[0] < 0:
        return word in WRONG_WORDS
    hint = "Write the true class, or `right`, or `wrong` if it is none of them."
    return _class_of(cell, class_names, hint) != answer


def _class_of(cell: str, class_names: Sequence[str], hint: str = "") -> int:
    if (number := int(class_numbers([cell], class_names)[0])) < 0:
        hint = hint or "Leave `label` as it was written, and give the model that wrote it."
        raise UserError(f"{unknown_choice('class', cell, class_names)}\n{hint}")
    return number
