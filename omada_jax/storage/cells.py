"""Numbers and class names, as people type them in cells."""

import collections
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from omada_jax.errors import UserError

Row = tuple[int, list[str]]  # Its line, and its cells.
# Stands in a workbook's cell, which is a fault only if its column is used.
UNSAVED = "=formula with no saved value"
# What people write in place of a class, to say whether an answer was right.
RIGHT_WORDS = ("right", "correct", "ok", "yes", "true")
WRONG_WORDS = ("wrong", "incorrect", "no", "false")
# 1.200 and 1,200 are twelve hundred in some countries, and 1.2 in others.
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")


def word_of(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def cell_text(value: object) -> str:
    """A typed value as text. No number comes out as 1.234, which could be read as thousands."""
    if not isinstance(value, float):
        return "" if value is None else str(value).strip()
    text = format(value, ".0f") if value.is_integer() else str(value)
    return text + "0" * bool(_AMBIGUOUS.fullmatch(text))


def described(cell: str) -> str:
    if cell == UNSAVED:
        return "a formula with no saved value (open the workbook in a spreadsheet, and save it)"
    return repr(cell[:40]) if cell.strip() else "nothing"


def class_numbers(labels: Sequence[str], class_names: Sequence[str]) -> np.ndarray:
    """Each label's class, or -1. A label is a name, or a position if no name is a number."""
    exact = {name: number for number, name in enumerate(class_names)}
    loose = {loose_name(name): number for number, name in enumerate(class_names)}
    if len(loose) < len(exact):
        loose = {}
    elif not any(name.isdecimal() for name in loose):
        loose |= {str(number): number for number in range(len(class_names))}
    # Our own tables put an apostrophe before a name that a spreadsheet would run as a formula.
    exact, loose = ({f"'{name}": n for name, n in own.items()} | own for own in (exact, loose))
    found = {label: exact.get(label, loose.get(loose_name(label), -1)) for label in set(labels)}
    if twins := {name for name, count in collections.Counter(class_names).items() if count > 1}:
        for label, number in found.items():
            if number >= 0 and class_names[number] in twins and label != str(number):
                raise UserError(
                    f"Two classes are called {class_names[number]!r}, so that name cannot tell "
                    "which is meant. Give each class its own name."
                )
    return np.fromiter(map(found.__getitem__, labels), np.int64, len(labels))


def loose_name(name: str) -> str:
    """A label without the differences that people do not mean."""
    try:
        return f"{number_in(name):.15g}"  # So that 3, 03 and 3.0 are one class.
    except ValueError:
        return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def number_in(cell: str) -> float:
    # No score reaches the thousands, so a comma can only be a decimal mark.
    text = cell.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def amounts_in(cells: Sequence[str]) -> list[float | None]:
    """Numbers that may have a currency sign and separators of thousands; None for other cells.

    Whether 1.200 is 1.2 or 1200 goes by the other cells' decimal marks.
    """
    texts = list(map(_without_currency, cells))
    marks = {_decimal_mark(text) for text in set(texts)} - {""}

    def amount(text: str) -> float | None:
        if not (found := _AMBIGUOUS.fullmatch(text)):
            return number_in(_ungrouped(text)) if is_amount(text) else None
        mark = found[1]
        # Among whole numbers, 1.125 is a decimal, but nobody pads 1.2 to 1.200.
        if len(marks) > 1 or (not marks and (mark == "," or text.endswith("0"))):
            raise UserError(
                f"{text} may hold thousands or decimals. Write it as {text.replace(mark, '')} or "
                f"as {cell_text(number_in(text))}."
            )
        return number_in(text if marks <= {mark} else text.replace(mark, ""))

    return list(map(amount, texts))


def _decimal_mark(text: str) -> str:
    """The one that a number has, or that its separators of thousands leave. Empty if unclear."""
    if _AMBIGUOUS.fullmatch(text) or not is_amount(text):
        return ""
    if found := _GROUPED.fullmatch(text):
        return found[2] or {".": ",", ",": "."}.get(found[1], "")
    return next((mark for mark in ".," if mark in text), "")


def is_amount(cell: str) -> bool:
    return is_number(_ungrouped(_without_currency(cell)))


def _without_currency(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").replace("’", "'")
    return "".join(c for c in text if unicodedata.category(c) != "Sc").strip()


def _ungrouped(text: str) -> str:
    return text.replace(found[1], "") if (found := _GROUPED.fullmatch(text)) else text


def is_number(cell: str) -> bool:
    try:
        number_in(cell)
    except ValueError:
        return False
    return True


def group_name(text: str) -> str:
    """Without what people and spreadsheets vary: letter case, accents' encoding, and 7 as 7.0."""
    return unicodedata.normalize("NFC", text).strip().casefold().removesuffix(".0")
