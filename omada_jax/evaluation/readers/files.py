"""Predictions from an .npz or a CSV, checked and with their classes in one order."""

import collections
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.errors import UserError
from omada_jax.evaluation.checks import RowNamer, row_number
from omada_jax.evaluation.declared import (
    is_one_column,
    listed,
    names_of_classes,
    numbered,
    two_columns,
    with_every_class,
)
from omada_jax.evaluation.predictions import Predictions
from omada_jax.evaluation.readers.columns import Kind
from omada_jax.evaluation.readers.csv_file import read_table
from omada_jax.evaluation.readers.score_columns import (
    class_columns,
    refuse_ranks,
    two_classes,
    warn_if_sorted,
)
from omada_jax.storage.cells import class_numbers
from omada_jax.storage.users_files import open_npz, require_file

__all__ = ["PredictionFile", "read_predictions"]

_logger = logging.getLogger(__name__)
_EXAMPLE = "np.savez(FILE, labels=labels, logits=logits), or with probs= for probabilities"


class PredictionFile(NamedTuple):
    """A file's predictions, and the names of its classes and rows if it has them."""

    predictions: Predictions
    class_names: list[str] | None
    row_names: list[str] | None


class _Contents(NamedTuple):
    kind: Kind
    scores: np.ndarray
    labels: np.ndarray | list[str] | None
    class_names: list[str] | None
    row_names: list[str] | None = None
    where: RowNamer = row_number
    soft_labels: np.ndarray | None = None
    groups: ArrayLike | None = None


def read_predictions(
    path: str | Path,
    *,
    kind: Kind | None = None,
    label_column: str | None = None,
    labelled: bool = True,
    class_order: Sequence[str] | None = None,
    classes: int | None = None,
    group_column: str | None = None,
) -> PredictionFile:
    """Reads a file. If it names its classes, they are put in `class_order`.

    `classes` is the number that a file without labels must have. In an .npz, `group_column` names
    an array, which is `groups` by default.
    """
    path = Path(path)
    try:
        if path.is_dir():
            raise UserError("It is a folder. Name a file, such as a run's predictions/test.npz.")
        require_file(path)
        if path.suffix.lower() in (".npz", ".npy"):
            return _checked(_read_npz(path, kind, labelled, classes, group_column), class_order)
        return _checked(_read_csv(path, kind, label_column, labelled, group_column), class_order)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _read_csv(
    path: Path,
    kind: Kind | None,
    label_column: str | None,
    labelled: bool,
    group_column: str | None,
) -> _Contents:
    table = read_table(path, kind, label_column, labelled, group_column)
    columns, scores, names = table.columns, table.scores, table.columns.class_names
    refuse_ranks(columns, scores)
    if len(names) == 1:
        scores = two_columns(scores, columns.kind == "probs")
        names = two_classes(names[0], table.labels)
        used = [columns.titles[columns.scores[0]]]
    else:
        kept = class_columns(columns.kind, scores, names, table.labels)
        scores = scores if kept.all() else scores[:, kept]
        names = list(itertools.compress(names, kept))
        used = [columns.titles[n] for n in itertools.compress(columns.scores, kept)]
    soft = None
    if columns.soft and table.soft_labels is not None:
        order = class_numbers([name for name, _ in columns.soft], names)
        if sorted(order) != list(range(len(names))):
            raise UserError(f"It needs one soft_ column for each of its classes: {listed(names)}.")
        soft = table.soft_labels[:, np.argsort(order)]
    labels = "" if columns.label is None else f"labels from {columns.titles[columns.label]}; "
    _logger.info("%s: %s%s from %s.", path, labels, columns.kind, listed(used))
    return _Contents(
        kind=columns.kind,
        scores=scores,
        labels=table.labels or None,
        class_names=names,
        row_names=table.names or None,
        where=lambda row: f"line {table.lines[row]}",
        soft_labels=soft,
        groups=table.groups or None,
    )


def _read_npz(
    path: Path, kind: Kind | None, labelled: bool, classes: int | None, group_column: str | None
) -> _Contents:
    with open_npz(path, path.name, _EXAMPLE) as (archive, read):

        def load(name: str) -> np.ndarray:
            if name not in archive:
                raise UserError(
                    f"It has no array named {name!r}, only: {', '.join(archive) or 'none'}. "
                    f"Save it with {_EXAMPLE}."
                )
            return read(name)

        kind = kind or ("probs" if "probs" in archive and "logits" not in archive else "logits")
        scores = load(kind)
        soft = load("soft_labels") if labelled and "soft_labels" in archive else None
        labels = load("labels") if labelled and (soft is None or "labels" in archive) else None
        names = _texts(load("class_names")) if "class_names" in archive else None
        has_groups = group_column or (labelled and "groups" in archive)
        groups = load(group_column or "groups") if has_groups else None
    if classes:
        scores = with_every_class(scores, kind == "probs", classes)
    elif is_one_column(scores):
        scores = two_columns(scores, kind == "probs")
        if labels is not None and labels.dtype.kind in "if" and np.isin(labels, (-1, 1)).all():
            labels = labels > 0
    given = labels if labels is None or labels.dtype.kind not in "SU" else _texts(labels)
    return _Contents(kind, scores, given, names, soft_labels=soft, groups=groups)


def _texts(values: np.ndarray) -> list[str]:
    return [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in values.ravel().tolist()
    ]


def _checked(contents: _Contents, class_order: Sequence[str] | None) -> PredictionFile:
    build = Predictions if contents.kind == "logits" else Predictions.from_probs
    scores, labels, names = contents.scores, contents.labels, contents.class_names
    classes = scores.shape[-1] if scores.ndim else 0
    known = names_of_classes(names, classes)
    hint = "" if names else " Or add an array class_names, in the order of the scores."
    numbers = numbered(labels, known, contents.where, hint) if isinstance(labels, list) else labels
    predictions = build(scores, numbers, where=contents.where, soft_labels=contents.soft_labels)
    warn_if_sorted(scores)
    twins = [name for name, count in collections.Counter(names or ()).items() if count > 1]
    if twins:
        _logger.warning("Several classes are called %s. Give each its own name.", listed(twins))
    if names is not None and class_order is not None and names != list(class_order):
        if sorted(names) != sorted(class_order):
            raise UserError(
                f"Its classes ({listed(names)}) are not the test file's ({listed(class_order)}). "
                "Both must come from the same model."
            )
        order = class_numbers(class_order, names)
        numbers = None if predictions.labels is None else np.argsort(order)[predictions.labels]
        soft = None if predictions.soft_labels is None else predictions.soft_labels[:, order]
        predictions, names = build(scores[..., order], numbers, soft_labels=soft), list(class_order)
    return PredictionFile(predictions.grouped(contents.groups), names, contents.row_names)
