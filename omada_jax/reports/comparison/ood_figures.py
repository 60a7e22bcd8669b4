"""The figures of `data.ood_sets` in a comparison, where each is named as in `metrics.json`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

PREFIX = "ood_sets."
_GROUPS = ("near", "far")


def name_of(name: str, score: str = "msp", measure: str = "auroc") -> str:
    return f"{PREFIX}{name}.{score}.{measure}"


def figures_of(metrics: Mapping[str, Any]) -> dict[str, float]:
    """A run's, and the mean of sets named near_… or far_… under `near` or `far`."""
    sets = metrics.get("ood_sets", {})
    groups = {group: [sets[n] for n in sets if n.startswith(f"{group}_")] for group in _GROUPS}
    named = {name: each for name, each in groups.items() if each} | {n: [sets[n]] for n in sets}
    return {
        name_of(name, score, measure): float(np.mean([s[score][measure] for s in each]))
        for name, each in named.items()
        for score, measures in each[0].items()
        for measure in measures
    }


def sets_in(comparison: Mapping[str, Any]) -> list[str]:
    metrics = (metric for row in comparison["methods"].values() for metric in row)
    return list(dict.fromkeys(m.split(".")[1] for m in metrics if m.startswith(PREFIX)))


def headline(comparison: Mapping[str, Any]) -> list[str]:
    """The metrics for the main table. A group's mean stands for its sets."""
    names = sets_in(comparison)
    groups = tuple(f"{group}_" for group in _GROUPS if group in names)
    return [name_of(name) for name in names if not name.startswith(groups)]
