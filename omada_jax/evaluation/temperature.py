"""Temperature scaling of pooled predictions, fitted by NLL or by a grid search on ACE."""

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import optimize

from omada_jax.evaluation.calibration import binned_error, equal_mass_bins
from omada_jax.evaluation.outcomes import outcomes_of
from omada_jax.evaluation.predictions import Predictions, row_blocks

__all__ = ["Fit", "fit_temperature", "search_temperature"]

LOWEST, HIGHEST = 0.01, 100.0
# Stands in for log(0): still zero after exp at any temperature, but 0 times it is not NaN.
_LOG_ZERO = -1e30


class Fit(NamedTuple):
    """A temperature, and the reason to doubt it if there is one."""

    temperature: float
    warning: str | None = None


def fit_temperature(validation: Predictions) -> Fit:
    """The temperature with the least NLL on the validation set."""
    correct = _correct(validation)
    if (correct == 1).all() or not correct.any():
        return Fit(
            1.0,
            f"Every validation prediction is {'right' if correct.all() else 'wrong'}, so no "
            "temperature can be fitted and it is left at 1. "
            + ("Use a larger validation set." if correct.all() else "Check the labels."),
        )
    margins = _margins(validation)
    of_truth = margins[np.arange(validation.rows), validation.require_labels()]
    if validation.soft_labels is not None:
        of_truth = np.einsum("nk,nk->n", validation.soft_labels, margins)
    # A true class with probability zero costs the same at every temperature.
    possible = of_truth > _LOG_ZERO * 1e-10

    @cache
    def slope(log_temperature: float) -> float:
        """dNLL / d(1/T). The NLL is convex in 1/T, so this has at most one root."""
        expected = np.empty(len(margins))
        for rows in row_blocks(*margins.shape):
            own = margins[rows].astype(np.float64, copy=False)
            weights = np.exp(own * math.exp(-log_temperature))
            expected[rows] = np.einsum("nk,nk->n", weights, own) / weights.sum(-1)
        return float((expected - of_truth)[possible].mean()) if possible.any() else 0.0

    low, high = math.log(LOWEST), math.log(HIGHEST)
    if slope(0.0) == 0:
        return Fit(1.0)
    if slope(low) > 0 > slope(high):
        return Fit(math.exp(optimize.brentq(slope, low, high, xtol=1e-9)))
    limit = HIGHEST if slope(high) >= 0 else LOWEST
    return Fit(
        limit,
        f"The temperature stopped at its limit of {limit:g}, so the scaled figures mean little. "
        "Check the validation labels and the scale of the logits.",
    )


def search_temperature(validation: Predictions, bins: int, start: float, seed: int = 0) -> float:
    """The temperature with the least validation ACE, on a grid around `start`, or else 1.

    The OMADA paper proposes this in its Section A8, since the least NLL can raise the ACE.
    """
    correct = _correct(validation)
    if (correct == 1).all() or not correct.any():
        return 1.0
    margins = _margins(validation)
    most_rows = max(5_000, 1_000_000 // validation.classes)
    if validation.rows > most_rows:
        rows = np.random.default_rng(seed).choice(validation.rows, most_rows, replace=False)
        margins, correct = margins[rows], correct[rows]
    margins = np.sort(margins, axis=-1).astype(
        np.float64
    )  # As in pooling: equal confidences stay equal.

    def ace(temperature: float) -> float:
        confidence = 1 / np.exp(margins / temperature).sum(-1)
        return binned_error(equal_mass_bins(confidence, bins), correct - confidence)

    def around(centre: float, factor: float, points: int) -> list[float]:
        grid = centre * np.geomspace(1 / factor, factor, points)
        return [centre, *np.clip(grid, LOWEST, HIGHEST).tolist()]

    coarse = min([1.0, *around(start, 4.0, 56)], key=ace)
    return min(around(coarse, 1.05, 20), key=ace)


def temperature_curves(
    predictions: Predictions, temperatures: Iterable[float], bins: int
) -> dict[str, list[float]]:
    """The `nll` and the `ace` at each temperature, as in the OMADA paper's Figure A7."""
    curves: dict[str, list[float]] = {"nll": [], "ace": []}
    for temperature in temperatures:
        scaled = outcomes_of(predictions, temperature)
        residuals = scaled.correct - scaled.confidence
        curves["nll"].append(float(scaled.nll.mean()))
        curves["ace"].append(binned_error(equal_mass_bins(scaled.confidence, bins), residuals))
    return curves


def _correct(validation: Predictions) -> np.ndarray:
    if validation.soft_labels is not None:
        return validation.soft_labels[np.arange(validation.rows), validation.answers]
    return validation.answers == validation.require_labels()


def _margins(validation: Predictions) -> np.ndarray:
    blocks = row_blocks(validation.rows, validation.classes)
    margins = np.empty((validation.rows, validation.classes), "f8" if len(blocks) == 1 else "f4")
    for rows, block in zip(blocks, validation.blocks(), strict=True):
        log_probs = block.log_pooled()
        margins[rows] = np.maximum(log_probs - log_probs.max(-1, keepdims=True), _LOG_ZERO)
    return margins
