"""How much of a figure is chance: intervals and the noise floor."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from omada_jax.evaluation.calibration import CalibrationErrors
from omada_jax.evaluation.grouped_rows import count_groups, effective_rows, group_numbers
from omada_jax.evaluation.metrics import measure_outcomes
from omada_jax.evaluation.outcomes import Outcomes
from omada_jax.evaluation.predictions import row_blocks

__all__ = ["bootstrap_intervals", "noise_floor"]

# Resampling adds noise, and noise only raises these. Left uncentred, their intervals can lie
# wholly above the measured figure.
_INFLATED_BY_RESAMPLING = ("ece", "ace", "classwise_ece", "smooth_ece")


def exact_interval(
    hits: ArrayLike, rows: ArrayLike, level: float = 0.95
) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's interval for a share. It stays wide if a few rows are all hits."""
    hits, misses, tail = np.asarray(hits), np.subtract(rows, hits), (1 - level) / 2
    return (
        np.where(hits > 0, special.betaincinv(np.maximum(hits, 1e-9), misses + 1, tail), 0),
        np.where(misses > 0, special.betaincinv(hits + 1, np.maximum(misses, 1e-9), 1 - tail), 1),
    )


def bootstrap_intervals(
    outcomes: Outcomes, bins: int, resamples: int, seed: int, groups: np.ndarray | None = None
) -> dict[str, list[float]]:
    """Each metric's 95% interval: exact for accuracy, and else over rows drawn with replacement.

    The rows of a group are drawn together.
    """
    rng = np.random.default_rng(seed)
    rows = len(outcomes.labels)
    numbers, count = group_numbers(groups, rows), count_groups(groups, rows)

    def drawn() -> np.ndarray:
        chosen = rng.integers(count, size=count)
        if count == rows:
            return chosen
        return np.repeat(np.arange(rows), np.bincount(chosen, minlength=count)[numbers])

    draws = [measure_outcomes(outcomes.take(drawn()), bins) for _ in range(resamples)]
    intervals = {}
    for name, measured in measure_outcomes(outcomes, bins).items():
        if name == "n":
            continue
        low, median, high = np.quantile([draw[name] for draw in draws], [0.025, 0.5, 0.975])
        if name in _INFLATED_BY_RESAMPLING:
            low, high = np.clip(np.array([low, high]) - median + measured, 0, 1)
        if low < high:  # Draws that all agree do not show that a figure is certain.
            intervals[name] = [float(low), float(high)]
    if outcomes.soft_labels is None or "accuracy" not in intervals:
        right = outcomes.correct.sum()
        worth = effective_rows(outcomes.correct, groups)
        ends = [float(end) for end in exact_interval(right * (worth / rows), rows * (worth / rows))]
        if right in (0, rows):
            # No draw can hold a row of the missing kind, and every other metric turns on those.
            confidence = float(outcomes.confidence.mean())
            intervals = {name: intervals[name] for name in intervals.keys() & {"confidence"}}
            intervals["gap"] = [end - confidence for end in ends]
        intervals["accuracy"] = ends
    return intervals


def noise_floor(outcomes: Outcomes, bins: int, seed: int) -> dict[str, dict[str, float]]:
    """What each calibration error would be if these probabilities were exactly right.

    Labels are drawn from the model's own probabilities. `mean` is the typical score, and
    `high` the one that 95% of draws stay under.
    """
    rows, classes = outcomes.probs.shape
    errors = CalibrationErrors(outcomes.probs, outcomes.predicted, bins, outcomes.confidence)
    # A stream of its own: simulated data may well have drawn its labels from the same seed.
    rng = np.random.default_rng([seed, 0xF100])
    # On a large set the floor is tiny, and a few draws place it well enough.
    labels = np.empty((np.clip(10_000_000 // rows, 20, 200), rows), np.min_scalar_type(classes))
    for block in row_blocks(rows, classes):
        # Row i covers (i, i + 1] of one rising line, so a single search draws every label.
        cumulative = outcomes.probs[block].cumsum(-1, dtype=np.float64)
        row = np.arange(len(cumulative))
        line = (cumulative / cumulative[:, -1:] + row[:, None]).ravel()
        for drawn in labels:
            found = np.searchsorted(line, row + rng.random(len(row)), "right") - row * classes
            drawn[block] = np.minimum(found, classes - 1)
    draws = [errors(drawn.astype(np.intp)) for drawn in labels]
    scores = {name: [draw[name] for draw in draws] for name in draws[0]}
    return {
        name: {"mean": float(np.mean(values)), "high": float(np.quantile(values, 0.95))}
        for name, values in scores.items()
    }
