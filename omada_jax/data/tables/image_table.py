"""A table of image files and labels, with optional columns for the split and for a group."""

import collections
import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.source import (
    SPLIT_WORDS,
    TEST_FIRST,
    Listed,
    Listing,
    NoLabels,
    Source,
    file_source,
)
from omada_jax.data.sources import image_files
from omada_jax.data.tables import json_labels
from omada_jax.data.tables.image_paths import locate
from omada_jax.data.tables.own_tables import is_of_answers, labels_with_origins
from omada_jax.data.tables.sheets import Sheet, has_title, read_sheet
from omada_jax.data.tables.table_labels import LABEL_TITLES
from omada_jax.errors import UserError
from omada_jax.settings import DataSettings
from omada_jax.storage.cells import group_name, word_of
from omada_jax.storage.csv_text import unguarded
from omada_jax.storage.tables import SUFFIXES as _TABLE_SUFFIXES

SUFFIXES = (*_TABLE_SUFFIXES, *json_labels.SUFFIXES)
# Titles without case, spaces and punctuation; the best first.
_PATHS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile", "imagename"),
    *("image", "img", "fname", "imageid", "imgid", "fileid", "photo", "picture", "id", "name"),
)
_SPLITS = ("split", "set", "subset", "partition")
_NAMES_TRIED = 20
_DEFAULTS = DataSettings()


def read(path: Path, config: DataSettings = _DEFAULTS) -> Source:
    """The files that a table lists, in its order. Paths are relative to the table's folder."""
    source = read_all(path.stem, {"train": path}, config)
    if path.stem.lower() != "labels":
        return source
    # That name says nothing, so the set is called after the folder of its images.
    files = (os.path.abspath(file) for part in source.parts.values() for file in part.images)
    with contextlib.suppress(ValueError):  # They are on several drives.
        folder = os.path.commonpath([os.path.dirname(file) for file in files])
        source = dataclasses.replace(source, name=os.path.basename(folder) or source.name)
    return source


def read_all(name: str, tables: Mapping[str, Path], config: DataSettings) -> Source:
    """`tables` are by the split of those rows that name none."""
    listings = [
        listed(path, config, split, f"{path.parent.name}/" * (len(tables) > 1))
        for split, path in tables.items()
    ]
    return file_source(name, *Listing.joined(listings))


def listed(path: Path, config: DataSettings, split: str = "train", prefix: str = "") -> Listing:
    """`split` is for rows that name none, and `prefix` goes before each file's name."""
    sheet, column = open_sheet(path, config)
    splits, split_column = _splits(sheet, split)
    groups, group_column = _groups(sheet, config)
    labels = labels_with_origins(sheet, config, {column, split_column, group_column})
    origins = labels.origins or [LabelOrigin.RANDOM] * len(splits)
    rows: dict[str, list[Listed]] = {}
    unlabelled = []
    files = files_in(sheet, column, config.image_dir)
    found = zip(files, _names(sheet, column), labels.rows, groups, origins, strict=True)
    for own, (file, shown, label, group, origin) in zip(splits, found, strict=True):
        if label is not None:
            rows.setdefault(own, []).append(Listed(file, prefix + shown, label, group, origin))
        elif labels.has_pool and own == "train":
            unlabelled.append(file)
    if not rows and split == "train":
        remedy = f"Fill them in, for instance with `omada review {path}`."
        raise NoLabels(f"No row of {path} has a label.\n{remedy}", unlabelled)
    if config.soft_labels:
        rows = {name: _pooled(own) for name, own in rows.items()}
    return Listing(rows, list(labels.problems), unlabelled)


def files_in(sheet: Sheet, column: int, image_dir: str = "") -> list[str]:
    """The path of each row's image."""
    names = _names(sheet, column)
    if names and not image_dir and is_of_answers(sheet):
        # `omada predict` names files from the folder that it ran in.
        places = (sheet.path.parent, Path.cwd(), *sheet.path.absolute().parents)
        tried = [unguarded(name) for name in names[:_NAMES_TRIED]]
        having = (p for p in places if any(os.path.isfile(p / name) for name in tried))
        image_dir = str(next(having, places[0]).absolute())
    return locate(sheet.path, names, image_dir) if names else []


