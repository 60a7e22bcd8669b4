"""Predictions from arguments that declare their kind, and the names and order of their classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.errors import UserError
from omada_jax.errors import listed as listed
from omada_jax.evaluation.checks import RowNamer, row_number
from omada_jax.evaluation.predictions import Predictions
from omada_jax.storage.cells import class_numbers


def declared(
    prefix: str,
    logits: ArrayLike | None,
    probs: ArrayLike | None,
    labels: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
    soft_labels: ArrayLike | None = None,
) -> Predictions:
    """`prefix` is that of the arguments' names. With `class_names`, labels may be names."""
    if (logits is None) == (probs is None):
        raise UserError(f"Give exactly one of {prefix}logits and {prefix}probs.")
    try:
        if class_names is not None and labels is not None:
            labels = _numbers_or_names(labels, class_names)
        scores: Any = logits if probs is None else probs
        if labels is not None and is_one_column(scores) and np.shape(labels)[:1] == (len(scores),):
            scores = two_columns(scores, are_probs=probs is not None)
        build = Predictions if probs is None else Predictions.from_probs
        made = build(scores, labels, soft_labels=soft_labels)
        names_of_classes(class_names, made.classes)
    except UserError as error:
        raise UserError(f"In the {prefix[:-1]} data: {error}" if prefix else str(error)) from None
    return made


def is_one_column(scores: Any) -> bool:
    try:
        return (
            np.ndim(scores) > 0
            and np.shape(scores)[1:] in ((), (1,))
            and np.asarray(scores).dtype.kind in "biuf"
        )
    except ValueError:  # Rows of unequal length, which are refused later.
        return False


def two_columns(scores: Any, are_probs: bool) -> np.ndarray:
    """From the scores of the second of two classes."""
    second = np.asarray(scores, np.float64).reshape(-1)
    if are_probs:
        return np.column_stack([1 - second, second])
    return np.column_stack([np.minimum(-second, 0), np.minimum(second, 0)])


def with_every_class(scores: Any, are_probs: bool, classes: int) -> Any:
    """For scores without labels, where a flat list could be one row as well as one column."""
    if not is_one_column(scores):
        return scores
    if classes == 2 and np.shape(scores) != (2,):
        return two_columns(scores, are_probs)
    column = ", or (2, 1) for the second class's score in two rows" * (classes == 2)
    raise UserError(
        f"The scores have shape {np.shape(scores)}, and there are {classes} classes. Give them as "
        f"[rows, classes]: the shape (1, {classes}) for a single row, as in scores[None]{column}."
    )


def names_of_classes(class_names: Sequence[str] | None, classes: int) -> list[str]:
    """The given names, or else the classes' numbers."""
    names = [str(name) for name in (range(classes) if class_names is None else class_names)]
    if len(names) != classes:
        raise UserError(f"There are {len(names)} class_names for {classes} classes. Give one each.")
    return names


def numbered(
    labels: Sequence[str], names: Sequence[str], where: RowNamer = row_number, hint: str = ""
) -> np.ndarray:
    numbers = class_numbers(labels, names)
    if len(unknown := np.flatnonzero(numbers < 0)):
        row = int(unknown[0])
        extent = f"; {len(unknown):,} rows are affected" if len(unknown) > 1 else ""
        raise UserError(
            f"Label {labels[row]!r} in {where(row)} is not one of the {len(names)} "
            f"classes{extent}. Use one of: {listed(names)}.{hint}"
        )
    return numbers


def order_of_classes(
    wanted: Sequence[str], classes: int, given: Sequence[str] | None
) -> slice | np.ndarray:
    """The columns that hold the `wanted` classes. Where either side has no names, places count."""
    places = names_of_classes(None, len(wanted))
    names = None if given is None else names_of_classes(given, classes)
    if classes == len(wanted):
        if names is None or names == list(wanted):
            return slice(None)
        if sorted(found := class_numbers(names, wanted)) == list(range(classes)):
            return np.argsort(found)
        # A lone column of scores names only the second of its two classes.
        is_lone = (
            classes == 2 and names[1] == wanted[1] and f"not {names[1]}" in (names[0], wanted[0])
        )
        if list(wanted) == places or is_lone:
            return slice(None)
    raise UserError(
        f"These scores are for {classes} classes{f' ({listed(names)})' if names else ''}, and the "
        f"decision is for {len(wanted)} ({listed(wanted)}). Both must come from the same model."
    )


def _numbers_or_names(labels: ArrayLike, class_names: Sequence[str]) -> ArrayLike:
    """Numbers are places, unless the names are themselves numbers and the labels are among them."""
    values, names = np.asarray(labels), np.asarray(class_names)
    are_names = names.dtype.kind in "iu" and values.ndim == 1 and np.isin(values, names).all()
    if values.dtype.kind not in "SUO" and not are_names:
        return values
    return numbered(values.astype(str).ravel().tolist(), names.astype(str).tolist())
