"""What a dry run says of work and devices, against closed forms."""

import numpy as np
import pytest

from omada_jax.config import load_config
from omada_jax.runs.estimates import workload
from omada_jax.runs.plan import make_plan
from tests.support import tiny_config

pytestmark = pytest.mark.slow


def wrn_products(side, channels, depth, width, classes):
    """The multiplications of one image's forward pass: all, and the first layer's."""

    def conv(side, inputs, outputs, size=3, stride=1):
        places = np.arange(0, side, stride)[:, None] + np.arange(size) - size // 2
        return int(((places >= 0) & (places < side)).sum()) ** 2 * inputs * outputs

    total = first = conv(side, channels, 16)
    inputs = 16
    for stage in range(3):
        for block in range((depth - 4) // 6):
            outputs, stride = 16 * width << stage, 2 if stage and not block else 1
            total += conv(side, inputs, outputs, 3, stride) + conv(side // stride, outputs, outputs)
            total += conv(side, inputs, outputs, 1, stride) * (inputs != outputs)
            side, inputs = side // stride, outputs
    return total + inputs * classes, first


def test_a_wide_resnets_operations_are_those_of_its_layers(tmp_path):
    settings = {"data.source": "digits", "data.image_size": 32, "model.depth": 10}
    plan = make_plan(load_config("cifar10:base,ensemble=deep", settings), tmp_path)
    found = workload.count(plan)["classifier"]
    forward, first = wrn_products(32, 1, 10, 10, 10)
    steps = 5 * 200 * -(-len(plan.dataset.train) // 128)
    # Each layer has two gradients, but nothing needs that of the images.
    products = (
        steps * 128 * (3 * forward - first) + 5 * 200 * len(plan.dataset.validation) * forward
    )
    assert (found.work.steps, found.work.images) == (steps, steps * 128)
    assert found.operations == pytest.approx(2 * products, rel=0.02)


def test_a_step_of_a_path_costs_two_passes_of_the_latent_classifier(tmp_path):
    def operations(steps):
        sizes = {"generator__latent_size": 128, "generator__hidden": 512}
        config = tiny_config("omada", attack__steps=steps, **sizes)
        return workload.count(make_plan(config, tmp_path))["set"].operations

    one_pass = 2 * (128 * 512 + 512 * 10)
    assert operations(1020) - operations(20) == pytest.approx(96 * 1000 * 2 * one_pass, rel=0.05)


def test_the_advice_names_the_counts_of_devices_that_divide_both_batches(tmp_path):
    sizes = {"train__batch_size": 48, "generator__batch_size": 36}
    shown = workload.describe(make_plan(tiny_config("omada,ensemble=deep", **sizes), tmp_path))
    assert "can use 1, 2, 3, 4, 6 or 12 device" in shown
    assert "more than 2, generator.batch_size" in shown and "than 3, train.batch_size" in shown
    assert "the 2 members" in shown
