"""What every method must do, with every kind of ensemble."""

import functools
import os
import re
import signal
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

from omada_jax.config.checks import check_config
from omada_jax.errors import Stopped
from omada_jax.methods import METHODS, Method
from omada_jax.storage import files
from tests.support import (
    assert_trees_equal,
    compilations,
    run_loop,
    shallow_task,
    tiny_config,
    train_in_memory,
)

# A distilled ensemble is several runs of the loop, and has tests of its own.
ENSEMBLES = ("none", "deep", "batch", "dropout")
OF_WHOLE_NETWORKS = ("swag", "laplace", "sngp", "mimo")
# These keep a state or treat members apart. Of the others, CI runs each with one kind of ensemble.
WITH_EVERY_ENSEMBLE = ("base", "omada", "manifold_mixup", "camixup", "camixup_forgetting")


def ensembles_for(method):
    return ENSEMBLES[:2] if method in OF_WHOLE_NETWORKS else ENSEMBLES


def marks(method, ensemble):
    kinds = ensembles_for(method)
    in_turn = kinds[list(METHODS).index(method) % len(kinds)]
    is_extra = method not in WITH_EVERY_ENSEMBLE and ensemble != in_turn
    is_slow = (method, ensemble) != ("camixup", "deep")
    return [pytest.mark.slow] * is_slow + [pytest.mark.extended] * is_extra


CASES = [pytest.param(m, e, marks=marks(m, e)) for m in METHODS for e in ensembles_for(m)]


def task_for(method, ensemble):
    # Crop and flip would hide a method that does nothing. The high rate makes it overconfident.
    choices = f"{method},ensemble={ensemble},std_aug={method == 'std_aug'}"
    config = tiny_config(choices, train__epochs=5, train__learning_rate=0.5)
    check_config(config)
    return shallow_task(config)


@functools.cache
def baseline_weights(ensemble):
    return train_in_memory(task_for("base", ensemble)).device[0].variables


def check_contract(method, ensemble, folder):
    task = task_for(method, ensemble)
    with compilations() as count:
        unbroken = train_in_memory(task)
    assert count("train_step") == 1

    states = unbroken.device[0].augmentations
    batch = jax.jit(task.pure_step.augment)(states, task.examples(0, 0), jax.random.key(0))
    np.testing.assert_allclose(batch.targets.sum(axis=-1), 1, atol=1e-5)
    assert batch.targets.min() >= 0
    assert -1e-6 <= batch.images.min() <= batch.images.max() <= 1 + 1e-6

    ours, plain = map(files.flatten, (unbroken.device[0].variables, baseline_weights(ensemble)))
    same = all(ours[k].shape == plain[k].shape and np.allclose(ours[k], plain[k]) for k in plain)
    assert same == (method in ("base", "laplace"))

    def step_then_signal(state, step, original=task.step):
        if step == 20:  # In the middle of an epoch.
            os.kill(os.getpid(), signal.SIGTERM)
        return original(state, step)

    with mock.patch.object(task, "step", step_then_signal), pytest.raises(Stopped):
        run_loop(task, folder)
    with mock.patch.object(task, "step", wraps=task.step) as step:
        assert_trees_equal(run_loop(task, folder).state, unbroken)
    assert step.call_count == task.steps - 21


@pytest.mark.parametrize(("method", "ensemble"), CASES)
@pytest.mark.slow
def test_contract(method, ensemble, tmp_path):
    check_contract(method, ensemble, tmp_path)


@pytest.mark.slow
def test_the_example_in_the_docs_is_a_method(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
    source, table_line = re.findall(r"```python\n(.*?)```", page, re.S)[:2]
    names = {"Method": Method, "__name__": __name__}
    exec(source, names)
    ((name, method),) = eval("{" + table_line + "}", names).items()
    monkeypatch.setitem(METHODS, name, method)
    check_contract(name, "batch", tmp_path)
