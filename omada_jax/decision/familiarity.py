"""How familiar an image is: 1 ÷ (1 + its squared distance from the nearest training images)."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from omada_jax.decision import bounds
from omada_jax.decision.top_logit import TURNED_AWAY_WITH_LOGIT, TopLogit
from omada_jax.errors import UserError

FILE = "familiarity.npz"
REMEDY = f"To make the decision anew, delete the run's {FILE} and run its command again."
MOST_POINTS = 4096
# The distance is the mean over the nearest in each of this many parts, so no one point decides it.
_PARTS = 5
_ROWS_AT_ONCE, _SAME = 1024, 1e-5
# The share of its own kind that a model turns away: on average, and at worst with few images.
_TURNED_AWAY, _AT_WORST, _RISK = 0.0125, 0.03, 0.02
# Added to the variance in each direction of standardised statistics, before they are whitened.
_SHRINKAGE = 1.0
_ARRAYS = ("groups", "centre", "whitening", "points", "seen")
_LOGIT_ARRAYS = [f"logit_{name}" for name in TopLogit._fields]


@dataclasses.dataclass(frozen=True, eq=False)
class Reference:
    """Descriptors of training images, as points in the space where distance is measured.

    Attributes:
      groups: The sizes of a backbone's groups of features, each of which gets unit length.
      centre, whitening: What takes pixel statistics into that space, if there are no groups.
      seen: The hashes of all the images that trained the model.
      objects: A number from 0 for the object of each point that was just added, or else -1. It
        serves to set the threshold, and is not stored.
      top_logit: What corrects the distance, for a model with a backbone.
    """

    groups: np.ndarray
    centre: np.ndarray
    whitening: np.ndarray
    points: np.ndarray
    seen: np.ndarray
    parts: int = _PARTS
    objects: np.ndarray | None = None
    top_logit: TopLogit | None = None

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: np.asarray(getattr(self, name)) for name in (*_ARRAYS, "parts")}
        return arrays | dict(zip(_LOGIT_ARRAYS, self.top_logit or (), strict=False))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Reference":
        values: dict[str, Any] = {name: arrays[name] for name in _ARRAYS}
        if _LOGIT_ARRAYS[0] in arrays:
            values["top_logit"] = TopLogit(*(arrays[name] for name in _LOGIT_ARRAYS))
        return cls(**values, parts=int(arrays["parts"]))

    def score(self, described: np.ndarray, logits: np.ndarray | None = None) -> np.ndarray:
        """Without `logits` [members, images, classes], it goes by the distance alone."""
        starts = range(0, len(described), _ROWS_AT_ONCE)
        parts = [self.traced(described[start : start + _ROWS_AT_ONCE], np) for start in starts]
        scores = np.concatenate(parts).astype(np.float64)
        return scores if logits is None else self.corrected(scores, logits)

    def corrected(self, scores: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """From scores by distance alone."""
        return self.top_logit.applied(scores, logits.mean(axis=0)) if self.top_logit else scores

    def with_top_logit(self, scores: np.ndarray, logits: np.ndarray) -> "Reference":
        """Fitted on held-out images. Only a backbone's logits fall for what it does not know."""
        fitted = TopLogit.fitted(scores, logits.mean(axis=0)) if len(self.groups) else None
        return dataclasses.replace(self, top_logit=fitted)

    def traced(self, described: Any, xp: Any) -> Any:
        """As `score` without logits, where `xp` is NumPy or `jax.numpy`."""
        return self._familiarity(self._distances(self._placed(described, xp), xp))

    def score_as_new(self, described: np.ndarray, objects: np.ndarray) -> np.ndarray:
        """As `score`, without the points of each image's own object, which a new object lacks."""
        assert self.objects is not None
        scores = []
        for start in range(0, len(described), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            distances = self._distances(self._placed(described[part], np), np)
            is_own = objects[part, None] == self.objects[: distances.shape[1]]
            # An object that fills a part is as far from it as from the farthest point.
            farthest = distances.max(axis=1, keepdims=True)
            scores.append(self._familiarity(np.where(is_own, farthest, distances)))
        return np.concatenate(scores).astype(np.float64)

    def extended(
        self,
        described: np.ndarray,
        rows: np.ndarray | None = None,
        objects: np.ndarray | None = None,
    ) -> tuple["Reference", np.ndarray]:
        """With a sample of these images or `rows` added, and each one's `score_as_new`.

        `objects` has a number from 0 for each image. Without it, each image is its own object.
        """
        rows = np.arange(len(described)) if rows is None else rows
        objects = np.arange(len(described)) if objects is None else objects
        # An image that was added before would be its own nearest neighbour.
        old = np.flatnonzero(~self._stand_for(described, rows))
        if len(old) > (room := max(MOST_POINTS // 2, MOST_POINTS - len(rows))):
            old = np.random.default_rng(0).permutation(old)[:room]
        new = np.random.default_rng(0).permutation(len(rows))[: MOST_POINTS - len(old)]
        added = self._placed(described[rows[new]], np).astype(np.float16)
        larger = dataclasses.replace(
            self,
            points=np.concatenate([added, self.points[old]]),
            objects=np.concatenate([objects[rows[new]], np.full(len(old), -1)]),
        )
        parts = np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))
        return larger, np.concatenate(
            [larger.score_as_new(described[p], objects[p]) for p in parts]
        )

    def _stand_for(self, described: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Which points are these very images, to within rounding."""
        whole, found = dataclasses.replace(self, parts=1), np.zeros(len(self.points), bool)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            placed = whole._placed(described[rows[start : start + _ROWS_AT_ONCE]], np)
            found |= whole._distances(placed, np).min(axis=0) < _SAME * (1 + whole._columns[1])
        return found

    @property
    def _parts(self) -> int:
        return max(1, min(self.parts, len(self.points) // 2))

    @functools.cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The points, in a number that divides into parts, and their squared lengths."""
        count = len(self.points)
        points = self.points[: count - count % self._parts].astype(np.float32)
        return points.T, np.einsum("nd,nd->n", points, points)

    def _placed(self, described: Any, xp: Any) -> Any:
        if described.shape[1] != self.points.shape[1]:
            raise UserError(
                f"{FILE} was made for another model: it describes an image by "
                f"{self.points.shape[1]} numbers, and this one by {described.shape[1]}. {REMEDY}"
            )
        if not len(self.groups):
            return (described - self.centre) @ self.whitening
        parts = xp.split(described, np.cumsum(self.groups)[:-1], axis=1)
        # By means, since a sum of squares can overflow where a graph runs in half precision.
        sizes = [xp.sqrt((part * part).mean(axis=1, keepdims=True) + 1e-15) for part in parts]
        units = [
            p / size * (len(parts) * p.shape[1]) ** -0.5
            for p, size in zip(parts, sizes, strict=True)
        ]
        return xp.concatenate(units, axis=1)

    def _distances(self, placed: Any, xp: Any) -> Any:
        columns, lengths = self._columns
        own = (placed * placed).sum(axis=1, keepdims=True)
        return xp.maximum(own + lengths - 2 * (placed @ columns), 0)

    def _familiarity(self, distances: Any) -> Any:
        rows, points = distances.shape
        parts = distances.reshape(rows, self._parts, points // self._parts)
        return 1 / (1 + parts.min(axis=2).mean(axis=1))


def fit(
    described: np.ndarray,
    groups: Sequence[int],
    seen: np.ndarray | None = None,
    rows: np.ndarray | None = None,
    parts: int = _PARTS,
    objects: np.ndarray | None = None,
) -> tuple[Reference, np.ndarray]:
    """From the descriptors of distinct images. Also gives each one's score, as `extended` does."""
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
    return Reference(np.array(groups, np.int64), centre, whitening, none, seen, parts).extended(
        described, rows, objects
    )


def familiar_from(
    usual: np.ndarray, objects: np.ndarray | None = None, with_logit: bool = False
) -> float:
    """The threshold, given the scores of images of the model's own kind. An object counts once."""
    floors = (
        bounds.floor_on_average(
            usual, TURNED_AWAY_WITH_LOGIT if with_logit else _TURNED_AWAY, objects
        ),
        bounds.floor_at_risk(usual, _AT_WORST, _RISK, objects),
    )
    if None in floors:  # Too few to place it among them, so it goes a little below them all.
        return float(usual.min() * (usual.min() / np.median(usual)) ** 0.25)
    return min(floor for floor in floors if floor is not None)
