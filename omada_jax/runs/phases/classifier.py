"""The phase that every run has: the plan's learner fits the classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING

from omada_jax.methods import find_method
from omada_jax.runs.phases import teachers
from omada_jax.runs.phases.phase import Phase, Prepared

if TYPE_CHECKING:
    from omada_jax.runs.plan import Plan


def _make(plan: Plan, prepared: Prepared) -> None:
    prepared.trained = plan.learner.fit(plan, prepared)


PHASE = Phase(
    f"{teachers.PHASE.keys} method ensemble augment.own augment.noise_share mixup smoothing "
    "camixup recommended tuning.head_epochs tuning.cache_blocks",
    "train validation",
    after=lambda config: find_method(config.method).phases,
    make=_make,
    describe=lambda plan: ("classifier", plan.learner.describe(plan)),
    time=lambda plan, trial: plan.learner.time(plan, trial),
    programs=lambda plan, made: plan.classifier_task(**made.ingredients).programs(),
    memory_keys="train.batch_size, evaluation.batch_size, ensemble.size, model.width or "
    "data.image_size",
)
