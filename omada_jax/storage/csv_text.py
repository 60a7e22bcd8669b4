"""CSV text that is safe to open in a spreadsheet."""

import csv
import re
import types
from collections.abc import Iterable
from numbers import Number
from typing import Any

_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    lines: list[str] = []
    # The writer quotes only the line breaks of its own terminator, so let it end in both.
    sink: Any = types.SimpleNamespace(write=lambda line: lines.append(line[:-2] + "\n"))
    csv.writer(sink, lineterminator="\r\n").writerows(map(guarded, row) for row in rows)
    # A file name that is not valid Unicode must not stop the text from being saved.
    return "".join(lines).encode("utf-8", "backslashreplace").decode()


def guarded(value: object) -> object:
    if value is None or isinstance(value, (float, Number)):
        return value
    text = str(value)
    risky = _FORMULA_START.match(text) and not _NEGATIVE_NUMBER.fullmatch(text)
    return f"'{text}" if risky else text


def unguarded(cell: str) -> str:
    """A cell of one of our own tables, as it was before `guarded`."""
    return cell[1:] if guarded(cell[1:]) == cell else cell
