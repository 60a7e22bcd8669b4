"""Where the labels of a folder's images are: in its class folders, or in tables that it holds."""

import dataclasses
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from omada_jax.data.source import Listed, Listing, Problem, Source, file_source
from omada_jax.data.sources import folders, image_files
from omada_jax.data.tables import image_table, json_labels
from omada_jax.errors import UserError
from omada_jax.settings import DataSettings
from omada_jax.storage.cells import is_number, word_of
from omada_jax.storage.tables import SUFFIXES as TABLE_SUFFIXES

# Beside class folders, a table under another name may be a model's answers or a blank form, so it
# is named in a warning at most.
_OF_LABELS = "metadata|label|annotation|truth|class|^val(id|idation)?$"
_logger = logging.getLogger(__name__)


def read(root: Path, config: DataSettings, as_released: bool = False) -> Source:
    """Release 0.3.0 read no table that lay beside class folders, unless a column was named."""
    root = root if root.parts else root.absolute()  # Or paths would begin with ./ only at times.
    name = root.resolve().name
    wants_table = config.path_column or config.label_column or config.group_column
    places = _places(root) if wants_table or not folders.has_classes(root) else {}
    found = {split: _tables(path, config, json=not as_released) for split, path in places.items()}
    if not (found := {split: tables for split, tables in found.items() if tables}):
        listing = folders.listed(root, config.keep_labels, as_released, config.group_folders)
        return file_source(name, *(listing if as_released else _with_tables(root, listing, config)))
    if max(map(len, found.values())) > 1 or ("" in found and len(found) > 1):
        listed = ", ".join(str(path) for tables in found.values() for path in tables)
        raise UserError(
            f"{root} has no class folders, and several tables: {listed}.\n"
            "Give the one with the labels as the source."
        )
    by_split = {split or "train": path for split, (path,) in found.items()}
    _say_used(list(by_split.values()))
    if "train" not in by_split and folders.has_classes(root):
        listing = folders.listed(root, config.keep_labels, layout=config.group_folders)
        tables = {path: _listed(root, path, split, config) for split, path in by_split.items()}
        return file_source(name, *_replaced(listing, tables))
    if "" in found and by_split["train"].stem.lower() == "metadata" and not as_released:
        return file_source(name, *_listed(root, by_split["train"], "", config))
    return image_table.read_all(name, by_split, config)


def _places(root: Path) -> dict[str, Path]:
    """The top, and each split's folder."""
    return {"": root} | {
        split: Path(entry.path)
        for entry in image_files.entries(root)
        if entry.is_dir() and (split := folders.split_named(entry.name))
    }


def _tables(place: Path, config: DataSettings, named: str = "", json: bool = True) -> list[Path]:
    """Those that list images. JSON counts only if there is no other, which it may repeat."""
    names = [name for name in sorted(os.listdir(place)) if not name.startswith((".", "~$"))]
    for suffixes in (TABLE_SUFFIXES, json_labels.SUFFIXES * json):
        paths = (place / name for name in names if name.lower().endswith(suffixes))
        wanted = (path for path in paths if re.search(named, path.stem, re.I))
        if found := [path for path in wanted if image_table.lists_images(path, config)]:
            return found
    return []


