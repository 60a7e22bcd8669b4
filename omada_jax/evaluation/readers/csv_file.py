"""The scores, labels and names in a table of predictions, read a row at a time."""

import sys
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from omada_jax.errors import UserError
from omada_jax.evaluation.readers.columns import Columns, Kind, find_columns, looks_like_header
from omada_jax.storage.cells import (
    Row,
    class_numbers,
    described,
    group_name,
    is_number,
    loose_name,
    number_in,
)
from omada_jax.storage.tables import open_table

__all__ = ["Table", "class_numbers", "read_table"]


class Table(NamedTuple):
    """A file's rows. Labels are still text, and `lines` holds each row's line number."""

    columns: Columns
    scores: np.ndarray
    labels: list[str]
    names: list[str]
    lines: Sequence[int]
    soft_labels: np.ndarray | None = None
    groups: Sequence[str] = ()


def read_table(
    path: Path,
    kind: Kind | None,
    label_column: str | None,
    labelled: bool,
    group_column: str | None = None,
) -> Table:
    """The scores, labels and names of the file's rows."""
    with open_table(path, [lambda cells: looks_like_header(cells, label_column)]) as table:
        header = table.first[1]
        if not table.test and any(is_number(cell) and not cell.isdecimal() for cell in header):
            raise UserError("It has no header. Add a first row such as: label,prob_0,prob_1")
        columns = find_columns(header, kind, label_column, labelled, group_column)
        return _table(table.below_header(), header, columns)


def _table(rows: Iterator[Row], header: list[str], columns: Columns) -> Table:
    scores, lines = array("d"), array("q")
    labels, names, groups = [], [], []
    numeric = [*columns.scores, *(position for _, position in columns.soft)]
    rivals: list[dict[tuple[str, str], int]] = [{} for _ in columns.rivals]
    needed = 1 + max(
        *numeric, *columns.rivals, columns.label or 0, columns.name or 0, columns.group or 0
    )
    for line, cells in rows:
        if len(cells) < needed:
            raise UserError(
                f"Line {line} has {len(cells)} cells and the header {len(header)}. Fill the "
                "row in, or remove it if it is a note."
            )
        try:
            scores.extend([float(cells[position]) for position in numeric])
        except ValueError:
            scores.extend([_score(cells[i], header[i], line) for i in numeric])
        lines.append(line)
        if columns.label is not None:
            labels.append(sys.intern(cells[columns.label].strip()))
            for pairs, position in zip(rivals, columns.rivals, strict=True):
                pairs.setdefault((labels[-1], cells[position].strip()), line)
        if columns.name is not None:
            names.append(cells[columns.name].strip())
        if columns.group is not None:
            if not (group := group_name(cells[columns.group])):
                raise UserError(f"Line {line} has no group. Give a lone row a group of its own.")
            groups.append(sys.intern(group))
    if not lines:
        raise UserError("It has a header but no rows. Add one row for each prediction.")
    for pairs, position in zip(rivals, columns.rivals, strict=True):
        _require_agreement(pairs, header[columns.label or 0], header[position])
    values, count = np.frombuffer(scores).reshape(len(lines), -1), len(columns.scores)
    return Table(columns, values[:, :count], labels, names, lines, values[:, count:], groups)


def _require_agreement(pairs: dict[tuple[str, str], int], first: str, second: str) -> None:
    """Names and numbers of the same classes agree, if each has one partner."""
    own, others = ({pair[side] for pair in pairs} for side in (0, 1))
    differing = [line for (a, b), line in pairs.items() if loose_name(a) != loose_name(b)]
    is_recoding = len(own) == len(others) == len(pairs) and not own & others
    if differing and not is_recoding:
        raise UserError(
            f"The columns {first!r} and {second!r} could both hold the true class, and they "
            f"disagree, first in line {differing[0]}. Name the true one with --label-column."
        )


def _score(cell: str, title: str, line: int) -> float:
    try:
        return number_in(cell)
    except ValueError:
        raise UserError(
            f"Line {line} has {described(cell)} in column {title!r}. Give a number there, or "
            "remove the row."
        ) from None
