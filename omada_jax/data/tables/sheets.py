"""A table that lists images, held in memory, with its columns found by their titles."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from omada_jax._moved import former_names
from omada_jax.data.sources import image_files
from omada_jax.data.tables import json_labels
from omada_jax.errors import UserError, unknown_choice
from omada_jax.storage.cells import UNSAVED, Row, described, word_of
from omada_jax.storage.tables import IsStart, open_table, stripped
from omada_jax.storage.users_files import require_file
from omada_jax.storage.workbooks import MAX_TABLE_BYTES

__getattr__ = former_names(
    __name__, {"SUFFIXES": "storage.tables:SUFFIXES", "IsHeader": "storage.tables:IsStart"}
)
_ORIGIN_CELLS = ("random", "chosen", "origin")


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Without a header of its own, its titles are the columns' numbers, from 1."""

    path: Path
    titles: list[str]
    rows: list[Row]
    has_header: bool = True
    row_name: str = "Line"

    def column(self, number: int) -> list[str]:
        cells = [row[number] if number < len(row) else "" for _, row in self.rows]
        for row in (row for row, cell in enumerate(cells) if "\n" in cell):
            raise UserError(
                f"{self.line(row)} has a cell that runs over several lines.\nClose its quotation."
            )
        if UNSAVED in cells:
            raise UserError(f"{self.line(cells.index(UNSAVED))} has {described(UNSAVED)}.")
        return cells

    def cells(self, word: str) -> list[str]:
        """The column that has this title, or empty cells if there is none."""
        return [""] * len(self.rows) if (found := self.find([word])) is None else self.column(found)

    def filled(self, number: int, what: str) -> list[str]:
        """A column in which no cell may be empty."""
        if "" in (cells := self.column(number)):
            raise UserError(
                f"{self.line(cells.index(''))} has no {what}.\nFill it in, or remove the row."
            )
        return cells

    def find(self, words: Iterable[str]) -> int | None:
        """The first column that has one of these titles, in the order of `words`."""
        titles = list(map(word_of, self.titles))
        for word in _with_plurals(words):
            if titles.count(word) > 1:
                raise UserError(f"{self.path} has two columns named {word!r}.\nRename one.")
            if word in titles:
                return titles.index(word)
        return None

    def named(self, key: str, title: str) -> int:
        """The column that a config key names, by its title or by its number."""
        if title in self.titles:
            return self.titles.index(title)
        if (found := self.find([word_of(title)])) is not None:
            return found
        if title.strip().isdecimal() and 1 <= int(title) <= len(self.titles):
            return int(title) - 1
        raise unknown_choice(f"column of {self.path} in {key},", title, filter(None, self.titles))

    def line(self, row: int) -> str:
        return f"{self.row_name} {self.rows[row][0]} of {self.path}"


def read_sheet(
    path: Path, tests: Sequence[IsStart], sheet_name: str = "", may_be_empty: bool = False
) -> Sheet | None:
    """`tests` find the header, the surest first. None if there is none, nor any image file."""
    try:
        require_file(path, MAX_TABLE_BYTES)
        if path.suffix.lower() in json_labels.SUFFIXES:
            return Sheet(path, *json_labels.read_json(path), row_name="Record")
        with open_table(path, [*tests, _lists_a_file], sheet_name) as table:
            if table.test is None:
                return None
            if table.test is _lists_a_file:
                rows = table.rows()
                width = max(len(cells) for _, cells in rows)
                return Sheet(path, [str(number + 1) for number in range(width)], rows, False)
            table = table._replace(rest=_aligned(table.first[1], table.rest))
            if not (rows := stripped(table.below_header())) and not may_be_empty:
                raise UserError("It has a header but no rows.\nAdd a row for each image.")
            return Sheet(path, table.first[1], rows)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _aligned(titles: list[str], rows: Iterator[Row]) -> Iterator[Row]:
    """Rows of `omada suggest` may be appended to a table of labels as they are, or the reverse."""
    words = [word for word in map(word_of, titles) if word]
    for line, cells in rows:
        origins = [n for n, cell in enumerate(cells[:4]) if word_of(cell) in _ORIGIN_CELLS]
        if words == ["file", "label", "origin"] and 3 in origins:
            cells = [*cells[:2], *cells[3:]]
        elif words == ["file", "label", "suggested", "origin"] and origins[-1:] == [2]:
            cells = cells if any(cells[3:]) else [*cells[:2], "", cells[2]]
        yield line, cells


def has_title(cells: list[str], words: Iterable[str]) -> bool:
    return not set(map(word_of, cells)).isdisjoint(_with_plurals(words))


def _with_plurals(words: Iterable[str]) -> list[str]:
    return [word + end for word in words if word for end in ("", "s", "es")]


def _lists_a_file(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and any(map(image_files.is_image, cells))
