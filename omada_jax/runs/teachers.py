"""Teachers: plain classifiers whose calibrated mean labels an OMADA set.

Teacher m is member m of the deep ensemble that the run's settings give with no method, so a
finished baseline in a folder beside the run serves as one.
"""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np

from omada_jax.classifier import task
from omada_jax.classifier.model import Model
from omada_jax.classifier.trained import Classifier
from omada_jax.config.loading import flatten, with_defaults
from omada_jax.methods import BASELINE, find_method
from omada_jax.runs import identity, results, reuse
from omada_jax.runs.plan import Plan
from omada_jax.runtime import devices, loop
from omada_jax.storage import artefacts, files

_logger = logging.getLogger(__name__)
_changes = identity.PHASES["teacher"].changes


class _OfFeatures(Classifier):
    def logits(self, images: Any) -> np.ndarray:
        return self._predictor(self._replicated, images)


def add(plan: Plan, prepared: results.Prepared) -> None:
    together, prepared.seconds["teachers"] = obtain(plan)
    prepared.teacher = together.predict


def obtain(plan: Plan) -> tuple[Classifier, float]:
    """The teachers as one classifier, calibrated on validation images, and their training time."""
    stored = [
        reuse.obtain(
            plan.workdir, "teacher", recipe(plan.record, n), functools.partial(_make, plan, n)
        )
        for n in range(max(1, plan.settings.attack.teachers))
    ]
    dataset, model = plan.trained_on, Model(plan.model.network, plan.model.inputs)
    weights = model.restore([each.arrays for each in stored])
    kind = _OfFeatures if plan.on_features else Classifier
    together = kind(model, weights, dataset.preprocessing, dataset.class_names)
    together.calibrate(
        dataset.validation.images, dataset.validation.labels, dataset.validation.soft_labels
    )
    return together, sum(each.details["seconds"] for each in stored)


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
    stored = reuse.trained_beside(plan.workdir, lambda record: _as_teacher(record) == wanted)
    # Training takes every host, so all train if any finds nothing.
    if devices.any_host(stored is None)[0] or stored is None:
        _logger.info("Training teacher %d of %d.", member + 1, plan.settings.attack.teachers)
        own = plan.workdir / "teachers" / str(member)
        settings = dataclasses.replace(plan.loop_settings, workdir=own)
        trained = loop.run(make_task(plan, member), settings)
        arrays, seconds = files.flatten(trained.state), trained.seconds
    else:
        arrays, seconds = stored.arrays, stored.progress["seconds"]
    (weights,) = task.weights_in(files.unflatten(arrays), train.checkpoint)
    return artefacts.Artefact(files.flatten(weights), {"seconds": seconds})


def _as_teacher(record: identity.Record) -> dict[str, Any] | None:
    config = with_defaults(record["config"])
    has_extras = config.augment.own or config.augment.noise_share
    is_plain = find_method(config.method).is_baseline and not has_extras
    is_as_taught = _changes(config).items() <= flatten(config).items()
    if not (is_plain and is_as_taught) or config.ensemble.kind != "none":
        return None
    return recipe(record, config.ensemble.first_member)
