"""Calibration errors: how far confidence lies from accuracy."""

from typing import NamedTuple

import numpy as np
from scipy import fft, optimize

from omada_jax.errors import UserError
from omada_jax.evaluation.predictions import row_blocks

__all__ = [
    "CalibrationErrors",
    "Reliability",
    "binned_error",
    "check_bins",
    "equal_mass_bins",
    "reliability",
]

MAX_BINS = 10_000
# Cells that the smooth ECE's kernel is computed on.
_GRID = 2048


def check_bins(bins: int) -> None:
    """Refuses a number of bins that cannot be meant."""
    if not isinstance(bins, int | np.integer) or not 1 <= bins <= MAX_BINS:
        raise UserError(f"bins is {bins!r}. Give a whole number from 1 to {MAX_BINS:,}.")


def equal_width_bins(values: np.ndarray, bins: int) -> np.ndarray:
    """Each value's bin among [0, 1/B], (1/B, 2/B], ..., (1 − 1/B, 1]."""
    check_bins(bins)
    # The margin keeps a value on an edge in the lower bin, after a trip through log and exp.
    return np.minimum((values * bins - 1e-11).astype(np.intp), bins - 1)


def equal_mass_bins(values: np.ndarray, bins: int) -> np.ndarray:
    """Each value's bin among bins of equal count. Ties across a cut all go to the lower bin."""
    check_bins(bins)
    size, larger = divmod(len(values), bins)
    cuts = np.arange(1, bins)
    last_of_bin = cuts * size + np.minimum(cuts, larger) - 1
    return np.searchsorted(np.sort(values)[last_of_bin], values)


def binned_error(bin_of_row: np.ndarray, residuals: np.ndarray) -> float:
    """Σ_b (n_b / n)·|accuracy_b − confidence_b|, where a residual is correct − confidence."""
    return float(np.abs(np.bincount(bin_of_row, residuals)).sum() / len(residuals))


class CalibrationErrors:
    """The four calibration errors of fixed probabilities, for any labels.

    Binning does not depend on the labels, so the noise floor pays for it once.
    """

    def __init__(
        self,
        probs: np.ndarray,
        predicted: np.ndarray,
        bins: int,
        confidence: np.ndarray | None = None,
    ) -> None:
        self._probs, self._bins = probs, bins
        self._rows = np.arange(len(probs))
        self._predicted = predicted
        self._confidence = probs[self._rows, predicted] if confidence is None else confidence
        self._by_width = equal_width_bins(self._confidence, bins)
        self._by_mass = equal_mass_bins(self._confidence, bins)
        self._expected = self._by_class_and_bin(probs)
        position = np.clip(self._confidence * _GRID - 0.5, 0, _GRID - 1)
        self._cell = np.minimum(position.astype(np.intp), _GRID - 2)
        self._share_above = position - self._cell

    def _by_class_and_bin(self, weights: np.ndarray) -> np.ndarray:
        size, total = self._bins * self._probs.shape[1], np.zeros(1)
        for rows in row_blocks(*self._probs.shape):
            cells = self._cells(self._probs[rows], np.arange(self._probs.shape[1]))
            total = total + np.bincount(cells.ravel(), weights[rows].ravel(), size)
        return total

    def _cells(self, probs: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return equal_width_bins(probs, self._bins) + self._bins * classes

    def __call__(self, labels: np.ndarray) -> dict[str, float]:
        """`labels` are classes [rows], or soft [rows, classes]."""
        if labels.ndim == 2:
            correct, observed = labels[self._rows, self._predicted], self._by_class_and_bin(labels)
        else:
            cells = self._cells(self._probs[self._rows, labels], labels)
            correct, observed = (
                self._predicted == labels,
                np.bincount(cells, None, len(self._expected)),
            )
        residuals = correct - self._confidence
        return {
            "ece": binned_error(self._by_width, residuals),
            "ace": binned_error(self._by_mass, residuals),
            "classwise_ece": float(np.abs(observed - self._expected).sum() / self._probs.size),
            "smooth_ece": self._smooth(residuals),
        }

    def _smooth(self, residuals: np.ndarray) -> float:
        """Błasiok and Nakkiran's smECE: the error at the kernel width σ that equals it."""
        above = residuals * self._share_above
        mass = np.bincount(self._cell, residuals - above, _GRID)
        mass += np.bincount(self._cell + 1, above, _GRID)
        # A Gaussian kernel reflected at 0 and 1 is diagonal in the cosine basis.
        spectrum = fft.dct(mass / len(residuals))
        decay = -0.5 * (np.pi * np.arange(_GRID)) ** 2

        def error(sigma: float) -> float:
            # Floored, since arithmetic that underflows is many times slower.
            kernel = np.exp(np.maximum(decay * sigma**2, -50))
            return float(np.abs(fft.idct(spectrum * kernel)).sum())

        # The error is at most 1 and falls as σ grows, so there is one crossing.
        return error(optimize.brentq(lambda sigma: error(sigma) - sigma, 0, 2, xtol=1e-7))


class Reliability(NamedTuple):
    """The equal-width bins that hold any rows."""

    centre: np.ndarray
    size: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


def reliability(confidence: np.ndarray, correct: np.ndarray, bins: int) -> Reliability:
    """The points of a reliability diagram, on ECE's bins."""
    bin_of_row = equal_width_bins(confidence, bins)
    sizes = np.bincount(bin_of_row)
    used = np.flatnonzero(sizes)
    return Reliability(
        centre=(used + 0.5) / bins,
        size=sizes[used],
        confidence=np.bincount(bin_of_row, confidence)[used] / sizes[used],
        accuracy=np.bincount(bin_of_row, correct)[used] / sizes[used],
    )
