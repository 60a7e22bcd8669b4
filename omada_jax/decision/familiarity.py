"""How familiar an image is: 1 ÷ (1 + its squared distance from the nearest training images)."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from omada_jax.decision import bounds

FILE = "familiarity.npz"
MOST_POINTS = 4096
# The distance is the mean over the nearest in each of this many parts, so no one point decides it.
_PARTS = 5
_ROWS_AT_ONCE = 1024
# The share of its own kind that a model turns away: on average, and at worst with few images.
_TURNED_AWAY, _AT_WORST, _RISK = 0.0125, 0.03, 0.02
# Added to the variance in each direction of standardised statistics, before they are whitened.
_SHRINKAGE = 1.0


@dataclasses.dataclass(frozen=True, eq=False)
class Reference:
    """Descriptors of training images, as points in the space where distance is measured.

    Attributes:
      groups: The sizes of a backbone's groups of features, each of which gets unit length.
      centre, whitening: What takes pixel statistics into that space, if there are no groups.
      seen: The hashes of all the images that trained the model.
    """

    groups: np.ndarray
    centre: np.ndarray
    whitening: np.ndarray
    points: np.ndarray
    seen: np.ndarray

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Reference":
        return cls(**{field.name: arrays[field.name] for field in dataclasses.fields(cls)})

    def score(self, described: np.ndarray) -> np.ndarray:
        starts = range(0, len(described), _ROWS_AT_ONCE)
        parts = [self.traced(described[start : start + _ROWS_AT_ONCE], np) for start in starts]
        return np.concatenate(parts).astype(np.float64)

    def traced(self, described: Any, xp: Any) -> Any:
        """As `score`, where `xp` is NumPy or `jax.numpy`."""
        return _familiarity(self._distances(self._placed(described, xp), xp))

    def extended(self, described: np.ndarray) -> tuple["Reference", np.ndarray]:
        """With a sample of these images too, and the score of each without itself."""
        rng = np.random.default_rng(0)
        old = rng.permutation(len(self.points))[
            : max(MOST_POINTS // 2, MOST_POINTS - len(described))
        ]
        new = rng.permutation(len(described))[: MOST_POINTS - len(old)]
        added = self._placed(described[new], np).astype(np.float16)
        larger = dataclasses.replace(self, points=np.concatenate([added, self.points[old]]))
        place, scores = np.full(len(described), -1), []
        place[new] = np.arange(len(new))
        for start in range(0, len(described), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            distances = larger._distances(larger._placed(described[rows], np), np)
            distances[place[rows, None] == np.arange(distances.shape[1])] = np.inf
            scores.append(_familiarity(distances))
        return larger, np.concatenate(scores).astype(np.float64)

    @functools.cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The points, in a number that divides into parts, and their squared lengths."""
        count = len(self.points)
        points = self.points[: count - count % _parts(count)].astype(np.float32)
        return points.T, np.einsum("nd,nd->n", points, points)

    def _placed(self, described: Any, xp: Any) -> Any:
        if not len(self.groups):
            return (described - self.centre) @ self.whitening
        parts = xp.split(described, np.cumsum(self.groups)[:-1], axis=1)
        lengths = [len(parts) * (part * part).sum(axis=1, keepdims=True) + 1e-12 for part in parts]
        return xp.concatenate([p / xp.sqrt(n) for p, n in zip(parts, lengths, strict=True)], axis=1)

    def _distances(self, placed: Any, xp: Any) -> Any:
        columns, lengths = self._columns
        own = (placed * placed).sum(axis=1, keepdims=True)
        return xp.maximum(own + lengths - 2 * (placed @ columns), 0)


def _parts(points: int) -> int:
    return max(1, min(_PARTS, points // 2))


def _familiarity(distances: Any) -> Any:
    rows, points = distances.shape
    parts = distances.reshape(rows, _parts(points), points // _parts(points))
    return 1 / (1 + parts.min(axis=2).mean(axis=1))


def fit(
    described: np.ndarray, groups: Sequence[int], seen: np.ndarray | None = None
) -> tuple[Reference, np.ndarray]:
    """From the descriptors of distinct images. Also gives the score of each without itself."""
    centre, whitening = np.zeros(0, np.float32), np.zeros((0, 0), np.float32)
    if not groups:
        centre, deviations = described.mean(axis=0), described.std(axis=0, dtype=np.float64)
        deviations = np.maximum(deviations, 0.1 * np.median(deviations) + 1e-3)
        standard = (described - centre) / deviations
        variances, directions = np.linalg.eigh(standard.T @ standard / len(standard))
        scales = deviations[:, None] * np.sqrt((variances + _SHRINKAGE) * len(variances))
        whitening = (directions / scales).astype(np.float32)
    none = np.zeros((0, described.shape[1]), np.float16)
    seen = np.zeros(0, np.uint64) if seen is None else np.unique(seen)
    return Reference(np.array(groups, np.int64), centre, whitening, none, seen).extended(described)


def familiar_from(usual: np.ndarray) -> float:
    """The threshold, given the scores of images of the model's own kind."""
    floors = (
        bounds.floor_on_average(usual, _TURNED_AWAY),
        bounds.floor_at_risk(usual, _AT_WORST, _RISK),
    )
    if None in floors:  # Too few to place it among them, so it goes a little below them all.
        return float(usual.min() * (usual.min() / np.median(usual)) ** 0.25)
    return min(floor for floor in floors if floor is not None)
