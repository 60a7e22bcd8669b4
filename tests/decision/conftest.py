import numpy as np
import pytest


@pytest.fixture(scope="session")
def draw():
    """Logits, labels drawn from their softmax, and that softmax: the truth is known."""

    def make(rows, classes=3, spread=4.0, seed=0):
        rng = np.random.default_rng(seed)
        logits = spread * rng.standard_normal((rows, classes))
        probs = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), probs

    return make
