"""The patch pool against NumPy and SciPy, and what it finds that a mean over the patches drowns."""

import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import special, stats
from scipy.spatial import distance

import omada_jax
from omada_jax import UserError
from omada_jax.classifier import features, patches
from omada_jax.networks.backbones import load_backbone
from omada_jax.networks.patch_pool import PatchPool, detail_size, features_and_details
from omada_jax.runs import pipeline
from omada_jax.runs.plan import make_plan
from omada_jax.runs.representations import backbone as backbones
from tests.backbones.write_references import FOLDER
from tests.photos.test_photo_runs import assert_exports_as_it_ran
from tests.support import photo_config

POOL = PatchPool((8, 3), 2)  # Patches of 8 numbers, and a middle of 3.


def fit(tokens, labels, groups=None):
    details = np.c_[np.zeros((len(tokens), 3)), tokens.reshape(len(tokens), -1)].astype("f2")
    groups = np.arange(len(labels)) if groups is None else groups
    return patches.fit(POOL, details.__getitem__, labels, groups), details.astype("f4")


@pytest.fixture(scope="module")
def marked():
    """One patch of 64 is shifted in every other image, along a direction that barely varies."""
    rng = np.random.default_rng(0)
    tokens, labels = rng.normal(size=(200, 64, 8)) * np.linspace(1, 5, 8), np.arange(200) % 2
    tokens[np.arange(200), rng.integers(64, size=200), 0] += 7 * labels
    return *fit(tokens, labels), labels


@pytest.mark.slow
def test_the_pool_equals_its_formulas(marked):
    fitted, details, _ = marked
    variables, tokens = fitted.variables, details[:5, 3:].reshape(5, 64, 8)
    found = np.asarray(POOL(variables, details[:5]))
    np.testing.assert_allclose(found, fitted.outputs[:5], atol=1e-3)
    scores = special.logsumexp(tokens @ variables["scoring"], axis=1, b=1 / 64)
    np.testing.assert_allclose(found[:, -2:], scores + variables["bias"], atol=1e-4)

    everyone = details[:, 3:].reshape(-1, 64, 8)
    covariance = np.cov((everyone - everyone.mean(axis=1, keepdims=True)).reshape(-1, 8).T)
    inverse = np.linalg.inv(covariance + 0.01 * np.trace(covariance) / 8 * np.eye(8))
    for own, row in zip(tokens, found * [*variables["scale"], 1, 1], strict=True):
        gaps = distance.cdist(own, [own.mean(axis=0)], "mahalanobis", VI=inverse)[:, 0]
        expected = special.softmax(2 * gaps / np.sqrt(gaps.var() + 0.01)) @ own
        np.testing.assert_allclose(row[3:11] + variables["mean"][3:], expected, atol=0.01)


def test_one_odd_patch_is_found_by_its_score_and_by_its_distance(marked):
    fitted, details, labels = marked
    means = details[:, 3:].reshape(200, 64, 8).mean(axis=1)[:, 0]

    def auroc(values):
        return stats.mannwhitneyu(values[labels == 1], values[labels == 0]).statistic / 100**2

    assert auroc(means) < 0.8
    assert auroc(fitted.outputs[:, 3]) > 0.97
    assert auroc(fitted.unseen[:, 1] - fitted.unseen[:, 0]) > 0.9


def test_a_rows_own_group_never_trains_its_scores():
    rng = np.random.default_rng(0)
    groups = np.arange(48) // 4
    tokens, labels = rng.normal(size=(12, 4, 8))[groups], groups % 2
    soft = np.eye(2)[labels] * 0.8 + 0.1
    changed = np.where(groups[:, None] == 0, [0.6, 0.4], soft)
    before, after = (fit(tokens, each, groups)[0].unseen for each in (soft, changed))
    moved = np.abs(after - before).max(axis=1)
    assert moved[groups == 0].max() < moved.max() / 5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dinov2", "registers", "siglip", "resnet"])
def test_details_come_with_the_usual_features(kind):
    backbone = load_backbone(str(FOLDER / kind))
    network, params = backbone.network, backbone.params_for(56, 56)

    def everything(images):
        last = network.apply({"params": params}, images, method="outputs")[-1]
        usual = network.apply({"params": params}, images)
        return last, usual, *features_and_details(network, params, images)

    images = np.random.default_rng(0).normal(size=(2, 56, 56, 3)).astype("f4")
    last, usual, own, details = jax.device_get(jax.jit(everything)(images))
    np.testing.assert_allclose(own, usual, atol=1e-5)
    assert details.shape[1] == detail_size(network, 56, 56)
    tokens = last.reshape(2, -1, last.shape[-1])[:, getattr(network, "leading", 0) :]
    side = round(tokens.shape[1] ** 0.5)
    bell = stats.norm.pdf((np.arange(side) + 0.5) / side, 0.5, 0.15)
    middle = np.average(tokens, axis=1, weights=np.outer(bell, bell).ravel())
    np.testing.assert_allclose(details[:, : middle.shape[1]], middle, atol=1e-4)


def write_specks(folder):
    """Cloudy pictures, half of them with one small red speck."""
    rng = np.random.default_rng(0)
    for number in range(160):
        cloud = Image.fromarray(rng.integers(60, 200, (4, 4), dtype=np.uint8)).resize((84, 84))
        pixels = np.array(cloud.convert("RGB"))
        top, left = 7 * rng.integers(12, size=2)
        pixels[top : top + 7 * (number % 2), left : left + 7] = (255, 0, 0)
        (own := folder / ("speck" if number % 2 else "clean")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(own / f"{number}.png")
    return folder


@pytest.mark.slow
def test_a_run_finds_a_speck_and_goes_on_with_its_stored_pool(tmp_path, monkeypatch):
    keys = {"data__image_size": 84, "data__cache_dir": tmp_path / "cache"}
    config = photo_config(source=write_specks(tmp_path / "specks"), **keys)
    run = omada_jax.train(config, tmp_path / "run")
    metrics, logits = run.metrics, run.predictions().logits
    assert metrics["test"]["accuracy"] > 0.95 and sum(metrics["head"]["group_weights"][6:]) > 1
    assert_exports_as_it_ran(run, tmp_path / "bundle")

    # To evaluate again it fits nothing, and the patches that the cache has lost come back.
    monkeypatch.delattr(patches, "fit")
    shutil.rmtree(next(tmp_path.glob("cache/patches/*/*")))
    next(tmp_path.glob("cache/patches/*/*/*")).write_bytes(b"half written")
    (run.workdir / "metrics.json").unlink()
    again = omada_jax.train(config, run.workdir).predictions().logits
    np.testing.assert_allclose(again, logits, atol=1e-4)


@pytest.mark.slow
def test_patches_that_do_not_fit_the_disk(photos, tmp_path, monkeypatch):
    config = photo_config(source=photos, data__image_size=28, data__cache_dir=tmp_path / "cache")
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(features.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match=r"model\.patch_scores"):
        pipeline.run(make_plan(config, tmp_path / "run"))
    assert not list(tmp_path.glob("cache/features/*"))

    monkeypatch.setattr(backbones, "_MOST_PATCH_BYTES", 1000)
    plan = make_plan(config, tmp_path / "large")
    assert "too many" in plan.describe() and not plan.model.network.patches
