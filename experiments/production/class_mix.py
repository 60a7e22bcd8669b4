"""Batches whose class shares come from a Dirichlet(0.5), with and without adapting."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import omada_jax
from experiments.decisions.heads import means
from omada_jax.runs.run import Run

_DRAWS, _BATCH = 200, 2000


def measure(run: Run, target_error: float) -> dict[str, Any]:
    """Each draw halves the run's unseen predictions: one half calibrates, and one gives a batch."""
    parts = [run.predictions("validation"), run.predictions("test")]
    logits = np.concatenate([part.log_pooled() for part in parts])
    labels = np.concatenate([part.require_labels() for part in parts])

    def draws() -> Iterator[dict[str, dict[str, float]]]:
        for seed in range(_DRAWS):
            rng = np.random.default_rng(seed)
            held, rest = np.array_split(rng.permutation(len(labels)), 2)
            decision = omada_jax.calibrate(
                labels[held], logits=logits[held], target_error=target_error
            )
            shares = rng.dirichlet(np.full(logits.shape[1], 0.5))
            weights = (shares / np.bincount(labels[rest]))[labels[rest]]
            rows = rng.choice(rest, _BATCH, p=weights / weights.sum())
            yield {
                name: _figures(
                    decision.apply(logits=logits[rows], adapt=adapt),
                    labels[rows],
                    shares,
                    target_error,
                )
                for name, adapt in (("plain", False), ("adapted", True))
            }

    return means(draws())


def _figures(
    answers: Any, truth: np.ndarray, shares: np.ndarray, target: float
) -> dict[str, float]:
    wrong, classes = answers.labels != truth, len(shares)
    among_accepted = wrong[answers.accepted].sum() / max(1, answers.accepted.sum())
    estimated = np.bincount(answers.labels, minlength=classes) / len(truth)
    figures = {
        "errors in 1,000": 10 * wrong.mean(),
        "accepted errors in 1,000": 10 * among_accepted,
        "broken": among_accepted > target,
        "answered": answers.accepted.mean(),
    }
    if answers.class_shares is not None:
        estimated, (low, high) = answers.class_shares, answers.class_share_intervals.T
        figures |= {
            "adapted": answers.adapted,
            "covered": np.mean((low <= shares) & (shares <= high)),
        }
    counted = np.bincount(truth, minlength=classes) / len(truth)
    return figures | {"total error of the shares": np.abs(estimated - counted).sum()}
