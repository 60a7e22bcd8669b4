"""`omada train --effort`, on tiny random backbones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import omada_jax
from omada_jax import UserError, commands
from omada_jax.runs import effort
from omada_jax.runs.plan import make_plan
from tests.photos.test_photo_runs import assert_exports_as_it_ran
from tests.support import BACKBONE, photo_config

pytestmark = pytest.mark.slow


@pytest.fixture
def backbone(tmp_path):
    """The tiny DINOv2, for images of 28 pixels."""
    folder = shutil.copytree(BACKBONE, tmp_path / "tiny")
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 28, "crop_size": 28}))
    return folder


def write_stripes(folder):
    """Grey pictures with stripes so fine that half the size averages them away."""
    rng = np.random.default_rng(0)
    for number in range(80):
        stripes = np.tile([[-60], [60]], (28, 56))
        pixels = rng.normal(128, 15, (56, 56)) + stripes * (number % 2)
        (own := folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(own / f"{number}.png")
    return folder


def test_best_keeps_what_wins_and_resumes_with_it(backbone, tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(effort, "DEFAULT_BACKBONE", str(backbone))
    monkeypatch.setattr(effort, "OTHER_BACKBONES", {"./not downloaded": 1.0})
    flags = [f"--config.model.backbone={backbone}", "--config.evaluation.bootstrap=0"]
    command = ["train", str(write_stripes(tmp_path / "stripes")), "--effort", "best", *flags]
    assert commands.main(command) == 0
    said = capsys.readouterr()
    assert "also tries tiny at 56 pixels" in said.out and "Kept tiny at 56 pixels" in said.out
    assert "was not tried" in said.err + caplog.text
    (run,) = map(omada_jax.open_run, Path("runs").iterdir())
    small, large = run.metrics["effort"]["tried"]
    assert large["nll"] < small["nll"] and run.metrics["test"]["accuracy"] > 0.9
    assert run.preprocessing.shape == (56, 56, 3)
    assert_exports_as_it_ran(run, tmp_path / "bundle")

    metrics = run.metrics
    monkeypatch.delattr(effort, "settled")
    (run.workdir / "metrics.json").unlink()
    assert commands.main(command) == 0
    assert run.metrics["effort"] == metrics["effort"] and len(list(Path("runs").iterdir())) == 1


def test_best_can_change_the_backbone_and_keeps_a_given_size(tmp_path, monkeypatch):
    blind = shutil.copytree(BACKBONE, tmp_path / "blind")
    (blind / "preprocessor_config.json").write_text(json.dumps({"image_std": 1e9}))
    monkeypatch.setattr(effort, "DEFAULT_BACKBONE", str(blind))
    monkeypatch.setattr(effort, "OTHER_BACKBONES", {str(BACKBONE): 1.0})
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 2
    images = rng.integers(128, size=(60, 28, 28, 3)) + 100 * labels[:, None, None, None]
    dataset = omada_jax.from_arrays(images.astype(np.uint8), labels)
    config = photo_config(model__backbone=blind, data__image_size=28, effort="best")
    for _ in range(2):
        run = omada_jax.train(config, tmp_path / "run", dataset)
        assert run.config.model.backbone == str(BACKBONE)
        assert len(run.metrics["effort"]["tried"]) == 2 and run.metrics["test"]["accuracy"] == 1


def test_fast_halves_the_size_unless_one_is_given(photos, backbone, tmp_path):
    for size, side in ((0, 14), (21, 21)):
        keys = {"model__backbone": backbone, "data__image_size": size, "effort": "fast"}
        plan = make_plan(photo_config(source=photos, **keys), tmp_path / "run")
        assert plan.dataset.image_shape == (side, side, 3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"effort": "most"}, "fast, default"),
        ({"effort": "fast", "model__backbone": ""}, "needs the photos config"),
        ({"effort": "best", "model__init_from": "run"}, "cannot be best"),
    ],
)
def test_efforts_that_cannot_work(photos, tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        make_plan(photo_config(source=photos, **keys), tmp_path)
