"""Flat views of a latent space."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

Placing = Callable[[np.ndarray], np.ndarray]  # From codes to their positions.
# The share of its own class at which half the codes are drawn. Nearer 1, clusters become points.
_TYPICAL_SHARE = 0.7


def plane(means: np.ndarray, codes: np.ndarray) -> Placing:
    """Through three classes' mean codes; or through two, and turned so that `codes` vary most."""
    across = (means[1] - means[0]) / (np.linalg.norm(means[1] - means[0]) + 1e-12)
    rest = means if len(means) > 2 else codes
    rest = rest - rest.mean(axis=0)
    rest -= np.outer(rest @ across, across)
    axes = np.stack([across, np.linalg.svd(rest, full_matrices=False)[2][0]], axis=-1)
    return lambda codes: codes @ axes


def ring(means: np.ndarray) -> np.ndarray:
    """A point on the unit circle for each class."""
    angles = np.empty(len(means))
    angles[_tour(means)] = np.linspace(0, 2 * np.pi, len(means), endpoint=False)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1)


def pulled(
    classify: Callable[[np.ndarray], np.ndarray],
    classes: Sequence[int],
    anchors: np.ndarray,
    codes: np.ndarray,
) -> Placing:
    """Each class pulls a code towards its anchor, by its softened probability.

    No plane keeps ten clusters apart, and t-SNE cannot place a path that runs between them.
    """

    def logits(codes: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(classify(codes)[:, classes], np.finfo(np.float32).tiny))

    temperatures = np.geomspace(0.02, 50, 60)
    shares = special.softmax(logits(codes) / temperatures[:, None, None], axis=-1).max(axis=-1)
    temperature = temperatures[abs(np.median(shares, axis=-1) - _TYPICAL_SHARE).argmin()]
    return lambda codes: special.softmax(logits(codes) / temperature, axis=-1) @ anchors


def _tour(points: np.ndarray) -> list[int]:
    """A short round trip, so that alike classes are neighbours: the best of the greedy ones."""
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    tours = [[start] for start in range(len(points))]
    for tour in tours:
        while len(tour) < len(points):
            tour.append(next(k for k in np.argsort(distances[tour[-1]]) if k not in tour))
    return min(tours, key=lambda tour: distances[tour, np.roll(tour, 1)].sum())
