"""Nearest neighbours among points of unit length: exact for a few thousand, and then by cells."""

from collections.abc import Iterator

import numpy as np

_CELL, _ROWS_AT_ONCE = 512, 2048


class Cells:
    """Points, each in the cell of the nearest among a sample of them."""

    def __init__(self, points: np.ndarray, probes: int):
        count = len(points) // _CELL if len(points) > 4 * _CELL * probes else 1
        self._points, self._probes = points, min(probes, count)
        self._centres = points[np.random.default_rng(0).permutation(len(points))[:count]]
        self._cell = self._closest(points, 1)[:, 0]

    def nearest(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For query i, the nearest points but i, or -1, and 1 − their correlations."""
        others, gaps = np.full((len(queries), count), -1), np.full((len(queries), count), np.inf)
        for rows, members in self._blocks(queries):
            products = queries[rows] @ self._points[members].T
            place = np.minimum(np.searchsorted(members, rows), len(members) - 1)
            own = np.flatnonzero(members[place] == rows)
            products[own, place[own]] = -np.inf
            top = _largest(products, count)
            both = np.hstack([gaps[rows], 1 - np.take_along_axis(products, top, 1)])
            kept = np.argsort(both, axis=1, kind="stable")[:, :count]
            others[rows] = np.take_along_axis(np.hstack([others[rows], members[top]]), kept, 1)
            gaps[rows] = np.take_along_axis(both, kept, 1)
        return others, gaps

    def _closest(self, queries: np.ndarray, count: int) -> np.ndarray:
        parts = np.array_split(queries, -(-len(queries) // _ROWS_AT_ONCE))
        return np.concatenate([_largest(part @ self._centres.T, count) for part in parts])

    def _blocks(self, queries: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        probed = self._closest(queries, self._probes)
        for cell in range(len(self._centres)):
            rows, members = np.nonzero(probed == cell)[0], np.flatnonzero(self._cell == cell)
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                for first in range(0, len(members), 2 * _ROWS_AT_ONCE):
                    yield rows[start:][:_ROWS_AT_ONCE], members[first:][: 2 * _ROWS_AT_ONCE]


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's largest values. For a few, this is faster than partitioning."""
    rows, found, values = np.arange(len(values)), [], values.copy() if count > 1 else values
    for _ in range(min(count, values.shape[1]) - 1):
        found.append(values.argmax(axis=1))
        values[rows, found[-1]] = -np.inf
    return np.stack([*found, values.argmax(axis=1)], axis=1)
