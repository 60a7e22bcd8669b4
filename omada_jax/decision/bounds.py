"""The finite-sample statistics behind the promises. Each holds with probability 1 − risk.

Rows that share a value of `groups` count as `weighings` says.
"""

import bisect
import math
from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from omada_jax.evaluation.grouped_rows import count_groups, weighings
from omada_jax.evaluation.ranking import short_threshold, thresholds
from omada_jax.evaluation.resampling import exact_interval

_GRID = 100
# More labels count as a remedy only if they would let this share of the rows be answered.
_WORTH_ANSWERING = 0.1
_MOST_LABELS = 1e6
# The level of the intervals of error rates from which the range of labels needed is found.
_LIKELY = 0.68
# The labels needed grow without limit as the true rate nears the target, so the range ends here.
_NEAR_TARGET = 0.8
# Round rates, from which the best one that can be promised is picked.
_RATES = (*(n / 1000 for n in range(1, 10)), *(n / 100 for n in range(1, 51)))


def fewest_rows(rate: float, risk: float) -> int:
    """How many rows without one failure it takes to show that failures are rarer than `rate`."""
    return math.ceil(math.log(risk) / math.log1p(-rate))


def chance_of_at_most(
    failures: np.ndarray | float, rows: np.ndarray | float, rate: float
) -> np.ndarray:
    """The binomial distribution function, also between whole numbers."""
    successes = np.maximum(rows - failures, 1e-300)
    return special.betainc(successes, failures + 1, 1 - rate)


def error_threshold(
    confidence: np.ndarray,
    correct: np.ndarray,
    rate: float,
    risk: float,
    groups: np.ndarray | None = None,
) -> float | None:
    """The lowest confidence from which answers are shown to be wrong at most at `rate`."""
    return error_thresholds(confidence, correct, risk, groups)(rate)


def error_thresholds(
    confidence: np.ndarray, correct: np.ndarray, risk: float, groups: np.ndarray | None = None
) -> Callable[[float], float | None]:
    """`error_threshold` for any rate, with the rows sorted and counted once."""
    if not len(confidence):
        return lambda rate: None
    values, kept, errors = _counted(confidence, correct, groups)

    def threshold(rate: float) -> float | None:
        passed = _last_passed(kept, errors, rate, risk)
        return None if passed is None else short_threshold(values, passed)

    return threshold


def rows_for_a_threshold(
    confidence: np.ndarray, correct: np.ndarray, rate: float, risk: float
) -> int | None:
    """About how many rows like these would give one. None if their errors are too many."""
    return range_for_a_threshold(confidence, correct, rate, risk)[1]


def range_for_a_threshold(
    confidence: np.ndarray,
    correct: np.ndarray,
    rate: float,
    risk: float,
    groups: np.ndarray | None = None,
) -> list[int | None]:
    """As that, if the true error rates are lower than those seen, the same, and higher."""
    if not (rows := count_groups(groups, len(confidence))):
        return [rounded_up(fewest_rows(rate, risk))] * 3
    _, kept, errors = _counted(confidence, correct, groups)
    # Finer steps than the tests take would only cost time.
    steps = np.unique(np.searchsorted(kept[0], np.linspace(1, kept[0, -1], 10 * _GRID)))
    kept, errors = kept[:, steps], errors[:, steps]

    most = max(_MOST_LABELS, 100 * fewest_rows(rate, risk))
    multiples = 1.05 ** np.arange(1, math.log(most / rows, 1.05))

    def needed(rates: np.ndarray) -> int | None:
        def is_enough(multiple: float) -> bool:
            passed = _last_passed(kept * multiple, rates * kept * multiple, rate, risk)
            return passed is not None and kept[0, passed] >= _WORTH_ANSWERING * rows

        first = bisect.bisect_left(multiples, True, key=is_enough)
        return rounded_up(rows * multiples[first]) if first < len(multiples) else None

    low, high = exact_interval(errors, kept, _LIKELY)
    found = [needed(r) for r in (low, errors / kept, np.clip(_NEAR_TARGET * rate, low, high))]
    return [*found[:2], max(filter(None, found), default=None)]


