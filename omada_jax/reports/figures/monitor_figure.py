"""Spot checks over time: the error rate, and the evidence against the promise."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from omada_jax.decision.monitor import Monitor
from omada_jax.reports.figures.drawing import BLUE, GREY, ORANGE, as_percent, png, style

_ERRORS_IN_WINDOW = 5


def monitor_figure(watched: Sequence[tuple[str, Monitor, Sequence[bool]]]) -> bytes:
    """A row for each promise: its title, its monitor, and whether each check was wrong."""
    figure = Figure(figsize=(10, 3.3 * len(watched)), layout="constrained")
    grid = figure.subplots(len(watched), 2, squeeze=False)
    for (rates, evidence), (title, monitor, wrong) in zip(grid, watched, strict=True):
        checks, errors = np.arange(1, len(wrong) + 1), np.append(0, np.cumsum(wrong))
        window = round(_ERRORS_IN_WINDOW / monitor.target_error)
        start = np.maximum(checks - window, 0)
        recent = (errors[checks] - errors[start]) / (checks - start)
        style(rates, "Spot check", "Wrong", title.replace("$", r"\$"))
        rates.plot(checks, recent, color=BLUE, label=f"The last {window:,}")
        rates.plot(checks, errors[1:] / checks, color=GREY, label="All so far")
        rates.axhline(monitor.target_error, color=ORANGE, linestyle="--", label="Promised")
        # The first few checks would stretch the axis to 100%.
        highest = recent[min(window, len(recent)) // 2 :].max(initial=2 * monitor.target_error)
        rates.set_ylim(0, 1.3 * highest)
        rates.legend(fontsize=8, ncols=3, loc="upper left", frameon=False)
        as_percent(rates, "y")

        style(evidence, "Spot check", "Evidence against the promise")
        evidence.plot(checks, np.minimum(monitor.evidence, 1.5), color=BLUE, linewidth=1)
        evidence.axhline(1, color=ORANGE, linestyle="--", label="Alarm")
        evidence.set_ylim(0, 1.55)
        evidence.legend(fontsize=8, loc="upper left", frameon=False)
        for axes in (rates, evidence) if monitor.broken_at else ():
            axes.axvspan(monitor.broken_at, len(wrong), color=ORANGE, alpha=0.12, linewidth=0)
    return png(figure)
