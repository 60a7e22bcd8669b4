"""How much of a figure is chance: bootstrap intervals and the noise floor."""

import numpy as np

from omada_jax.evaluation.calibration import CalibrationErrors
from omada_jax.evaluation.metrics import measure_outcomes
from omada_jax.evaluation.outcomes import Outcomes
from omada_jax.evaluation.predictions import row_blocks

__all__ = ["bootstrap_intervals", "noise_floor"]

# Resampling adds noise, and noise only raises these. Left uncentred, their intervals can lie
# wholly above the measured figure.
_INFLATED_BY_RESAMPLING = ("ece", "ace", "classwise_ece", "smooth_ece")


def bootstrap_intervals(
    outcomes: Outcomes, bins: int, resamples: int, seed: int
) -> dict[str, list[float]]:
    """Each metric's 95% percentile interval, over rows drawn with replacement."""
    rng = np.random.default_rng(seed)
    rows = len(outcomes.labels)
    draws = [
        measure_outcomes(outcomes.take(rng.integers(rows, size=rows)), bins)
        for _ in range(resamples)
    ]
    intervals = {}
    for name, measured in measure_outcomes(outcomes, bins).items():
        if name == "n":
            continue
        low, median, high = np.quantile([draw[name] for draw in draws], [0.025, 0.5, 0.975])
        if name in _INFLATED_BY_RESAMPLING:
            low, high = np.clip(np.array([low, high]) - median + measured, 0, 1)
        intervals[name] = [float(low), float(high)]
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
