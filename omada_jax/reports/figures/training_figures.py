"""Figures of a run's course: its curves, and which classes CAMixup mixed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from omada_jax.reports.figures.drawing import (
    BLUE,
    ORANGE,
    as_percent,
    class_tick,
    panel,
    png,
    style,
)

__all__ = ["curve_figure", "gate_figure"]

_MOST_NAMED_CLASSES = 40
# Title, the series (key -> label), and whether they are percentages.
GENERATOR_CURVES = (
    ("KID", {"kid": ""}, False),
    ("Precision and recall", {"precision": "Precision", "recall": "Recall"}, True),
    ("Reconstruction error", {"reconstruction_error": ""}, False),
    ("Latent classifier", {"latent_accuracy": "Accuracy", "class_kept": "Class kept"}, True),
    ("Detail, beside real images", {"detail": ""}, True),
    ("Loss", {"loss": ""}, False),
    (
        "Adversarial losses",
        {"discriminator_loss": "Discriminator", "generator_loss": "Encoder and decoder"},
        False,
    ),
)


def gate_figure(mixed: ArrayLike, class_names: Sequence[str] | None = None) -> bytes:
    """Which classes were mixed in which epoch, from [epochs, members, classes], as a PNG."""
    share = np.asarray(mixed, np.float64).mean(1).T
    classes, epochs = share.shape
    height = 1.6 + 0.18 * min(classes, _MOST_NAMED_CLASSES)
    figure = Figure(figsize=(8.5, height), layout="constrained")
    axes = figure.add_subplot(xlabel="Epoch", ylabel="Class")
    extent = (0.5, max(epochs, 1) + 0.5, classes - 0.5, -0.5)
    image = axes.imshow(
        share, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest", extent=extent
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if class_names is not None and classes <= _MOST_NAMED_CLASSES:
        labels = [class_tick(number, str(name)) for number, name in enumerate(class_names)]
        axes.set_yticks(range(classes), labels, parse_math=False, usetex=False, fontsize=9)
    figure.colorbar(image, label="Mixed (mean of members)", format=PercentFormatter(1))
    return png(figure)


def curve_figure(
    history: Sequence[Mapping[str, Any]],
    along: str,
    series: Mapping[str, str],
    title: str,
    percent: bool = False,
) -> bytes | None:
    """Up to two series (key -> label) against the key `along`, or None if no row has any."""
    if not _has_any(history, series):
        return None
    figure, axes = panel(along.capitalize(), "", title, width=3.3)
    _draw_curves(axes, history, along, series, percent)
    return png(figure)


def generator_figure(history: Sequence[Mapping[str, Any]]) -> bytes:
    """All the curves of a generator's training, in one PNG."""
    curves = [curve for curve in GENERATOR_CURVES if _has_any(history, curve[1])]
    rows = -(-len(curves) // 3)
    figure = Figure(figsize=(10, 2.6 * rows), layout="constrained")
    for number, (title, series, percent) in enumerate(curves, 1):
        axes = style(figure.add_subplot(rows, 3, number), "Step", "", title)
        _draw_curves(axes, history, "step", series, percent)
    return png(figure)


def _has_any(history: Sequence[Mapping[str, Any]], series: Mapping[str, str]) -> bool:
    return any(row.get(key) is not None for row in history for key in series)


def _draw_curves(
    axes: Axes,
    history: Sequence[Mapping[str, Any]],
    along: str,
    series: Mapping[str, str],
    percent: bool,
) -> None:
    for (key, label), colour in zip(series.items(), (BLUE, ORANGE), strict=False):
        if points := [(row[along], row[key]) for row in history if row.get(key) is not None]:
            marker = "o" if len(points) < 30 else ""
            axes.plot(*np.transpose(points), color=colour, label=label, marker=marker, ms=3)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    if percent:
        as_percent(axes, "y")
    if len(series) > 1:
        axes.legend(frameon=False, fontsize=9)
