"""A table of costs: a row for each true class, a column for each answer, and perhaps `review`."""

import csv
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from omada_jax.errors import UserError, unknown_choice
from omada_jax.storage.cells import class_numbers, is_number, number_in
from omada_jax.storage.users_files import DELIMITERS, open_text

REVIEW = "review"
_MOST_BYTES = 50 << 20
_LAYOUT = (
    "Give a row for each true class and a column for each answer, with the classes' names above "
    "and beside them"
)


def cost_table(given: Any, names: Sequence[str]) -> np.ndarray:
    """From a file, an array or {true class: {answer: cost}}. A review's cost is a last column."""
    try:
        table = _read(Path(given).expanduser(), names) if _is_path(given) else _table(given, names)
        if not np.isfinite(table).all():
            raise UserError("A cost is not a finite number.")
        answers = table[:, : len(names)]
        for row in np.flatnonzero(answers.diagonal() > answers.min(axis=1))[:1]:
            raise UserError(
                f"For {names[row]!r}, the right answer costs more than a wrong one. Give costs, "
                "not gains, and put the classes in one order or name them."
            )
    except UserError as error:
        raise UserError(f"{given if _is_path(given) else 'The costs'}: {error}") from None
    return table


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _read(path: Path, names: Sequence[str]) -> np.ndarray:
    if not path.is_file():
        raise UserError("There is no such file. Check the path.")
    if path.stat().st_size > _MOST_BYTES:
        raise UserError(f"It is over {_MOST_BYTES >> 20} MB, which no table of costs needs.")
    try:
        if path.suffix.lower() == ".npy":
            return _table(np.load(path, allow_pickle=False), names)
        with open_text(path, newline="") as file:
            if path.suffix.lower() == ".json":
                return _table(json.load(file), names)
            return _from_cells(_cells(list(file)), names)
    except UserError:
        raise
    except (ValueError, EOFError, csv.Error) as error:
        raise UserError(f"It cannot be read ({error}). Save it as 'CSV UTF-8' or JSON.") from None


def _table(given: Any, names: Sequence[str]) -> np.ndarray:
    if isinstance(given, Mapping) and all(isinstance(row, Mapping) for row in given.values()):
        titles = list(dict.fromkeys(title for row in given.values() for title in row))
        # A right answer that is left out costs nothing.
        titles += [name for name in given if name not in titles]
        rows = [
            [str(name), *(str(row.get(title, 0 if title == name else "")) for title in titles)]
            for name, row in given.items()
        ]
        return _from_cells([["", *map(str, titles)], *rows], names)
    try:
        table = np.array(given, np.float64)
    except (TypeError, ValueError):
        raise UserError(f"This is not a table of numbers. {_LAYOUT}.") from None
    if table.shape != (len(names), len(names)):
        raise _wrong_shape(table.shape, names)
    return table


def _cells(lines: list[str]) -> list[list[str]]:
    """The table, without a title above it and without empty rows and columns."""
    lines = [line for line in lines if line.strip(f" \r\n{DELIMITERS}")]
    if not lines:
        raise UserError(f"It is empty. {_LAYOUT}.")
    # A comma comes last, since it may be a decimal mark.
    delimiter = next((d for d in DELIMITERS[::-1] if all(d in line for line in lines[-2:])), " ")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [[cell.strip() for cell in row] for row in reader]
    while len(rows) > 1 and sum(map(bool, rows[0])) < sum(map(bool, rows[-1])) - 1 + (
        sum(map(bool, rows[0])) < 2
    ):
        del rows[0]
    width = max(map(len, rows))
    if len(rows[0]) == width - 1:  # R writes no corner cell.
        rows[0].insert(0, "")
    columns = zip(*(row + [""] * (width - len(row)) for row in rows), strict=True)
    return [list(row) for row in zip(*(c for c in columns if any(c)), strict=True)]


def _from_cells(rows: list[list[str]], names: Sequence[str]) -> np.ndarray:
    if not rows:
        raise UserError(f"It is empty. {_LAYOUT}.")
    classes = len(names)
    has_corner = not is_number(rows[0][0]) and len(rows) > classes
    has_header = has_corner or not all(map(is_number, rows[0][1:]))
    titles = rows.pop(0) if has_header else []
    has_names = any(not is_number(row[0]) for row in rows) or (
        has_header and class_numbers(titles[:1], names)[0] < 0
    )
    beside = [row.pop(0) for row in rows] if has_names else []
    titles = titles[int(has_names) :]
    reviews = len(titles) > classes and REVIEW in map(str.casefold, titles)
    shape = (len(rows), len(rows[0]) - reviews if rows else 0)
    if shape != (classes, classes):
        raise _wrong_shape(shape, names)
    across = _numbered(titles, [*names, REVIEW] if reviews else names)
    down = _numbered(beside, names) if beside else [n for n in across if n < classes]
    table = np.empty((classes, classes + reviews))
    places = np.ix_(down or range(classes), across or down or range(classes))
    table[places] = [[_cost(cell) for cell in row] for row in rows]
    return table


def _numbered(titles: list[str], names: Sequence[str]) -> list[int]:
    numbers = class_numbers(titles, names).tolist()
    for title, number in zip(titles, numbers, strict=True):
        if number < 0:
            raise unknown_choice("class", title, names)
        if numbers.count(number) > 1:
            raise UserError(f"It names {names[number]!r} twice. {_LAYOUT}.")
    return numbers


def _cost(cell: str) -> float:
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
        raise UserError(f"{cell} may hold thousands or decimals. Write it without a comma.")
    if not is_number(cell):
        raise UserError(f"It has {repr(cell[:40]) if cell else 'nothing'} in place of a cost.")
    return number_in(cell)


def _wrong_shape(shape: tuple[int, ...], names: Sequence[str]) -> UserError:
    size = "×".join(map(str, shape)) or "one number"
    return UserError(
        f"The table's shape is {size}, and {len(names)} classes need {len(names)}×{len(names)}. "
        f"{_LAYOUT}."
    )
