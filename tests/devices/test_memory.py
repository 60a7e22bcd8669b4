"""Running out of a device's memory, for real: no machine has a petabyte."""

import os
import subprocess
import sys

import jax.numpy as jnp
import pytest

from omada_jax.commands import main
from omada_jax.methods import METHODS, Augmentation, Method
from tests.support import TINY


class Greedy(Augmentation):
    def apply(self, state, batch, key):
        vast = jnp.arange(2.0**24)[:, None] * jnp.arange(2.0**24) * batch.images.mean()
        return batch.replace(images=batch.images + jnp.sort(vast)[batch.labels, 0].mean())


@pytest.mark.slow
def test_one_message_names_the_keys(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(METHODS, "greedy", Method(lambda given: [Greedy()]))
    assert main(["train", f"--config={TINY}:greedy", f"--workdir={tmp_path}"]) == 1
    assert "The classifier ran out of device memory. Lower train.batch" in capsys.readouterr().err


def test_a_gpus_memory_is_taken_as_needed():
    script = "import omada_jax.runtime, os; print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])"
    plain = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
    for given, expected in (({}, b"false"), ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, b"true")):
        assert (
            subprocess.check_output([sys.executable, "-c", script], env=plain | given).strip()
            == expected
        )
