"""How far generated images lie from real ones, given the features of both."""

import numpy as np
from scipy.spatial import distance

_NEIGHBOURS = 3
FEWEST_IMAGES = _NEIGHBOURS + 1


def kid(real: np.ndarray, generated: np.ndarray) -> float:
    """The kernel inception distance (Bińkowski and others, 2018), over all pairs.

    The estimate has no bias, so two samples of one distribution give about 0, and may give less.
    """

    def kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first.astype(np.float64) @ second.T / first.shape[1] + 1) ** 3

    def within(features: np.ndarray) -> float:
        values, count = kernel(features, features), len(features)
        return (values.sum() - values.trace()) / (count * (count - 1))

    return float(within(real) + within(generated) - 2 * kernel(real, generated).mean())


def precision_and_recall(real: np.ndarray, generated: np.ndarray) -> tuple[float, float]:
    """The share of generated images among the real ones, and the reverse.

    As in Kynkäänniemi and others (2019), a set covers a ball around each of its points, which
    reaches that point's third neighbour.
    """

    def radii(features: np.ndarray) -> np.ndarray:
        return np.partition(distance.cdist(features, features), _NEIGHBOURS)[:, _NEIGHBOURS]

    between = distance.cdist(real, generated)
    precision = (between < radii(real)[:, None]).any(axis=0).mean()
    return float(precision), float((between < radii(generated)).any(axis=1).mean())
