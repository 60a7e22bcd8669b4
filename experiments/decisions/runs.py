"""Promises of whole runs, whose held-out images also chose the model; and unfamiliar images."""

import collections
import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import omada_jax
from omada_jax.data import Dataset, Split, conform
from omada_jax.data.images.lazy import LazyImages
from omada_jax.evaluation import Predictions
from omada_jax.runs.plan import make_plan
from omada_jax.runs.run import Run

_TRAIN, _VALIDATION = 500, 400


def config_for(source: str) -> Any:
    """`digits` trains a network from nothing, and takes its best epoch on the validation images."""
    if source == "digits":
        return omada_jax.load_config("digits:base", {"train.epochs": 8})
    return omada_jax.load_config("photos", {"data.source": source})


def whole_runs(source: str, repeats: int) -> dict[str, Any]:
    """Each run draws its training and validation images anew, and all others are its test set."""
    figures, dataset = collections.defaultdict(list), _dataset(source)
    for seed in range(repeats):
        config = config_for(source)
        config.seed, config.evaluation.bootstrap = seed, 0
        config.decision.update(target_error=0.02, coverage=0.95, strict_coverage=True)
        config.decision.max_miss = f"{dataset.class_names[0]}=0.1"
        with tempfile.TemporaryDirectory() as folder:
            run = omada_jax.train(config, Path(folder, "run"), _split_anew(dataset, seed))
            decision = run.metrics["decision"]
        jax.clear_caches()
        for promise in decision["promises"]:
            outcome, kind = promise["test"] or {"kept": True, "broken": False}, promise["kind"]
            figures[f"{kind}: made"].append(promise["made"])
            figures[f"{kind}: over on the test set"].append(not outcome["kept"])
            figures[f"{kind}: over by more than chance"].append(outcome["broken"])
        figures["answered"].append(decision["test"]["answered"])
        figures["unfamiliar"].append(decision["test"]["unfamiliar"])
        figures["shift warning"].append(decision["shift"] is not None)
    return {name: round(float(np.mean(values)), 4) for name, values in figures.items()}


def turned_away(run: Run, others: list[str]) -> dict[str, Any]:
    """The share of each kind of image that the run calls unfamiliar, and its shift warnings."""
    classifier, plan = run.classifier(), make_plan(run.config, run.workdir)
    assert classifier.decision and classifier.reference and plan.features
    rng, to = np.random.default_rng(0), classifier.preprocessing
    noise = [
        rng.integers(256, size=(side, side, *colour), dtype=np.uint8)
        for side in (32, 64, 128, 224, 500) * 3
        for colour in ((), (3,))
    ]
    colours = [*np.linspace(0, 255, 10).repeat(3).reshape(-1, 3), *rng.integers(256, size=(20, 3))]
    kinds = {
        "own": plan.dataset.test.images,
        "noise": np.concatenate([conform(image[None], to) for image in noise]),
        "blank": np.stack([np.full(to.shape, colour, np.uint8) for colour in colours]),
        **{Path(other).name: _dataset(other).test.images for other in others},
    }
    classifier.share_features()
    scores = {k: np.asarray(classifier.logits_and_familiarity(v)[1]) for k, v in kinds.items()}
    found = {name: (own < classifier.decision.familiar_from).mean() for name, own in scores.items()}
    logits, warned = run.predictions().logits, []
    for _ in range(400):
        rows = rng.permutation(logits.shape[1])[:100]
        batch = Predictions(logits[:, rows])
        warned.append(classifier.decision.answer(batch, scores["own"][rows]).shift is not None)
    found["shift warning on 100 of its own"] = np.mean(warned)
    return {name: round(float(share), 4) for name, share in found.items()}


def _dataset(source: str) -> Dataset:
    with tempfile.TemporaryDirectory() as folder:
        return make_plan(config_for(source), Path(folder, "run")).dataset


def _split_anew(dataset: Dataset, seed: int) -> Dataset:
    splits = (dataset.train, dataset.validation, dataset.test)
    labels, parts = np.concatenate([s.labels for s in splits]), [s.images for s in splits]
    order = np.random.default_rng(seed).permutation(len(labels))
    is_lazy = isinstance(parts[0], LazyImages)
    select = LazyImages.joined(parts).select if is_lazy else np.concatenate(parts).__getitem__
    train, validation, test = (
        Split(select(rows), labels[rows])
        for rows in np.split(order, [_TRAIN, _TRAIN + _VALIDATION])
    )
    return dataclasses.replace(dataset, train=train, validation=validation, test=test)
