"""comparison.html: verdicts, the table, and the charts that the rows allow."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from omada_jax.reports.comparison import comparison_tables as tables
from omada_jax.reports.comparison.charts import Chart, Row, Rows, chart, is_share_of_right
from omada_jax.reports.figures.drawing import BLUE, ORANGE, png, png_and_pdf, style
from omada_jax.reports.page import render_template


def render_comparison(comparison: tables.Comparison, charts: Sequence[Chart] | None = None) -> str:
    """`charts` are those of `charts_of`, if the caller has drawn them already."""
    return render_template(
        "comparison.html",
        comparison=comparison,
        verdicts=tables.verdicts(comparison),
        results=tables.results_table(comparison),
        differences=tables.differences_table(comparison),
        ood=tables.ood_table(comparison),
        charts=charts_of(comparison) if charts is None else charts,
    )


def charts_of(comparison: tables.Comparison) -> list[Chart]:
    """A chart for each metric, by network if the rows have several, and then the curves."""
    rows, columns = _by_network(comparison), tables.columns_of(comparison)
    if len(rows) > 1:
        # Neither is a quality of the classifier, of which some row could be the best.
        left_out = ("gap", "latent_accuracy")
        charts = [chart(metric, metric, rows) for metric in columns if metric not in left_out]
    else:
        charts = [
            Chart(metric, "", png_and_pdf(_bars(comparison, metric)), is_wide=False)
            for metric in columns
            if not metric.endswith("_scaled")
        ]
    curves = ["reliability", "class_gap"] + ["severity"] * ("shift_ece" in columns)
    return charts + [chart(kind, kind, rows) for kind in curves]


def _by_network(comparison: tables.Comparison) -> Rows:
    networks = comparison.get("networks", {})
    if len(set(networks.values())) < 2:
        return {"": {name: Row(comparison, name) for name in comparison["methods"]}}
    groups: dict[str, dict[str, Row]] = {}
    for name, network in networks.items():
        own = groups.setdefault(network, {})
        label = re.sub(r"\+\s*(net|model\.net|model\.backbone)\s*=[^+]*", "", name)
        own[name if label in own else label] = Row(comparison, name)
    return groups


def bar_chart(comparison: tables.Comparison, metric: str) -> bytes:
    """Mean and standard deviation, before and after scaling, with the noise floor as a tick."""
    return png(_bars(comparison, metric))


def _bars(comparison: tables.Comparison, metric: str) -> Figure:
    column = tables.column_of(metric)
    rows = {name: row for name, row in comparison["methods"].items() if metric in row}
    series = {metric: ("as trained", BLUE)}
    if f"{metric}_scaled" in tables.COLUMNS:
        series[f"{metric}_scaled"] = ("with temperature", ORANGE)
    # On one line, a row with several settings would leave no room for its bars.
    names = [name.replace("+", "\n+") for name in rows]
    row_height = 0.36 + 0.16 * max(name.count("\n") for name in names)
    figure = Figure(figsize=(5.6, 1.3 + row_height * len(rows)), layout="constrained")
    axes = style(figure.add_subplot(), column.title, "")
    height = 0.8 / len(series)
    for index, (name, (label, colour)) in enumerate(series.items()):
        places = np.arange(len(rows)) + (index + 0.5) * height - 0.4
        mean, std = (
            [row[name][part] * column.scale for row in rows.values()] for part in ("mean", "std")
        )
        if is_share_of_right(metric):
            axes.errorbar(mean, places, xerr=std, fmt="o", color=colour)
        else:
            axes.barh(places, mean, height, xerr=std, color=colour, label=label, ecolor="#111827")
        floors = [comparison["noise_floor"][row].get(name) for row in rows]
        if all(floors):
            levels = [floor["mean"] * column.scale for floor in floors]
            axes.plot(levels, places, "D", color="white", mec="black", ms=4)
            axes.lines[-1].set_label("" if index else "noise floor")
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    axes.invert_yaxis()
    if len(series) > 1:
        figure.legend(loc="outside upper right", ncols=3, fontsize=8, frameon=False)
    return figure
