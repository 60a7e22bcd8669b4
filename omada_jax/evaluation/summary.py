"""A whole evaluation: test metrics, temperature, out-of-distribution detection and their noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omada_jax.errors import UserError
from omada_jax.evaluation.calibration import check_bins
from omada_jax.evaluation.declared import declared
from omada_jax.evaluation.input_warnings import input_warnings
from omada_jax.evaluation.metrics import measure, measure_outcomes
from omada_jax.evaluation.outcomes import IMPOSSIBLE_NLL, outcomes_of
from omada_jax.evaluation.predictions import Predictions
from omada_jax.evaluation.ranking import auroc, fpr_at_95_tpr
from omada_jax.evaluation.resampling import bootstrap_intervals, noise_floor
from omada_jax.evaluation.temperature import fit_temperature, search_temperature

__all__ = ["flattened", "score", "summarise"]

RESAMPLES = 200
# Past this many probabilities, intervals take minutes and are computed only on request.
BOOTSTRAP_LIMIT = 2_000_000


def summarise(
    test: Predictions,
    validation: Predictions | None = None,
    ood: Predictions | None = None,
    bins: int = 15,
    bootstrap: int | None = RESAMPLES,
    seed: int = 0,
    keep_scale: bool = False,
) -> dict[str, Any]:
    """The contents of `metrics.json`. A key that needs a missing input is left out.

    `bootstrap` is the number of resamples: 0 for no intervals, None to decide by size. With
    `keep_scale`, the temperature is 1.
    """
    _check(test, validation, ood, bins, bootstrap, seed)
    warnings = _zero_probability_warnings(test) + [
        f"The {name} predictions have {other.members} member(s) and the test predictions "
        f"{test.members}. Check that both come from the same model."
        for name, other in (("validation", validation), ("out-of-distribution", ood))
        if other is not None and other.members != test.members
    ]
    if bootstrap is None:
        bootstrap = RESAMPLES if test.rows * test.classes <= BOOTSTRAP_LIMIT else 0
    outcomes = outcomes_of(test)
    summary: dict[str, Any] = {"test": measure_outcomes(outcomes, bins)}
    if validation is not None:
        temperature, warning = (1.0, None) if keep_scale else fit_temperature(validation)
        warnings += [warning] if warning else []
        by_ace = search_temperature(validation, bins, temperature, seed)
        scaled = outcomes_of(test, temperature)
        summary |= {
            "test_scaled": measure_outcomes(scaled, bins),
            "temperature": temperature,
            "validation": measure(validation, bins),
            "validation_scaled": measure(validation, bins, temperature),
            "temperature_ace": by_ace,
            "test_scaled_ace": measure(test, bins, by_ace),
            "noise_floor_scaled": noise_floor(scaled, bins, seed),
        }
    if test.members > 1:
        summary["members"] = [measure(test.member(m), bins) for m in range(test.members)]
    if ood is not None:
        summary["ood"] = ood_detection(outcomes.confidence, ood.confidence)
    for name, each in (("test", test), ("validation", validation), ("out-of-distribution", ood)):
        warnings += [] if each is None else input_warnings(each, name)
    return summary | {
        "intervals": bootstrap_intervals(outcomes, bins, bootstrap, seed, test.groups)
        if bootstrap
        else {},
        "noise_floor": noise_floor(outcomes, bins, seed),
        "warnings": warnings,
    }


def ood_detection(familiar: np.ndarray, foreign: np.ndarray) -> dict[str, float]:
    """How well these confidences tell test images from out-of-distribution ones."""
    return {
        "n": len(foreign),
        "auroc": auroc(familiar, foreign),
        "mean_confidence": float(foreign.mean()),
        "fpr_at_95_tpr": fpr_at_95_tpr(familiar, foreign),
    }


def score(
    labels: ArrayLike | None,
    *,
    logits: ArrayLike | None = None,
    probs: ArrayLike | None = None,
    validation_labels: ArrayLike | None = None,
    validation_logits: ArrayLike | None = None,
    validation_probs: ArrayLike | None = None,
    ood_logits: ArrayLike | None = None,
    ood_probs: ArrayLike | None = None,
    bins: int = 15,
    bootstrap: int | None = None,
    seed: int = 0,
    class_names: Sequence[str] | None = None,
    soft_labels: ArrayLike | None = None,
    validation_soft_labels: ArrayLike | None = None,
) -> dict[str, Any]:
    """The metrics of any model's predictions, as `omada score --json` prints them.

    Scores are [rows, classes], or [members, rows, classes] for an ensemble. The argument that
    carries them declares their kind. Validation data adds temperature scaling, and
    out-of-distribution scores add `ood`. `bootstrap` is as in `summarise`. With `class_names`,
    labels may be names. `soft_labels` are [rows, classes], and with them `labels` may be None.

    Examples:
      >>> result = score([0, 0], probs=[[0.9, 0.1], [0.8, 0.2]])
      >>> result["accuracy"], round(result["ece"], 6)
      (1.0, 0.15)
    """
    test = declared("", logits, probs, labels, class_names, soft_labels)
    validation = ood = None
    if any(given is not None for given in (validation_labels, validation_logits, validation_probs)):
        if validation_labels is None and validation_soft_labels is None:
            raise UserError("The temperature is fitted on labels: give validation_labels too.")
        validation = declared(
            "validation_",
            validation_logits,
            validation_probs,
            validation_labels,
            class_names,
            validation_soft_labels,
        )
    if ood_logits is not None or ood_probs is not None:
        ood = declared("ood_", ood_logits, ood_probs)
    return flattened(summarise(test, validation, ood, bins, bootstrap, seed))


def flattened(summary: dict[str, Any]) -> dict[str, Any]:
    """A summary with the test metrics at its top level."""
    return summary["test"] | {key: value for key, value in summary.items() if key != "test"}


def _check(
    test: Predictions,
    validation: Predictions | None,
    ood: Predictions | None,
    bins: int,
    bootstrap: int | None,
    seed: int,
) -> None:
    check_bins(bins)
    for name, value in (("bootstrap", bootstrap or 0), ("seed", seed)):
        if not isinstance(value, int | np.integer) or value < 0:
            raise UserError(f"{name} is {value!r}. Give a whole number, 0 or more.")
    for name, other in (("validation", validation), ("out-of-distribution", ood)):
        if other is not None and other.classes != test.classes:
            raise UserError(
                f"The {name} predictions have {other.classes} classes and the test predictions "
                f"{test.classes}. Both must come from the same model."
            )


def _zero_probability_warnings(test: Predictions) -> list[str]:
    impossible = sum(
        int(np.isinf(block.log_pooled()[np.arange(block.rows), block.require_labels()]).sum())
        for block in test.blocks()
    )
    if not impossible:
        return []
    return [
        f"The true class has probability 0 in {impossible:,} of {test.rows:,} test rows. Each "
        f"counts as an NLL of {IMPOSSIBLE_NLL:.1f}, not infinity. Give logits for the exact figure."
    ]
