"""The network and the method of docs/extending.md, from training to export."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import omada_jax
from omada_jax.classifier.task import ClassifierTask
from omada_jax.commands import main
from omada_jax.errors import Stopped, UserError
from tests.support import TINY, finish, logits_of, start, tiny_config

pytestmark = pytest.mark.slow
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def own_config(choices="base,ensemble=deep", **more):
    parts = {"model__net": "my_net:Net", "augment__own": "my_method:Cutout", "own__features": 4}
    return tiny_config(choices, model__width=0, **parts | more)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, write_examples):
    folder = write_examples(tmp_path_factory.mktemp("own"))
    with mock.patch.object(sys, "path", list(sys.path)):
        run = omada_jax.train(own_config(runtime__parts_dir=folder), folder / "run")
        omada_jax.export(run, folder / "bundle")
    return run


def test_the_weights_fit_the_module_and_its_batch_norm_has_learnt(trained):
    classifier, images = trained.classifier(), trained.dataset().test.images
    model, weights = classifier.model, classifier.weights[1]
    direct = model.network.module.apply(weights, model.normalise(images / 255), train=False)
    np.testing.assert_allclose(direct, logits_of(trained.workdir)[1], atol=1e-4)
    assert weights["params"]["Conv_0"]["kernel"].shape == (3, 3, 1, 4)
    assert np.abs(weights["batch_stats"]["BatchNorm_1"]["mean"]).max() > 0.01
    assert trained.metrics["test"]["accuracy"] > 0.4


def test_it_resumes_to_the_unbroken_result(trained, project):
    def step_then_signal(task, state, step, original=ClassifierTask.step):
        if step == 8:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(task, state, step)

    with mock.patch.object(ClassifierTask, "step", step_then_signal), pytest.raises(Stopped):
        omada_jax.train(own_config(), "run")
    omada_jax.train(own_config(), "run")
    np.testing.assert_array_equal(logits_of("run"), logits_of(trained.workdir))


@pytest.mark.extended
def test_four_devices_train_as_one_does(project):
    flags = ["--config.model.net=my_net:Net", "--config.own.features=4"]
    flags += ["--config.augment.own=my_method:add_noise", "--config.train.learning_rate=0.01"]
    for count in (1, 4):
        finish(start("base,ensemble=dropout", project / str(count), *flags, devices=count))
    np.testing.assert_allclose(logits_of("1"), logits_of("4"), atol=1e-3)
    assert np.ptp(logits_of("1"), axis=0).max() > 0.01, "the passes of MC-dropout must differ"


def test_a_bundle_predicts_without_the_file_and_imports_no_name(trained, tmp_path):
    bundle = Path(shutil.copytree(trained.workdir.parent / "bundle", tmp_path / "bundle"))
    assert not any(b"my_net" in file.read_bytes() for file in bundle.iterdir())
    manifest = json.loads((bundle / "bundle.json").read_text())
    manifest["classifier"]["label"] = "trap:Net"
    (bundle / "bundle.json").write_text(json.dumps(manifest))
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    image = trained.dataset().test.images[:1]
    Image.fromarray(image[0, ..., 0]).save(tmp_path / "digit.png")
    command = [sys.executable, "-m", "omada_jax", "predict", "bundle", "digit.png"]
    row = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[1]
    expected = trained.predictions().pooled(trained.metrics["temperature"])[0]
    np.testing.assert_allclose(np.float64(row.split(",")[3:]), expected, atol=1e-5)

    manifest["classifier"]["network"] = "trap:Net"
    (bundle / "bundle.json").write_text(json.dumps(manifest))
    refused = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
    assert refused.returncode == 1 and "no network called" in refused.stderr
    assert not (tmp_path / "sprung").exists()


def test_a_bundles_classifier_is_exported_again_with_another_temperature(trained, tmp_path):
    images, source = trained.dataset().test.images, trained.workdir.parent / "bundle"
    for temperature in (3.0, 0.5):
        classifier = omada_jax.load_bundle(source).classifier()
        classifier.temperature = temperature
        source = omada_jax.export(classifier, tmp_path / "again")
    expected = trained.predictions().pooled(0.5)
    np.testing.assert_allclose(omada_jax.load_bundle(source).predict(images), expected, atol=1e-4)
    runtime = onnxruntime.InferenceSession(str(source / "model.onnx"))
    np.testing.assert_allclose(runtime.run(None, {"images": images})[0], expected, atol=1e-4)


def test_an_edited_network_is_refused_and_the_runs_copy_opens_it(project, monkeypatch):
    config = own_config("base", train__epochs=1)
    run = omada_jax.train(config, "run")
    edit(project / "my_net.py", "nn.gelu", "nn.relu")
    with pytest.raises(UserError, match="my_net:Net has changed"):
        omada_jax.train(config, "run")
    with pytest.raises(UserError, match=r"has changed.*own_source"):
        run.classifier()
    monkeypatch.chdir(run.workdir / "own_source")
    found = run.classifier().logits(run.dataset().test.images)
    np.testing.assert_allclose(found, logits_of(run.workdir), atol=1e-5)


@pytest.mark.extended
def test_a_comparison_trains_again_only_the_row_whose_code_changed(project):
    mine = "base+augment.own=my_method:add_noise"
    flags = [f"--config={TINY}", f"--methods=base,{mine}", "--seeds=1", "--keep=kept"]
    found = []
    for _ in range(2):
        assert main(["compare", *flags, "--config.train.epochs=1", "--workdir=compared"]) == 0
        found.append(json.loads(Path("compared/comparison.json").read_text()))
        # The same length, and perhaps the same second: stale bytecode would not notice.
        source = project / "my_method.py"
        source.write_text(source.read_text().replace("0.05", "0.95"))
    assert [each["runs"]["base"] == found[0]["runs"]["base"] for each in found] == [True, True]
    losses = {each["methods"][row]["nll"]["mean"] for each in found for row in ("base", mine)}
    assert len(losses) == len(list(Path("kept").iterdir())) == 3
