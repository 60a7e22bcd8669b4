"""Whether a second model is right more often than the first, on the same images."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from omada_jax.evaluation.grouped_rows import group_numbers

_LEVEL = 0.05


class Paired(NamedTuple):
    """`fixed` and `broken` are the rows that only the second, and only the first, gets right."""

    fixed: np.ndarray
    broken: np.ndarray
    p_value: float
    verdict: Literal["better", "worse", "no clear difference"]


def paired(first: np.ndarray, second: np.ndarray, groups: np.ndarray | None = None) -> Paired:
    """McNemar's exact test, from whether each model is right. A group has one vote."""
    change = second.astype(int) - first
    votes = np.sign(np.bincount(group_numbers(groups, len(change)), change))
    won, decided = np.count_nonzero(votes > 0), np.count_nonzero(votes)
    p_value = float(stats.binomtest(won, decided).pvalue) if decided else 1.0
    found = Paired(
        np.flatnonzero(change > 0), np.flatnonzero(change < 0), p_value, "no clear difference"
    )
    # A few large groups may outweigh the votes of many small ones.
    if p_value >= _LEVEL or votes.sum() * change.sum() <= 0:
        return found
    return found._replace(verdict="better" if change.sum() > 0 else "worse")
