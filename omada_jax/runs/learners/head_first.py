"""Fine-tuning that starts from a head fitted on the frozen features (Kumar and others, 2022).

A random head would pull the blocks away from what they have learnt before it is of any use.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from omada_jax.classifier.frozen import SharedBackbone
from omada_jax.classifier.task import ClassifierTask
from omada_jax.runs.estimates.stopwatch import time_task
from omada_jax.runs.learners.training_loop import LoopLearner
from omada_jax.runs.representations.features import features_of
from omada_jax.storage import files

if TYPE_CHECKING:
    from omada_jax.runs.phases.phase import Trial
    from omada_jax.runs.plan import Plan


class HeadFirstLearner(LoopLearner):
    def start(self, plan: Plan) -> list[dict[str, np.ndarray]]:
        copies = _head_task(plan).run(plan.loop_settings).state.device
        heads, first = (
            [files.flatten(c.variables) for c in copies],
            plan.config.ensemble.first_member,
        )
        return [heads[(place - first) % len(heads)] for place in range(len(heads))]

    def describe(self, plan: Plan) -> str:
        epochs = plan.settings.tuning.head_epochs
        return f"{super().describe(plan)}, after {epochs} epochs of the head alone"

    def time(self, plan: Plan, trial: Trial) -> None:
        trial.seconds["head"], _ = time_task(_head_task(plan))
        super().time(plan, trial)


def _head_task(plan: Plan) -> ClassifierTask:
    """The run's own training and ensemble, without the method's stages."""
    settings, features = plan.settings, features_of(plan)
    epochs = settings.tuning.head_epochs
    train = dataclasses.replace(settings.train, epochs=epochs, validate_every=epochs)
    given = (features.dataset, SharedBackbone(**vars(plan.model)).heads, (), [features.start])
    task = ClassifierTask(
        dataclasses.replace(settings, train=train), *given, plan.parts.loss(settings)
    )
    task.name = "head"
    return task
