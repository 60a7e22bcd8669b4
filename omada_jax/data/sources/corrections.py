"""`data.exclude` and `data.corrections`: a source without some files, or with other labels."""

import collections
import dataclasses
import fnmatch
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.labels import clean_name
from omada_jax.data.source import Correction, Disputed, Part, Problem, Source
from omada_jax.data.tables import sheets
from omada_jax.data.tables.image_paths import name_key
from omada_jax.data.tables.table_labels import LABEL_TITLES
from omada_jax.errors import UserError, unknown_choice
from omada_jax.settings import DataSettings
from omada_jax.storage import tables
from omada_jax.storage.cells import class_numbers, is_number, number_in

KEEP, EXCLUDE, RELABEL = "keep", "exclude", "relabel"
_LEFT_OUT = -1
_FILES = ("file", "path", "filename", "filepath")
# The best first, since a table may give the old label beside the new.
_NEW_LABELS = (
    *("suggested", "newlabel", "newclass", "corrected", "correctedlabel", "correctlabel"),
    *("truelabel", *LABEL_TITLES),
)
_logger = logging.getLogger(__name__)


def edited(source: Source, config: DataSettings, as_released: bool = False) -> Source:
    """`as_released` matches names only as spelt, and knows fewer titles, as release 0.3.0 did."""
    if not (config.exclude or config.corrections):
        return source
    names = {split: source.names(split) for split in source.parts}
    given = {
        name: source.class_names[label]
        for split, part in source.parts.items()
        for name, label in zip(names[split], part.labels.tolist(), strict=True)
    }
    titles = ("suggested", "label") if as_released else _NEW_LABELS
    rows = (
        _corrections(config.corrections, titles, source.class_names) if config.corrections else []
    )
    unmatched = []
    for pattern in patterns_of(config.exclude):
        if is_list(pattern):
            rows += _corrections(pattern, titles, None)
        elif found := _matches(pattern, list(given), str if as_released else clean_name):
            rows += [Correction(name, EXCLUDE) for name in found]
        else:
            unmatched.append(pattern)
    image_named = _finder(list(given), str if as_released else name_key)
    # A list in `data.exclude` may spell its classes loosely too.
    spelt = class_numbers([row.suggested for row in rows], source.class_names).tolist()
    rows = [
        r._replace(suggested=source.class_names[n]) if r.suggested and n >= 0 else r
        for r, n in zip(rows, spelt, strict=True)
    ]
    rows = [r._replace(file=(f := image_named(r.file)), given=given.get(f, "")) for r in rows]
    applied, twice = _one_for_each_file(rows)
    unmatched += [name for name in applied if name not in given]

    changes = {
        name: _LEFT_OUT if row.action == EXCLUDE else source.class_names.index(row.suggested)
        for name, row in applied.items()
        if name in given
    }
    left_out = list(changes.values()).count(_LEFT_OUT)
    _logger.info(
        f"Corrections applied: {len(changes):,} ({len(changes) - left_out:,} relabelled, "
        f"{left_out:,} left out)."
    )
    problems = list(source.problems)
    if unmatched:
        summary = f"In data.exclude or data.corrections, these match no image ({len(unmatched):,}):"
        remedy = f"They change nothing. Images have names such as {next(iter(given))}."
        problems.append(Problem("warning", "no_match", summary, remedy, unmatched))
    if twice:
        summary = "data.corrections gives these files two classes, and the first is used:"
        problems.append(Problem("warning", "disputed", summary, "Remove one row.", twice))

    parts = {split: _changed(part, names[split], changes) for split, part in source.parts.items()}
    parts = {split: part for split, part in parts.items() if len(part.labels)}
    if "train" in source.parts and "train" not in parts:
        raise UserError("data.exclude leaves no training images.\nGive narrower patterns.")
    corrections = (*applied.values(), *(row for row in rows if row.action == KEEP))
    after = dataclasses.replace(source, parts=parts, problems=problems, corrections=corrections)
    after = _without_emptied_classes(source, after)
    return dataclasses.replace(after, disputed=tuple(_disputed(source, after, applied)))


def _disputed(before: Source, after: Source, applied: dict[str, Correction]) -> Iterator[Disputed]:
    """The random images that were left out by a row that suggests another class for them."""
    number_of = {name: number for number, name in enumerate(after.class_names)}
    labels = {
        name: number_of[row.given]
        for name, row in applied.items()
        if row.action == EXCLUDE and len({row.given, row.suggested} & number_of.keys()) == 2
    }
    for split, kept in after.parts.items():
        names, origins = before.names(split), before.parts[split].label_origins
        rows = [row for row, name in enumerate(names) if name in labels]
        if rows := [row for row in rows if origins is None or origins[row] == LabelOrigin.RANDOM]:
            own = [names[row] for row in rows]
            taken = before.parts[split].take(np.array(rows))
            groups = (
                None if taken.groups is None else np.where(taken.groups == "", own, taken.groups)
            )
            part = Part(taken.images, np.array([labels[name] for name in own]), own, groups=groups)
            yield Disputed(part, kept.names or ())


def patterns_of(exclude: str) -> list[str]:
    return [pattern.strip() for pattern in exclude.split(",") if pattern.strip()]


