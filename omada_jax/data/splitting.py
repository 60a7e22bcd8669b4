"""Stratified, repeatable choices of rows."""

import numpy as np


def hold_out(
    labels: np.ndarray, count: int, rng: np.random.Generator, avoid: np.ndarray
) -> np.ndarray:
    """A mask of up to `count` rows, in proportion to the classes, that leaves each class a row.

    Within a class, the rows marked in `avoid` are the last to be taken.
    """
    order, is_last = _interleave(labels, rng, avoid)
    return _mask(order[~is_last[order]][:count], len(labels))


def subsample(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A mask of up to `count` rows, in proportion to the classes, within any larger sample."""
    order, _ = _interleave(labels, rng, np.zeros(len(labels), bool))
    return _mask(order[:count], len(labels))


def _interleave(
    labels: np.ndarray, rng: np.random.Generator, avoid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows whose every prefix is stratified, and each class's last row in it."""
    draws = rng.random(len(labels))
    by_class = np.lexsort((draws, avoid, labels))
    sizes = np.bincount(labels)
    rank = np.empty(len(labels), np.int64)
    rank[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    # Sainte-Laguë apportionment, except that every class is served once before any twice.
    turn = np.where(rank == 0, 0, (rank + 0.5) / sizes[labels])
    return np.lexsort((draws, turn)), rank == sizes[labels] - 1


def _mask(rows: np.ndarray, length: int) -> np.ndarray:
    mask = np.zeros(length, bool)
    mask[rows] = True
    return mask
