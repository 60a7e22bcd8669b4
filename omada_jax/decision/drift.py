"""Whether a batch is unlike the held-out rows: as a whole, or in its least familiar images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omada_jax.evaluation.grouped_rows import independent_share

_KEPT = 500
# For each of a batch's two tests. Together they stay well under one false warning in fifty.
_LEVEL = 0.002
# On very many rows, a test would otherwise find differences too small to matter.
_LEAST_GAP = 0.05
_FEWEST_ROWS = 10
# Rounding differs between runtimes, and must not part values that were equal.
_ROUNDING = 1e-5
# With these tests too, about one batch of images in thirty gets a false warning.
# The low tails that are counted, as shares of the held-out images, and the level of each test.
_TAILS, _TAIL_LEVEL = (0.02, 0.05, 0.1), 0.005
# The same for the images of one answer. The answers share this level.
_ANSWERS_TAILS, _ANSWERS_LEVEL = (0.05, 0.2), 0.015
# A surplus must be this share of the batch, and this many images.
_LEAST_SURPLUS, _FEWEST_STRANGERS = 0.02, 3


class Usual(NamedTuple):
    """Evenly spaced order statistics of some figure, and the independent rows behind them."""

    quantiles: list[float]
    rows: int

    @classmethod
    def of(cls, values: np.ndarray, groups: np.ndarray | None = None) -> "Usual":
        """`groups` are those of these rows, or of a sample of them."""
        rows = math.ceil(len(values) * independent_share(groups))
        kept = min(_KEPT, rows)
        places = ((np.arange(kept) + 0.5) * len(values) / max(kept, 1)).astype(int)
        return cls(np.sort(values)[places].round(8).tolist(), rows)

    def movement(self, values: np.ndarray, groups: np.ndarray | None = None) -> int:
        """By Kolmogorov and Smirnov's test: -1 if `values` lie lower, 1 if higher, or else 0."""
        rows = len(values) * independent_share(groups)
        if min(self.rows, rows) < _FEWEST_ROWS:
            return 0
        usual, found = np.array(self.quantiles), np.sort(values)
        by_chance = math.sqrt(-math.log(_LEVEL) / 2 * (1 / self.rows + 1 / rows))
        for direction, low, high in ((-1, found, usual), (1, usual, found)):
            below = np.searchsorted(high, low + _ROUNDING, "right") / len(high)
            if (np.arange(1, len(low) + 1) / len(low) - below).max() > max(by_chance, _LEAST_GAP):
                return direction
        return 0

    def surplus(self, values: np.ndarray, tail: float, level: float, worth: float) -> float:
        """How many more `values` lie in that low tail than usual, or 0 if chance explains them.

        Each value is `worth` that share of an independent one.
        """
        if not (place := int(tail * len(self.quantiles))):
            return 0
        low = np.count_nonzero(values < self.quantiles[place - 1] * (1 - _ROUNDING))
        rank = math.ceil((place - 0.5) * self.rows / len(self.quantiles))
        chance = _chance_of_at_least(int(low * worth), int(len(values) * worth), rank, self.rows)
        return low - len(values) * rank / (self.rows + 1) if chance < level else 0


def _chance_of_at_least(low: int, drawn: int, rank: int, earlier: int) -> float:
    """That so many new values fall below that rank among earlier ones: the beta-binomial law."""
    k, above = np.arange(drawn), earlier + 1 - rank
    steps = np.log((drawn - k) * (k + rank)) - np.log((k + 1) * (drawn - k - 1 + above))
    logs = np.append(0, steps.cumsum())
    chances = np.exp(logs - logs.max())
    return float(chances[low:].sum() / chances.sum())


class Tails(NamedTuple):
    """The familiarity of the held-out images: of all, and of those that got each answer."""

    overall: Usual
    by_answer: Sequence[Usual] = ()

    @classmethod
    def of(cls, familiarity: np.ndarray, probabilities: np.ndarray, groups: np.ndarray) -> "Tails":
        likeliest = probabilities.argmax(axis=1)
        answered = (likeliest == number for number in range(probabilities.shape[1]))
        by_answer = [Usual.of(familiarity[own], groups[own]) for own in answered]
        return cls(Usual.of(familiarity, groups), by_answer)


def strangers_warning(
    what: str,
    familiarity: np.ndarray,
    answers: np.ndarray | None,
    candidates: Sequence[Tails],
    groups: np.ndarray | None = None,
) -> str | None:
    """A new class is mostly taken for one or two known ones, so each answer is tested too.

    The batch is compared with the candidate whose median is nearest its own.
    """
    if len(familiarity) < _FEWEST_STRANGERS:
        return None
    middle, worth = np.median(familiarity), independent_share(groups)
    usual, by_answer = min(
        candidates, key=lambda own: abs(np.median(own.overall.quantiles or [0]) - middle)
    )
    found = [usual.surplus(familiarity, tail, _TAIL_LEVEL, worth) for tail in _TAILS]
    for number, own in enumerate(() if answers is None else by_answer):
        values, level = familiarity[answers == number], _ANSWERS_LEVEL / len(by_answer)
        found += [own.surplus(values, tail, level, worth) for tail in _ANSWERS_TAILS]
    if max(found) < max(_FEWEST_STRANGERS, _LEAST_SURPLUS * len(familiarity)):
        return None
    return (
        f"Distribution shift: among {what}, about {max(found):,.0f} more than usual have a low "
        "familiarity. Those may show a new class, for which no promise holds. "
        "`omada predict --decide --strangers PAGE.html` puts them in clusters for you to name."
    )


def shift_warning(
    what: str,
    figures: dict[str, tuple[Usual, np.ndarray]],
    either_way: bool,
    groups: np.ndarray | None = None,
) -> str | None:
    """`figures` are by adjective. Unless `either_way`, only a fall counts."""
    for adjective, (usual, values) in figures.items():
        direction = usual.movement(values, groups)
        if direction < 0 or (direction and either_way):
            return (
                f"Distribution shift: {what} are {'less' if direction < 0 else 'more'} {adjective} "
                f"than the held-out ones (median {np.median(values):.4g} against "
                f"{np.median(usual.quantiles):.4g}), so no promise holds for them. Label some "
                "like them, and run `omada calibrate` on those."
            )
    return None
