"""After fine-tuning: the run keeps the tuned model if it clearly beats the frozen default."""

from __future__ import annotations

import dataclasses
import logging
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from omada_jax.config.loading import with_defaults
from omada_jax.data.quality.copies import Copies
from omada_jax.evaluation.contest import CLEAR_LEAD, Contest, contest
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.runs import frozen_default
from omada_jax.runs.objects import Objects
from omada_jax.runs.phases.phase import Phase, Prepared, Trial

if TYPE_CHECKING:
    from omada_jax.runs.plan import Plan

_logger = logging.getLogger(__name__)


def is_needed(config: ConfigDict) -> bool:
    return bool(config.model.tune_blocks and config.tuning.must_win)


def frozen_plan(plan: Plan) -> Plan:
    from omada_jax.runs.plan import plan_on  # It lists the phases.

    record = frozen_default.record_of(plan.record)
    config, folder = with_defaults(record["config"]).lock(), plan.workdir / frozen_default.FOLDER
    frozen = plan_on(
        config, folder, plan.dataset, plan.parts, record, plan.ood_images, plan.features
    )
    return dataclasses.replace(frozen, seen_before=plan.seen_before, ood_sets=plan.ood_sets)


def _make(plan: Plan, prepared: Prepared) -> None:
    frozen, tuned = frozen_plan(plan), prepared.trained
    assert tuned
    _logger.info("Fitting the frozen default, to compare the tuned model with.")
    fitted = frozen.learner.fit(frozen, Prepared())
    copies = Copies.of(plan.dataset, plan.settings.data.cache_dir)
    # Blocks that have learnt an object by heart must not win on its other shots.
    cautious = Objects.of(plan).cautious(plan.dataset)
    prepared.metrics["tuning"] = judged(
        frozen.learner.held_out(dataclasses.replace(frozen, dataset=cautious), fitted, copies),
        plan.learner.held_out(dataclasses.replace(plan, dataset=cautious), tuned, copies),
        plan.settings.train.class_weights == "balanced",
    )
    if prepared.metrics["tuning"]["kept"] == "tuned":
        prepared.seconds["frozen"] = fitted.seconds
        return
    prepared.seconds["tuning"], prepared.trained = tuned.seconds, fitted
    prepared.kept = dataclasses.replace(frozen, workdir=plan.workdir, record=plan.record)


def judged(frozen: HeldOut, tuned: HeldOut, balanced: bool = False) -> dict[str, Any]:
    """The `tuning` section of the metrics. The validation images are the last rows of `frozen`."""
    rows = tuned.rows_for_promises
    if not len(rows):
        reason = "No validation image is new to the tuned model, so nothing can show a gain."
        return {"kept": "frozen", "reason": reason, "n": 0}
    holder = frozen.predictions.take(rows + frozen.predictions.rows - tuned.predictions.rows)
    found = contest(holder, tuned.predictions.take(rows), tuned.objects[rows], balanced)
    figures = {
        name: {"accuracy": accuracy, "brier": brier}
        for name, accuracy, brier in zip(
            ("frozen", "tuned"), found.accuracy, found.brier, strict=True
        )
    }
    kept, reason = "tuned" if found.is_won else "frozen", _reason(found, len(rows), balanced)
    return {"kept": kept, "reason": reason, "n": len(rows), "lead": found.lead, **figures}


def _reason(found: Contest, images: int, balanced: bool) -> str:
    (before, after), weighing = found.accuracy, ", with every class weighing the same," * balanced
    return (
        f"On {images:,} validation images{weighing} the tuned model is right {after:.1%} of the "
        f"time, and the frozen default {before:.1%}. Its Brier score is {found.brier[1]:.3f} "
        f"against {found.brier[0]:.3f}, which is {'better' if found.lead > 0 else 'worse'} by "
        f"{abs(found.lead):.1f} standard errors. To be kept, it must be right more often and "
        f"better by {CLEAR_LEAD:g} standard errors."
    )


def _time(plan: Plan, trial: Trial) -> None:
    frozen, own = frozen_plan(plan), Trial()
    frozen.learner.time(frozen, own)
    trial.seconds["frozen default"] = sum(own.seconds.values())
    trial.more_bytes += own.more_bytes


PHASE = Phase(
    "tuning.must_win",
    "train validation",
    after=lambda config: ["classifier"],
    make=_make,
    describe=lambda plan: (
        "choice",
        "the frozen default, unless the tuned model clearly beats it on the validation images",
    ),
    time=_time,
    memory_keys="evaluation.batch_size",
)
