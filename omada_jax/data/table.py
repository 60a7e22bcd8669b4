"""A CSV file of image paths and labels, with an optional split column."""

import csv
import dataclasses
import io
import os
import re
import unicodedata
from pathlib import Path

from omada_jax.data.source import SPLIT_WORDS, TEST_FIRST, Source, file_source
from omada_jax.errors import UserError
from omada_jax.storage.users_files import DELIMITERS, HEADER_WITHIN, open_text

# Header words for each column, with case, spaces and punctuation removed; the best first.
_HEADERS = {
    "path": (
        *("path", "filepath", "imagepath", "imgpath", "file", "filename"),
        *("imagefile", "imagename", "image", "img", "fname"),
    ),
    "label": ("label", "class", "classname", "labelname", "category", "target"),
    "split": ("split", "set", "subset", "partition"),
}
# What R, pandas and spreadsheets write in place of a missing value.
_MISSING = re.compile(r"|NA|N/A|n/a|NaN|nan|NULL|#N/A|#[A-Z/0]+[!?]")


@dataclasses.dataclass(frozen=True)
class _Row:
    line: int
    path: str
    label: str
    split: str


def read(path: Path) -> Source:
    """The files that a table lists, in its order. Paths are relative to the table's folder."""
    files: dict[str, list[tuple[str, str, str]]] = {}
    for row in _rows(path, ("path", "label")):
        if _MISSING.fullmatch(row.label):
            raise UserError(
                f"Line {row.line} of {path} has no label for {row.path}, only {row.label!r}.\n"
                "Fill it in, or remove the row."
            )
        # pandas writes whole numbers as 3.0 once a column has had a gap.
        number = re.fullmatch(r"(-?\d+)(\.0+)?", row.label)
        label = unicodedata.normalize("NFKC", number[1]) if number else row.label
        files.setdefault(row.split, []).append((_find(path, row.path), row.path, label))
    return file_source(path.stem, files)


def read_test_images(path: Path) -> list[str]:
    """The files of the test rows if there are any, or else all; labels do not matter."""
    rows = _rows(path, ("path",))
    split = min((row.split for row in rows), key=TEST_FIRST.index)
    return [_find(path, row.path) for row in rows if row.split == split]


def _rows(path: Path, needed: tuple[str, ...]) -> list[_Row]:
    text = _text(path)
    delimiter, header_line, header = _find_header(path, text, needed)
    columns = _columns(header)
    for column in columns.values():
        if header.count(header[column]) > 1:
            raise UserError(f"{path} has two columns named {header[column]!r}.\nRename one.")

    rows = []
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 0
    try:
        for cells in reader:
            start, line = line + 1, reader.line_num
            cells = [cell.strip() for cell in cells]
            if start > header_line and any(cells) and _words(cells) != header:
                rows.append(_row(path, start, cells, columns, len(header)))
    except csv.Error as error:
        raise UserError(f"Line {line + 1} of {path}: {error}.\nClose its quotation.") from error
    if not rows:
        raise UserError(f"{path} has a header but no rows.\nAdd a row for each image.")
    return rows


def _row(path: Path, line: int, cells: list[str], columns: dict[str, int], width: int) -> _Row:
    where = f"Line {line} of {path}"
    if any(cells[width:]):
        raise UserError(
            f"{where} has {len(cells)} cells, but the header has {width}.\n"
            "Put quotation marks around any value that holds the separator."
        )
    values = {
        role: cells[column] if column < len(cells) else "" for role, column in columns.items()
    }
    if any("\n" in value for value in values.values()):
        raise UserError(f"{where} has a cell that runs over several lines.\nClose its quotation.")
    if not values["path"]:
        raise UserError(f"{where} has no path.\nFill it in, or remove the row.")
    split = SPLIT_WORDS.get(values.get("split", "train").lower())
    if split is None:
        raise UserError(
            f"{where} has the split {values['split']!r}.\nUse train, val or test in every row, "
            "or remove the column to have the splits made."
        )
    return _Row(line, values["path"].replace("\\", "/"), values.get("label", ""), split)


def _text(path: Path) -> str:
    try:
        with open_text(path) as file:
            return file.read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f'Line {line} of {path} is not UTF-8.\nSave it as "CSV UTF-8".') from error


def _find_header(path: Path, text: str, needed: tuple[str, ...]) -> tuple[str, int, list[str]]:
    """The delimiter, line number and words of the first line that names the needed columns."""
    lines = text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]
    for number, line in enumerate(lines, 1):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            start = line[: csv.field_size_limit()]
            header = _words(next(csv.reader([start], delimiter=delimiter, skipinitialspace=True)))
            if set(needed) <= set(_columns(header)):
                return delimiter, number, header
    first = next((line.strip() for line in lines if line.strip()), "")
    raise UserError(
        f"{path} has no header that names {' and '.join(f'a {role}' for role in needed)} column; "
        f"it starts with {first[:80]!r}.\nBegin it with the line: path,label"
    )


def _words(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def _columns(header: list[str]) -> dict[str, int]:
    columns = {}
    for role, words in _HEADERS.items():
        found = [
            header.index(w + end) for w in words for end in ("", "s", "es") if w + end in header
        ]
        if found:
            columns[role] = found[0]
    return columns


def _find(table: Path, name: str) -> str:
    """A row's file. macOS and other systems spell the same accents in different ways."""
    spellings = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    paths = [os.path.join(table.parent, os.path.expanduser(spelling)) for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])
