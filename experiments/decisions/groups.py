"""Promises where rows come in groups: with the groups given, and with rows taken as independent."""

from typing import Any

import numpy as np
from scipy import special

from experiments.decisions.heads import Photos, means, outcome
from omada_jax.decision import fitting
from omada_jax.decision.calibrators import log_probabilities
from omada_jax.decision.request import Request, make_request
from omada_jax.evaluation import Predictions

_GROUPS, _POPULATION = 300, 4000


def _both_ways(
    held_out: Predictions, test: Predictions, requests: dict[str, Request]
) -> dict[str, dict[str, float]]:
    given = (log_probabilities(held_out), held_out.require_labels())
    return {
        f"{name}, {way}": outcome(fitting.fit(*given, request, groups=groups), test)
        for name, request in requests.items()
        for way, groups in (("groups", held_out.groups), ("rows", None))
    }


def _resampled(
    everyone: Predictions, count: int, requests: dict[str, Request], repeats: int
) -> Any:
    """Groups are drawn with replacement, so that `everyone` is the truth."""
    assert everyone.groups is not None
    sizes = np.unique(everyone.groups, return_counts=True)[1]
    members = np.split(np.argsort(everyone.groups), np.cumsum(sizes)[:-1])

    def draw(seed: int) -> dict[str, dict[str, float]]:
        chosen = np.random.default_rng(seed).integers(len(members), size=count)
        rows = np.concatenate([members[group] for group in chosen])
        held_out = everyone.take(rows).grouped(np.repeat(np.arange(count), sizes[chosen]))
        found = _both_ways(held_out, everyone.grouped(None), requests)
        return {
            case: {k: own[k] for k in ("made", "over", "answered")} for case, own in found.items()
        }

    return means(map(draw, range(repeats)))


def simulated(repeats: int) -> dict[str, Any]:
    """Two classes. The model is right where a row's margin, mostly its group's, is positive."""
    rng = np.random.default_rng(0)
    is_large = rng.random(_POPULATION) < 0.1
    cases: dict[str, tuple[np.ndarray, Any]] = {
        "6 rows each": (np.full(_POPULATION, 6), 0.0),
        "1 to 11 rows": (rng.integers(1, 12, _POPULATION), 0.0),
        "a tenth have 30 rows and are harder": (np.where(is_large, 30, 1), 0.3 - 0.5 * is_large),
    }
    requests = {
        "5% errors": make_request("ab", target_error=0.05, calibrator="temperature"),
        "10% misses": make_request("ab", max_miss={"a": 0.1}, calibrator="temperature"),
    }
    found = {}
    for name, (sizes, ease) in cases.items():
        groups = np.repeat(np.arange(_POPULATION), sizes)
        margin = (1.3 + ease + 0.9 * rng.normal(size=_POPULATION))[groups]
        margin += 0.19**0.5 * rng.normal(size=len(groups))
        labels = rng.integers(2, size=_POPULATION)[groups]
        second = special.expit(2.6 * margin * (2 * labels - 1))
        everyone = Predictions.from_probs(np.column_stack([1 - second, second]), labels)
        found[name] = _resampled(everyone.grouped(groups), _GROUPS, requests, repeats)
    return found


def of_photos(photos: Photos, repeats: int) -> dict[str, Any]:
    """`refitted` trains on three quarters of the objects, in a fifth as many draws."""
    names, everyone = photos.class_names, np.arange(len(photos.labels))
    commonest = int(np.bincount(photos.labels).argmax())
    asked: dict[str, dict[str, Any]] = {
        **{f"{rate:.0%} errors": {"target_error": rate} for rate in (0.05, 0.1, 0.2)},
        f"10% errors in {names[commonest]!r}": {"class_error": {commonest: 0.1}},
    }
    requests = {
        name: make_request(names, calibrator="temperature", **a) for name, a in asked.items()
    }
    count = len(np.unique(photos.objects)) * 3 // 4

    def refitted(seed: int) -> dict[str, dict[str, float]]:
        train, test = photos.draw(count, seed)
        unseen, final = photos.fit(train, photos.labels[train])
        given = (photos.predictions(unseen, train), photos.predictions(final[test], test))
        expected, measured = (np.mean(each.answers == each.labels) for each in given)
        accuracy = {"expected": expected, "on new objects": measured}
        return _both_ways(*given, requests) | {"accuracy": accuracy}

    unseen = photos.predictions(photos.fit(everyone, photos.labels)[0], everyone)
    return {
        "objects": len(np.unique(photos.objects)),
        "resampled": _resampled(unseen, count, requests, repeats),
        "refitted": means(map(refitted, range(repeats // 5))),
    }
