"""Promises over many draws. A run's unseen predictions are the population, and so the truth."""

import collections
from typing import Any

import numpy as np
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin

import omada_jax
from omada_jax.evaluation import Predictions
from omada_jax.evaluation.ranking import abstention_threshold
from omada_jax.runs.run import Run

HELD_OUT = (500, 2500)
_BATCHES = (50, 500, 5000)


class _Given(ClassifierMixin, BaseEstimator):
    """For MAPIE: a model whose input is its probabilities."""

    def fit(self, probs: np.ndarray, labels: np.ndarray) -> "_Given":
        self.classes_, self.n_features_in_ = np.arange(probs.shape[1]), probs.shape[1]
        return self

    def predict_proba(self, probs: np.ndarray) -> np.ndarray:
        return probs

    def predict(self, probs: np.ndarray) -> np.ndarray:
        return probs.argmax(axis=1)


def measure(run: Run, repeats: int) -> dict[str, Any]:
    parts = [run.predictions("validation"), run.predictions("test")]
    labels = np.concatenate([part.require_labels() for part in parts])
    everyone = Predictions(np.concatenate([part.logits for part in parts], axis=1), labels)
    found = {}
    for rows in HELD_OUT:
        figures = collections.defaultdict(list)
        for draw in range(repeats):
            for name, value in _one_draw(everyone, rows, np.random.default_rng(draw)).items():
                figures[name].append(value)
        found[str(rows)] = {name: round(float(np.mean(v)), 4) for name, v in figures.items()}
    return found


def _one_draw(everyone: Predictions, rows: int, rng: np.random.Generator) -> dict[str, Any]:
    probs, labels = everyone.pooled(), everyone.require_labels()
    held = rng.integers(everyone.rows, size=rows)
    figures: dict[str, Any] = {}
    right, confidence = probs.argmax(axis=1) == labels, probs.max(axis=1)
    decision = omada_jax.calibrate(labels[held], probs=probs[held], coverage=0.95)

    def answers(**promise: Any) -> Any:
        # The choice of calibrator does not depend on the promise, so it is made once.
        kind = decision.calibrator.kind
        own = omada_jax.calibrate(labels[held], probs=probs[held], calibrator=kind, **promise)
        return own.answer(everyone), own.promises[0]

    for target in (0.02, 0.05):
        given, _ = answers(target_error=target)
        least = abstention_threshold(confidence[held], right[held], target)
        kept = confidence >= (2 if least is None else least)
        wrong = given.accepted & (given.labels != labels)
        figures |= {
            f"error {target}: broken": wrong.sum() > target * given.accepted.sum(),
            f"error {target}: answered": given.accepted.mean(),
            f"untested {target}: broken": (kept & ~right).sum() > target * kept.sum(),
            f"untested {target}: answered": kept.mean(),
        }

    weakest = int((np.bincount(labels, right) / np.bincount(labels)).argmin())
    given, promise = answers(max_miss={weakest: 0.05})
    missed = (given.labels != weakest)[labels == weakest].mean()
    figures["miss: broken"], figures["miss: made"] = promise.made and missed > 0.05, promise.made

    costs = 1 - np.eye(everyone.classes)
    costs[weakest] *= 10
    given, promise = answers(costs=costs)
    figures["cost: paid"] = costs[labels, given.labels].mean()
    figures["cost: paid by the likeliest class"] = costs[labels, probs.argmax(axis=1)].mean()
    figures["cost: broken"] = figures["cost: paid"] > promise.bound

    peer = SplitConformalClassifier(_Given().fit(probs, labels), 0.95, "lac", prefit=True)
    sets = {
        "sets": decision.answer(everyone).sets,
        "strict sets": answers(coverage=0.95, strict_coverage=True)[0].sets,
        "MAPIE": peer.conformalize(probs[held], labels[held]).predict_set(probs)[1][..., 0],
    }
    for name, own in sets.items():
        figures[f"{name}: coverage"] = own[np.arange(everyone.rows), labels].mean()
        figures[f"{name}: size"] = own.sum(axis=1).mean()
    figures["strict sets: broken"] = figures["strict sets: coverage"] < 0.95

    for size in _BATCHES:
        batch = Predictions.from_probs(probs[rng.integers(everyone.rows, size=size)])
        figures[f"shift warning on {size}"] = decision.answer(batch).shift is not None
    return figures
