"""The phase that every run has: the plan's learner fits the classifier."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from omada_jax.methods import find_method
from omada_jax.runs.learners import distilling
from omada_jax.runs.phases import teachers
from omada_jax.runs.phases.phase import Phase, Prepared, Work
from omada_jax.runtime import devices
from omada_jax.runtime.order import classifier_steps

if TYPE_CHECKING:
    from omada_jax.runs.plan import Plan


def _make(plan: Plan, prepared: Prepared) -> None:
    prepared.trained = plan.learner.fit(plan, prepared)


def _work(plan: Plan, programs: Mapping[str, devices.Program]) -> Work:
    train, model, state = plan.settings.train, plan.model, programs["classifier step"].held
    ensemble = plan.settings.ensemble
    runs = distilling.trainings(ensemble) if ensemble.kind == "distilled" else model.copies
    steps = round(runs * classifier_steps(train, len(plan.dataset.train)))
    validated = -(-train.epochs // train.validate_every) * len(plan.dataset.validation)
    fitted = model.uncertainty.images_to_fit(len(plan.dataset.train), train.batch_size)
    predicted = validated * (model.passes or 1) + fitted * model.has_posterior
    rows = {
        "classifier step": steps * train.batch_size,
        "classifier prediction": predicted * model.copies,
    }
    # A checkpoint also holds the best weights so far.
    saved = model.copies * devices.bytes_of((state, state.variables))
    return Work(steps, steps * train.batch_size * model.views, rows, "train.batch_size", saved)


PHASE = Phase(
    f"{teachers.PHASE.keys} method ensemble augment.own augment.noise_share mixup smoothing "
    "camixup recommended uncertainty augment.regmixup tuning.head_epochs tuning.cache_blocks",
    "train validation",
    after=lambda config: find_method(config.method).phases,
    make=_make,
    describe=lambda plan: ("classifier", plan.learner.describe(plan)),
    time=lambda plan, trial: plan.learner.time(plan, trial),
    programs=lambda plan, made: plan.classifier_task(**made.ingredients).programs(),
    work=_work,
    memory_keys="train.batch_size, evaluation.batch_size, ensemble.size, model.width or "
    "data.image_size",
)
