"""Teachers: plain classifiers whose calibrated mean labels an OMADA set.

Teacher m is member m of the deep ensemble that the run's settings give with no method, so a
finished baseline in a folder beside the run serves as one.
"""

import contextlib
import logging
from typing import Any

from etils import epath

from omada_jax import workdir
from omada_jax.classifier import task
from omada_jax.classifier.model import Model
from omada_jax.classifier.trained import Classifier
from omada_jax.config.loading import with_defaults
from omada_jax.errors import UserError
from omada_jax.methods import Ingredients, build_augmentations
from omada_jax.plan import Plan, teacher_recipe
from omada_jax.runtime import artefacts, checkpoints, devices, files, loop

_logger = logging.getLogger(__name__)


def obtain(plan: Plan) -> tuple[Classifier, float]:
    """The teachers as one classifier, calibrated on validation images, and their training time."""
    stored = [
        artefacts.obtain(
            plan.workdir,
            "teacher",
            teacher_recipe(plan.record, member),
            lambda member=member: _make(plan, member),  # type: ignore[misc]
        )
        for member in range(plan.config.attack.teachers)
    ]
    dataset = plan.dataset
    together = Classifier(
        Model(plan.model.network, plan.model.inputs),
        [files.unflatten(each.arrays) for each in stored],
        dataset.preprocessing,
        dataset.class_names,
    )
    together.calibrate(dataset.validation.images, dataset.validation.labels)
    return together, sum(each.details["seconds"] for each in stored)


def make_task(plan: Plan, member: int) -> task.ClassifierTask:
    config = with_defaults(plan.config)
    config.method = "base"
    config.ensemble.update(kind="none", first_member=member)
    stages = build_augmentations(Ingredients(config, plan.dataset))
    return task.ClassifierTask(
        config, plan.dataset, Model(plan.model.network, plan.model.inputs), stages
    )


def _make(plan: Plan, member: int) -> artefacts.Artefact:
    own = plan.workdir / "teachers" / str(member)
    stored = _finished_beside(plan, member)
    # Training takes every host, so all train if any finds nothing.
    if devices.any_host(stored is None)[0] or stored is None:
        _logger.info("Training teacher %d of %d.", member + 1, plan.config.attack.teachers)
        settings = loop.Settings(own, plan.config.runtime.checkpoint_seconds)
        trained = loop.run(make_task(plan, member), settings)
        arrays, seconds = files.flatten(trained.state), trained.seconds
    else:
        arrays, seconds = stored.arrays, stored.progress["seconds"]
    (weights,) = task.weights_in(files.unflatten(arrays), plan.config.train.checkpoint)
    return artefacts.Artefact(files.flatten(weights), {"seconds": seconds})


def _finished_beside(plan: Plan, member: int) -> checkpoints.Checkpoint | None:
    wanted = teacher_recipe(plan.record, member)
    for run in artefacts.neighbours(plan.workdir):
        with contextlib.suppress(UserError, OSError):
            if _recipe_if_plain(run) == wanted:
                stored = task.final_checkpoint(run, plan.config.train, len(plan.dataset.train))
                if stored:
                    _logger.info("Reusing %s as a teacher.", run)
                    return stored
    return None


def _recipe_if_plain(run: epath.Path) -> dict[str, Any] | None:
    record = workdir.read_record(run)
    config = with_defaults(record["config"])
    if config.method not in ("base", "std_aug") or config.ensemble.kind != "none":
        return None
    return teacher_recipe(record, config.ensemble.first_member)
