"""What a comparison's charts need beyond its table: of one run, and of a row's seeds together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from omada_jax.evaluation import Predictions
from omada_jax.evaluation.calibration import reliability
from omada_jax.evaluation.outcomes import Outcomes
from omada_jax.evaluation.temperature import temperature_curves
from omada_jax.reports.tables import class_rows

_TEMPERATURES = 25
# The grid reaches this factor beyond 1 and the fitted temperatures.
_MARGIN = 1.4


def of_run(metrics: Mapping[str, Any], outcomes: Outcomes, bins: int) -> dict[str, Any]:
    """`metrics` is the summary of the rows in `outcomes`, as in `metrics.json`."""
    points = reliability(outcomes.confidence, outcomes.correct, bins)
    others = {
        "_last": metrics.get("checkpoints", {}).get("last"),
        "_one_pass": metrics.get("one_pass"),
    }
    figures = {
        name + suffix: measured[name]
        for suffix, measured in others.items()
        for name in (("accuracy", "ece", "ace") if measured else ())
    }
    if "ood_one_pass" in metrics:
        figures["ood_auroc_one_pass"] = metrics["ood_one_pass"]["auroc"]
    details = {
        "figures": figures,
        "reliability": {name: _short(values) for name, values in points._asdict().items()},
        "class_gap": [row.gap and _short(row.gap) for row in class_rows(outcomes, None)],
    }
    if "shift" in metrics:
        each = metrics["shift"]["corruptions"].values()
        # Severity 0 is the clean test images.
        details["severity"] = {
            name: _short([metrics["test"][name], *np.mean([own[name] for own in each], axis=0)])
            for name in ("accuracy", "ece")
        }
    return details


def by_temperature(
    metrics: Mapping[str, Any], splits: Mapping[str, Predictions], bins: int
) -> dict[str, Any]:
    """NLL and ACE of each split, on a grid that holds 1 and both fitted temperatures."""
    marks = [1.0, metrics["temperature"], metrics["temperature_ace"]]
    grid = np.union1d(
        np.geomspace(min(marks) / _MARGIN, max(marks) * _MARGIN, _TEMPERATURES), marks
    )
    curves = {split: temperature_curves(each, grid, bins) for split, each in splits.items()}
    return {
        "grid": _short(grid),
        "by_nll": marks[1],
        "by_ace": marks[2],
        **{name: {s: _short(own[name]) for s, own in curves.items()} for name in ("nll", "ace")},
    }


def of_row(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The curves that every run has. Figures kept by earlier releases have none."""
    pool = {
        "reliability": _pooled_bins,
        "class_gap": lambda gaps: [
            None if None in each else _short(np.mean(each)) for each in zip(*gaps, strict=True)
        ],
        "severity": lambda curves: {name: [own[name] for own in curves] for name in curves[0]},
        # Each seed has a grid and a temperature of its own.
        "temperature": lambda curves: curves[0],
    }
    return {
        name: together([run[name] for run in runs])
        for name, together in pool.items()
        if all(name in run for run in runs)
    }


def _pooled_bins(runs: Sequence[Mapping[str, list[float]]]) -> dict[str, list[float]]:
    """As if all seeds' predictions had been binned together."""
    joined = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    centre, place = np.unique(joined["centre"], return_inverse=True)
    size = np.bincount(place, joined["size"])
    means = {
        name: _short(np.bincount(place, joined["size"] * joined[name]) / size)
        for name in ("confidence", "accuracy")
    }
    return {"centre": centre.tolist(), "size": size.astype(int).tolist(), **means}


def _short(values: Any) -> Any:
    """Enough digits for a picture, so that kept figures stay small."""
    return np.round(values, 5).tolist()
