"""A run's results on disk: its predictions, decision, figures, report and metrics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from etils import epath

from omada_jax import reports
from omada_jax._moved import former_names
from omada_jax.config.loading import flatten
from omada_jax.decision import Decision
from omada_jax.decision.familiarity import Reference
from omada_jax.evaluation import Predictions
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.reports import tables
from omada_jax.reports.titles import title_of
from omada_jax.reports.verdict.model_findings import verdict
from omada_jax.runs import decisions
from omada_jax.runs.report_examples import held_out_examples
from omada_jax.runs.workdir import read_record, was_evaluated_otherwise
from omada_jax.runtime import devices
from omada_jax.storage import files, outputs

if TYPE_CHECKING:
    from omada_jax.runs.phases.phase import Prepared
    from omada_jax.runs.plan import Plan


def are_written(workdir: epath.Path) -> bool:
    """Results that are damaged count as missing, and are made again."""
    try:
        if "decision" in files.read_json(workdir / "metrics.json"):  # Since release 0.3.0.
            decisions.read(workdir)
            if not (workdir / "report.html").read_bytes().rstrip().endswith(b"</html>"):
                return False
        for path in {workdir / "predictions/test.npz", *workdir.glob("predictions/*.npz")}:
            files.read_arrays(path)
        files.read_json(workdir / "timing.json")
        return True
    except files.UNREADABLE:
        return False


def _forget_other_evaluation(plan: Plan) -> None:
    if was_evaluated_otherwise(plan.workdir, plan.record):
        # In this order, so that metrics never stand beside settings that did not give them.
        for name in ("metrics.json", "predictions/ood.npz"):
            (plan.workdir / name).unlink(missing_ok=True)
        trained_with = {"versions": read_record(plan.workdir)["versions"]}
        files.write_json(plan.workdir / "config.json", plan.record | trained_with)


def write(
    plan: Plan,
    prepared: Prepared,
    predictions: dict[str, Predictions],
    decision: Decision,
    reference: Reference,
    familiarity: np.ndarray | None = None,
    held_out: HeldOut | None = None,
) -> None:
    """`familiarity` is that of the test images."""
    workdir, dataset, settings = plan.workdir, plan.dataset, plan.settings.evaluation
    metrics, trained = prepared.metrics, prepared.trained
    assert trained
    _forget_other_evaluation(plan)
    decisions.write(workdir, decision, reference)
    for name, made in predictions.items():
        labels = {"labels": made.labels, "soft_labels": made.soft_labels, "groups": made.groups}
        arrays = {"logits": made.logits.astype(np.float32)} | {
            k: v for k, v in labels.items() if v is not None
        }
        files.write_arrays(workdir / "predictions" / f"{name}.npz", arrays)

    test, history = predictions["test"], trained.history
    figures = {
        "reliability": reports.reliability_figure(test, metrics["temperature"], settings.bins),
        "gap": reports.gap_figure(test, metrics["temperature"], settings.bins),
    }
    gate = {}
    if "mixed" in history[0]:
        mixed = np.array([row["mixed"] for row in history])
        gate["gate"] = reports.gate_figure(mixed, dataset.class_names)
    write_figures(workdir, figures | gate)

    columns = [name for name in history[0] if name != "mixed"]
    curve = tables.csv_text([columns, *([row[name] for name in columns] for row in history)])
    outputs.write_table(workdir / "history.csv", curve.encode())
    classes = tables.classes_csv(test, dataset.class_names)
    outputs.write_table(workdir / "classes.csv", classes.encode("utf-8-sig"))
    inputs = reports.ReportInputs(
        title=title_of(dataset.name, dataset.class_names),
        subtitle=f"Made from {len(dataset.train) + len(dataset.validation):,} labelled images, and "
        f"tested on {test.rows:,} others.",
        metrics=metrics,
        test=test,
        validation=predictions["validation"],
        ood=predictions.get("ood"),
        class_names=dataset.class_names,
        test_images=dataset.test.images,
        test_names=dataset.test.names,
        history=history if "loss" in history[0] else [],
        generator_history=prepared.history,
        figures=gate | prepared.figures,
        settings=flatten(plan.config),
        target_error=plan.settings.decision.target_error or settings.target_error,
        bins=settings.bins,
        latent_wording=plan.representation.latent_space.wording,
        test_answers=decision.answer(test, familiarity),
        held_out=held_out_examples(held_out, dataset, decision) if held_out else None,
    )
    metrics["by_answer"] = [
        {"class": r.name, "n": r.n, "error": r.error} for r in inputs.answer_rows
    ]
    metrics["verdict"] = [finding._asdict() for finding in verdict(inputs)]
    files.write_bytes(workdir / "report.html", reports.render_report(inputs).encode())
    # Times stand apart, so that two equal runs have equal metrics.json files.
    seconds = {**plan.representation.seconds, **prepared.seconds, "classifier": trained.seconds}
    files.write_json(workdir / "timing.json", {"devices": devices.describe(), "seconds": seconds})
    files.write_json(workdir / "metrics.json", metrics)  # Last: it marks the run as finished.


def write_figures(workdir: epath.Path, figures: dict[str, bytes]) -> None:
    if devices.is_main_host():
        for name, png in figures.items():
            files.write_bytes(workdir / "figures" / f"{name}.png", png)


__getattr__ = former_names(
    __name__,
    dict.fromkeys(("Omada", "Prepared"), "runs.phases.phase:Prepared")
    | {"draw_omada": "runs.phases.omada_set:draw"}
    | {"evaluate_and_write": "_released:evaluate_and_write"},
)
