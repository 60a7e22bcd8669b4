"""Figures of several methods at once. Each takes a group, then a method's label, then its numbers.

A group, such as a network, is a cluster of bars or a panel of curves. A label keeps its colour in
every group.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from omada_jax.reports.figures.drawing import BLUE, GREY, ORANGE, as_percent, class_tick, style

Item = TypeVar("Item")
Grouped = Mapping[str, Mapping[str, Item]]
Curves = Mapping[str, Any]

# Okabe and Ito's, which differ under colour blindness. Markers tell them apart in grey.
_COLOURS = (GREY, "#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#c7b800", BLUE, ORANGE)
_FEW_COLOURS = (ORANGE, BLUE, "#009e73", "#e69f00")
# These keep their colours from one of the paper's figures to the next.
_USUAL = ["base", "std_aug", "mixup", "manifold_mixup", "label_smoothing", "ceda", "omada"]
_USUAL += ["omada_se"]
_MARKERS = "os^vDP<X>"
_INK = "#111827"
_FLOOR: dict[str, Any] = {"marker": "D", "color": "white", "mec": "black", "ms": 3.5, "ls": ""}
_RING: dict[str, Any] = {"marker": "o", "mfc": "none", "mec": _INK, "ms": 11, "ls": ""}
_MOST_NAMED_CLASSES = 20
# A bin with fewer images than both of these is mostly noise, and would stretch the axis.
_FEWEST_IN_BIN, _LEAST_SHARE_IN_BIN = 10, 0.005


class Bar(NamedTuple):
    mean: float
    std: float
    noise_floor: float | None = None


def grouped_bars(
    groups: Grouped[Bar], measure: str, title: str, higher_is_better: bool, as_dots: bool
) -> Figure:
    """The best of each group is hatched. Dots, whose axis need not start at 0, get a ring."""
    looks = _looks(groups)
    width = np.clip(1.6 + 0.24 * len(groups) * (len(looks) + 1), 4.8, 16)
    figure = Figure(figsize=(width, 3.2), layout="constrained")
    axes, step = style(figure.add_subplot(), "", measure), 1 / (len(looks) + 1)
    _entitle(axes, title)
    for number, bars in enumerate(groups.values()):
        best = (max if higher_is_better else min)(bar.mean for bar in bars.values())
        for place, (label, look) in enumerate(looks.items()):
            if not (bar := bars.get(label)):
                continue
            x, is_best = (
                number + (place + 1) * step - 0.5,
                math.isclose(bar.mean, best) and len(bars) > 1,
            )
            if as_dots:
                axes.errorbar(x, bar.mean, bar.std, elinewidth=1, **look)
                axes.plot([x] * is_best, [bar.mean] * is_best, **_RING)
            else:
                fill = {"color": look["color"], "hatch": "////" * is_best, "edgecolor": _INK}
                axes.bar(x, bar.mean, step, yerr=bar.std, lw=0.5, error_kw={"lw": 1}, **fill)
            if bar.noise_floor is not None:
                axes.plot(x, bar.noise_floor, **_FLOOR)
    axes.set_xticks(range(len(groups)), list(groups), parse_math=False)
    axes.set_xticks(np.arange(len(groups) - 1) + 0.5, minor=True)
    axes.grid(False, axis="x")
    axes.grid(axis="x", which="minor", color="#d1d5db")
    axes.tick_params(axis="x", which="both", length=0)
    axes.set_xlim(-0.5, len(groups) - 0.5)
    axes.margins(y=0.08)
    axes.set_ylim(bottom=None if as_dots else 0)
    keys: dict[str, Any] = {
        label: Line2D([], [], ls="", **look) if as_dots else Patch(color=look["color"])
        for label, look in looks.items()
    }
    hatched = Patch(fc="white", ec=_INK, hatch="////", lw=0.5)
    if len(looks) > 1:
        keys["best mean"] = Line2D([], [], **_RING) if as_dots else hatched
    if any(bar.noise_floor is not None for bars in groups.values() for bar in bars.values()):
        keys["noise floor"] = Line2D([], [], **_FLOOR)
    return _with_legend(figure, keys)


def reliability_overlay(groups: Grouped[Curves], title: str) -> Figure:
    """Accuracy against confidence, and the slides' variant, which shows their difference."""

    def draw(panels: Sequence[Axes], bins: Curves, look: Mapping[str, Any]) -> None:
        size, confidence, accuracy = (np.array(bins[n]) for n in ("size", "confidence", "accuracy"))
        kept = size >= min(_FEWEST_IN_BIN, _LEAST_SHARE_IN_BIN * size.sum(), size.max())
        for axes, values in zip(panels, (accuracy, accuracy - confidence), strict=True):
            axes.plot(confidence[kept], values[kept], **look)

    measures = ("Accuracy", "Accuracy − confidence")
    figure, panels = _overlay(groups, title, "Confidence", measures, draw)
    for diagram, gap in panels:
        diagram.plot([0, 1], [0, 1], "--", color=_INK, lw=0.8, zorder=1)
        diagram.set(xlim=(0, 1.02), ylim=(0, 1.02))
        gap.set_xlim(0, 1.02)
        _mark_sides(gap, panels[:, 1])
        for axes in (diagram, gap):
            as_percent(axes, "x")
    return figure