def best_rate(can_promise: Callable[[float], bool], asked: float) -> float | None:
    """The lowest round rate that can be promised, where the one that was `asked` cannot."""
    return next((rate for rate in _RATES if rate > asked and can_promise(rate)), None)


def _counted(
    confidence: np.ndarray, correct: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `thresholds`, with [ways, thresholds] of weighed counts."""
    ways = [thresholds(confidence, correct, weights) for weights in weighings(correct, groups)]
    values, kept, errors = zip(*ways, strict=True)
    return values[0], _whole(np.array(kept)), _whole(np.array(errors))


def _whole(sums: np.ndarray) -> np.ndarray:
    """Shares that add up to a whole number must not fall a rounding error short of it."""
    return sums.round(6)


def _last_passed(kept: np.ndarray, errors: np.ndarray, rate: float, risk: float) -> int | None:
    """Binomial tests in a fixed order, from few rows kept to all, as in Learn then Test.

    One sequence from the very top would fail at once, on too few rows. So several starts share the
    risk, and a sequence that gets as far as the next start hands its share on.
    """
    counts = kept.min(axis=0)
    rows, fewest = counts[-1], fewest_rows(rate, risk)
    if rows < fewest:
        return None
    starts = [max(rows / 2, fewest)]
    while starts[-1] / 3 >= fewest_rows(rate, risk / (len(starts) + 1)):
        starts.append(starts[-1] / 3)
    first = np.searchsorted(counts, starts)
    tested = np.union1d(first, np.searchsorted(counts, np.linspace(starts[-1], rows, _GRID)))
    chances = chance_of_at_most(errors[:, tested], kept[:, tested], rate).max(axis=0)
    level, passed = 0.0, None
    for index, chance in zip(tested.tolist(), chances.tolist(), strict=True):
        level += risk * np.count_nonzero(first == index) / len(starts)
        if level and chance <= level:
            passed = index
        else:
            level = 0.0
    return passed


def floor_at_risk(
    values: np.ndarray, rate: float, risk: float, groups: np.ndarray | None = None
) -> float | None:
    """The highest of `values` that new ones are shown to fall below at most at `rate`."""
    return _floor(values, rate, groups, lambda below, n: chance_of_at_most(below, n, rate) <= risk)


def floor_on_average(
    values: np.ndarray, rate: float, groups: np.ndarray | None = None
) -> float | None:
    """Split conformal prediction: as `floor_at_risk`, but on average over draws of `values`."""
    return _floor(values, rate, groups, lambda below, n: below + 1 <= (n + 1) * rate + 1e-9)


def _floor(
    values: np.ndarray,
    rate: float,
    groups: np.ndarray | None,
    is_few: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> float | None:
    """The highest value with few below it. `is_few` takes their count, and that of all."""
    if not len(values):
        return None
    order = np.argsort(values)
    # The ranks tell how alike a group's rows are more steadily than a few failures would.
    weights = weighings(np.argsort(order), groups)[:, order]
    sums = weights.cumsum(axis=1)
    rank = np.count_nonzero(is_few(_whole(sums - weights), _whole(sums[:, -1:])).all(axis=0))
    return float(values[order[rank - 1]]) if rank else None


def highest_mean(
    values: np.ndarray, low: float, high: float, risk: float, groups: np.ndarray | None = None
) -> float:
    """Hoeffding's bound, in its relative-entropy form, for values from `low` to `high`."""
    if low == high or not len(values):
        return high
    scaled = (values - low) / (high - low)
    ways = weighings(values, groups)
    share = max(_highest_share(np.average(scaled, weights=w), w.sum(), risk) for w in ways)
    return high if share == 1 else low + (high - low) * share


def _highest_share(mean: float, rows: float, risk: float) -> float:
    def surprise(true: float) -> float:
        entropy = special.rel_entr(mean, true) + special.rel_entr(1 - mean, 1 - true)
        return rows * entropy + math.log(risk)

    top = 1 - 1e-12
    return 1.0 if mean >= top or surprise(top) <= 0 else optimize.brentq(surprise, mean, top)


def rounded_up(count: float) -> int:
    """To two figures."""
    step = 10 ** max(0, math.floor(math.log10(count)) - 1)
    return math.ceil(count / step) * step
