"""How an image's top logit corrects its distance from the training images.

A new kind of object, photographed like the known ones, is not far from them. But the model finds
little evidence for any class in it, and so its top logit is low.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

_FEWEST_ROWS = 50
# What the standardised logit weighs, beside the standardised logarithm of the distance.
_WEIGHT = 1.5
_MOST_GAIN, _MOST_LOSS = 1.0, 8.0  # In deviations.
# A foreign photo may get any logit. So the farthest share of the held-out images, by distance
# alone, is made to score as low as the second share does with the logit. Together they are about
# the share that a decision then turns away.
_BY_DISTANCE, _WITH_LOGIT, TURNED_AWAY_WITH_LOGIT = 0.01, 0.0125, 0.0175
_MOST_STRETCH = 5.0
# An answer's usual logit is drawn towards that of all answers, as if by this many rows.
_PRIOR_ROWS = 5


class TopLogit(NamedTuple):
    """It acts on the logarithm of the squared distance.

    Attributes:
      usual: Each answer's mean top logit.
      slope: What each `deviation` below that adds.
      middle, stretch: The result is at least the middle, plus this multiple of the excess over it.
    """

    usual: np.ndarray
    deviation: np.ndarray
    slope: np.ndarray
    middle: np.ndarray
    stretch: np.ndarray

    @classmethod
    def fitted(cls, familiarity: np.ndarray, logits: np.ndarray) -> "TopLogit | None":
        """On held-out images, with logits [images, classes]. None if they are too few."""
        top, answers, classes = logits.max(axis=1), logits.argmax(axis=1), logits.shape[1]
        distances = _log_distances(familiarity, np)
        # By quartiles, since near copies have distances of almost nothing.
        spread = stats.iqr(distances, scale="normal") if len(top) >= _FEWEST_ROWS else 0
        if not spread or top.std() < 1e-3:
            return None
        totals = np.bincount(answers, top, classes) + _PRIOR_ROWS * top.mean()
        usual = totals / (np.bincount(answers, minlength=classes) + _PRIOR_ROWS)
        middle = np.median(distances)
        fields = [
            np.asarray(x, np.float32) for x in (usual, top.std(), _WEIGHT * spread, middle, 1)
        ]
        corrected = distances + cls(*fields)._penalty(logits, np)
        far = np.quantile(corrected, 1 - _WITH_LOGIT), np.quantile(distances, 1 - _BY_DISTANCE)
        stretch = np.clip((far[0] - middle) / max(far[1] - middle, 1e-3), 1, _MOST_STRETCH)
        return cls(*fields)._replace(stretch=np.asarray(stretch, np.float32))

    def applied(self, familiarity: Any, logits: Any, xp: Any = np) -> Any:
        """`xp` is NumPy or `jax.numpy`."""
        distances = _log_distances(familiarity, xp)
        alone = self.middle + self.stretch * (distances - self.middle)
        return 1 / (1 + xp.exp(xp.maximum(distances + self._penalty(logits, xp), alone)))

    def _penalty(self, logits: Any, xp: Any) -> Any:
        top = logits.max(axis=1)
        weights = xp.exp(logits - top[:, None])
        usual = (weights * self.usual).sum(axis=1) / weights.sum(axis=1)
        shortfall = (usual - top) / self.deviation
        return self.slope * xp.minimum(xp.maximum(shortfall, -_MOST_GAIN), _MOST_LOSS)


def _log_distances(familiarity: Any, xp: Any) -> Any:
    return xp.log(1 / familiarity - 1 + 1e-6)