def is_list(pattern: str) -> bool:
    return pattern.lower().endswith(tables.SUFFIXES) and "*" not in pattern


def _matches(pattern: str, names: Sequence[str], spelt: Callable[[str], str]) -> list[str]:
    """A pattern may stand for a whole name, or for any run of its folders and its file."""
    plain = spelt(pattern.replace("\\", "/")).removeprefix("./").strip("/")
    glob = fnmatch.translate(plain).removesuffix(r"\Z").removesuffix(r"\z")
    expression = re.compile(rf"(?:^|/)(?:{glob}|{re.escape(plain)})(?:/|$)", re.I)
    return [name for name in names if expression.search(spelt(name))]


def _finder(names: Sequence[str], key: Callable[[str], str]) -> Callable[[str], str]:
    """From a name in a table to the one image that it can mean, or else to itself."""
    alike = collections.defaultdict(list)
    for name in names:
        alike[key(name)].append(name)

    def image_named(name: str) -> str:
        # A spreadsheet's guard against formulas may still stand before a name.
        for spelling in (name, name.removeprefix("'")):
            found = alike.get(key(spelling), [])
            if spelling in found or len(found) == 1:
                return spelling if spelling in found else found[0]
        return name

    return image_named


def _one_for_each_file(rows: Sequence[Correction]) -> tuple[dict[str, Correction], list[str]]:
    """Leaving a file out wins, and then its first new class. Also lists files that have two."""
    # Of several rows that exclude a file, one that doubts its label is remembered.
    excluding = (row for row in rows if row.action == EXCLUDE)
    chosen = {row.file: row for row in sorted(excluding, key=lambda row: bool(row.suggested))}
    disputed = []
    for row in (row for row in rows if row.action == RELABEL):
        first = chosen.setdefault(row.file, row)
        if first.action == RELABEL and first.suggested != row.suggested:
            disputed.append(f"{row.file}: {first.suggested!r} and {row.suggested!r}")
    return chosen, disputed


def _corrections(
    path: str, titles: Sequence[str], class_names: Sequence[str] | None
) -> list[Correction]:
    """`titles` may head the new labels. Without `class_names`, any change leaves a file out."""

    def names_files(cells: list[str]) -> bool:
        return sheets.has_title(cells, _FILES)

    def names_changes_too(cells: list[str]) -> bool:
        return names_files(cells) and sheets.has_title(cells, ("action", *titles))

    sheet = sheets.read_sheet(Path(path).expanduser(), [names_changes_too, names_files])
    if not sheet or (column := sheet.find(_FILES)) is None:
        raise UserError(
            f"{path} has no column named 'file'.\nUse the CSV that `omada audit` writes."
        )
    action, label = sheet.find(["action"]), sheet.find(titles)
    labels = [""] * len(sheet.rows) if label is None else sheet.column(label)
    if action is not None:
        actions = sheet.column(action)
    elif label is None or class_names is None:
        actions = [EXCLUDE] * len(labels)
    else:
        actions = [RELABEL if cell else KEEP for cell in labels]
    numbers = class_numbers(labels, class_names or ()).tolist()
    scores = [""] * len(labels) if (at := sheet.find(["score"])) is None else sheet.column(at)
    rows = []
    for row, name in enumerate(sheet.column(column)):
        if (word := actions[row].lower() or KEEP) not in (KEEP, EXCLUDE, RELABEL):
            raise unknown_choice(f"action ({sheet.line(row)})", word, (KEEP, EXCLUDE, RELABEL))
        if word == RELABEL and class_names is None:
            word = EXCLUDE
        elif word == RELABEL and numbers[row] < 0:
            raise unknown_choice(f"class ({sheet.line(row)})", labels[row], class_names or ())
        suggested = class_names[numbers[row]] if class_names and numbers[row] >= 0 else labels[row]
        score = number_in(scores[row]) if suggested and is_number(scores[row]) else None
        rows.append(Correction(name, word, suggested, score=score))
    return rows


def _changed(part: Part, names: Sequence[str], changes: dict[str, int]) -> Part:
    labels, soft = part.labels.copy(), None if part.soft_labels is None else part.soft_labels.copy()
    for row, name in enumerate(names):
        if name in changes:
            labels[row] = changes[name]
            if soft is not None:
                soft[row] = np.arange(soft.shape[1]) == changes[name]
    whole = dataclasses.replace(part, labels=labels, names=names, soft_labels=soft)
    return whole if (labels >= 0).all() else whole.take(np.flatnonzero(labels >= 0))


def _without_emptied_classes(before: Source, after: Source) -> Source:
    def used(source: Source) -> np.ndarray:
        return np.any(
            [part.mass(len(source.class_names)) for part in source.parts.values()], axis=0
        )

    kept = used(after) | ~used(before)
    parts = {
        split: dataclasses.replace(
            part,
            labels=(np.cumsum(kept) - 1)[part.labels].astype(np.int32),
            soft_labels=None if part.soft_labels is None else part.soft_labels[:, kept],
        )
        for split, part in after.parts.items()
    }
    names = tuple(name for name, stays in zip(after.class_names, kept, strict=True) if stays)
    return dataclasses.replace(after, parts=parts, class_names=names)
