"""How much rows count when some of them show one object, and so tend to fail together."""

import numpy as np


def group_numbers(groups: np.ndarray | None, rows: int) -> np.ndarray:
    """From 0 upwards. Without `groups`, each row is its own."""
    return np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]


def count_groups(groups: np.ndarray | None, rows: int) -> int:
    return rows if groups is None else len(np.unique(groups))


def independent_share(groups: np.ndarray | None) -> float:
    """The least that rows are worth, which is when those of a group always agree (Kish)."""
    if groups is None or not len(groups):
        return 1.0
    sizes = np.unique(groups, return_counts=True)[1]
    return len(groups) / float(sizes @ sizes)


def effective_rows(values: np.ndarray, groups: np.ndarray | None) -> float:
    """How many independent rows would give the mean of `values` as precisely.

    The variance of the mean is estimated from the groups' totals, as in a cluster survey.
    """
    count = count_groups(groups, rows := len(values))
    if count in (1, rows) or values.min() == values.max():
        return count
    totals = np.bincount(group_numbers(groups, rows), values - values.mean())
    variance = totals @ totals / rows**2 * count / (count - 1)
    return float(
        np.clip(values.var() / max(variance, 1e-300), rows * independent_share(groups), rows)
    )


def weighings(values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """[ways, rows]: what each row counts for in a bound on the mean of `values`.

    In the first way a group's rows share one count. That is a bound for a typical object, and
    large groups may be harder than small ones. So where sizes differ the bound must also hold in a
    second way, for a typical row, with all rows counting alike.
    """
    numbers = group_numbers(groups, len(values))
    shares = 1 / np.bincount(numbers)[numbers]
    if not len(values) or shares.min() == shares.max():
        return shares[None]
    return np.stack([shares, np.full(len(values), effective_rows(values, groups) / len(values))])
