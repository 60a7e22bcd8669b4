"""All that a comparison needs of one run: a few kilobytes, which can outlive its workdir."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath

from omada_jax.comparison import details
from omada_jax.evaluation import Predictions, summarise
from omada_jax.evaluation.metrics import measure_outcomes
from omada_jax.evaluation.outcomes import outcomes_of
from omada_jax.reports.comparison import ood_figures
from omada_jax.runs.workdir import read_record
from omada_jax.storage import files

SPLITS = ("test", "validation")
_RESAMPLES = 40
_OF_SECTIONS = {
    "ood_": ("ood", ("auroc", "mean_confidence", "fpr_at_95_tpr")),
    "shift_": ("shift", ("accuracy", "ece")),
}
_OF_GENERATOR = ("latent_accuracy", "reconstruction_error", "class_kept")


@dataclasses.dataclass(frozen=True)
class Finished:
    """One run, on one split.

    Attributes:
      figures: Each metric. `seconds` is the training time, shared phases included.
      draws: Metrics on bootstrap draws of the images. Every run gets the same draws.
      noise_floor: The `mean` and the `high` calibration error of a calibrated model.
      details: What only charts show. Figures that an earlier release kept may lack them.
    """

    figures: Mapping[str, float]
    draws: Mapping[str, list[float]]
    noise_floor: Mapping[str, Mapping[str, float]]
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, metrics: Mapping[str, Any], predictions: Predictions, seconds: float, bins: int
    ) -> "Finished":
        """`metrics` is a summary of `predictions`, as in `metrics.json`."""
        figures = _both(metrics["test"], metrics["test_scaled"])
        figures |= {"temperature": metrics["temperature"], "seconds": seconds}
        for prefix, (section, names) in _OF_SECTIONS.items():
            figures |= {prefix + n: metrics[section][n] for n in names if section in metrics}
        figures |= ood_figures.figures_of(metrics)
        figures |= {n: metrics["generator"][n] for n in _OF_GENERATOR if "generator" in metrics}
        for name in ("accuracy", "ece", "gap") if "members" in metrics else ():
            figures[f"member_{name}"] = float(np.mean([own[name] for own in metrics["members"]]))

        outcomes = [outcomes_of(predictions, scale) for scale in (1.0, metrics["temperature"])]
        count = predictions.rows
        draws = [
            _both(*(measure_outcomes(each.take(rows), bins) for each in outcomes))
            for rows in np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
        ]
        return cls(
            figures,
            {metric: [draw[metric] for draw in draws] for metric in draws[0]},
            _both(metrics["noise_floor"], metrics["noise_floor_scaled"]),
            details.of_run(metrics, outcomes[0], bins),
        )


def read_run(folder: epath.Path, split: str) -> Finished:
    metrics = files.read_json(folder / "metrics.json")
    record = read_record(folder)
    bins = record["config"]["evaluation"]["bins"]
    splits = {name: _predictions(folder, name) for name in dict.fromkeys(("validation", split))}
    predictions = splits[split]
    if split == "validation":
        # The kernel head predicts the training images too, and the validation images come last.
        rows = slice(-record["dataset"]["counts"]["validation"], None)
        predictions = splits[split] = predictions.take(rows)
        # Nothing that comes from test images is passed on.
        of_generator = {name: metrics[name] for name in ("generator",) if name in metrics}
        metrics = summarise(predictions, predictions, bins=bins, bootstrap=0) | of_generator
    # Features are left out: all rows share them, and only the first to run computes them.
    phases = files.read_json(folder / "timing.json")["seconds"]
    seconds = sum(value for name, value in phases.items() if name != "features")
    found = Finished.of(metrics, predictions, seconds, bins)
    curves = details.by_temperature(metrics, splits, bins)
    return dataclasses.replace(found, details={**found.details, "temperature": curves})


def _predictions(folder: epath.Path, split: str) -> Predictions:
    arrays = files.read_arrays(folder / "predictions" / f"{split}.npz")
    return Predictions(arrays["logits"], arrays["labels"], soft_labels=arrays.get("soft_labels"))


def _both(plain: Mapping[str, Any], scaled: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name + suffix: value
        for suffix, measured in (("", plain), ("_scaled", scaled))
        for name, value in measured.items()
        if name != "n"
    }
