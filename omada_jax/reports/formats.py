"""The name and number format of each metric, for the page and the terminal alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

__all__ = ["METRICS", "Metric", "metric_table"]


class Metric(NamedTuple):
    """How one metric is shown."""

    label: str
    spec: str
    meaning: str


METRICS = {
    "accuracy": Metric("Accuracy", ".2%", "Share of answers that are right"),
    "confidence": Metric("Confidence", ".2%", "Mean top probability"),
    "gap": Metric("Gap", "+z.2%", "Accuracy − confidence; below zero is overconfident"),
    "ece": Metric("ECE", ".2%", "Calibration error, in bins of equal width"),
    "ace": Metric("ACE", ".2%", "Calibration error, in bins of equal count"),
    "smooth_ece": Metric("Smooth ECE", ".2%", "Calibration error, without bins"),
    "classwise_ece": Metric("Classwise ECE", ".2%", "Calibration error of every class"),
    "nll": Metric("NLL", ".4f", "Negative log-probability of the true class"),
    "brier": Metric("Brier", ".4f", "Squared error of the probabilities"),
    "aurc": Metric("AURC", ".4f", "Area under the risk-coverage curve"),
    "sparsification_error": Metric("Sparsification", "z.4f", "AURC above an ideal ranking's"),
}


def metric_table(summary: Mapping[str, Any]) -> tuple[list[str], list[tuple[Metric, list[str]]]]:
    """Column titles, and each metric's cells. A column that the summary lacks is left out."""

    def values(key: str) -> dict[str, str]:
        given = summary.get(key) or {}
        return {name: format(given[name], m.spec) for name, m in METRICS.items() if name in given}

    columns = {
        "Test": values("test"),
        "95% interval": {
            name: " to ".join(format(end, METRICS[name].spec) for end in interval)
            for name, interval in summary.get("intervals", {}).items()
        },
        "Noise floor": {
            name: format(floor["mean"], METRICS[name].spec)
            for name, floor in summary.get("noise_floor", {}).items()
        },
        "Scaled by NLL": values("test_scaled"),
        "Scaled by ACE": values("test_scaled_ace"),
    }
    columns = {title: cells for title, cells in columns.items() if cells}
    return list(columns), [
        (metric, [cells.get(name, "") for cells in columns.values()])
        for name, metric in METRICS.items()
    ]
