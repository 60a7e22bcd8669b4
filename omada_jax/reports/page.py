"""report.html: one page with no scripts, that loads nothing from anywhere."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from omada_jax.reports import examples
from omada_jax.reports.figures.calibration_figures import (
    gap_figure,
    ood_figure,
    reliability_panels,
    risk_figure,
)
from omada_jax.reports.figures.training_figures import GENERATOR_CURVES, curve_figure
from omada_jax.reports.formats import METRICS, metric_table
from omada_jax.reports.inputs import ReportInputs
from omada_jax.reports.pictures import is_page, thumbnail
from omada_jax.reports.tables import class_rows, names_of_classes
from omada_jax.reports.terminal import ood_sets_table
from omada_jax.reports.verdict.model_findings import verdict
from omada_jax.reports.verdict.readiness import accuracy, pledges, readiness, rounded, workload

__all__ = ["render_report", "render_template"]

_KIND, _FORMER_KIND = "Model report", "Calibration report"
_MISTAKES, _PICTURE_SIDE, _CONFUSIONS = 24, 448, 8
_CLASSES_IN_MATRIX, _CLASSES_IN_WHOLE_MATRIX = 15, 100

# Title, the series (key -> label), and whether they are percentages.
_CLASSIFIER_CURVES = (
    ("Loss", {"loss": "Training loss", "validation_nll": "Validation NLL"}, False),
    ("Validation accuracy", {"validation_accuracy": ""}, True),
    ("Validation ECE", {"validation_ece": ""}, True),
)


def render_report(inputs: ReportInputs) -> str:
    """The page, to be saved as UTF-8."""
    return render_template("report.html", **_context(inputs))


def is_report(path: Path) -> bool:
    """Whether this release or an earlier one wrote the page."""
    return is_page(path, _KIND) or is_page(path, _FORMER_KIND)


def render_template(template: str, /, **context: Any) -> str:
    """A page from `templates/`, with all text escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("omada_jax.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": _shown, "data_uri": _data_uri}
    page = environment.get_template(template).render(context)
    # A file name that is not valid Unicode must not stop the page from being saved.
    return page.encode("utf-8", "backslashreplace").decode()


def _context(inputs: ReportInputs) -> dict[str, Any]:
    metrics, test = inputs.metrics, inputs.test
    columns, metric_rows = metric_table(metrics)
    classes = class_rows(inputs.outcomes, inputs.class_names)
    decided = inputs.decision["test"]
    point = (decided["answered"], decided["error"]) if decided and decided["answered"] else None
    findings = verdict(inputs)
    return {
        "kind": _KIND,
        "inputs": inputs,
        "metrics": metrics,
        "figures": inputs.figures,
        "findings": findings,
        "readiness": readiness(inputs, findings),
        "pledges": pledges(inputs),
        "risks": {entry["risk"] for entry in inputs.decision["promises"] if entry["made"]} - {None},
        "workload": workload(inputs),
        "accuracy": accuracy(inputs),
        "rounded": rounded,
        "picture": _picture,
        "warnings": list(dict.fromkeys([*inputs.warnings, *metrics.get("warnings", ())])),
        "columns": columns,
        "metric_rows": metric_rows,
        "formats": METRICS,
        "members": _members(inputs),
        "reliability": reliability_panels(test, inputs.temperature, inputs.bins),
        "gap": gap_figure(test, inputs.temperature, inputs.bins),
        "risk": risk_figure(inputs.scaled_outcomes, inputs.target_error, point),
        "ood": None if inputs.ood is None else ood_figure(test, inputs.ood),
        "ood_sets": ood_sets_table(metrics),
        "classes": sorted(classes, key=lambda row: 2 if row.accuracy is None else row.accuracy),
        "answers": sorted(inputs.answer_rows, key=lambda row: -row.n * (row.error or 0)),
        **_errors(inputs),
        "curves": _curves(inputs.history, "epoch", _CLASSIFIER_CURVES),
        "generator_curves": _curves(inputs.generator_history, "step", GENERATOR_CURVES),
    }


def _members(inputs: ReportInputs) -> list[tuple[str, Any]]:
    metrics = inputs.metrics
    # MC-dropout's members are passes of one network, and one of them stands for all.
    if metrics.get("one_pass"):
        return [("All passes", metrics["test"]), ("One pass", metrics["one_pass"])]
    members = [(f"Member {index}", each) for index, each in enumerate(metrics.get("members", ()))]
    return [("Ensemble", metrics["test"]), *members] if members else []


def _curves(
    history: Sequence[Mapping[str, Any]],
    along: str,
    plots: Sequence[tuple[str, dict[str, str], bool]],
) -> list[tuple[str, bytes]]:
    drawn = [
        (title, curve_figure(history, along, series, title, percent))
        for title, series, percent in plots
    ]
    return [(title, figure) for title, figure in drawn if figure]


def _errors(inputs: ReportInputs) -> dict[str, Any]:
    names = names_of_classes(inputs.class_names, inputs.test.classes)
    counts = examples.confusion_counts(inputs.shown)
    shown = examples.matrix(counts, names, _CLASSES_IN_MATRIX)
    has_whole = shown.is_part and len(names) <= _CLASSES_IN_WHOLE_MATRIX
    return {
        "matrix": shown,
        "whole_matrix": examples.matrix(counts, names, len(names)) if has_whole else None,
        "confusions": examples.commonest_confusions(counts, names, _CONFUSIONS),
        "wrong": int(counts.sum() - counts.trace()),
        "mistakes": examples.worst_mistakes(inputs.shown, names, _MISTAKES),
    }


def _picture(pixels: np.ndarray) -> bytes:
    pixels = np.atleast_3d(pixels)
    return thumbnail(pixels[..., : 3 if pixels.shape[-1] >= 3 else 1], _PICTURE_SIDE, quality=88)


def _shown(value: float | None, spec: str) -> str:
    return "–" if value is None else format(value, spec)


def _data_uri(picture: bytes) -> str:
    kind = "jpeg" if picture.startswith(b"\xff\xd8") else "png"
    return f"data:image/{kind};base64," + base64.b64encode(picture).decode()
