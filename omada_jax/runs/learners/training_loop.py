"""Gradient descent in the one training loop, with any method, network and ensemble."""

from __future__ import annotations

import dataclasses
import logging
from typing import TYPE_CHECKING

import numpy as np

from omada_jax.classifier.model import Predictor
from omada_jax.classifier.task import ClassifierTask
from omada_jax.data.dataset import joined
from omada_jax.data.quality.copies import Copies, merged
from omada_jax.data.quality.shots import groups_of
from omada_jax.evaluation import Predictions
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.evaluation.temperature import fit_temperature
from omada_jax.methods import find_method
from omada_jax.runs import posteriors, splits
from omada_jax.runs.estimates.stopwatch import time_task, timed
from omada_jax.runs.learners.learner import Trained
from omada_jax.runs.phases import teachers
from omada_jax.runtime import devices, loop
from omada_jax.runtime.order import steps_per_epoch

if TYPE_CHECKING:
    from omada_jax.runs.phases.phase import Prepared, Trial
    from omada_jax.runs.plan import Plan

FOLDS = 3
_logger = logging.getLogger(__name__)


class LoopLearner:
    cross_fitting = "plain networks with the run's settings, trained without the image"

    def fit(self, plan: Plan, prepared: Prepared) -> Trained:
        task = self.task(plan, prepared)
        plan.representation.prepare(plan.dataset)
        result = task.run(plan.loop_settings)
        trained = trained_by(task.predict, result)
        weights = posteriors.fit(task, result.state, trained.weights, plan.workdir)
        return dataclasses.replace(trained, weights=weights)

    def task(self, plan: Plan, prepared: Prepared) -> ClassifierTask:
        return plan.task_starting_with(self.start(plan), prepared.ingredients)

    def start(self, plan: Plan) -> list[dict[str, np.ndarray]]:
        """Arrays, by name, with which the members start."""
        return []

    def held_out(self, plan: Plan, trained: Trained, copies: Copies) -> HeldOut:
        logits = trained.logits(plan.settings.train.checkpoint, plan.trained_on.validation.images)
        return HeldOut.calibrating(logits, plan.dataset, copies)

    def cross_fit(self, plan: Plan, copies: np.ndarray) -> HeldOut:
        """Each fold's network trains on the training images of the other folds. It resumes."""
        everyone, train = splits.of(plan.dataset), plan.dataset.train
        groups = groups_of(everyone)
        units = copies if groups is None else merged(copies, groups)
        fold_of = np.random.default_rng(0).permutation(units.max() + 1)[units] % FOLDS
        logits = np.zeros((len(copies), plan.dataset.num_classes))
        config = plan.config.copy_and_resolve_references()
        config.train.checkpoint, config.model.init_from = "last", ""
        parts = dataclasses.replace(plan.parts, weights=None)
        for fold in range(FOLDS):
            _logger.info(
                "Training network %d of %d, each without a part of the images.", fold + 1, FOLDS
            )
            rows = np.flatnonzero(fold_of[: len(train)] != fold)
            rest = splits.taken(train, rows, plan.settings.data.cache_dir)
            dataset = dataclasses.replace(plan.dataset, train=rest)
            plain = dataclasses.replace(plan, config=config, parts=parts, dataset=dataset)
            task = teachers.make_task(plain, fold)
            folder = plan.workdir / "audit_folds" / rest.fingerprint()[:16]
            trained = task.run(dataclasses.replace(plan.loop_settings, workdir=folder))
            weights = [devices.replicate(trained.state.device[0].variables)]
            unseen = [task.predict(weights, split.images)[0] for split in everyone]
            logits[fold_of == fold] = np.concatenate(unseen)[fold_of == fold]
        logits /= fit_temperature(Predictions(logits, joined(everyone, "labels"))).temperature
        return HeldOut.of(logits, everyone, copies, cross_fitted=True)

    def describe(self, plan: Plan) -> str:
        config, train = plan.settings, plan.settings.train
        meaning = find_method(config.method).meaning(config)
        method = f"{config.method} ({meaning})" if meaning else config.method
        crop = " with crop and flip" if config.augment.standard else ""
        ensemble = "" if config.ensemble.kind == "none" else f", {config.ensemble.kind} ensemble"
        kind = plan.model.uncertainty.name
        method += "" if kind in ("none", config.method) else f" and {kind}"
        steps = steps_per_epoch(len(plan.dataset.train), train.batch_size)
        return (
            f"{method}{crop}, {plan.representation.network_name(config)}{ensemble}, "
            f"{plan.model.count_parameters():,} parameters; "
            f"{train.epochs} epochs of {steps:,} steps of {train.batch_size} images"
        )

    def time(self, plan: Plan, trial: Trial) -> None:
        task, images = plan.classifier_task(**trial.ingredients), plan.trained_on.validation.images
        trial.seconds["classifier"], states = time_task(task, trial.validation_share)
        seconds, _ = timed(task.predict, [state.variables for state in states], images)
        trial.seconds_an_image += seconds / len(images) * plan.model.uncertainty.networks


def trained_by(predict: Predictor, result: loop.Result) -> Trained:
    best, last = result.state.host, result.state.device
    weights = {"best": [c["variables"] for c in best], "last": [c.variables for c in last]}
    epochs = [int(copy["epoch"]) for copy in best]
    return Trained(predict, weights, epochs, result.history, result.seconds)