def read_test_images(path: Path) -> list[str]:
    """The files of the test rows if there are any, or else all; labels do not matter."""
    sheet, column = open_sheet(path, _DEFAULTS, least_columns=1)
    splits, _ = _splits(sheet, "train")
    paths, wanted = locate(path, _names(sheet, column), ""), min(splits, key=TEST_FIRST.index)
    return [file for file, split in zip(paths, splits, strict=True) if split == wanted]


def lists_images(path: Path, config: DataSettings) -> bool:
    """Whether a file is a table of images, as far as its first lines tell."""
    try:
        return bool(open_sheet(path, config))
    except UserError:
        return False


def titles_labels(path: Path, config: DataSettings) -> bool:
    """Whether a table of images has a column that is called `label` or the like."""
    return has_title(open_sheet(path, config)[0].titles, LABEL_TITLES)


def open_sheet(
    path: Path, config: DataSettings = _DEFAULTS, least_columns: int = 2, may_be_empty: bool = False
) -> tuple[Sheet, int]:
    """The table, and its column of files."""
    own = word_of(config.path_column)
    titles = _PATHS if not own or own.isdecimal() else (own,)

    def is_header(cells: list[str]) -> bool:
        is_wide = sum(map(bool, cells)) >= least_columns
        return has_title(cells, titles) and is_wide and not any(map(image_files.is_image, cells))

    def names_labels_too(cells: list[str]) -> bool:
        # A title above the table may well hold one such word, but hardly two.
        return is_header(cells) and has_title(cells, [*LABEL_TITLES, word_of(config.label_column)])

    sheet = read_sheet(path, (names_labels_too, is_header), config.sheet, may_be_empty)
    if not sheet:
        raise UserError(
            f"{path} has no header that names a path and a label column, and lists no image files."
            "\nBegin it with the line path,label, or set data.path_column and data.label_column."
        )
    if config.path_column:
        return sheet, sheet.named("data.path_column", config.path_column)
    column = sheet.find(_PATHS) if sheet.has_header else None
    first = sheet.rows[0][1] if sheet.rows else []
    with_files = [n for n, cell in enumerate(first) if image_files.is_image(cell)]
    is_vague = column is None or word_of(sheet.titles[column]).endswith(("id", "name"))
    if column not in with_files and with_files and is_vague:
        column = with_files[0]
    if column is None:
        raise UserError(f"{path} has no column of image files.\nName it in data.path_column.")
    return sheet, column


def _names(sheet: Sheet, column: int) -> list[str]:
    return [cell.replace("\\", "/") for cell in sheet.filled(column, "path")]


def _splits(sheet: Sheet, default: str) -> tuple[list[str], int | None]:
    # In a table of answers, `set` is a set of classes.
    column = sheet.find(_SPLITS[:1] if is_of_answers(sheet) else _SPLITS)
    if not sheet.has_header:
        columns = range(len(sheet.titles))
        fits = (n for n in columns if {c.lower() for c in sheet.column(n)} <= set(SPLIT_WORDS))
        column = next(fits, None)
    if column is None:
        return [default] * len(sheet.rows), None
    cells = sheet.column(column)
    for row in (row for row, cell in enumerate(cells) if cell.lower() not in SPLIT_WORDS):
        raise UserError(
            f"{sheet.line(row)} has the split {cells[row]!r}.\nUse train, val or test in every "
            "row, or remove the column to have the splits made."
        )
    return [SPLIT_WORDS[cell.lower()] for cell in cells], column


def _groups(sheet: Sheet, config: DataSettings) -> tuple[list[str], int | None]:
    if not config.group_column:
        return [""] * len(sheet.rows), None
    column = sheet.named("data.group_column", config.group_column)
    cells = sheet.filled(column, config.group_column)
    return list(map(group_name, cells)), column


def _pooled(rows: list[Listed]) -> list[Listed]:
    """A file that is listed several times has a vote from each row."""
    votes: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for row in rows:
        votes[row.path].update([row.label] if isinstance(row.label, str) else row.label)
    return [row._replace(label=votes.pop(row.path)) for row in rows if row.path in votes]
