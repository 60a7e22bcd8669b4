"""Sequential tests of a promised error rate, which stay valid however often they are consulted.

The alarm has two parts, which share the risk. A CUSUM (Page, 1954) forgets good times, and so
finds a sudden rise quickly. A likelihood ratio over all the checks, which Ville's inequality
bounds, finds a lasting excess however small.
"""

import functools
import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from omada_jax.decision.request import checked_rate
from omada_jax.errors import UserError

Status = Literal["holds", "broken", "undecided"]
# The CUSUM is quickest for a rise of the odds of an error by this factor: from 5% to 12%.
_RISE = 2.6
# It spends the first share of the risk evenly, over the checks in which the promise allows this
# many errors, and the second ever more slowly after that. The likelihood ratio has the rest.
_EARLY, _LATE, _ERRORS = 0.82, 0.12, 100
# The odds of an error under the alternatives, as multiples of the promised odds.
_ABOVE, _BELOW = np.array([1.1, 1.2, 1.4, 1.7, 2.2]), np.array([0.05, 0.25, 0.5, 0.7, 0.85])
_STEPS_AN_ERROR = 40


class Monitor:
    """Watches the promise that at most `target_error` of the accepted answers are wrong.

    If it holds, the chance of ever raising the alarm is at most `risk`.

    Attributes:
      checks: How many answers have been checked.
      errors: How many of them were wrong.
      broken_at: The number of the check that raised the alarm, which then stays raised.
      evidence: After each check, the evidence against the promise. The alarm sounds at 1.
    """

    def __init__(self, target_error: float, risk: float = 0.1):
        self.target_error = checked_rate("target error rate", target_error)
        self.risk = checked_rate("risk", risk)
        self.checks = self.errors = self._sum = 0
        self.broken_at: int | None = None
        self.evidence: list[float] = []
        self._limits = _cusum_limits(self.target_error, self.risk)

    def __repr__(self) -> str:
        return f"Monitor: {self.status}; {self.errors:,} of {self.checks:,} checks were wrong"

    def update(self, wrong: ArrayLike) -> "Monitor":
        """Takes a boolean for each checked answer, in the order in which they were given."""
        given = np.atleast_1d(wrong)
        if given.ndim > 1 or not np.isin(given, (0, 1)).all():
            raise UserError("Give True for each checked answer that was wrong, and else False.")
        checks = self.checks + np.arange(1, len(given) + 1)
        errors = self.errors + np.cumsum(given, dtype=int)
        lasting = self._log_ratio(errors, checks, _ABOVE)
        lasting /= -math.log((1 - _EARLY - _LATE) * self.risk)
        for is_wrong, ratio in zip(given.tolist(), lasting.tolist(), strict=True):
            self.checks, self.errors = self.checks + 1, self.errors + int(is_wrong)
            self._sum = max(0, self._sum + (self._limits.up if is_wrong else -self._limits.down))
            self.evidence.append(max(self._sum / self._limits.at(self.checks), ratio))
            if self.evidence[-1] >= 1 and not self.broken:
                self.broken_at = self.checks
        return self

    @property
    def broken(self) -> bool:
        return self.broken_at is not None

    @property
    def status(self) -> Status:
        """It holds if the checks show a rate below the target, and the latest are no warning."""
        if self.broken:
            return "broken"
        is_shown = self._log_ratio(self.errors, self.checks, _BELOW) >= -math.log(self.risk)
        return "holds" if is_shown and self.evidence[-1] < 2 / 3 else "undecided"

    def _log_ratio(self, errors: ArrayLike, checks: ArrayLike, odds: np.ndarray) -> np.ndarray:
        """Of the likelihood under a mixture of those odds to that under the promised rate."""
        scales = np.log1p(self.target_error * (odds - 1))
        each = np.multiply.outer(errors, np.log(odds)) - np.multiply.outer(checks, scales)
        return special.logsumexp(each, axis=-1) - math.log(len(odds))


class _CusumLimits:
    """The sum rises by `up` at an error, and else falls by `down`, to no less than 0.

    With whole steps, its distribution under the promised rate can be carried forward exactly. The
    limit at each check is the lowest that keeps the chance of any alarm so far within what may be
    spent by then.
    """

    def __init__(self, rate: float, risk: float):
        fall = math.log1p(rate * (_RISE - 1))
        ratio = (math.log(_RISE) - fall) / fall
        self.down = math.ceil(_STEPS_AN_ERROR / ratio)
        self.up = round(ratio * self.down)
        self._rate, self._risk, self._spent = rate, risk, 0.0
        self._chances, self._limits = np.ones(1), [0]

    def at(self, check: int) -> int:
        while len(self._limits) <= check:
            self._advance()
        return self._limits[check]

    def _advance(self) -> None:
        before, after = self._chances, np.zeros(len(self._chances) + self.up)
        after[self.up :] = self._rate * before
        after[: max(0, len(before) - self.down)] += (1 - self._rate) * before[self.down :]
        after[0] += (1 - self._rate) * before[: self.down].sum()
        time = len(self._limits) * self._rate / _ERRORS
        allowed = self._risk * (_EARLY * time if time < 1 else _EARLY + _LATE * (1 - 1 / time))
        beyond = np.append(0, after[::-1].cumsum())
        cut = np.searchsorted(beyond, allowed - self._spent, "right") - 1
        self._spent += beyond[cut]
        self._chances = after[: len(after) - cut]
        self._limits.append(len(self._chances))


_cusum_limits = functools.lru_cache(maxsize=16)(_CusumLimits)
