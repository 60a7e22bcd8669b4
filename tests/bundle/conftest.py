import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import omada_jax
from omada_jax.bundle.portable import jax_option
from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.trained import Classifier
from omada_jax.data import Preprocessing
from omada_jax.networks import build_network

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """These networks are tiny, so optimising them would take most of the time."""
    with jax_option("jax_disable_most_optimizations", True):
        yield


def _random_weights(init, seed=0):
    """Unlike initial weights, these make every bias and batch statistic matter."""
    rng = np.random.default_rng(seed)

    def draw(path, leaf):
        name, noise = path[-1].key, rng.standard_normal(leaf.shape, np.float32)
        if name == "kernel":
            return noise * np.float32(np.sqrt(2 / np.prod(leaf.shape[:-1])))
        return np.exp(0.2 * noise) if name == "var" or name.endswith("scale") else 0.1 * noise

    return jax.tree.map_with_path(draw, jax.eval_shape(init, jax.random.key(0)))


@pytest.fixture(scope="session")
def random_weights():
    return _random_weights


@pytest.fixture(scope="session")
def untrained():
    """Makes a classifier for small images with odd and unequal sides."""

    def make(net="small", depth=0, names=("cat", "dog", "eel"), resize="crop", **ensemble):
        inputs = Inputs([9, 7, 3], len(names), [0.4, 0.5, 0.6], [0.2, 0.3, 0.25])
        width = {"wrn": 1, "vgg": 8}.get(net, 2)
        model = Model(build_network(net, len(names), depth, width), inputs, **ensemble)
        weights = [_random_weights(model.init, seed) for seed in range(model.copies)]
        return Classifier(model, weights, Preprocessing(9, 7, 3, resize), names, temperature=0.7)

    return make


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    config = omada_jax.load_config("digits:omada")
    config.model.width = 2
    config.train.epochs = 1
    config.generator.update(steps=2, channels=2, multipliers=(1,), base_size=8, hidden=8)
    config.attack.update(steps=5, set_size=40)
    config.evaluation.bootstrap = 0
    config.runtime.judge = ""
    with jax_option("jax_disable_most_optimizations", True):
        return omada_jax.train(config, tmp_path_factory.mktemp("runs") / "omada")


@pytest.fixture
def stored(tmp_path):
    """A copy of the bundle that the first release wrote."""
    return Path(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "stored"))
