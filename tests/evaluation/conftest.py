import numpy as np
import pytest


@pytest.fixture
def simulate():
    """Logits and labels of a model that temperature `sharpness` makes exactly calibrated."""

    def draw(rows=1000, classes=5, sharpness=1.0, seed=0):
        rng = np.random.default_rng(seed)
        logits = 2.5 * rng.normal(size=(rows, classes))
        labels = (logits + rng.gumbel(size=logits.shape)).argmax(-1)
        return sharpness * logits, labels

    return draw
