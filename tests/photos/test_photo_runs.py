"""From a folder to a model, on a tiny random backbone."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import omada_jax
from omada_jax import UserError, commands
from omada_jax.classifier.features import Extractor
from omada_jax.data.images.lazy import LazyImages
from omada_jax.networks.backbones import load_backbone
from omada_jax.runs.plan import make_plan
from omada_jax.runtime import monitor
from omada_jax.storage import files
from tests.support import BACKBONE, finish, logits_of, photo_config, start_command, write_photos

pytestmark = pytest.mark.slow
FLAGS = (f"--config.model.backbone={BACKBONE}", "--config.evaluation.bootstrap=0")


@pytest.fixture
def computed(monkeypatch):
    """The sizes of the batches that go through the backbone."""
    sizes, compiled = [], Extractor._compiled

    def counting(self):
        function = compiled(self)
        return lambda images: sizes.append(len(images)) or function(images)

    monkeypatch.setattr(Extractor, "_compiled", counting)
    return sizes


def features_of(source, tmp_path):
    config = photo_config(source=source, data__cache_dir=tmp_path / "cache")
    return make_plan(config, tmp_path / "run").features.dataset


def assert_exports_as_it_ran(run, out):
    omada_jax.export(run, out)
    test, expected = run.dataset().test, run.predictions()
    session = onnxruntime.InferenceSession(out / "model.onnx")
    probabilities, logits = session.run(None, {"images": np.asarray(test.images)})
    np.testing.assert_allclose(logits, expected.logits, atol=2e-3)
    calibrated = expected.pooled(run.metrics["temperature"])
    np.testing.assert_allclose(probabilities, calibrated, atol=1e-3)
    paths = [os.path.join(run.config.data.source, name) for name in test.names]
    np.testing.assert_allclose(omada_jax.load_bundle(out).predict(paths), calibrated, atol=1e-3)


def test_a_folder_is_all_that_it_takes(tmp_path, monkeypatch, capsys, computed):
    photos = write_photos(tmp_path / "photos", seed=1)
    monkeypatch.chdir(tmp_path)
    assert commands.main(["train", "photos", *FLAGS]) == 0
    said = capsys.readouterr().out
    assert "kernel head" in said and "about" in said and "report.html" in said
    (run,) = map(omada_jax.open_run, (tmp_path / "runs").iterdir())
    assert run.metrics["test"]["accuracy"] > 0.9
    # Every photo that trains also calibrates.
    assert run.predictions("validation").rows == 60 - run.metrics["test"]["n"]
    assert_exports_as_it_ran(run, tmp_path / "bundle")
    assert 'weights: "dinov2"' in (tmp_path / "bundle" / "MODEL_CARD.md").read_text()

    computed.clear()
    Image.new("RGB", (50, 40), "red").save(photos / "red" / "new.png")
    assert commands.main(["train", "photos", *FLAGS]) == 0
    assert f"{run.workdir}-2" in capsys.readouterr().out
    assert sum(computed) == 1


def test_predicting_and_training_share_their_features(photos, tmp_path, computed):
    run = omada_jax.train(
        photo_config(source=photos, data__cache_dir=tmp_path / "cache"), tmp_path / "first"
    )
    new = write_photos(tmp_path / "new", each=5, seed=3)
    computed.clear()
    assert commands.main(["predict", str(run.workdir), str(new), f"--out={tmp_path}/a.csv"]) == 0
    assert sum(computed) == 15
    features_of(new, tmp_path)
    assert commands.main(["predict", str(run.workdir), str(photos), "--decide"]) == 0
    assert sum(computed) == 15

    classifier, file = run.classifier(), new / "red" / "0.png"
    unshared = classifier.predict(file)
    with Image.open(file) as picture:
        np.testing.assert_array_equal(classifier.predict(picture), unshared)
        assert classifier.predict([picture.convert("L"), picture.resize((9, 70))]).shape == (2, 3)
    classifier.share_features()
    np.testing.assert_allclose(classifier.predict(file), unshared, atol=1e-4)


def test_a_mark_at_the_end_of_a_strip_is_seen(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(60):
        pixels = rng.integers(100, 156, size=(30, 180, 3), dtype=np.uint8)
        pixels[:, :40, number % 2] = 255
        (folder := tmp_path / "strips" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    run = omada_jax.train(photo_config(source=tmp_path / "strips"), tmp_path / "run")
    assert run.metrics["test"]["accuracy"] == run.metrics["held_out"]["accuracy"] == 1


def test_features_are_kept_by_content(photos, tmp_path, computed):
    first = features_of(photos, tmp_path)
    assert sum(computed) == 60
    moved = shutil.copytree(photos, tmp_path / "moved")
    (moved / "red" / "3.png").rename(moved / "red" / "3a.png")
    np.testing.assert_array_equal(features_of(moved, tmp_path).train.images, first.train.images)
    assert sum(computed) == 60

    next((tmp_path / "cache").glob("features/*/*/*")).write_bytes(b"half written")
    Image.new("RGB", (50, 40), "red").save(moved / "red" / "4.png")
    features_of(moved, tmp_path)
    assert sum(computed) == 62


def test_an_interrupted_pass_resumes(photos, tmp_path, computed, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(monitor.tqdm, "update", interrupt)
        features_of(photos, tmp_path)
    assert 0 < sum(computed) < 60
    features_of(photos, tmp_path)
    assert sum(computed) == 60


def test_a_damaged_photo_is_named_before_any_features(photos, tmp_path, computed):
    copy = shutil.copytree(photos, tmp_path / "copy")
    os.truncate(copy / "blue" / "7.png", 200)
    with pytest.raises(UserError, match=r"blue/7\.png"):
        features_of(copy, tmp_path)
    assert not computed and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "choices",
    [
        "camixup,ensemble=deep",
        "omada_se,ensemble=dropout",
        pytest.param("omada_plus,ensemble=deep", marks=pytest.mark.extended),
    ],
)
def test_the_papers_methods_train_heads_on_features(photos, tmp_path, choices):
    config = photo_config(choices, photos, train__epochs=8, data__ood_source=photos / "red")
    run = omada_jax.train(config, tmp_path / "run")
    assert run.metrics["test"]["accuracy"] > 0.9 and run.metrics["ood"]["n"] == 20
    figure = "gate" if "camixup" in choices else "attack_paths"
    assert (run.workdir / "figures" / f"{figure}.png").exists()
    if "omada" in choices:
        assert run.metrics["omada_set"]["ambiguous"] > 0.5
    assert_exports_as_it_ran(run, tmp_path / "bundle")


@pytest.mark.parametrize("kind", ["siglip", pytest.param("registers", marks=pytest.mark.extended)])
def test_the_other_kinds_of_transformer_train_and_export(photos, tmp_path, kind):
    config = photo_config(source=photos, model__backbone=Path(BACKBONE).with_name(kind))
    run = omada_jax.train(config, tmp_path / "run")
    assert run.metrics["test"]["accuracy"] > 0.9
    assert_exports_as_it_ran(run, tmp_path / "bundle")


@pytest.mark.extended
def test_tuning_trains_the_last_blocks_alone_and_alike_on_two_devices(photos, tmp_path):
    config = photo_config(
        "omada,tune_blocks=1", photos, train__backbone_rate=1e-3, tuning__must_win=False
    )
    run = omada_jax.train(config, tmp_path / "one")
    assert isinstance(run.dataset().train.images, LazyImages)
    (weights,), given = run.classifier().weights, load_backbone(BACKBONE).params
    assert list(weights["params"]["backbone"]) == ["block2"]
    for collection, block, is_same in (("frozen", "block1", True), ("params", "block2", False)):
        found = weights[collection]["backbone"][block]["up"]["kernel"]
        assert np.array_equal(found, given[block]["up"]["kernel"]) == is_same
    assert_exports_as_it_ran(run, tmp_path / "bundle")

    # Without its last checkpoint, it resumes from the one before.
    two = shutil.copytree(run.workdir, tmp_path / "two")
    shutil.rmtree(max(two.glob("checkpoints/classifier/*"), key=lambda path: int(path.name)))
    (two / "metrics.json").unlink()
    stored = files.read_json(run.workdir / "config.json")["config"]
    (tmp_path / "same.py").write_text(
        "from omada_jax.config.loading import with_defaults\n"
        f"def get_config(_=''): return with_defaults({stored})"
    )
    said = finish(start_command(f"--config={tmp_path}/same.py", f"--workdir={two}", devices=2))
    assert "2 × cpu" in said and "esum" in said
    np.testing.assert_allclose(logits_of(two), logits_of(run.workdir), atol=1e-3)


@pytest.mark.extended
def test_compare_takes_them_like_any_method(photos, tmp_path, computed):
    overrides = {"data.source": str(photos), "data.cache_dir": str(tmp_path / "cache")}
    overrides |= {"model.backbone": BACKBONE, "train.epochs": 2, "evaluation.bootstrap": 0}
    methods = ["mixup", "recommended"]
    found = omada_jax.compare("photos", methods, tmp_path, overrides, seeds=1, split="validation")
    assert all(method in repr(found) for method in methods) and sum(computed) == 60


def test_images_of_518_pixels_stay_on_disk(photos, tmp_path):
    images = omada_jax.load_data(photos, image_size=518, cache_dir=str(tmp_path)).train.images
    assert isinstance(images, LazyImages) and images[:2].shape == (2, 518, 518, 3)
    with pytest.raises(UserError, match="518"):
        omada_jax.load_data(photos, image_size=519)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model__tune_blocks": 4}, "has 3 blocks"),
        ({"data__image_size": 4}, "needs at least 7"),
        ({"model__backbone": "no such folder"}, "neither a folder nor"),
        ({"model__backbone": "", "model__tune_blocks": 1}, "needs a model.backbone"),
    ],
)
def test_settings_that_do_not_fit_the_backbone(photos, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        make_plan(photo_config(source=photos, **overrides), tmp_path)
