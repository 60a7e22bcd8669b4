"""Slim bundles of networks that have no backbone, and their features."""

import numpy as np
import pytest

import omada_jax

pytestmark = pytest.mark.slow
EXTENDED = pytest.mark.extended


@pytest.mark.parametrize(
    "ensemble",
    [
        {"views": 2},
        pytest.param({"copies": 2}, marks=EXTENDED),
        pytest.param({"passes": 3, "dropout_rate": 0.3}, marks=EXTENDED),
    ],
)
def test_every_ensemble_gives_its_logits_and_features(untrained, ensemble, tmp_path):
    classifier = untrained(**ensemble)
    slim = omada_jax.load_bundle(omada_jax.export(classifier, tmp_path, slim=True)).classifier()
    images = np.random.default_rng(0).integers(256, size=(5, 9, 7, 3), dtype=np.uint8)
    np.testing.assert_allclose(slim.predict(images), classifier.predict(images), atol=1e-4)
    np.testing.assert_allclose(slim.embed(images), classifier.embed(images), atol=1e-4)


def test_the_features_are_what_the_last_layer_turns_into_logits(untrained):
    classifier = untrained()
    images = np.random.default_rng(0).integers(256, size=(5, 9, 7, 3), dtype=np.uint8)
    params = classifier.weights[0]["params"]
    last = params[max(name for name in params if name.startswith("Dense"))]
    found = classifier.embed(images) @ last["kernel"] + last["bias"]
    np.testing.assert_allclose(found, classifier.logits(images)[0], atol=1e-4)
