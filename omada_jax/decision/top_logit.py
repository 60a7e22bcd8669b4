"""How an image's top logit corrects its distance from the training images.

A new kind of object, photographed like the known ones, is not far from them. But the model finds
little evidence for any class in it, and so its top logit is low.
"""

from typing import Any, NamedTuple

import numpy as np

_FEWEST_ROWS = 50
_NORMAL_IQR = 1.3489795003921634  # Importing scipy.stats for it would slow every start.
# What the standardised logit weighs, beside the standardised logarithm of the distance.
_WEIGHT = 1.5
_MOST_DEVIATIONS = 8.0
# A foreign photo may get any logit. So an image that is farther than all but the first share of
# the held-out ones scores as low as the second share does by its logit. Together they are about
# the share that a decision then turns away.
_BY_DISTANCE, _WITH_LOGIT, TURNED_AWAY_WITH_LOGIT = 0.01, 0.0125, 0.0175
# That sets in steeply, and not at a step, so that rounding cannot move a score far.
_STEEPNESS = 20.0
# An answer's usual logit is drawn towards that of all answers, as if by this many rows.
_PRIOR_ROWS = 5


class TopLogit(NamedTuple):
    """It adds to the logarithm of the squared distance.

    Attributes:
      usual: Each answer's mean top logit.
      slope: What each `deviation` below that adds.
      far, lift: From this log-distance on, at least that much is added.
    """

    usual: np.ndarray
    deviation: np.ndarray
    slope: np.ndarray
    far: np.ndarray
    lift: np.ndarray

    @classmethod
    def fitted(cls, familiarity: np.ndarray, logits: np.ndarray) -> "TopLogit | None":
        """On held-out images, with logits [images, classes]. None if they are too few."""
        top, answers, classes = logits.max(axis=1), logits.argmax(axis=1), logits.shape[1]
        if len(top) < _FEWEST_ROWS or top.std() < 1e-3:
            return None
        totals = np.bincount(answers, top, classes) + _PRIOR_ROWS * top.mean()
        usual = totals / (np.bincount(answers, minlength=classes) + _PRIOR_ROWS)
        distances = _log_distances(familiarity, np)
        # By quartiles, since near copies have distances of almost nothing.
        slope = _WEIGHT * np.ptp(np.percentile(distances, [25, 75])) / _NORMAL_IQR
        far = np.quantile(distances, 1 - _BY_DISTANCE)
        found = cls(*(np.asarray(x, np.float32) for x in (usual, top.std(), slope, far, 0)))
        lowest = np.quantile(distances + found._for_logits(logits, np), 1 - _WITH_LOGIT)
        return found._replace(lift=np.asarray(max(lowest - far, 0), np.float32))

    def applied(self, familiarity: Any, logits: Any, xp: Any = np) -> Any:
        """`xp` is NumPy or `jax.numpy`."""
        distances = _log_distances(familiarity, xp)
        for_distance = self.lift - _STEEPNESS * xp.maximum(self.far - distances, 0)
        return 1 / (1 + xp.exp(distances + xp.maximum(self._for_logits(logits, xp), for_distance)))

    def _for_logits(self, logits: Any, xp: Any) -> Any:
        top = logits.max(axis=1)
        weights = xp.exp(logits - top[:, None])
        usual = (weights * self.usual).sum(axis=1) / weights.sum(axis=1)
        shortfall = xp.maximum(usual - top, 0) / self.deviation
        return self.slope * xp.minimum(shortfall, _MOST_DEVIATIONS)


def _log_distances(familiarity: Any, xp: Any) -> Any:
    return xp.log(1 / familiarity - 1 + 1e-6)
