"""The kernel head on a frozen backbone's features, fitted in closed form."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from omada_jax.classifier import kernel, kernel_task, patches
from omada_jax.classifier.model import Predictor
from omada_jax.data.quality.copies import Copies
from omada_jax.data.source import SPLITS
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.networks.pretrained import FROZEN, POOL
from omada_jax.runs import splits
from omada_jax.runs.estimates.stopwatch import timed
from omada_jax.runs.learners.learner import Trained
from omada_jax.runs.representations.features import features_of
from omada_jax.runtime import loop
from omada_jax.storage import files

if TYPE_CHECKING:
    from omada_jax.runs.phases.phase import Prepared, Trial
    from omada_jax.runs.plan import Plan

# Half those of a run's head. It is four times as fast on a large set, and ranks about as well.
_AUDITS_LANDMARKS = 2048


class KernelHeadLearner:
    cross_fitting = "a kernel head on the frozen backbone, fitted without the image"

    def fit(self, plan: Plan, prepared: Prepared) -> Trained:
        features, settings = features_of(plan), plan.settings
        given = (features.labelled, plan.model, features.standard)
        stored = kernel_task.obtain(plan.workdir, settings, *given)
        (head,) = files.as_list(files.unflatten(stored.arrays)["host"])
        if pool := head["variables"][FROZEN].get(POOL):
            features.patches.adopt(pool)
        predict = Predictor(plan.model, settings.evaluation.batch_size)
        return trained_by(predict, head, **stored.progress)

    def held_out(self, plan: Plan, trained: Trained, copies: Copies) -> HeldOut:
        assert trained.left_out is not None
        return HeldOut.calibrating(trained.left_out, plan.dataset, copies)

    def cross_fit(self, plan: Plan, copies: np.ndarray) -> HeldOut:
        features, classes = features_of(plan), plan.dataset.num_classes
        given = features.of_splits(len(SPLITS))._replace(identities=copies)
        landmarks = _AUDITS_LANDMARKS * (1 if len(copies) > 4 * _AUDITS_LANDMARKS else 2)
        found = (features.patches.pool, features.patches.fit(given)) if _pools(plan) else None
        sizes = (features.sizes, classes, landmarks)
        fit = kernel_task.fit_head(given, features.standard, *sizes, found=found)
        return HeldOut.of(fit.held_out, splits.of(plan.dataset), copies, cross_fitted=True)

    def describe(self, plan: Plan) -> str:
        text = (
            f"{plan.settings.method}, a kernel head on the training and validation images, chosen "
            "and calibrated by leave-one-out"
        )
        if count := _unlabelled(plan):
            text += f"; it also learns from {count:,} unlabelled images, if that helps"
        return text

    def time(self, plan: Plan, trial: Trial) -> None:
        """Its work is a few large matrix products, so it goes by this machine's speed at one."""
        square, features = np.ones((1024, 1024), np.float32), features_of(plan)
        pool = features.patches.pool
        sizes = [*features.sizes, *(pool.sizes if _pools(plan) else ())]
        rate = len(square) ** 3 / min(timed(np.matmul, square, square)[0] for _ in range(3))
        rows = len(plan.dataset.train) + len(plan.dataset.validation)
        landmarks = min(rows, kernel.MOST_LANDMARKS)
        solving = len(sizes) * landmarks * (1.5 if rows > landmarks else 0.7)
        trial.seconds["classifier"] = rows * landmarks * (2 * sum(sizes) + solving) / rate
        trial.more_bytes += 4 * landmarks * (landmarks + 3 * sum(sizes))
        if count := _unlabelled(plan):
            images, extractor = features.unlabelled(count), features.plain_extractor
            if len(new := extractor.lacking(images)):
                seconds = len(new) * extractor.seconds_an_image(images, new)
                trial.seconds[f"features of {len(new):,} unlabelled images"] = seconds
        if _pools(plan):
            products, held = patches.cost(pool, rows, features.extractor.detail_size)
            trial.seconds["classifier"] += products / rate
            trial.more_bytes += held


def _unlabelled(plan: Plan) -> int:
    return plan.record["dataset"].get("unlabelled", 0)


def _pools(plan: Plan) -> bool:
    return getattr(plan.model.network, "patches", False)


def trained_by(predict: Predictor, head: Any, history: list[loop.Row], seconds: float) -> Trained:
    weights = {which: [head["variables"]] for which in ("best", "last")}
    metrics = {"head": {name: value.tolist() for name, value in head["choices"].items()}}
    return Trained(predict, weights, [1], history, seconds, metrics, head["held_out"])
