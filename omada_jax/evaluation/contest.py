"""Whether one model beats another on the same held-out images, by more than luck."""

from typing import NamedTuple

import numpy as np

from omada_jax.evaluation.outcomes import outcomes_of
from omada_jax.evaluation.predictions import Predictions
from omada_jax.evaluation.temperature import fit_temperature

CLEAR_LEAD = 2.0


class Contest(NamedTuple):
    """Each pair has the holder's figure, and then the challenger's.

    Attributes:
      brier: After temperature scaling.
      lead: How much lower the challenger's Brier score is, in standard errors.
    """

    accuracy: tuple[float, float]
    brier: tuple[float, float]
    lead: float

    @property
    def is_won(self) -> bool:
        return self.accuracy[1] > self.accuracy[0] and self.lead >= CLEAR_LEAD


def contest(
    holder: Predictions, challenger: Predictions, units: np.ndarray, balanced: bool = False
) -> Contest:
    """Rows with the same number in `units` show one object, and their luck counts once.

    If `balanced`, every class weighs the same.
    """
    old, new = (outcomes_of(p, fit_temperature(p).temperature) for p in (holder, challenger))
    weights = 1 / np.bincount(old.labels)[old.labels] if balanced else np.ones(holder.rows)
    weights /= weights.mean()
    gains = np.bincount(np.unique(units, return_inverse=True)[1], weights * (old.brier - new.brier))
    # A few images may hold none of the challenger's confident errors, and then mere boldness looks
    # like a steady gain. So the spread includes one such error, whose Brier score is 2.
    error = np.sqrt(np.square(gains).sum() + 2**2)

    def means(name: str) -> tuple[float, float]:
        first, second = (float(np.mean(weights * getattr(each, name))) for each in (old, new))
        return round(first, 10), round(second, 10)  # Rounding must not break a tie.

    return Contest(means("correct"), means("brier"), float(gains.sum() / error))
