"""Means, spreads and paired intervals, from finished runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from omada_jax.comparison import details
from omada_jax.comparison.finished import Finished

NO_DIFFERENCE = "no clear difference"
ONE_SEED = "needs two seeds"
_HIGHER_IS_BETTER = (
    *("accuracy", "ood_auroc", "shift_accuracy", "latent_accuracy", "class_kept"),
    *("auroc", "aupr", "aupr_in"),  # The last part of a name under ood_sets.
)
# Neither direction of these is better as such.
_NO_BETTER_SIDE = ("gap", "confidence", "temperature", "seconds", "member_gap")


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


def compare(rows: Mapping[str, Sequence[Finished]], baseline: str) -> dict[str, Any]:
    """The content of `comparison.json`."""
    methods = {name: _spread([run.figures for run in runs]) for name, runs in rows.items()}
    floors = {name: _noise_floor(runs) for name, runs in rows.items()}
    draws = {name: _mean_by_draw(runs) for name, runs in rows.items()}
    differences: dict[str, dict[str, Any]] = {name: {} for name in rows if name != baseline}
    for name, found in differences.items():
        for metric in (shared for shared in methods[name] if shared in methods[baseline]):
            pair = [methods[row][metric] for row in (name, baseline)]
            by_seed = np.subtract(*(side["values"] for side in pair))
            by_draw = None
            if metric in draws[name]:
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
        "details": {name: _details(runs) for name, runs in rows.items()},
    }


def _details(runs: Sequence[Finished]) -> dict[str, Any]:
    each = [run.details for run in runs]
    return {"figures": _spread([own.get("figures", {}) for own in each]), **details.of_row(each)}


def _spread(runs: Sequence[Mapping[str, float]]) -> dict[str, dict[str, Any]]:
    """Of the metrics that all runs have: they may come from different releases."""
    shared = [metric for metric in runs[0] if all(metric in run for run in runs)]
    columns = {metric: [run[metric] for run in runs] for metric in shared}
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
        metric: {
            level: float(np.mean([run.noise_floor[metric][level] for run in runs]))
            for level in ("mean", "high")
        }
        for metric in runs[0].noise_floor
    }


def _mean_by_draw(runs: Sequence[Finished]) -> dict[str, np.ndarray]:
    return {name: np.mean([run.draws[name] for run in runs], axis=0) for name in runs[0].draws}


def _verdict(metric: str, interval: list[float] | None) -> str:
    if interval is None:
        return ONE_SEED
    if interval[0] <= 0 <= interval[1]:
        return NO_DIFFERENCE
    higher, plain = interval[0] > 0, metric.removesuffix("_scaled")
    if plain in _NO_BETTER_SIDE:
        return "higher" if higher else "lower"
    wants_more = plain.removeprefix("member_").rpartition(".")[2] in _HIGHER_IS_BETTER
    return "better" if higher == wants_more else "worse"
