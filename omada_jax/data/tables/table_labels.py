"""The labels of a table: a column of classes, raters' votes, or a column for each class."""

import collections
import logging
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.labels import kept_labels
from omada_jax.data.source import Label, Problem
from omada_jax.data.tables.sheets import Sheet
from omada_jax.errors import UserError
from omada_jax.settings import DataSettings
from omada_jax.storage.cells import is_number, number_in, word_of

LABEL_TITLES = ("label", "class", "classname", "labelname", "category", "target")
_OF_A_CLASS = re.compile(r"(probability|probs?|p|votes?|counts?)[_ .:](.+)", re.I | re.S)
_RATER = re.compile(r"(rater|annotator|reader|labell?er|label)[\W_]?\d+", re.I)
# What R, pandas and spreadsheets write in place of a missing value.
_MISSING = re.compile(r"|NA|N/A|n/a|NaN|nan|NULL|#N/A|#[A-Z/0]+[!?]")
_ROUNDING = 0.05
# Columns that never hold a label: pandas' index, and what Label Studio adds to an export.
_BOOKKEEPING = {
    *("", "unnamed0", "index", "id", "fold", "annotationid", "annotator", "agreement"),
    *("createdat", "updatedat", "leadtime"),
}
_BETWEEN_TAGS = re.compile(r"""[\s,;|+/&\[\]{}"']+""")
_WITHOUT_LABELS = (
    "Label them, unless that is meant. A run on photos may still learn from their images."
)
_logger = logging.getLogger(__name__)


class Labels(NamedTuple):
    """None for a row that has no label. With `has_pool`, those rows show ordinary images."""

    rows: list[Label | None]
    problems: tuple[Problem, ...] = ()
    origins: list[LabelOrigin] | None = None
    has_pool: bool = True


def read_labels(sheet: Sheet, config: DataSettings, taken: set[int | None]) -> Labels:
    """`taken` are the columns that have another role."""
    free = [n for n in range(len(sheet.titles)) if n not in taken]
    if config.label_column:
        titles = config.label_column
        several = [titles] if titles in sheet.titles else titles.split(",")
        chosen = [sheet.named("data.label_column", title.strip()) for title in several]
        is_one = len(chosen) == 1
        return _classes(sheet, chosen[0], config) if is_one else _votes(sheet, chosen, config)
    if not sheet.has_header:
        return _classes(sheet, _only_other(sheet, free), config)

    label = sheet.find([*LABEL_TITLES, "choice"] if _is_from_studio(sheet) else LABEL_TITLES)
    prefixed = {n: m for n in free if (m := _OF_A_CLASS.fullmatch(sheet.titles[n]))}
    raters = [n for n in free if _RATER.fullmatch(sheet.titles[n])]
    if label is not None and not (config.soft_labels and (prefixed or len(raters) > 1)):
        return _classes(sheet, label, config)
    if prefixed:
        counted = config.soft_labels or all(m[1][0].lower() in "vc" for m in prefixed.values())
        return _shares(sheet, {n: match[2] for n, match in prefixed.items()}, counted)
    if len(raters) > 1 and (
        config.soft_labels or not sheet.titles[raters[0]].lower().startswith("label")
    ):
        return _votes(sheet, raters, config)
    others = [n for n in free if word_of(sheet.titles[n]) not in _BOOKKEEPING]
    # A caption or a size differs from row to row, and classes repeat.
    if len(others) == 1 and 2 * len(set(sheet.column(others[0]))) <= len(sheet.rows):
        _logger.info("The labels of %s are its column %r.", sheet.path, sheet.titles[others[0]])
        return _classes(sheet, others[0], config)
    numeric = [n for n in free if sheet.titles[n] and all(map(is_number, sheet.column(n)))]
    if len(numeric) > 1 and (config.soft_labels or _are_fractions(sheet, numeric)):
        return _shares(sheet, {n: sheet.titles[n] for n in numeric}, config.soft_labels)
    raise UserError(
        f"{sheet.path} has no column that is known to hold the labels, among: "
        f"{', '.join(map(repr, sheet.titles))}.\nName it in data.label_column, or call it 'label'. "
        "For a column of votes for each class, set data.soft_labels=true."
    )


def _only_other(sheet: Sheet, free: list[int]) -> int:
    used = [n for n in free if any(sheet.column(n))]
    # Four numbers beside a name are a box around the object.
    if len(used) == 5 and len(words := [n for n in used if not is_number(sheet.column(n)[0])]) == 1:
        used = words
    if len(used) != 1:
        line, cells = max(sheet.rows, key=lambda row: len(row[1]))
        raise UserError(
            f"{sheet.path} has no header, and line {line} has {len(cells)} cells: {cells}.\n"
            "Give the labels' column by number, as in data.label_column=2, or add a header. "
            "If labels hold spaces, part the columns by commas."
        )
    return used[0]


def _is_from_studio(sheet: Sheet) -> bool:
    return "annotation_id" in sheet.titles and "lead_time" in sheet.titles


def _class_name(cell: str) -> str:
    # pandas writes whole numbers as 3.0 once a column has had a gap.
    number = re.fullmatch(r"(-?\d+)(\.0+)?", cell)
    return unicodedata.normalize("NFKC", number[1]) if number else cell


