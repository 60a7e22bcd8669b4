"""Each class's share of unlabelled rows, by maximum likelihood (Saerens and others, 2002)."""

import numpy as np

from omada_jax.evaluation.grouped_rows import independent_share
from omada_jax.evaluation.resampling import exact_interval

_MOST_ROUNDS, _SETTLED = 1000, 1e-7
_Z_95 = 1.96


def likeliest_shares(probabilities: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Expectation maximisation, on probabilities that are calibrated for the shares `prior`."""
    ratios, shares = probabilities / prior, prior
    for _ in range(_MOST_ROUNDS):
        before, shares = shares, shares * (1 / (ratios @ shares) @ ratios) / len(ratios)
        if np.abs(shares - before).max() < _SETTLED:
            break
    return shares


def share_intervals(
    shares: np.ndarray, rows: int, held_out: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """95% intervals [classes, 2], for shares that were estimated from so many rows.

    Chance chose the rows' classes, the model's mistakes on them, and its mistakes on the held-out
    rows. The first gives an exact interval. That is widened by the variance of the other two, as
    they would pass through the inverse of the confusion matrix.
    """
    members = [np.flatnonzero(labels == number) for number in range(len(shares))]
    confusion = np.eye(len(shares))
    for number, own in enumerate(members):
        confusion[number] = held_out[own].mean(axis=0) if len(own) else confusion[number]
    counted, variance = held_out @ np.linalg.pinv(confusion), np.zeros(len(shares))
    for share, own in zip(shares, members, strict=True):
        if len(own) > 1:
            worth = len(own) * independent_share(groups[own])
            variance += counted[own].var(axis=0, ddof=1) * (share / rows + share**2 / worth)
    reach = np.hypot(exact_interval(shares * rows, rows) - shares, _Z_95 * np.sqrt(variance))
    return np.clip(shares + reach * [[-1], [1]], 0, 1).T
