"""Numbers and class names, as people type them in cells."""

import unicodedata
from collections.abc import Sequence

import numpy as np


def class_numbers(labels: Sequence[str], class_names: Sequence[str]) -> np.ndarray:
    """Each label's class, or -1. A label is a name, or a position if no name is a number."""
    exact = {name: number for number, name in enumerate(class_names)}
    loose = {_loose(name): number for number, name in enumerate(class_names)}
    if len(loose) < len(exact):
        loose = {}
    elif not any(name.isdecimal() for name in loose):
        loose |= {str(number): number for number in range(len(class_names))}
    # Our own tables put an apostrophe before a name that a spreadsheet would run as a formula.
    exact = {f"'{name}": number for name, number in exact.items()} | exact
    found = {label: exact.get(label, loose.get(_loose(label), -1)) for label in set(labels)}
    return np.fromiter(map(found.__getitem__, labels), np.int64, len(labels))


def _loose(name: str) -> str:
    try:
        return f"{number_in(name):.15g}"  # So that 3, 03 and 3.0 are one class.
    except ValueError:
        return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def number_in(cell: str) -> float:
    # No score reaches the thousands, so a comma can only be a decimal mark.
    text = cell.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def is_number(cell: str) -> bool:
    try:
        number_in(cell)
    except ValueError:
        return False
    return True
