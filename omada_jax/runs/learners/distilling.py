"""`ensemble=distilled`: trains a deep ensemble, and then teaches its first member all it knows."""

from __future__ import annotations

import dataclasses
import functools
import logging
from typing import TYPE_CHECKING

from omada_jax.classifier.distillation import Taught
from omada_jax.classifier.task import ClassifierTask, weights_in
from omada_jax.config.loading import with_defaults
from omada_jax.runs import identity, reuse
from omada_jax.runs.learners.training_loop import LoopLearner
from omada_jax.runtime import devices
from omada_jax.settings import EnsembleSettings
from omada_jax.storage import artefacts, files

if TYPE_CHECKING:
    from omada_jax.runs.phases.phase import Prepared, Trial
    from omada_jax.runs.plan import Plan

_logger = logging.getLogger(__name__)


def trainings(ensemble: EnsembleSettings) -> float:
    """Its cost in plain runs. A teacher's pass costs about a third of a step."""
    return 1 + ensemble.size * 4 / 3


class DistillingLearner(LoopLearner):
    def task(self, plan: Plan, prepared: Prepared) -> ClassifierTask:
        stored = [_member(plan, prepared, n) for n in range(plan.settings.ensemble.size)]
        prepared.seconds["ensemble"] = sum(each.details["seconds"] for each in stored)
        teachers = [plan.model.plain().restore([each.arrays])[0] for each in stored]
        taught = Taught(
            plan.model.plain(), teachers, devices.compute_dtype(plan.settings.precision)
        )
        return plan.task_starting_with([stored[0].arrays], prepared.ingredients, [taught])

    def describe(self, plan: Plan) -> str:
        return f"{super().describe(plan)}, after {plan.settings.ensemble.size} such teachers"

    def time(self, plan: Plan, trial: Trial) -> None:
        super().time(plan, trial)
        trial.seconds["classifier"] *= trainings(plan.settings.ensemble)


def _member(plan: Plan, prepared: Prepared, number: int) -> artefacts.Artefact:
    """It is the single run that `omada compare` trains for that member of a deep ensemble."""
    config = with_defaults(plan.config)
    member = config.ensemble.first_member + number
    config.ensemble.update(kind="none", size=EnsembleSettings.size, first_member=member)
    record = plan.record | {"config": config.to_dict()}
    single = dataclasses.replace(plan, config=config, record=record)
    recipe = identity.recipe("classifier", record) | {"training": reuse.training_digest(record)}
    make = functools.partial(_trained, single, prepared, number)
    return reuse.obtain(plan.workdir, "member", recipe, make)


def _trained(plan: Plan, prepared: Prepared, number: int) -> artefacts.Artefact:
    stored = reuse.trained_alike(plan.workdir, plan.record)
    # Training takes every host, so all train if any finds nothing.
    if devices.any_host(stored is None)[0] or stored is None:
        _logger.info("Training member %d of the ensemble to be distilled.", number + 1)
        own = dataclasses.replace(
            plan.loop_settings, workdir=plan.workdir / "members" / str(number)
        )
        trained = plan.classifier_task(**prepared.ingredients).run(own)
        arrays, seconds = files.flatten(trained.state), trained.seconds
    else:
        arrays, seconds = stored.arrays, stored.progress["seconds"]
    (weights,) = weights_in(files.unflatten(arrays), plan.settings.train.checkpoint)
    return artefacts.Artefact(files.flatten(weights), {"seconds": seconds})
