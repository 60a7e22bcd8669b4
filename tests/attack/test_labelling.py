import types

import numpy as np
from scipy import special

from omada_jax.data import Split
from omada_jax.omada.attack.labelling import reencoding

# Each "image" holds two independent readings of its class. The right pool is their sum.
RNG = np.random.default_rng(0)
LABELS = RNG.integers(4, size=6000)
READINGS = (np.eye(4)[LABELS][:, None] + RNG.normal(size=(6000, 2, 4)))[..., None]
OVERCONFIDENT = types.SimpleNamespace(
    encode=lambda images: images[:, 0, :, 0], classify=lambda z: special.softmax(3 * z, axis=-1)
)


def test_the_pool_finds_the_posterior():
    def teacher(images):
        return special.softmax(images[:, 1, :, 0] / 2, axis=-1)

    found = reencoding(OVERCONFIDENT, teacher, Split(READINGS, LABELS))(READINGS)
    assert np.abs(found - special.softmax(READINGS.sum(axis=(1, 3)), axis=-1)).mean() < 0.015


def test_without_a_teacher_the_latent_classifier_is_calibrated():
    found = reencoding(OVERCONFIDENT, None, Split(READINGS, LABELS))(READINGS)
    assert np.abs(found - special.softmax(READINGS[:, 0, :, 0], axis=-1)).mean() < 0.01
