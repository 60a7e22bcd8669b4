"""A device that sees only its share makes the rows that one device makes of the whole batch."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from omada_jax.classifier.step import SharedExamples
from omada_jax.methods import METHODS, Method
from omada_jax.methods.mixup import Mixup
from omada_jax.runtime import devices
from omada_jax.runtime.topology import Topology
from tests.support import shallow_task, tiny_config

EIGHT = [jax.devices()[0]] * 8


@dataclasses.dataclass(frozen=True)
class Centred(Mixup):
    """A user's subclass, which counts on the whole batch."""

    def apply(self, state, batch, key):
        batch = super().apply(state, batch, key)
        return batch.replace(images=jnp.roll(batch.images - batch.images.mean(axis=0), 3, axis=0))


def differences(task, others):
    states, key = task.pure_step.init(jax.random.key(0)).augmentations, jax.random.key(1)
    rng = np.random.default_rng(0)
    states = jax.tree.map(lambda x: rng.integers(2, size=x.shape).astype(x.dtype), states)
    whole = jax.jit(lambda examples: task.pure_step.augment(states, examples, key))(
        task.examples(0, 1)
    )
    with devices.imagining(others):
        shares = task.shares(0, 1)
        assert isinstance(shares, SharedExamples) and shares.images.shape[:2] == (8, 4)
        # To collectives, a named batch axis is as good as devices.
        on_each = jax.vmap(
            lambda own: task.pure_step.augment(states, own, key), axis_name="devices"
        )
        parts = jax.jit(on_each)(shares)
    for name in ("images", "targets", "labels", "hidden_weights"):
        if (expected := getattr(whole, name)) is not None:
            found = np.concatenate(list(getattr(parts, name)), axis=1)
            yield np.abs(found - expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "choices",
    [
        "manifold_mixup",
        "ceda",
        "recommended",
        "caomada,std_aug=true",
        "camixup_forgetting",
        "camixup_plus",
        "augcamixup,ensemble=batch",
        "centred,std_aug=true",
    ],
)
def test_shares_make_the_whole_batch(choices, monkeypatch):
    monkeypatch.setitem(METHODS, "centred", Method(lambda given: [Centred(1.0), Mixup(1.0)]))
    config = tiny_config(choices, train__batch_size=32, recommended__noise_share=0.2)
    config.augment.warp = float(choices == "ceda")
    task = shallow_task(config)
    assert max(gaps.max() for gaps in differences(task, EIGHT)) < 1e-5


def test_a_host_reads_only_its_own_images(monkeypatch):
    task = shallow_task(tiny_config("omada", train__batch_size=32))
    whole = task.examples(0, 3)
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    monkeypatch.setattr(jax, "process_index", lambda: 3)
    with devices.imagining(Topology.named("v5e-8").stand_ins()):
        own = task.shares(0, 3)
    np.testing.assert_array_equal(np.concatenate(own.images), whole.images[24:])
    np.testing.assert_array_equal(np.concatenate(own.supplied[0].images), whole.supplied[0][0][8:])
