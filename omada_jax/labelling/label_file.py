"""`labels.csv`, and labels from other sources in the same form."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.labels import clean_name
from omada_jax.data.sources import readers, several
from omada_jax.data.sources.image_files import place_of
from omada_jax.data.tables import image_table
from omada_jax.data.tables.own_tables import labels_with_origins
from omada_jax.data.tables.sheets import has_title
from omada_jax.errors import UserError
from omada_jax.labelling.photos import Photos
from omada_jax.settings import DataSettings
from omada_jax.storage.cells import word_of
from omada_jax.storage.csv_text import csv_text

_TITLES = ("file", "label", "origin")


class Entry(NamedTuple):
    """One that has no label `was_offered` if it has an origin. `more` are a user's own columns."""

    path: str
    label: str
    origin: LabelOrigin = LabelOrigin.RANDOM
    was_offered: bool = True
    more: Mapping[str, str] = {}


def read(sources: Sequence[Path], photos: Photos) -> dict[str, Entry]:
    """By path, which for one of the `photos` is that photo's. A file's last label counts."""
    entries: dict[str, Entry] = {}
    for entry in (entry for source in sources for entry in _entries(source.expanduser())):
        path = photo.path if (photo := photos.at(entry.path)) else place_of(entry.path)
        if entry.label or not (path in entries and entries[path].label):
            entries[path] = entry._replace(path=path)
    return entries


def is_part_of(table: Path, entries: Mapping[str, Entry], photos: Photos) -> bool:
    """Whether it is a table of `omada suggest` whose labels have all been added to the entries."""
    with contextlib.suppress(UserError):
        if has_title(image_table.open_sheet(table)[0].titles, ["suggested"]):
            own = read([table], photos).items()
            return all(not e.label or (p in entries and entries[p].label) for p, e in own)
    return False


def _entries(source: Path) -> list[Entry]:
    if source.suffix.lower() not in image_table.SUFFIXES:
        rows = several.rows_of(readers.read(DataSettings(source=str(source))))
        return [_entry(source, row.path, row.label, row.origin) for _, row in rows]
    if source.is_file() and not source.stat().st_size:
        return []
    sheet, column = image_table.open_sheet(source, may_be_empty=True)
    if not sheet.rows:
        return []
    labels = labels_with_origins(sheet, DataSettings(), {column})
    origins = labels.origins or [LabelOrigin.RANDOM] * len(sheet.rows)
    own = {
        number: title
        for number, title in enumerate(sheet.titles)
        if title and number != column and word_of(title) not in (*_TITLES, "suggested")
    }
    try:
        paths = image_table.files_in(sheet, column)
    except UserError as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{cause}\nMove the photos back, or correct the table's paths.") from None
    found = zip(paths, labels.rows, origins, sheet.cells("origin"), sheet.rows, strict=True)
    return [
        _entry(source, path, label or "", origin)._replace(
            was_offered=bool(offer), more={own[n]: c for n, c in enumerate(cells) if n in own}
        )
        for path, label, origin, offer, (_, cells) in found
    ]


def _entry(source: Path, path: str, label: object, origin: LabelOrigin) -> Entry:
    if not isinstance(label, str):
        raise UserError(f"{source} has votes or shares for labels.\nGive each image one class.")
    return Entry(path, clean_name(label), origin)


def as_csv(entries: Iterable[Entry], folder: Path) -> bytes:
    """For a table in `folder`. Paths are relative, so that a project can move as a whole."""
    entries, start = list(entries), os.path.realpath(folder)
    more = list(dict.fromkeys(title for entry in entries for title in entry.more))
    places = {each: _from(start, each) for each in {os.path.dirname(e.path) for e in entries}}
    rows = (
        [
            places[os.path.dirname(entry.path)] + os.path.basename(entry.path),
            entry.label,
            entry.origin.word if entry.label or entry.was_offered else "",
            *map(entry.more.get, more),
        ]
        for entry in entries
    )
    return csv_text([[*_TITLES, *more], *rows]).encode()


def _from(start: str, folder: str) -> str:
    is_same_drive = os.path.splitdrive(start)[0].lower() == os.path.splitdrive(folder)[0].lower()
    path = os.path.relpath(folder, start) if is_same_drive else folder
    return "" if path == os.curdir else path.replace(os.sep, "/") + "/"


def stamp(path: Path) -> tuple[int, int] | None:
    """Changes when another program saves the file."""
    return ((status := path.stat()).st_mtime_ns, status.st_size) if path.exists() else None
