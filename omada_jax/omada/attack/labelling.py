"""Labels for a set's images from the images themselves, so that they fit whatever the path did."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from omada_jax.data import Split
from omada_jax.evaluation import Predictions
from omada_jax.evaluation.temperature import fit_temperature
from omada_jax.omada.generator.trained import Generator

Labeller = Callable[[np.ndarray], np.ndarray]  # Images to probabilities.
# Neither opinion is ever dropped: a few held-out images cannot show that it is worthless.
_LATENT_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


def reencoding(generator: Generator, teacher: Labeller | None, held_out: Split) -> Labeller:
    """The latent classifier at each image's own code, pooled with the teachers if there are any.

    The pool is a weighted mean of log-probabilities. Its weights and its temperature are those
    with the least NLL on `held_out`.
    """

    def opinions(images: np.ndarray) -> np.ndarray:
        latent = generator.classify(generator.encode(images))
        return np.log(np.maximum([latent, teacher(images) if teacher else latent], 1e-30))

    def calibrated(weights: np.ndarray, known: np.ndarray) -> np.ndarray:
        logits = np.tensordot(weights, known, 1)[None]
        given = Predictions(logits, held_out.labels, soft_labels=held_out.soft_labels)
        return weights / fit_temperature(given).temperature

    def loss(weights: np.ndarray, known: np.ndarray) -> float:
        log_probs = special.log_softmax(np.tensordot(weights, known, 1), axis=-1)
        if held_out.soft_labels is not None:
            return -(held_out.soft_labels * log_probs).sum()
        return -log_probs[np.arange(len(held_out)), held_out.labels].sum()

    @functools.cache  # A stored set needs none of this.
    def weights() -> np.ndarray:
        known = opinions(held_out.images[:])
        scales = sum(calibrated(alone, known) for alone in np.eye(2))
        pools = [calibrated(scales * np.array([s, 1 - s]), known) for s in _LATENT_SHARES]
        return min(pools, key=lambda pool: loss(pool, known))

    return lambda images: special.softmax(np.tensordot(weights(), opinions(images), 1), axis=-1)
