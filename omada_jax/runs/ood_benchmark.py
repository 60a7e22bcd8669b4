"""The `ood_sets` of a run's metrics: how well each score tells each set from the test images."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from omada_jax.evaluation import ood_scores

if TYPE_CHECKING:
    from omada_jax.runs.learners.learner import Trained
    from omada_jax.runs.plan import Plan


def measure(plan: Plan, trained: Trained, test_logits: np.ndarray) -> dict[str, Any]:
    used, dataset = plan.settings.train.checkpoint, plan.trained_on
    sets = [plan.representation.of(images) for images in plan.ood_sets.values()]
    logits = [test_logits, *(trained.logits(used, inputs) for inputs in sets)]
    scores = [ood_scores.of_logits(each) for each in logits]
    # Each copy of the network has a feature space of its own, so their distances are averaged.
    for variables in (copies := trained.weights[used]):
        embed = plan.representation.embedder(plan.model, variables)
        known = ood_scores.TrainingFeatures(embed(dataset.train.images), dataset.train.labels)
        for own, inputs in zip(scores, [dataset.test.images, *sets], strict=True):
            for name, values in known.scores(embed(inputs)).items():
                own[name] = own.get(name, 0) + values / len(copies)
    return {
        name: {score: ood_scores.detection(scores[0][score], own[score]) for score in own}
        for name, own in zip(plan.ood_sets, scores[1:], strict=True)
    }


def passes(plan: Plan) -> int:
    """How many images it predicts, or takes the features of."""
    unfamiliar, dataset = sum(map(len, plan.ood_sets.values())), plan.dataset
    return unfamiliar and 2 * unfamiliar + len(dataset.train) + len(dataset.test)
