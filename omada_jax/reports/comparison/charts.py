"""Charts of the rows of one comparison or of several, and what is said of those left out."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from omada_jax.reports.comparison import ood_figures
from omada_jax.reports.comparison.comparison_tables import Comparison, column_of
from omada_jax.reports.figures import comparison_figures as figures
from omada_jax.reports.figures.drawing import png_and_pdf


class Row(NamedTuple):
    """A row of a comparison. `variant`, such as "{}_scaled", makes its name for a metric."""

    comparison: Comparison
    name: str
    variant: str = "{}"

    @property
    def details(self) -> Mapping[str, Any]:
        return self.comparison.get("details", {}).get(self.name, {})

    def bar(self, metric: str) -> figures.Bar | None:
        own, scale = self.variant.format(metric), column_of(metric).scale
        found = {**self.details.get("figures", {}), **self.comparison["methods"][self.name]}.get(
            own
        )
        floor = self.comparison["noise_floor"][self.name].get(own)
        return found and figures.Bar(
            found["mean"] * scale, found["std"] * scale, floor and floor["mean"] * scale
        )


Rows = figures.Grouped[Row]


@dataclasses.dataclass(frozen=True)
class Chart:
    """`files` are by suffix. If there are none, `note` says why; else it may name missing rows."""

    name: str
    caption: str
    files: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    note: str = ""
    is_wide: bool = True


NO_OOD = "there are no out-of-distribution images: set --config.data.ood_source"
CURVES = {
    "reliability": "Reliability diagrams, and the gap between accuracy and confidence in each bin. "
    "All seeds are binned together, and nearly empty bins are left out.",
    "class_gap": "Accuracy less confidence for each true class, as the mean over seeds. CAMixup "
    "mixes only the classes that are below zero on the validation images.",
    "severity": "Accuracy and ECE by severity, as the mean over the corruptions. Bands are ± one "
    "standard deviation over seeds.",
    "temperature": "NLL and ACE against the temperature, for the first seed.",
}


def is_share_of_right(metric: str) -> bool:
    """Higher is better for these. Bars must start at zero, and would hide a point's difference."""
    return metric.endswith(("accuracy", "auroc"))


def chart(name: str, kind: str, rows: Rows, title: str = "") -> Chart:
    """`kind` is one of `CURVES`, or a metric."""

    def pick(row: Row) -> Any:
        return row.details.get(kind) if kind in CURVES else row.bar(kind)

    picked = {
        group: {label: pick(row) for label, row in own.items()} for group, own in rows.items()
    }
    found = {group: {k: v for k, v in own.items() if v} for group, own in picked.items()}
    found = {group: own for group, own in found.items() if own}
    lacking = {
        label: rows[g][label] for g, own in picked.items() for label in own if not own[label]
    }
    caption = CURVES.get(kind) or f"{column_of(kind).title}: mean ± standard deviation over seeds."
    if not found:
        why = _why_missing(kind, next(iter(lacking.values())))
        return Chart(name, caption, note=f"It is left out, because {why}.")
    note = ""
    if lacking:
        why = _why_missing(kind, next(iter(lacking.values())))
        note = f"It lacks {', '.join(lacking)}, because {why}."
    figure = _draw(kind, found, title, rows)
    return Chart(name, caption, png_and_pdf(figure), note, figure.get_figwidth() > 6.5)


def _draw(kind: str, found: figures.Grouped[Any], title: str, rows: Rows) -> Figure:
    if kind == "class_gap":
        row = next(row for own in rows.values() for row in own.values())
        return figures.class_gaps(found, row.comparison.get("class_names", ()), title)
    if kind in CURVES:
        return {
            "reliability": figures.reliability_overlay,
            "severity": figures.severity_curves,
            "temperature": figures.temperature_curves,
        }[kind](found, title)
    is_share = is_share_of_right(kind)
    return figures.grouped_bars(found, column_of(kind).title, title, is_share, is_share)


def _why_missing(kind: str, row: Row) -> str:
    measured, metric = row.comparison["methods"][row.name], row.variant.format(kind)
    needs_test = kind == "severity" or metric.startswith(("ood_", "shift_"))
    if row.comparison["split"] != "test" and (needs_test or metric.endswith(("_last", "_pass"))):
        return "only --split test measures it"
    if metric.startswith(ood_figures.PREFIX):
        return "that set is not in their data.ood_sets"
    if metric.startswith("ood_") and "ood_auroc" not in measured:
        return NO_OOD
    if needs_test and not metric.startswith("ood_") and "shift_ece" not in measured:
        return "there are no corrupted images: set --config.shift.source"
    return "an earlier release made or kept those runs, and did not store what it needs"
