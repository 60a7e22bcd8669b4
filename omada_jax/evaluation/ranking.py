"""How well confidence ranks: right above wrong, and familiar above out-of-distribution."""

import math

import numpy as np

__all__ = [
    "abstention_threshold",
    "auroc",
    "fpr_at_95_tpr",
    "ideal_risk_curve",
    "risk_curve",
]


def risk_curve(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """The error rate among the k most confident rows, for k from 1 to n.

    Rows of equal confidence share their errors, so the order of the data does not matter.
    """
    _, kept, errors = thresholds(confidence, correct)
    counts = np.arange(1, len(confidence) + 1)
    return np.interp(counts, np.r_[0, kept], np.r_[0, errors]) / counts


def ideal_risk_curve(correct: np.ndarray) -> np.ndarray:
    """The risk curve if every right answer ranked above every wrong one."""
    return np.cumsum(np.sort(1 - correct)) / np.arange(1, len(correct) + 1)


def abstention_threshold(
    confidence: np.ndarray, correct: np.ndarray, target_error: float
) -> float | None:
    """The threshold that keeps the most rows with an error rate within the target, if any.

    Rows at or above it are kept, and it is 0 if all are. New rows exceed the target about half the
    time: `omada_jax.calibrate` gives a threshold that keeps it.
    """
    values, kept, errors = thresholds(confidence, correct)
    # Fewer rows than this could not show even one error at the target rate.
    enough = kept >= min(1 / target_error, len(confidence))
    meets = np.flatnonzero(enough & (errors <= target_error * kept + 1e-9))
    return short_threshold(values, meets[-1]) if len(meets) else None


def short_threshold(values: np.ndarray, last_kept: int) -> float:
    """One that parts distinct, falling `values` after that one, in as few decimals as it takes."""
    if last_kept == len(values) - 1:
        return 0.0
    lowest_kept, highest_refused = values[last_kept : last_kept + 2]
    shortened = (math.floor(lowest_kept * 10**digits) / 10**digits for digits in range(2, 16))
    return next((t for t in shortened if highest_refused < t <= lowest_kept), float(lowest_kept))


def auroc(familiar: np.ndarray, foreign: np.ndarray) -> float:
    """The chance that a familiar row is more confident than a foreign one; a tie counts half."""
    ordered, queries = np.sort(foreign), np.sort(familiar)
    below = np.searchsorted(ordered, queries, "left") + np.searchsorted(ordered, queries, "right")
    return float(below.mean() / (2 * len(foreign)))


def fpr_at_95_tpr(familiar: np.ndarray, foreign: np.ndarray) -> float:
    """The share of foreign rows accepted when 95% of familiar rows, the positives, are."""
    threshold = np.sort(familiar)[-math.ceil(len(familiar) * 95 / 100)]
    return float((foreign >= threshold).mean())


def thresholds(
    confidence: np.ndarray, correct: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Distinct confidences, highest first, with the rows and the errors at or above each."""
    order = np.argsort(-confidence)
    ordered = confidence[order]
    last = np.flatnonzero(np.r_[ordered[1:] != ordered[:-1], True])
    counts = np.ones(len(order), int) if weights is None else weights[order]
    return ordered[last], np.cumsum(counts)[last], np.cumsum(counts * (1 - correct[order]))[last]