def _with_tables(root: Path, listing: Listing, config: DataSettings) -> Listing:
    """Tables label a split that has no classes. The Hub's metadata overrules the folders, too."""
    by_folder = {row.path: str(row.label) for rows in listing.rows.values() for row in rows}
    metadata: dict[Path, Listing] = {}
    used: dict[Path, Listing] = {}
    unused = [f"{path}: Parquet is not read." for path in root.glob("metadata.parquet")]
    for split, path in _beside_classes(root, listing, config):
        is_named = bool(re.search(_OF_LABELS, path.stem, re.I))
        is_titled = image_table.titles_labels(path, config)
        if not (is_named or is_titled):
            continue
        is_metadata = path.stem.lower() == "metadata"
        is_needed = is_named and bool(split) and not listing.rows[split]
        try:
            table = _listed(root, path, split, config)
        except UserError as error:
            unused += [" ".join(str(error).splitlines())] * (is_metadata or is_needed)
            continue
        labels = {str(row.label) for rows in table.rows.values() for row in rows}
        if table.unlabelled and path.suffix.lower() in TABLE_SUFFIXES:  # It may be half filled in.
            unused += [f"{path} has rows without a label."] * (is_metadata or is_needed)
        elif is_needed and not any(other.parent == path.parent for other in used):
            used[path] = table
        elif is_metadata and is_titled:
            metadata[path] = table
        elif not (labels & set(by_folder.values()) or _repeats_folders(table, by_folder)):
            unused.append(f"{path} gives the images other classes.")
    if not _repeats_folders(Listing.joined(list(metadata.values())), by_folder):
        used |= metadata
    if used:
        _say_used(list(used))
        listing = _replaced(listing, used)
    if unused:
        summary = "The classes are the folders' names, and these tables are not used:"
        remedy = "To use a table's labels, give it as the source."
        listing.problems.append(Problem("warning", "unused_table", summary, remedy, unused))
    return listing


def _beside_classes(root: Path, listing: Listing, config: DataSettings) -> list[tuple[str, Path]]:
    """Tables of labels, each with its split. Metadata may also lie one folder further down."""
    found = []
    for split, place in _places(root).items():
        if split in ("", *listing.rows):
            tables = _tables(place, config, _OF_LABELS) or _tables(place, config)
            found += [(split, path) for path in tables]
            for entry in image_files.entries(place):
                if entry.is_dir() and not folders.split_named(entry.name):
                    found += [(split, p) for p in _tables(Path(entry.path), config, "^metadata$")]
    return found


def _listed(root: Path, table: Path, split: str, config: DataSettings) -> Listing:
    """Unless the table has splits of its own, a file keeps that of its folder."""
    prefix = "".join(f"{part}/" for part in table.parent.relative_to(root).parts)
    listing = image_table.listed(table, config, split or "train", prefix)
    places = {} if split else folders.split_folders(root)
    if "train" not in places or list(listing.rows) != ["train"]:
        return listing
    rows: dict[str, list[Listed]] = {}
    for row in listing.rows["train"]:
        own = (name for name, folder in places.items() if Path(row.path).is_relative_to(folder))
        rows.setdefault(next(own, "train"), []).append(row)
    return listing._replace(rows=rows)


def _repeats_folders(table: Listing, by_folder: dict[str, str]) -> bool:
    """Whether each folder has a label to itself, which is its own name or a number."""
    rows = ((str(Path(row.path)), str(row.label)) for own in table.rows.values() for row in own)
    pairs = {(by_folder[path], label) for path, label in rows if path in by_folder}
    is_one_each = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
    return is_one_each and all(is_number(b) or word_of(a) == word_of(b) for a, b in pairs)


def _replaced(listing: Listing, tables: dict[Path, Listing]) -> Listing:
    """Each table's rows take the place of all that was found in and below its folder."""
    places = tuple(os.path.join(path.parent, "") for path in tables)
    rows = {
        split: [row for row in own if not row.path.startswith(places)]
        for split, own in listing.rows.items()
    }
    problems = [
        dataclasses.replace(problem, items=items)
        for problem in listing.problems
        if (items := [item for item in problem.items if not item.startswith(places)])
    ]
    waiting = [path for path in listing.unlabelled if not path.startswith(places)]
    joined = Listing.joined([Listing(rows, problems, waiting), *tables.values()])
    rows, problems = joined.rows, joined.problems
    named = {str(Path(row.path)) for own in rows.values() for row in own}
    if lost := [row.path for own in listing.rows.values() for row in own if row.path not in named]:
        summary = f"{len(lost):,} images have no label in the tables, and are left out:"
        problems.append(Problem("warning", "unlabelled", summary, "Add their rows.", lost))
    return joined


def _say_used(tables: Sequence[Path]) -> None:
    _logger.info("The labels are read from %s.", ", ".join(map(str, tables)))
