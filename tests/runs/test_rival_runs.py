"""The rivals and distillation as whole runs: stored, exported, combined and on several devices."""

import functools
import shutil
from unittest import mock

import jax
import numpy as np
import onnxruntime
import pytest
from scipy import special

import omada_jax
from omada_jax.classifier.task import ClassifierTask
from omada_jax.comparison.entries import jobs_for
from omada_jax.comparison.runner import Runner
from omada_jax.errors import UserError
from omada_jax.runs import pipeline
from omada_jax.runs.phases.phase import Prepared
from omada_jax.runs.plan import make_plan
from omada_jax.runtime import devices
from omada_jax.storage import files
from tests.support import (
    TINY,
    finish,
    logits_of,
    run_loop,
    shallow_task,
    start,
    tiny_config,
    train_in_memory,
)

pytestmark = pytest.mark.slow
extended = pytest.mark.extended
FEW = {"uncertainty__swag_samples": 2, "uncertainty__sngp_features": 64}
KEYS = {
    "regmixup": {"augment__regmixup": 20.0},
    "focal": {"train__loss": "focal"},
    "laplace": {"evaluation__laplace": True},
    **{kind: {"uncertainty__kind": kind} for kind in ("swag", "sngp", "mimo")},
}


def trained(choices, folder, **settings):
    pipeline.run(make_plan(tiny_config(choices, **settings), folder))
    return omada_jax.open_run(folder)


def without_training():
    return mock.patch.object(ClassifierTask, "step", side_effect=AssertionError("It trained."))


def assert_exports(run, folder, members):
    """The stored run, its bundle and its ONNX file all give the logits that were evaluated."""
    images, expected = run.dataset().test.images, logits_of(run.workdir)
    assert len(expected) == members
    omada_jax.export(run, folder)
    bundle, session = omada_jax.load_bundle(folder), onnxruntime.InferenceSession
    from_onnx = session(str(folder / "model.onnx")).run(["logits"], {"images": images})[0]
    for found in (run.classifier().logits(images), bundle.classifier().logits(images), from_onnx):
        np.testing.assert_allclose(found, expected, atol=2e-4)
    assert bundle.classifier().embed(images).shape == (len(images), 16)


@pytest.mark.parametrize(
    ("choices", "members"),
    [
        ("swag", 2),
        ("sngp", 1),
        pytest.param("mimo", 3, marks=extended),
        pytest.param("swag,ensemble=deep", 4, marks=extended),
        pytest.param("mimo,ensemble=deep", 6, marks=extended),
        pytest.param("laplace,ensemble=distilled", 1, marks=extended),
    ],
)
def test_a_run_is_stored_and_exported(choices, members, tmp_path):
    assert_exports(trained(choices, tmp_path / "run", **FEW), tmp_path / "bundle", members)


def test_laplace_is_added_to_a_finished_run_and_taken_off_again(tmp_path):
    folder = tmp_path / "run"
    trained("std_aug", folder)
    plain = logits_of(folder)
    with without_training():
        run = trained("std_aug", folder, evaluation__laplace=True)
        assert (np.abs(logits_of(folder)) < np.abs(plain)).all()
        assert_exports(run, tmp_path / "bundle", 1)
        (folder / "posterior.npz").unlink()
        with pytest.raises(UserError, match="will not train"):
            run.classifier()
        trained("std_aug", folder, evaluation__laplace=True).classifier()
        trained("std_aug", folder)
    np.testing.assert_array_equal(logits_of(folder), plain)
    make_plan(tiny_config("std_aug", model__init_from=str(tmp_path / "bundle")), tmp_path / "next")


@pytest.mark.extended
def test_a_comparison_gives_laplace_the_baselines_network_and_distils_its_ensemble(tmp_path):
    rows = ["std_aug+ensemble=deep", "laplace", "std_aug+ensemble=distilled"]
    (deep,), (laplace,), (distilled,) = jobs_for(TINY, {}, rows, 1).values()
    runner = Runner(files.absolute(tmp_path))
    runner.train_missing([deep])
    members = omada_jax.open_run(tmp_path / deep.name).classifier()
    plan = runner.plan(distilled)
    with without_training():
        runner.train_member(laplace)
        task = plan.learner.task(plan, Prepared())
    (state,) = task.init().device
    jax.tree.map(np.testing.assert_array_equal, state.variables, members.weights[0])
    batch = jax.jit(task.pure_step.augment)(
        state.augmentations, task.examples(0, 0), jax.random.key(0)
    )
    logits = [members.model.logits(own, 255 * batch.images[0])[0] for own in members.weights]
    expected = special.softmax(logits, axis=-1).mean(axis=0)
    np.testing.assert_allclose(batch.targets[0], expected, atol=1e-5)


@extended
def test_a_distilled_run_keeps_its_teachers_and_resumes(tmp_path):
    trained("recommended,ensemble=distilled", folder := tmp_path / "run")
    unbroken = logits_of(folder)
    shutil.rmtree(folder / "members")
    shutil.rmtree(folder / "checkpoints")
    with mock.patch.object(ClassifierTask, "run", autospec=True) as run:
        run.side_effect = lambda task, settings: run_loop(task, settings.workdir)
        trained("recommended,ensemble=distilled", folder)
    assert run.call_count == 1
    np.testing.assert_array_equal(logits_of(folder), unbroken)


@functools.cache
def logits_after(method, **settings):
    task = shallow_task(tiny_config(method, **FEW, **settings))
    (state,), (kept,) = train_in_memory(task)
    model, variables = task.model, state.variables
    if model.has_posterior:
        variables |= {"posterior": model.uncertainty.fit(task, state, kept["record"])}
    return task.predict([devices.replicate(variables)], task.dataset.test.images)


@extended
@pytest.mark.parametrize("rival", KEYS)
@pytest.mark.parametrize("method", ["omada", "mixup", "camixup"])
def test_each_rival_adds_to_another_method(method, rival):
    found, alone = logits_after(method, **KEYS[rival]), logits_after(method)
    assert np.isfinite(found).all() and np.abs(found[0] - alone[0]).max() > 1e-3


@pytest.mark.parametrize(
    ("choices", "flags"),
    [
        ("mimo", "augment.regmixup=20 train.loss=focal uncertainty.mimo_shared=0.5"),
        pytest.param("swag", "uncertainty.swag_samples=2", marks=extended),
        pytest.param("sngp", "uncertainty.sngp_features=64", marks=extended),
        pytest.param("laplace,ensemble=distilled", "", marks=extended),
    ],
)
def test_four_devices_give_what_one_does(choices, flags, tmp_path):
    flags = f"train.learning_rate=0.01 train.checkpoint=last {flags}".split()
    for count in (1, 4):
        folder = tmp_path / str(count) / "run"
        finish(start(choices, folder, *(f"--config.{flag}" for flag in flags), devices=count))
    np.testing.assert_allclose(logits_of(folder), logits_of(tmp_path / "1/run"), atol=1e-3)
