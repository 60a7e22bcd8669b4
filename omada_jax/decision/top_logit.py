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
# In deviations. Without the first, a confident answer could make any distance familiar.
_MOST_GAIN, _MOST_LOSS = 1.0, 8.0
# An answer's usual logit is drawn towards that of all answers, as if by this many rows.
_PRIOR_ROWS = 5


class TopLogit(NamedTuple):
    """`usual` is each answer's mean top logit. `slope` is per `deviation` below that."""

    usual: np.ndarray
    deviation: np.ndarray
    slope: np.ndarray

    @classmethod
    def fitted(cls, familiarity: np.ndarray, logits: np.ndarray) -> "TopLogit | None":
        """On held-out images, with logits [images, classes]. None if they are too few."""
        top, answers, classes = logits.max(axis=1), logits.argmax(axis=1), logits.shape[1]
        if len(top) < _FEWEST_ROWS or top.std() < 1e-3:
            return None
        totals = np.bincount(answers, top, classes) + _PRIOR_ROWS * top.mean()
        usual = totals / (np.bincount(answers, minlength=classes) + _PRIOR_ROWS)
        # By quartiles, since near copies have distances of almost nothing.
        spread = stats.iqr(np.log(1 / familiarity - 1 + 1e-9), scale="normal")
        return cls(*(np.asarray(x, np.float32) for x in (usual, top.std(), _WEIGHT * spread)))

    def applied(self, familiarity: Any, logits: Any, xp: Any = np) -> Any:
        """`xp` is NumPy or `jax.numpy`."""
        top = logits.max(axis=1)
        weights = xp.exp(logits - top[:, None])
        usual = (weights * self.usual).sum(axis=1) / weights.sum(axis=1)
        shortfall = xp.minimum(xp.maximum((usual - top) / self.deviation, -_MOST_GAIN), _MOST_LOSS)
        return 1 / (1 + (1 / familiarity - 1) * xp.exp(self.slope * shortfall))
