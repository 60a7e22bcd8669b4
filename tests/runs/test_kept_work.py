"""Trained weights are used again: for another evaluation, and as the start of another run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import omada_jax
from omada_jax.classifier.task import ClassifierTask
from omada_jax.commands import main
from omada_jax.config import default_config
from omada_jax.config.loading import flatten
from omada_jax.evaluation import measure
from omada_jax.methods import METHODS, Method
from omada_jax.runs import identity
from omada_jax.runs.plan import make_plan
from omada_jax.settings import Settings
from tests.support import TINY, assert_trees_equal, logits_of, tiny_config, train_in_memory

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return omada_jax.train(tiny_config("base"), tmp_path_factory.mktemp("kept") / "run")


@pytest.fixture
def copy(finished, tmp_path):
    return Path(shutil.copytree(finished.workdir, tmp_path / "copy"))


def forbid_training(monkeypatch):
    monkeypatch.setattr(ClassifierTask, "step", lambda *_: pytest.fail("It trained."))


def first_weights(config, folder, dataset=None):
    states = make_plan(config, folder, dataset).classifier_task().init().device
    return [state.variables for state in states]


def test_every_key_belongs_to_a_phase_or_counts_by_the_images():
    keys = [key for key in flatten(default_config()) if not key.startswith(("data.", "runtime."))]
    assert [k for k in keys if not any(phase.reads(k) for phase in identity.PHASES.values())] == []


def test_other_evaluation_keys_evaluate_again_without_training(finished, copy, monkeypatch):
    forbid_training(monkeypatch)
    changes = {"evaluation__bins": 3, "data__ood_source": "digits"}
    run = omada_jax.train(tiny_config("base", **changes), copy)
    assert run.config.evaluation.bins == 3 and run.metrics["ood"]["n"] == 1797
    assert run.metrics["test"]["ace"] == pytest.approx(measure(finished.predictions(), 3)["ace"])
    assert run.metrics["test"]["ace"] != finished.metrics["test"]["ace"]
    assert omada_jax.train(tiny_config("base"), copy).metrics == finished.metrics
    assert not (copy / "predictions/ood.npz").exists()


def test_without_a_workdir_the_same_run_is_found_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["train", f"--config={TINY}:base", "--config.train.epochs=1"]
    assert main(command) == 0
    forbid_training(monkeypatch)
    assert main([*command, "--config.evaluation.bins=4"]) == 0
    (folder,) = Path("runs").iterdir()
    assert omada_jax.open_run(folder).config.evaluation.bins == 4


@pytest.mark.extended
def test_a_comparison_with_other_evaluation_keys_trains_nothing(tmp_path, monkeypatch):
    def compare(**overrides):
        rows, settings = ["base", "base+ensemble=deep"], {"train.epochs": 1, **overrides}
        return omada_jax.compare(Path(TINY), rows, tmp_path, settings, seeds=1)

    first = compare()
    forbid_training(monkeypatch)
    second = compare(**{"evaluation.bins": 2})
    for row, figures in first.figures["methods"].items():
        assert second.figures["methods"][row]["nll"] == figures["nll"]
        assert second.figures["methods"][row]["ace"] != figures["ace"]
    assert f"{figures['nll']['mean']:.3f}" in repr(second) and "Accuracy %" in repr(second)


def test_a_run_starts_from_a_run_or_its_bundle(finished, tmp_path):
    (trained,) = finished.classifier().weights
    for source in (finished.workdir, omada_jax.export(finished, tmp_path / "bundle")):
        config = tiny_config("base,ensemble=deep", model__init_from=source)
        assert_trees_equal(first_weights(config, tmp_path / "run"), [trained, trained])


@pytest.mark.parametrize("names", ["abc", "abcdefghij"])
def test_with_other_classes_only_the_head_is_new(names, finished, tmp_path):
    images = finished.dataset().train.images // 2
    dataset = omada_jax.from_arrays(images, np.arange(96) % len(names), class_names=list(names))
    config = tiny_config("base", model__init_from=finished.workdir)
    (started,), trained = first_weights(config, tmp_path, dataset), finished.classifier()
    head = started["params"].pop("Dense_1")
    assert head["kernel"].shape[-1] == len(names) and not head["bias"].any()
    assert trained.weights[0]["params"].pop("Dense_1")["bias"].any()
    assert_trees_equal(started, trained.weights[0])
    assert make_plan(config, tmp_path, dataset).model.inputs.mean == trained.model.inputs.mean


def test_muon_keeps_the_norms_of_the_weights_that_it_starts_from(finished, tmp_path):
    config = tiny_config("recommended", model__init_from=finished.workdir, train__epochs=1)
    state = train_in_memory(make_plan(config, tmp_path).classifier_task()).device[0]
    before, after = (
        variables["params"]["Dense_0"]["kernel"]
        for variables in (finished.classifier().weights[0], state.variables)
    )
    assert np.linalg.norm(after) == pytest.approx(np.linalg.norm(before), rel=1e-4)
    assert not np.allclose(before, after, atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__width": 3}, "do not fit this network"),
        ({"ensemble__kind": "batch"}, "do not fit this network"),
        ({"data__channels": 3}, "data.channels=1"),
    ],
)
def test_weights_that_do_not_fit_are_refused(changes, message, finished, tmp_path):
    with pytest.raises(omada_jax.UserError, match=message):
        make_plan(tiny_config("base", model__init_from=finished.workdir, **changes), tmp_path)


def test_a_run_outlives_its_start_and_refuses_another(copy, tmp_path):
    config = tiny_config("base", model__init_from=copy, train__epochs=1)
    first = logits_of(omada_jax.train(config, tmp_path / "run").workdir)
    shutil.rmtree(copy)
    shutil.rmtree(tmp_path / "run/checkpoints")
    omada_jax.train(config, tmp_path / "run")
    np.testing.assert_array_equal(logits_of(tmp_path / "run"), first)
    shutil.copytree(tmp_path / "run", copy)
    with pytest.raises(omada_jax.UserError, match=r"model\.init_from: .* has changed"):
        omada_jax.train(config, tmp_path / "run")


def test_a_method_gets_the_phases_that_it_declares(finished, monkeypatch):
    given = []
    method = Method(lambda ingredients: given.append(ingredients) or [], needs=["teacher"])
    monkeypatch.setitem(METHODS, "student", method)
    run = omada_jax.train(tiny_config("student"), finished.workdir.with_name("student"))
    images = finished.dataset().test.images
    expected = finished.classifier().predict(images)
    np.testing.assert_allclose(given[0].teacher(images), expected, atol=1e-4)
    assert given[0].generator is None
    assert set(json.loads((run.workdir / "timing.json").read_text())["seconds"]) == {
        "teachers",
        "classifier",
    }
    assert isinstance(given[0].config, Settings)