def class_gaps(groups: Grouped[Sequence[float | None]], names: Sequence[str], title: str) -> Figure:
    """Accuracy less confidence for each true class. Many classes are sorted, and not named."""
    named = 0 < len(names) <= _MOST_NAMED_CLASSES

    def draw(panels: Sequence[Axes], gaps: Sequence[float | None], look: Mapping[str, Any]) -> None:
        values = np.array(gaps, float)
        if named:
            panels[0].plot(values, ls="", **look)
        else:
            panels[0].plot(np.sort(values), **{**look, "markevery": 0.1})

    along = "Class" if named else "Classes, in each method's own order of the gap"
    figure, panels = _overlay(groups, title, along, ["Accuracy − confidence"], draw)
    for axes in panels.flat:
        _mark_sides(axes, panels[:, 0])
        if named:
            ticks = [class_tick(number, str(name)) for number, name in enumerate(names)]
            slant = {"rotation": 45, "ha": "right"} if max(map(len, ticks)) > 2 else {}
            axes.set_xticks(range(len(ticks)), ticks, parse_math=False, **slant)
    return figure


def severity_curves(groups: Grouped[Curves], title: str) -> Figure:
    """`accuracy` and `ece` are [seeds, severities], from 0. Bands are ± one standard deviation."""

    def draw(panels: Sequence[Axes], curves: Curves, look: Mapping[str, Any]) -> None:
        for axes, name in zip(panels, ("accuracy", "ece"), strict=True):
            values = np.array(curves[name])
            mean = values.mean(0)
            axes.plot(mean, **look)
            if len(values) > 1:
                std, at = values.std(0, ddof=1), range(len(mean))
                axes.fill_between(at, mean - std, mean + std, color=look["color"], alpha=0.15, lw=0)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    return _overlay(groups, title, "Severity (0 is clean)", ("Accuracy", "ECE"), draw)[0]


def temperature_curves(groups: Grouped[Curves], title: str) -> Figure:
    """NLL and ACE against the temperature, with a row of panels for each method."""
    rows = {
        ", ".join(filter(None, (title, group, label))): curves
        for group, own in groups.items()
        for label, curves in own.items()
    }
    figure = Figure(figsize=(8.4, 3.1 * len(rows)), layout="constrained")
    panels, keys = figure.subplots(len(rows), 2, squeeze=False), {}
    for (name, curves), pair in zip(rows.items(), panels, strict=True):
        for axes, metric in zip(pair, ("nll", "ace"), strict=True):
            style(axes, "Temperature", metric.upper())
            for (split, values), colour in zip(
                curves[metric].items(), (BLUE, ORANGE), strict=False
            ):
                (keys[split],) = axes.plot(curves["grid"], values, color=colour)
            keys["least validation NLL"] = axes.axvline(curves["by_nll"], color=_INK, ls="--", lw=1)
            keys["least validation ACE"] = axes.axvline(curves["by_ace"], color=_INK, ls=":", lw=1)
            keys["no scaling"] = axes.axvline(1, color=GREY, lw=0.8)
        _entitle(pair[0], name)
        _entitle(pair[1], f"T = {curves['by_nll']:.3f} by NLL, {curves['by_ace']:.3f} by ACE")
        as_percent(pair[1], "y")
    return _with_legend(figure, keys)


def _overlay(
    groups: Grouped[Item],
    title: str,
    along: str,
    measures: Sequence[str],
    draw: Callable[[Sequence[Axes], Item, Mapping[str, Any]], None],
) -> tuple[Figure, np.ndarray]:
    """A row of panels for each group, and a column for each measure."""
    looks = _looks(groups)
    figure = Figure(figsize=(8.4, 3.2 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), len(measures), sharey="col", squeeze=False)
    for (group, items), row in zip(groups.items(), panels, strict=True):
        for axes, measure in zip(row, measures, strict=True):
            as_percent(style(axes, along, measure), "y")
        _entitle(row[0], ", ".join(filter(None, (title, group))))
        for label, item in items.items():
            draw(row, item, looks[label])
    keys = {label: Line2D([], [], **look) for label, look in looks.items()}
    return _with_legend(figure, keys), panels


def _mark_sides(axes: Axes, alike: Iterable[Axes]) -> None:
    reach = max(0.02, *(abs(end) for each in alike for end in each.dataLim.intervaly))
    axes.set_ylim(-1.25 * reach, 1.25 * reach)
    axes.axhline(0, color=_INK, ls="--", lw=0.8, zorder=1)
    for height, text in ((0.96, "underconfident"), (0.04, "overconfident")):
        axes.text(0.02, height, text, transform=axes.transAxes, va="center", color=GREY, size=9)


def _looks(groups: Grouped[Any]) -> dict[str, dict[str, Any]]:
    labels = list(dict.fromkeys(label for own in groups.values() for label in own))
    colours: Sequence[str] = _FEW_COLOURS
    order: Sequence[str] = labels
    if len(labels) > len(_FEW_COLOURS):
        colours, order = _COLOURS, _USUAL if set(labels) <= set(_USUAL) else labels
    return {
        label: {
            "color": colours[n % len(colours)],
            "marker": _MARKERS[n % len(_MARKERS)],
            "ms": 4.5,
        }
        for label, n in zip(labels, map(order.index, labels), strict=True)
    }


def _entitle(axes: Axes, title: str) -> None:
    axes.set_title(title.replace("\n", ", "), loc="left", fontsize=10, parse_math=False)


def _with_legend(figure: Figure, keys: Mapping[str, Any]) -> Figure:
    """Under the panels, in as many columns as fit. The figure grows to hold it."""
    inches_a_key = 0.6 + 0.068 * max(map(len, keys))
    figure.set_figwidth(max(figure.get_figwidth(), inches_a_key))
    lines = math.ceil(len(keys) / int(figure.get_figwidth() / inches_a_key))
    figure.set_figheight(figure.get_figheight() + 0.2 * lines)
    options: dict[str, Any] = {"ncols": math.ceil(len(keys) / lines), "fontsize": 8.5}
    legend = figure.legend(
        keys.values(), keys, loc="outside lower center", frameon=False, columnspacing=1.2, **options
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
