"""Checks on a user's scores and labels. Every complaint names the first row at fault."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.errors import UserError

__all__ = ["RowNamer", "checked_labels", "checked_logits", "checked_probs", "row_number"]

RowNamer = Callable[[int], str]

# Wide enough for half precision, and for probabilities printed to three decimals.
SUM_TOLERANCE = 0.01
# Past this many scores, float32 is kept as it is, and rows are worked on a block at a time.
LARGE = 1 << 22
_MOST_ROUNDING = 0.25


def row_number(row: int) -> str:
    """How an array's row is named. A text file names its lines instead."""
    return f"row {row} (counting from 0)"


def checked_logits(logits: ArrayLike, where: RowNamer = row_number) -> np.ndarray:
    """Logits [members, rows, classes]. Minus infinity stands for probability zero."""
    values = _members_rows_classes(logits, "logits")
    if not np.isfinite(values).all():
        remedy = "Check that the model has not diverged or overflowed, or remove such rows."
        _refuse(np.isnan(values).any(-1), where, "The logits hold NaN", remedy)
        _refuse(~np.isfinite(values.max(-1)), where, "The top logit is infinite", remedy)
    return values


def checked_probs(probs: ArrayLike, where: RowNamer = row_number) -> np.ndarray:
    """Probabilities [members, rows, classes], exactly as given. Rounding may have moved a sum."""
    values = _members_rows_classes(probs, "probs")
    remedy = "Check that the model has not diverged, or remove such rows."
    _refuse(np.isnan(values).any(-1), where, "The probabilities hold NaN", remedy)
    _refuse(
        ((values < 0) | (values > 1 + 1e-6)).any(-1),
        where,
        "A probability lies outside 0 to 1",
        "Declare logits and log-probabilities as logits; divide percentages by 100.",
    )
    sums = values.sum(-1, dtype=np.float64)
    off = np.abs(sums - 1) > SUM_TOLERANCE + 1e-9
    if off.any() and (off := off & ~_explained_by_rounding(values, sums)).any():
        _refuse(
            off,
            where,
            f"The probabilities sum to {sums[off][0]:.6g}, not 1,",
            "Give every class's probability, with enough decimals; declare logits as logits.",
        )
    return np.minimum(values, 1.0) if values.max() > 1 else values


def _explained_by_rounding(values: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Each value may be half a step of its last decimal out, but a zero cannot be too high."""
    sample = values[:, :: max(1, values.size // LARGE)]
    for step in (0.1, 0.01, 0.001, 0.0001):
        if np.abs(sample - step * np.rint(sample / step)).max() < 1e-7:
            roundable = np.where(sums > 1, np.count_nonzero(values, axis=-1), values.shape[-1])
            return np.abs(sums - 1) < np.minimum(roundable * step / 2, _MOST_ROUNDING) - 1e-6
    return np.zeros(sums.shape, bool)


def checked_soft_labels(soft_labels: ArrayLike, rows: int, classes: int) -> np.ndarray:
    """Shares [rows, classes] that add up to one."""
    values = _numbers(soft_labels, "soft labels", "Give each class's share.")
    if values.shape != (rows, classes):
        raise UserError(f"The soft labels have shape {values.shape}, not {(rows, classes)}.")
    sums = values.sum(-1, keepdims=True)
    bad = ~((values >= 0).all(-1) & (np.abs(sums[:, 0] - 1) <= 0.05))
    _refuse(bad, row_number, "The soft labels do not add up to 1", "Divide votes by their sum.")
    return values / sums


def checked_labels(
    labels: ArrayLike, rows: int, classes: int, where: RowNamer = row_number
) -> np.ndarray:
    """Class numbers [rows], from whole numbers, a column of them, or one-hot rows."""
    values = _numbers(labels, "labels", "Number the classes from 0, in the order of the scores.")
    if values.shape == (rows, 1):
        values = values[:, 0]
    elif values.shape == (rows, classes):
        one_hot = ((values == 0) | (values == 1)).all(-1) & (values.sum(-1) == 1)
        _refuse(
            ~one_hot,
            where,
            "The labels are not one-hot",
            "Give one class number a row, or give these as soft_labels.",
        )
        values = values.argmax(-1)
    if values.shape != (rows,):
        raise UserError(
            f"There are {rows:,} rows of {classes:,} scores, but the labels have shape "
            f"{values.shape}. Give one label a row, with scores as [rows, classes] or "
            "[members, rows, classes]."
        )
    bad = ~((values >= 0) & (values < classes) & (values == np.floor(values)))
    if bad.any():
        from_one = values.min() >= 1 and values.max() == classes
        _refuse(
            bad,
            where,
            f"Label {values[bad][0]:g} is out of range",
            f"With {classes:,} classes, labels are whole numbers from 0 to {classes - 1}."
            + (" These seem to count from 1: subtract 1." if from_one else ""),
        )
    return values.astype(np.int64)


def _numbers(given: ArrayLike, name: str, remedy: str) -> np.ndarray:
    try:
        values = np.asarray(given)
        if values.dtype.kind == "c":
            raise TypeError("they are complex")
        is_large = values.size > LARGE and values.dtype.itemsize <= 4
        return values.astype(np.float32 if is_large else np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise UserError(f"The {name} are not an array of numbers ({error}). {remedy}") from None


def _members_rows_classes(given: ArrayLike, name: str) -> np.ndarray:
    layout = "Give [rows, classes], or [members, rows, classes] for an ensemble."
    values = _numbers(given, name, layout)
    if values.size == 0:
        raise UserError(f"The {name} are empty (shape {values.shape}). {layout}")
    if values.ndim == 1 or (values.ndim in (2, 3) and values.shape[-1] == 1):
        pair = "[0, z]" if name == "logits" else "[1 - p, p]"
        raise UserError(
            f"The {name} have one value a row (shape {values.shape}), but every class needs a "
            f"column. For two classes, give {pair}."
        )
    if values.ndim not in (2, 3):
        raise UserError(f"The {name} have shape {values.shape}. {layout}")
    return values[None] if values.ndim == 2 else values


def _refuse(bad: np.ndarray | np.bool_, where: RowNamer, problem: str, remedy: str) -> None:
    """Raises if any of `bad`, which is [rows] or [members, rows], is set."""
    if not bad.any():
        return
    bad = np.atleast_2d(bad)
    member, row = np.argwhere(bad)[0]
    place = where(int(row)) + (f" of member {member}" if len(bad) > 1 else "")
    affected = int(bad.any(0).sum())
    extent = f"; {affected:,} rows are affected" if affected > 1 else ""
    raise UserError(f"{problem} in {place}{extent}. {remedy}")


def checked_groups(groups: ArrayLike, rows: int) -> np.ndarray:
    values = np.asarray(groups)
    if values.shape != (rows,):
        raise UserError(
            f"The groups have shape {values.shape}. Give one for each of {rows:,} rows."
        )
    if values.dtype.kind in "iu":
        return values
    names = values.astype(str)
    if len(missing := np.flatnonzero(np.isin(names, ("", "nan", "None", "<NA>")))):
        raise UserError(
            f"There is no group for {row_number(int(missing[0]))}. Give a row that stands alone "
            "a group of its own."
        )
    return names
