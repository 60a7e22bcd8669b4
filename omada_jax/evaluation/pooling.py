"""From logits to probabilities, in float64."""

import math

import numpy as np


def log_pooled(logits: np.ndarray) -> np.ndarray:
    """The logarithm of the members' mean probabilities, for logits [members, rows, classes]."""
    total = log_softmax(logits[0])
    for own in logits[1:]:
        np.logaddexp(total, log_softmax(own), out=total)
    return total - math.log(len(logits))


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(_shifted(logits))
    return weights / _total(weights)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = _shifted(logits)
    return shifted - np.log(_total(np.exp(shifted)))


def _shifted(logits: np.ndarray) -> np.ndarray:
    return np.subtract(logits, logits.max(-1, keepdims=True), dtype=np.float64)


def _total(weights: np.ndarray) -> np.ndarray:
    # Sorted, so that rows which differ only in the order of their classes tie to the last bit.
    return np.sort(weights, axis=-1).sum(-1, keepdims=True)
