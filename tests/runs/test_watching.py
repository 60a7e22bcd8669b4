"""A generator that is watched, judged, stopped and continued."""

import json
import shutil
import signal
import struct

import numpy as np
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

import omada_jax
from omada_jax.commands import main
from omada_jax.errors import UserError
from omada_jax.omada.generator import distances, quality
from omada_jax.omada.generator.task import GeneratorTask
from omada_jax.omada.generator.trained import to_signed
from omada_jax.runs.plan import make_plan
from tests.support import BACKBONE, TINY, assert_trees_equal, logits_of, tiny_config

pytestmark = pytest.mark.slow


def train(workdir, *flags, steps=4):
    config = [f"--config={TINY}:omada", "--config.train.epochs=1"]
    return main(
        ["train", *config, f"--config.generator.steps={steps}", f"--workdir={workdir}", *flags]
    )


def read(path):
    return json.loads(path.read_text())


def events_in(folder):
    for path in folder.iterdir():
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            yield Event.FromString(data[12 : 12 + size])
            data = data[16 + size :]


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched") / "run"
    assert train(folder, "--until", "generator") == 0
    return folder


@pytest.fixture
def copy(stopped, tmp_path):
    return shutil.copytree(stopped, tmp_path / "run")


def test_it_leaves_pictures_and_held_out_figures_and_nothing_later(stopped):
    assert [path.name[:9] for path in (stopped / "artefacts").iterdir()] == ["generator"]
    assert not (stopped / "metrics.json").exists()
    folder = stopped / "figures/generator"
    logged = {
        (event.step, value.tag): value
        for event in events_in(stopped / "tensorboard/generator")
        for value in event.summary.value
    }
    for name in ("samples", "reconstructions", "paths"):
        for step in range(1, 5):
            picture = Image.open(folder / f"{name}-{step:07d}.png")
            assert logged[step, f"generator/{name}"].image.width == picture.width
    run = omada_jax.open_run(stopped)
    generator, images = run.generator(), run.dataset().validation.images
    error = np.abs(to_signed(generator.decode(generator.encode(images))) - to_signed(images)).mean()
    history = np.genfromtxt(folder / "history.csv", delimiter=",", names=True)
    assert history["reconstruction_error"][-1] == pytest.approx(error, rel=1e-5)
    assert logged[4, "generator/reconstruction_error"].simple_value == pytest.approx(error, 1e-5)
    checks = read(stopped / "checks.json")["generator"]
    assert "skipped" in checks["skipped"] and "kid" not in checks
    assert checks["best_step"] == history["step"][history["reconstruction_error"].argmin()]


def test_the_best_weights_outlive_worse_ones(tmp_path, monkeypatch):
    errors, measure = iter([0.5, 0.2, 0.4, 0.3, 0.3]), quality.measure
    monkeypatch.setattr(
        quality, "measure", lambda *given: measure(*given) | {"reconstruction_error": next(errors)}
    )
    assert train(tmp_path / "a/run", "--until=generator") == 0
    monkeypatch.undo()
    assert train(tmp_path / "b/run", "--until=generator", steps=2) == 0
    run, shorter = (omada_jax.open_run(tmp_path / name / "run") for name in "ab")
    assert_trees_equal(run.generator("best").variables, shorter.generator().variables)
    with pytest.raises(AssertionError):
        assert_trees_equal(run.generator().variables, shorter.generator().variables)
    with pytest.raises(UserError, match="last, best"):
        run.generator("first")


def test_an_unfit_generator_ends_the_run_and_says_what_to_change(copy, capsys):
    assert train(copy, "--config.runtime.stop_if_unfit=true") == 3
    said = capsys.readouterr().err
    assert "by chance" in said and "raise generator.steps from 4" in said
    assert not (copy / "checkpoints/classifier").exists() and not list(copy.glob("artefacts/set*"))


@pytest.mark.extended
def test_more_steps_continue_as_one_training_and_keep_the_earlier_results(copy, tmp_path, capsys):
    pilot = ["--config.runtime.pilot=true", "--config.runtime.stop_if_unfit=true"]
    assert train(copy, *pilot) == 3, "a pilot tries every phase, and only then fails"
    assert "FAIL" in capsys.readouterr().out
    assert {mark["check"].split(":")[0] for mark in read(copy / "pilot.json")} == {
        *("generator", "set", "classifier")
    }
    logits, before = logits_of(copy), omada_jax.open_run(copy).generator().variables
    assert train(copy, steps=3) == 1
    assert train(copy, "--until=set", steps=6) == 0
    assert "at step 4 of 6" in capsys.readouterr().err
    assert not (copy / "metrics.json").exists() and not (copy / "checkpoints/classifier").exists()
    earlier = omada_jax.open_run(copy / "earlier/generator-4-steps")
    assert_trees_equal(earlier.generator().variables, before)
    found = earlier.classifier().logits(earlier.dataset().test.images)
    np.testing.assert_allclose(found, logits, atol=1e-5)

    assert train(tmp_path / "apart/run", "--until=generator", steps=7) == 0
    assert train(tmp_path / "beside", "--until=generator", steps=7) == 0
    assert "at step 6 of 7" in capsys.readouterr().err
    apart, beside = (omada_jax.open_run(tmp_path / name) for name in ("apart/run", "beside"))
    assert_trees_equal(beside.generator().variables, apart.generator().variables)


def test_a_stopped_generator_opens_and_may_end_where_it_is(stopped, tmp_path, monkeypatch):
    step = GeneratorTask.step

    def interrupted(self, state, number):
        if number == 3:
            signal.raise_signal(signal.SIGINT)
        return step(self, state, number)

    monkeypatch.setattr(GeneratorTask, "step", interrupted)
    assert train(tmp_path / "run", steps=1000) == 75
    expected = omada_jax.open_run(stopped).generator().variables
    assert_trees_equal(omada_jax.open_run(tmp_path / "run").generator().variables, expected)
    assert train(tmp_path / "run", "--until=generator", steps=4) == 0
    assert_trees_equal(omada_jax.open_run(tmp_path / "run").generator().variables, expected)


def test_kid_is_measured_on_the_backbones_class_token(copy):
    assert train(copy, "--until=generator", f"--config.runtime.judge={BACKBONE}") == 0
    checks, run = read(copy / "checks.json")["generator"], omada_jax.open_run(copy)
    judge = make_plan(
        tiny_config(generator__steps=4, train__epochs=1, runtime__judge=BACKBONE), copy
    ).judge
    real = judge.features(run.dataset().validation.images)
    others = distances.kid(real, judge.features(run.dataset().train.images))
    assert checks["kid"] > 10 * abs(others) and checks["recall"] < 0.5
    assert "skipped" not in checks


def test_weights_that_cannot_be_had_are_named(copy, capsys):
    assert train(copy, "--until=generator", f"--config.runtime.judge={copy}") == 0
    assert "KID, precision and recall are skipped" in capsys.readouterr().err


@pytest.mark.parametrize("phase", ["generator", "set"])
def test_a_phase_that_the_method_lacks_is_refused_before_anything_is_written(
    phase, tmp_path, capsys
):
    flags = [f"--config={TINY}:mixup", f"--workdir={tmp_path / 'run'}", "--until", phase]
    assert main(["train", *flags]) == 1
    assert f"has no {phase}" in capsys.readouterr().err and not (tmp_path / "run").exists()
