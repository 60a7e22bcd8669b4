"""Teachers: plain classifiers whose calibrated mean labels an OMADA set.

Teacher m is member m of the deep ensemble that the run's settings give with no method, so a
finished baseline in a folder beside the run serves as one.
"""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from ml_collections import ConfigDict

from omada_jax.classifier import task
from omada_jax.classifier.model import Model
from omada_jax.classifier.trained import Classifier
from omada_jax.config.defaults import freeze
from omada_jax.config.loading import flatten, with_defaults
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.evaluation.temperature import fit_temperature
from omada_jax.methods import BASELINE, find_method, trains_on_features
from omada_jax.runs import identity, reuse
from omada_jax.runs.estimates.stopwatch import time_task
from omada_jax.runs.phases.phase import Phase, Prepared, Trial, Work
from omada_jax.runtime import devices, loop
from omada_jax.runtime.order import classifier_steps
from omada_jax.storage import artefacts, files

if TYPE_CHECKING:
    from omada_jax.runs.plan import Plan

_logger = logging.getLogger(__name__)


class _Teachers(Classifier):
    """It also takes the learner's inputs, which need not be pictures."""

    input_type: np.dtype

    def _prepared(self, images: Any) -> Any:
        found = (getattr(images, "shape", ())[1:], getattr(images, "dtype", None))
        is_ready = found == (self.preprocessing.shape, self.input_type)
        return images if is_ready else super()._prepared(images)


def add(plan: Plan, prepared: Prepared) -> None:
    together, prepared.seconds["teachers"] = obtain(plan)
    prepared.teacher = together.predict


def obtain(plan: Plan) -> tuple[Classifier, float]:
    """The teachers as one classifier, calibrated on held-out images, and their training time."""
    stored = [obtain_one(plan, member) for member in range(_count(plan))]
    dataset, model = plan.trained_on, Model(plan.model.network, plan.model.inputs)
    weights = model.restore([each.arrays for each in stored])
    together = _Teachers(model, weights, dataset.preprocessing, dataset.class_names)
    together.input_type = dataset.validation.images.dtype
    held_out = HeldOut.of(together.logits(dataset.validation.images), [plan.dataset.validation])
    together.temperature, warning = fit_temperature(held_out.predictions)
    if warning:
        _logger.warning("%s", warning)
    return together, sum(each.details["seconds"] for each in stored)


def obtain_one(plan: Plan, member: int) -> artefacts.Artefact:
    make = functools.partial(_make, plan, member)
    return reuse.obtain(plan.workdir, "teacher", recipe(plan.record, member), make)


def recipes(plan: Plan) -> list[dict[str, Any]]:
    return [recipe(plan.record, member) for member in range(_count(plan))]


def _count(plan: Plan) -> int:
    return max(1, plan.settings.attack.teachers)


def recipe(record: identity.Record, member: int) -> dict[str, Any]:
    return identity.recipe("teacher", record) | {"member": member}


def make_task(plan: Plan, member: int) -> task.ClassifierTask:
    config = with_defaults(plan.config)
    config.method, config.augment.own, config.augment.noise_share = BASELINE, "", 0.0
    config.update_from_flattened_dict(_changes(config))
    config.ensemble.update(kind="none", first_member=member)
    model = Model(plan.model.network, plan.model.inputs)
    return dataclasses.replace(plan, config=config, model=model).classifier_task()


def _make(plan: Plan, member: int) -> artefacts.Artefact:
    wanted, train = recipe(plan.record, member), plan.settings.train
    stored = reuse.trained_beside(plan.workdir, lambda record: as_teacher(record) == wanted)
    # Training takes every host, so all train if any finds nothing.
    if devices.any_host(stored is None)[0] or stored is None:
        _logger.info("Training teacher %d of %d.", member + 1, _count(plan))
        own = plan.workdir / "teachers" / str(member)
        settings = dataclasses.replace(plan.loop_settings, workdir=own)
        trained = loop.run(make_task(plan, member), settings)
        arrays, seconds = files.flatten(trained.state), trained.seconds
    else:
        arrays, seconds = stored.arrays, stored.progress["seconds"]
    (weights,) = task.weights_in(files.unflatten(arrays), train.checkpoint)
    return artefacts.Artefact(files.flatten(weights), {"seconds": seconds})


def as_teacher(record: identity.Record) -> dict[str, Any] | None:
    """The recipe of the teacher that this run's classifier can be, if any."""
    config = with_defaults(record["config"])
    has_extras = config.augment.own or config.augment.noise_share
    is_plain = find_method(config.method).is_baseline and not has_extras
    is_as_taught = _changes(config).items() <= flatten(config).items()
    if not (is_plain and is_as_taught) or config.ensemble.kind != "none":
        return None
    return recipe(record, config.ensemble.first_member)


def _changes(config: ConfigDict) -> dict[str, Any]:
    seed = config.attack.seed if config.attack.share_teachers else config.seed
    plain = {"train.loss": "", "augment.regmixup": 0.0, "uncertainty.kind": "none"}
    return {"seed": seed, "train.weight_decay_share": 1.0, **plain}


def _guess(plan: Plan, prepared: Prepared) -> None:
    """A stand-in for teachers that have not been trained."""
    classes = plan.dataset.num_classes
    prepared.teacher = lambda images: np.full((len(images), classes), 1 / classes)


def _time(plan: Plan, trial: Trial) -> None:
    seconds, _ = time_task(make_task(plan, 0), trial.validation_share)
    trial.seconds["teachers"] = _count(plan) * seconds
    _guess(plan, trial)


def _programs(plan: Plan, made: Prepared) -> dict[str, devices.Program]:
    _guess(plan, made)
    return {"step": make_task(plan, 0).programs()["step"]}


def _work(plan: Plan, programs: Mapping[str, devices.Program]) -> Work:
    step, train = programs["teacher step"], plan.settings.train
    steps = _count(plan) * classifier_steps(train, len(plan.dataset.train))
    weights = _count(plan) * devices.bytes_of(step.held.variables)
    return Work(
        steps,
        steps * train.batch_size,
        {"teacher step": steps * train.batch_size},
        "train.batch_size",
        checkpoint_bytes=_count(plan) * devices.bytes_of(step.held) + weights,
        stored={"their weights": weights},
    )


PHASE = Phase(
    "seed precision model train own augment.standard augment.pad augment.flip augment.clean_finish "
    "augment.warp effort",
    "train validation",
    declared=lambda config: {"on_features": True} if trains_on_features(freeze(config)) else {},
    changes=_changes,
    make=add,
    describe=lambda plan: ("teachers", f"{_count(plan)}, each trained as a baseline"),
    time=_time,
    programs=_programs,
    work=_work,
    memory_keys="train.batch_size, evaluation.batch_size, model.width or data.image_size",
)
