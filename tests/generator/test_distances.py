import itertools

import numpy as np
import pytest
from PIL import Image
from prdc import compute_prdc
from sklearn.metrics.pairwise import polynomial_kernel

from omada_jax.data import Split
from omada_jax.omada.attack import quality as set_quality
from omada_jax.omada.generator import distances, quality


@pytest.mark.parametrize("seed", range(3))
def test_kid_precision_and_recall_agree_with_other_implementations(seed):
    rng = np.random.default_rng(seed)
    real, made = rng.normal(size=(40, 5)), rng.normal(0.5, 0.6 + seed / 2, size=(31, 5))
    within = [
        np.mean([polynomial_kernel(x)[pair] for pair in itertools.combinations(range(len(x)), 2)])
        for x in (real[:9], made[:7])
    ]
    expected = sum(within) - 2 * polynomial_kernel(real[:9], made[:7]).mean()
    assert distances.kid(real[:9], made[:7]) == pytest.approx(expected)
    theirs = compute_prdc(real, made, nearest_k=3)
    assert distances.precision_and_recall(real, made) == (theirs["precision"], theirs["recall"])


def test_kid_has_no_bias():
    samples = np.random.default_rng(0).normal(size=(400, 2, 10, 4))
    values = [distances.kid(*pair) for pair in samples]
    assert abs(np.mean(values)) < 3 * np.std(values) / 20


def test_thumbnails_are_pillows():
    images = np.random.default_rng(0).integers(256, size=(2, 32, 24, 3), dtype=np.uint8)
    small = Image.fromarray(images[1]).resize((4, 4), Image.Resampling.BOX)
    expected = np.asarray(small.resize((24, 32), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(quality.thumbnails(images)[1], expected.astype(int), atol=2)


class Smudging:
    """Its code is the image, and it decodes that image's thumbnail. It knows every class."""

    def encode(self, images):
        return images

    decode = staticmethod(quality.thumbnails)

    def classify(self, z):
        return np.eye(2)[(z.mean(axis=(1, 2, 3)) > 128).astype(int)]


def test_smudges_fail_though_their_error_is_small():
    labels = np.arange(40) % 2
    noise = np.random.default_rng(0).integers(40, size=(40, 16, 16, 3))
    images = (noise + 180 * labels[:, None, None, None]).astype(np.uint8)
    found = quality.assess(Smudging(), Split(images, labels))
    assert found["reconstruction_error"] < 0.2 * found["mean_image_error"]
    assert found["latent_accuracy"] == found["class_kept"] == 1
    assert len(found["problems"]) == 1 and "smudges" in found["problems"][0]


@pytest.mark.parametrize(
    ("change", "words"),
    [({}, ""), ({"reached_target": 0.02}, "reach"), ({"label_agreement": 0.12}, "by chance")],
)
def test_the_checks_of_a_set(change, words):
    figures = {"reached_target": 0.9, "label_agreement": 0.5, "judge_accuracy": 0.6} | change
    found = set_quality.problems(figures, classes=10)
    assert len(found) == bool(words) and words in "".join(found)
