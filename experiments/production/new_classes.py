"""Each class left out in turn, from whole runs on 1,000 photos of the others."""

import dataclasses
import random
from pathlib import Path
from typing import Any

import numpy as np

import omada_jax
from experiments.decisions.heads import means
from omada_jax.bundle import strangers
from omada_jax.decision.drift import Tails, strangers_warning
from omada_jax.evaluation import Predictions

_TRAINING, _TESTED, _NEW = 1000, 500, 200
_BATCHES, _BATCH, _STRANGERS = 200, 200, 20


def measure(source: Path, workdir: Path) -> dict[str, Any]:
    files = sorted(source.glob("*/*/*"))
    random.Random(0).shuffle(files)
    names = sorted({file.parent.name for file in files})
    each = {
        name: _without(name, files, workdir / f"{source.name}-without-{name}") for name in names
    }
    by_class = means({name: own["now"]} for name, own in each.items())
    return means(each.values()) | {"by class": by_class}


def false_warnings() -> dict[str, float]:
    """In %, for 200 simulated models of five classes, each with 1,000 held-out images."""
    rng, rates = np.random.default_rng(0), []
    for _ in range(200):
        tails = [Tails.of(rng.random(_TRAINING), rng.random((_TRAINING, 5)), np.arange(_TRAINING))]
        batches = ((rng.random(_BATCH), rng.integers(5, size=_BATCH)) for _ in range(_BATCHES))
        rates.append(100 * np.mean([bool(strangers_warning("", *own, tails)) for own in batches]))
    return {"mean": float(np.mean(rates)), "nine models in ten": float(np.quantile(rates, 0.9))}


def _without(name: str, files: list[Path], folder: Path) -> dict[str, dict[str, float]]:
    known = [file for file in files if file.parent.name != name]
    for number, file in enumerate(known[: _TRAINING + 20]):
        link = folder / "photos" / ("train" if number < _TRAINING else "test") / file.parent.name
        link.mkdir(parents=True, exist_ok=True)
        if not (link / file.name).exists():
            (link / file.name).symlink_to(file.resolve())
    keys = {"data.source": str(folder / "photos"), "evaluation.bootstrap": 0}
    classifier = omada_jax.train(omada_jax.load_config("photos", keys), folder / "run").classifier()
    decision, reference = classifier.require_decision(), classifier.reference
    assert reference
    classifier.share_features()

    paths = known[_TRAINING:][:_TESTED] + [f for f in files if f.parent.name == name][:_NEW]
    is_new = np.array([path.parent.name == name for path in paths])
    logits, scores = classifier.logits_and_familiarity(paths)
    features = classifier.embed(paths)
    assert scores is not None
    distance = dataclasses.replace(reference, top_logit=None).score(features)

    def turned_away(own: np.ndarray) -> float:
        return float(np.mean(own[is_new] < np.quantile(own[~is_new], 0.03)))

    rng, (old, new) = np.random.default_rng(0), (np.flatnonzero(m) for m in (~is_new, is_new))

    def batch(count: int) -> np.ndarray:
        return np.append(rng.choice(old, _BATCH - count, False), rng.choice(new, count, False))

    def warned(count: int) -> float:
        batches = (batch(count) for _ in range(_BATCHES))
        found = (decision.answer(Predictions(logits[:, rows]), scores[rows]) for rows in batches)
        return float(np.mean([answers.shift is not None for answers in found]))

    purities = []
    for rows in (batch(_STRANGERS) for _ in range(20)):
        low = rows[strangers.low_rows(classifier, scores[rows])]
        purities += [
            is_new[low[own]].mean()
            for own in strangers.grouped(features[low], scores[low], features[rows])[:1]
        ]
    unfamiliar = decision.answer(Predictions(logits), scores).unfamiliar
    return {
        "distance alone": {"turned away at 3%": turned_away(distance)},
        "now": {
            "turned away at 3%": turned_away(scores),
            "new called unfamiliar": unfamiliar[is_new].mean(),
            "known called unfamiliar": unfamiliar[~is_new].mean(),
            "warned": warned(_STRANGERS),
            "falsely warned": warned(0),
            "has a group": len(purities) / 20,
            "new in the first group": float(np.mean(purities or [0])),
        },
    }
