"""Means, spreads and paired intervals, from finished runs."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from omada_jax.evaluation import Predictions
from omada_jax.evaluation.metrics import measure_outcomes
from omada_jax.evaluation.outcomes import outcomes_of

NO_DIFFERENCE = "no clear difference"
ONE_SEED = "needs two seeds"
_RESAMPLES = 40
_HIGHER_IS_BETTER = ("accuracy", "ood_auroc", "shift_accuracy")
# Neither direction of these is better as such.
_NO_BETTER_SIDE = ("gap", "confidence", "temperature", "seconds", "member_gap")


@dataclasses.dataclass(frozen=True)
class Finished:
    """One run's `metrics.json`, test predictions and training time, shared phases included."""

    metrics: Mapping[str, Any]
    test: Predictions
    seconds: float

    def figures(self) -> dict[str, float]:
        metrics = self.metrics
        found = _named(metrics["test"], "") | _named(metrics["test_scaled"], "_scaled")
        found |= {"temperature": metrics["temperature"], "seconds": self.seconds}
        for section, names in (
            ("ood", ("auroc", "mean_confidence", "fpr_at_95_tpr")),
            ("shift", ("accuracy", "ece")),
        ):
            found |= {f"{section}_{n}": metrics[section][n] for n in names if section in metrics}
        for name in ("accuracy", "ece", "gap") if "members" in metrics else ():
            found[f"member_{name}"] = float(np.mean([own[name] for own in metrics["members"]]))
        return found

    def resampled(self, bins: int) -> list[dict[str, float]]:
        """The test metrics on bootstrap draws of the images. Every run gets the same draws."""
        plain, scaled = outcomes_of(self.test), outcomes_of(self.test, self.metrics["temperature"])
        draws = np.random.default_rng(0).integers(self.test.rows, size=(_RESAMPLES, self.test.rows))
        return [
            _named(measure_outcomes(plain.take(rows), bins), "")
            | _named(measure_outcomes(scaled.take(rows), bins), "_scaled")
            for rows in draws
        ]


def _named(measured: Mapping[str, float], suffix: str) -> dict[str, float]:
    return {name + suffix: value for name, value in measured.items() if name != "n"}


def paired_interval(by_seed: np.ndarray, by_draw: np.ndarray | None = None) -> list[float] | None:
    """A 95% t interval for the mean of `by_seed`, the differences between runs of equal seed.

    `by_draw` holds that mean on resampled test images. Its variance is added, since seeds that
    agree say nothing of other images, and the degrees of freedom are Welch's.
    """
    if len(by_seed) < 2:
        return None
    parts = [(by_seed.var(ddof=1) / len(by_seed), len(by_seed) - 1)]
    if by_draw is not None:
        parts.append((by_draw.var(ddof=1), len(by_draw) - 1))
    variance, reach = sum(part for part, _ in parts), 0.0
    if variance > 1e-30:
        freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
        reach = stats.t.ppf(0.975, freedom) * np.sqrt(variance)
    return [float(by_seed.mean() - reach), float(by_seed.mean() + reach)]


def compare(rows: Mapping[str, Sequence[Finished]], baseline: str, bins: int) -> dict[str, Any]:
    """The content of `comparison.json`."""
    methods = {name: _spread([run.figures() for run in runs]) for name, runs in rows.items()}
    floors = {name: _noise_floor(runs) for name, runs in rows.items()}
    draws = {}
    if len(rows) > 1 and len(rows[baseline]) > 1:
        draws = {name: _mean_by_draw(runs, bins) for name, runs in rows.items()}
    differences: dict[str, dict[str, Any]] = {name: {} for name in rows if name != baseline}
    for name, found in differences.items():
        for metric in (shared for shared in methods[name] if shared in methods[baseline]):
            pair = [methods[row][metric] for row in (name, baseline)]
            by_seed = np.subtract(*(side["values"] for side in pair))
            by_draw = None
            if metric in draws.get(name, ()):
                by_draw = draws[name][metric] - draws[baseline][metric]
            interval = paired_interval(by_seed, by_draw)
            verdict = _verdict(metric, interval)
            if interval and all(
                metric in floors[row] and side["mean"] <= floors[row][metric]["high"]
                for row, side in zip((name, baseline), pair, strict=True)
            ):
                verdict = NO_DIFFERENCE  # Neither can be told from perfect calibration.
            found[metric] = {
                "mean": float(by_seed.mean()),
                "interval": interval,
                "verdict": verdict,
            }
    return {
        "baseline": baseline,
        "methods": methods,
        "differences": differences,
        "noise_floor": floors,
    }


def _spread(runs: Sequence[Mapping[str, float]]) -> dict[str, dict[str, Any]]:
    columns = {metric: [run[metric] for run in runs] for metric in runs[0]}
    return {
        metric: {
            "mean": float(np.mean(values)),
            "std": float(np.std(values, ddof=1)) if len(values) > 1 else 0.0,
            "values": values,
        }
        for metric, values in columns.items()
    }


def _noise_floor(runs: Sequence[Finished]) -> dict[str, dict[str, float]]:
    return {
        metric + suffix: {
            level: float(
                np.mean([run.metrics[f"noise_floor{suffix}"][metric][level] for run in runs])
            )
            for level in ("mean", "high")
        }
        for suffix in ("", "_scaled")
        for metric in runs[0].metrics[f"noise_floor{suffix}"]
    }


def _mean_by_draw(runs: Sequence[Finished], bins: int) -> dict[str, np.ndarray]:
    by_run = [run.resampled(bins) for run in runs]
    return {
        metric: np.mean([[draw[metric] for draw in run] for run in by_run], axis=0)
        for metric in by_run[0][0]
    }


def _verdict(metric: str, interval: list[float] | None) -> str:
    if interval is None:
        return ONE_SEED
    if interval[0] <= 0 <= interval[1]:
        return NO_DIFFERENCE
    higher, plain = interval[0] > 0, metric.removesuffix("_scaled")
    if plain in _NO_BETTER_SIDE:
        return "higher" if higher else "lower"
    return "better" if higher == (plain.removeprefix("member_") in _HIGHER_IS_BETTER) else "worse"