def _classes(sheet: Sheet, column: int, config: DataSettings) -> Labels:
    names, kept = list(map(_class_name, sheet.column(column))), kept_labels(config.keep_labels)
    none = {""}
    found = set(names) - none
    if missing := set(filter(_MISSING.fullmatch, found - kept)):
        name = names[row := min(map(names.index, missing))]
        raise UserError(
            f"{sheet.line(row)} has no label, only {name!r}.\nFill it in, or empty the cell. If it "
            f"is a class, set data.keep_labels={name}."
        )
    problems = _multi_label(found)
    values = sorted(map(number_in, found)) if all(map(is_number, found)) else []
    if values and values[0] < 0:
        negative = {name for name in found if number_in(name) < 0}
        none |= negative - kept if len(negative) == 1 and values != [-1, 1] else set()
    elif values and values[-1] <= 1 and any(0 < value < 1 for value in values):
        if config.soft_labels:
            return _shares(sheet, {column: "1"}, counted=False)
        summary = f"The labels look like probabilities, and are taken as {len(found):,} classes."
        remedy = (
            "For soft labels of two classes, set data.soft_labels=true, or call the column "
            "prob_CLASS. For more, give each class such a column."
        )
        problems = [Problem("warning", "fractions", summary, remedy)]
    if lines := [sheet.line(row) for row, name in enumerate(names) if name in none]:
        mark = max(none)
        has = f"the label {mark}, which means none" if mark else "no label"
        summary = f"{len(lines):,} rows have {has}, and are left out:"
        remedy = f"If it is a class, set data.keep_labels={mark}." if mark else _WITHOUT_LABELS
        problems.append(Problem("warning", "unlabelled", summary, remedy, lines))
    return Labels([None if name in none else name for name in names], tuple(problems))


def _multi_label(classes: set[str]) -> list[Problem]:
    """Classes that are lists, or are made of other classes, or of fewer words than they number."""
    tags = {name: set(_BETWEEN_TAGS.split(name)) - {""} for name in classes}
    alone = {tag for own in tags.values() if len(own) == 1 for tag in own}
    are_mixed = len(set().union(*tags.values())) < len(classes) and (
        len(set(map(len, tags.values()))) > 1
    )

    def is_several(name: str) -> bool:
        parted = ({piece.strip() for piece in name.split(mark)} for mark in ",;|+/&:#_-")
        is_list = bool(re.search(r"""\[["'].*["'], *["'].*["']\]""", name))
        is_joined = any(len(pieces) > 1 and pieces <= classes for pieces in parted)
        return is_list or is_joined or (len(tags[name]) > 1 and (are_mixed or tags[name] <= alone))

    if not (several := sorted(filter(is_several, classes))):
        return []
    summary = (
        "These labels look like several tags in one cell, which is multi-label data. An image here "
        f"has one class, so each combination counts as a class, {len(classes):,} in all:"
    )
    remedy = "Keep one tag for each image, or train a model for each tag."
    return [Problem("warning", "multi_label", summary, remedy, list(map(repr, several)))]


def _votes(sheet: Sheet, columns: list[int], config: DataSettings) -> Labels:
    rows: list[Label | None] = []
    kept = kept_labels(config.keep_labels)
    for row, cells in enumerate(zip(*map(sheet.column, columns), strict=True)):
        given = [
            _class_name(cell)
            for cell in cells
            if cell in kept or not (_MISSING.fullmatch(cell) or cell == "-1")
        ]
        if not given:
            raise UserError(f"{sheet.line(row)} has no label.\nFill it in, or remove the row.")
        rows.append(collections.Counter(given))
    return Labels(rows)


def _are_fractions(sheet: Sheet, columns: list[int]) -> bool:
    return all(0 <= number_in(cell) <= 1 for n in columns for cell in set(sheet.column(n)))


def _shares(sheet: Sheet, names: dict[int, str], counted: bool) -> Labels:
    """Unless they are `counted` votes, each row's shares must add up to one."""
    values = np.empty((len(sheet.rows), len(names)))
    for place, column in enumerate(names):
        for row, cell in enumerate(sheet.column(column)):
            if not (is_number(cell or "0") and 0 <= number_in(cell or "0") < np.inf):
                raise UserError(
                    f"{sheet.line(row)} has {cell!r} under {sheet.titles[column]!r}.\n"
                    "Give a share or a count of votes there."
                )
            values[row, place] = number_in(cell) if cell else np.nan if len(names) == 1 else 0
    classes = list(names.values())
    if len(classes) == 1:
        values, counted = np.hstack([np.abs(1 - values), values]), False
        classes.insert(0, "0" if classes[0] == "1" else f"not {classes[0]}")
    if len(set(classes)) < len(classes):
        raise UserError(f"{sheet.path} has two columns for one class.\nRemove one.")
    sums = values.sum(axis=1)
    for row in np.flatnonzero((sums != 0) & ~(np.abs(sums - 1) <= _ROUNDING))[: not counted]:
        if set(values[row]) <= {0, 1}:
            raise UserError(
                f"{sheet.line(row)} marks {sums[row]:.0f} classes. That is multi-label data, and "
                "an image here has one class.\nKeep one, or for votes set data.soft_labels=true."
            )
        raise UserError(
            f"{sheet.line(row)} has labels that add up to {sums[row]:.3g}, not 1."
            "\nGive shares from 0 to 1, or if they are votes set data.soft_labels=true."
        )
    rows: list[Label | None] = [
        dict(zip(classes, row, strict=True)) if any(row) else None for row in values.tolist()
    ]
    lines = [sheet.line(row) for row in np.flatnonzero(sums == 0).tolist()]
    summary = f"{len(lines):,} rows mark no class, and are left out:"
    note = Problem("warning", "unlabelled", summary, "If that is a class, give it a column.", lines)
    return Labels(rows, (note,) if lines else (), has_pool=False)
