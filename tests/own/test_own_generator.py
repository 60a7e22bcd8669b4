"""The examples of docs/own_generator.md, and what is wrong with their faulty cousins."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import omada_jax
from omada_jax.commands import main
from omada_jax.errors import Unfit, UserError
from omada_jax.omada.attack import given_set
from omada_jax.runs.estimates import timing, workload
from omada_jax.runs.plan import make_plan
from tests.support import logits_of, photo_config, tiny_config

PAGE = (Path(__file__).parents[2] / "docs" / "own_generator.md").read_text(encoding="utf-8")
BRIEFLY = ["--seeds=1", "--config.train.epochs=1", "--config.model.width=2"]
BRIEFLY += ["--config.generator.steps=200", "--config.runtime.judge="]
PCA = {"generator__own": "my_generator:Pca"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    for name, source in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.S):
        Path(name).write_text(source)
    runpy.run_path("prepare.py")
    return tmp_path


def compared(number):
    """The runs of the page's command of that number, but for the baseline's."""
    command = re.findall(r"omada (compare .*\\\n.*)", PAGE)[number].replace("\\\n", "")
    arguments = shlex.split(command.replace("base,", ""))
    assert main([*arguments, *BRIEFLY]) == 0
    folder = Path(arguments[arguments.index("--workdir") + 1])
    rows = json.loads((folder / "comparison.json").read_text())["runs"].values()
    return [omada_jax.open_run(folder / "runs" / names[0]) for names in rows]


@pytest.mark.slow
def test_the_autoencoder_of_the_docs(project):
    run, control = compared(0)
    figures, samples, images = run.metrics, run.omada_set(), run.dataset().test.images
    assert figures["generator"]["latent_accuracy"] > 0.85 and not figures["generator"]["problems"]
    assert figures["omada_set"]["reached_target"] > 0.5 and not figures["omada_set"]["problems"]
    np.testing.assert_array_equal(samples.soft_labels, control.omada_set().soft_labels)
    assert (samples.images != control.omada_set().images).any()

    mean, axes = np.load("pca.npz").values()
    projected = (images.reshape(len(images), -1) / 255 - mean) @ axes.T @ axes + mean
    rebuilt = (generator := run.generator()).decode(generator.encode(images))
    np.testing.assert_allclose(rebuilt.ravel(), 255 * projected.clip(0, 1).ravel(), atol=0.51)
    with pytest.raises(UserError, match="your own code"):
        omada_jax.export(run, "bundle", generator=True)

    np.savez("pca.npz", mean=mean, axes=axes[::-1])
    with pytest.raises(UserError, match="changed since its latent classifier was fitted"):
        run.generator()


@pytest.mark.slow
def test_the_finished_images_of_the_docs(project):
    Path("halves.npz").unlink()
    root = {"PYTHONPATH": str(Path(omada_jax.__file__).parents[1])}
    subprocess.run([sys.executable, "prepare.py"], check=True, env=os.environ | root)
    run, control = compared(1)
    given, blends = np.load("halves.npz"), control.omada_set()
    np.testing.assert_array_equal(run.omada_set().images, given["images"])
    np.testing.assert_array_equal(blends.soft_labels, given["soft_labels"])
    assert run.metrics["omada_set"]["label_agreement"] > 0.5 and "generator" not in run.metrics
    assert run.metrics["omada_set"]["detail"] > control.metrics["omada_set"]["detail"]
    assert not list(project.glob("**/generator-*"))
    with pytest.raises(UserError, match=r"from attack\.set"):
        run.generator()


@pytest.mark.slow
@pytest.mark.extended
def test_an_exported_set_trains_the_same_classifier_and_may_move(tmp_path):
    first = omada_jax.train(tiny_config("omada"), tmp_path / "first")
    omada_jax.export(first, tmp_path / "bundle", classifier=False, omada_set=True)
    exported, moved = tmp_path / "bundle/omada_set.npz", tmp_path / "moved.npz"
    omada_jax.train(tiny_config("omada", attack__set=exported), tmp_path / "second")
    np.testing.assert_array_equal(logits_of(tmp_path / "second"), logits_of(tmp_path / "first"))

    exported.rename(moved)
    omada_jax.train(tiny_config("omada", attack__set=moved), tmp_path / "second")
    np.savez(moved, **{name: array[1:] for name, array in np.load(moved).items()})
    with pytest.raises(UserError, match=r"attack\.set: '"):
        omada_jax.train(tiny_config("omada", attack__set=moved), tmp_path / "second")


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize("settings", [PCA, {"attack__set": "halves.npz"}])
def test_a_dry_run_counts_and_times_them(project, settings):
    plan = make_plan(tiny_config("omada_plus", **settings), "run")
    assert workload.count(plan)["set"].disk_bytes > 0
    assert timing.estimate(plan).seconds["classifier"] > 0


@pytest.mark.slow
def test_an_unfit_set_ends_the_run_before_its_classifier(project):
    arrays = dict(np.load("halves.npz"))
    np.savez("grey.npz", **arrays | {"images": arrays["images"] // 32 + 100})
    with pytest.raises(Unfit, match=r"nearly one image\.\n.*smudges"):
        omada_jax.train(tiny_config(attack__set="grey.npz", runtime__stop_if_unfit=True), "run")
    assert not Path("run/checkpoints").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("decode = None", "needs the methods"),
        ("def decode(s, z): return Pca.decode(s, z).transpose(0, 3, 1, 2)", r"\(\d+, 1, 8, 8\)"),
        ("def decode(s, z): return Pca.decode(s, z) * 255", "floats from 0 to 1"),
        ("def decode(s, z): return Pca.decode(s, z).clip(0, 1) * 2 - 1", "from -1 to 1"),
        ("def decode(s, z): return Pca.decode(s, z).round().astype('u1')", "uint8 values from 0"),
        ("def decode(s, z): return Pca.decode(s, z) * np.nan", "NaN"),
        ("def encode(s, x): return Pca.encode(s, x).T", "a code for each image"),
        ("def encode(s, x): return Pca.encode(s, x), 0", "returns a tuple"),
        ("def encode(s, x): return np.random.rand(len(x), 24)", "other codes each time"),
        ("def encode(s, x): return x.cuda()", r"(?s)AttributeError.*line 4"),
    ],
)
def test_a_faulty_autoencoder_is_named_before_any_work(project, method, message):
    source = f"import numpy as np\nfrom my_generator import Pca\nclass Odd(Pca):\n    {method}\n"
    Path("odd.py").write_text(source)
    with pytest.raises(UserError, match=message):
        omada_jax.train(tiny_config(generator__own="odd:Odd"), "run")
    assert not Path("run").exists()


def swapped(labels):
    return labels[:, [0, 1, 2, 7, 4, 5, 6, 3, 8, 9]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("images", lambda x: x.transpose(0, 3, 1, 2), r"\(samples, 8, 8, 1\) is needed"),
        ("images", lambda x: x / 127.5 - 1, "range from -1 to 1"),
        ("images", lambda x: x * np.nan, "range from nan"),
        ("images", lambda x: x // 255, "uint8 in the range from 0 to 1"),
        ("images", lambda x: x[:0], "no images"),
        ("soft_labels", lambda y: y[1:], r"\(2000, 10\) is needed"),
        ("soft_labels", lambda y: y.argmax(axis=1), r"\(2000, 10\) is needed"),
        ("soft_labels", lambda y: np.log(y + 0.01), "not logits"),
        ("class_names", lambda names: names[::-1], "in another order than the data's"),
        ("soft_labels", swapped, "'3' look like '7', '7' look like '3'"),
        ("soft_labels", lambda y: np.roll(y, 1, axis=1), "'1' look like '0'"),
    ],
)
def test_a_faulty_set_is_named_before_any_work(project, name, change, message):
    arrays = dict(np.load("halves.npz"))
    kept = {key: arrays[key] for key in ("images", "soft_labels")}
    np.savez("odd.npz", **kept | {name: change(arrays[name])})
    with pytest.raises(UserError, match=rf"attack\.set=odd\.npz cannot be used.*{message}"):
        omada_jax.train(tiny_config(attack__set="odd.npz"), "run")
    assert not Path("run").exists()


def test_floats_without_a_channel_axis_are_the_same_set(project):
    arrays = np.load("halves.npz")
    np.savez("floats.npz", images=arrays["images"][..., 0] / 255, soft_labels=arrays["soft_labels"])
    plan = make_plan(tiny_config(attack__set="floats.npz"), "run")
    samples, _ = given_set.read(Path("floats.npz"), plan.dataset)
    np.testing.assert_array_equal(samples.images, arrays["images"])
    assert "2,000 samples of floats.npz" in plan.describe()


def test_chance_and_a_judge_with_a_favourite_find_no_other_order():
    rng = np.random.default_rng(0)
    for _ in range(200):
        classes, count = rng.choice([2, 10, 100]), rng.choice([5, 100, 3000])
        shares = rng.dirichlet(np.ones(classes) / 3, 2)
        labelled, judged = (rng.choice(classes, count, p=own) for own in shares)
        assert not given_set.other_order(labelled, judged, classes, 0.5)


def test_settings_that_cannot_work():
    with pytest.raises(UserError, match="which is not a file"):
        make_plan(tiny_config(attack__set="nowhere.npz"), "run")
    with pytest.raises(UserError, match="and not both"):
        make_plan(tiny_config(attack__set="a.npz", **PCA), "run")
    with pytest.raises(UserError, match="works on its features"):
        make_plan(photo_config("omada", **PCA), "run")
