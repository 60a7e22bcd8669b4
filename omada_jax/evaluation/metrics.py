"""Every metric of one labelled set."""

from typing import Any

import numpy as np

from omada_jax.evaluation.calibration import CalibrationErrors
from omada_jax.evaluation.outcomes import Outcomes, outcomes_of
from omada_jax.evaluation.predictions import Predictions
from omada_jax.evaluation.ranking import ideal_risk_curve, risk_curve

__all__ = ["measure", "measure_outcomes"]


def measure(predictions: Predictions, bins: int = 15, temperature: float = 1.0) -> dict[str, float]:
    """The metrics of the pooled predictions, as fractions. `docs/metrics.md` defines each.

    >>> metrics = measure(Predictions.from_probs([[0.9, 0.1], [0.8, 0.2]], [0, 0]))
    >>> metrics["accuracy"], round(metrics["ece"], 6)
    (1.0, 0.15)
    """
    return measure_outcomes(outcomes_of(predictions, temperature), bins)


def measure_outcomes(outcomes: Outcomes, bins: int) -> dict[str, float]:
    """As `measure`, for rows that are already pooled and scaled."""
    labels = outcomes.labels if outcomes.soft_labels is None else outcomes.soft_labels
    errors = CalibrationErrors(outcomes.probs, outcomes.predicted, bins, outcomes.confidence)(
        labels
    )
    accuracy = float(outcomes.correct.mean())
    confidence = float(outcomes.confidence.mean())
    aurc = float(risk_curve(outcomes.confidence, outcomes.correct).mean())
    return {
        "n": len(outcomes.labels),
        "accuracy": accuracy,
        "nll": float(outcomes.nll.mean()),
        "brier": float(outcomes.brier.mean()),
        **errors,
        "confidence": confidence,
        "gap": accuracy - confidence,
        "sparsification_error": aurc - float(ideal_risk_curve(outcomes.correct).mean()),
        "aurc": aurc,
    }


def errors_by_answer(answers: np.ndarray, wrong: np.ndarray, classes: int) -> list[dict[str, Any]]:
    """For each class, how many answers named it, and the share of those that are wrong."""
    counts, errors = (np.bincount(answers, w, classes).tolist() for w in (None, wrong))
    return [{"n": n, "error": e / n if n else None} for n, e in zip(counts, errors, strict=True)]
