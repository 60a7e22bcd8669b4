"""Fine-tuning starts from a fitted head, runs the frozen blocks once, and is kept if it wins."""

import dataclasses
import shutil
import types
from pathlib import Path

import jax
import numpy as np
import pytest

import omada_jax
from omada_jax import commands
from omada_jax.classifier.activations import FrozenBlocks
from omada_jax.classifier.model import Inputs
from omada_jax.config.defaults import freeze
from omada_jax.data.images.lazy import LazyImages
from omada_jax.evaluation import Predictions
from omada_jax.evaluation.contest import contest
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.networks.backbones import load_backbone
from omada_jax.networks.backbones.last_blocks import LastBlocks
from omada_jax.runs.phases import choice
from omada_jax.runs.plan import make_plan
from omada_jax.runs.representations.choice import representation_for
from omada_jax.runs.representations.pretrained import TunedBackbone
from omada_jax.runs.representations.tuned_blocks import TunedBlocks
from omada_jax.runtime import devices
from tests.photos.test_photo_runs import assert_exports_as_it_ran
from tests.support import BACKBONE, assert_trees_equal, logits_of, photo_config

TUNED = "mixup,tune_blocks=1"


def answers(rng, chance, labels, boldness=3.0):
    """Two classes, and each row is right with that chance."""
    said = np.where(rng.random(len(labels)) < chance, labels, 1 - labels)
    return Predictions(boldness * np.eye(2)[said], labels)


def share_won(holder, challenger, objects, shots=1, boldness=3.0):
    rng, units, won = np.random.default_rng(0), np.repeat(np.arange(objects), shots), []
    for _ in range(100):
        labels = rng.integers(2, size=objects)
        old, new = answers(rng, holder, labels), answers(rng, challenger, labels, boldness)
        won.append(contest(old.take(units), new.take(units), units).is_won)
    return np.mean(won)


@pytest.mark.slow
def test_luck_and_boldness_do_not_win_and_a_real_gain_does():
    assert share_won(0.96, 0.93, 30, boldness=20) == 0
    assert share_won(0.8, 0.8, 300) <= 0.05
    assert share_won(0.8, 0.8, 30, shots=10) <= 0.05
    assert share_won(0.8, 0.92, 300) >= 0.9


def test_balanced_classes_weigh_the_same_in_the_contest():
    labels, units = np.repeat([0, 1], [360, 40]), np.arange(400)
    timid = Predictions(3 * np.eye(2)[0 * labels], labels)
    keen = Predictions(3 * np.eye(2)[(units >= 310).astype(int)], labels)
    plain, balanced = (contest(timid, keen, units, flag) for flag in (False, True))
    assert plain.accuracy == pytest.approx((0.9, 0.875)) and not plain.is_won
    assert balanced.accuracy == pytest.approx((0.5, (310 / 360 + 1) / 2)) and balanced.is_won


def test_the_choice_is_made_on_validation_images_that_training_never_saw():
    def held_out(said, labels):
        images = np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1, 1)
        return HeldOut.of(3 * np.eye(2)[said], [omada_jax.data.Split(images, labels)])

    labels = np.arange(200) % 2
    frozen = held_out(np.where(np.arange(200) < 170, labels, 1 - labels), labels)
    tuned = held_out(labels[100:], labels[100:])
    found = choice.judged(frozen, tuned)
    assert (found["kept"], found["frozen"]["accuracy"], found["n"]) == ("tuned", 0.7, 100)
    for first_leaked in (70, 0):
        leaked = dataclasses.replace(tuned, leaked=np.arange(100) >= first_leaked)
        assert choice.judged(frozen, leaked)["kept"] == "frozen"


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        pytest.param("dinov2", 1, marks=pytest.mark.slow),
        pytest.param("siglip", 0, marks=pytest.mark.slow),
        pytest.param("resnet_basic", 2, marks=pytest.mark.slow),
        *(pytest.param(k, 1, marks=pytest.mark.extended) for k in ("registers", "vit", "resnet")),
    ],
)
@pytest.mark.slow
def test_a_cut_backbone_gives_the_features_of_the_whole_with_changed_last_blocks(kind, count):
    backbone, rng = load_backbone(str(Path(BACKBONE).with_name(kind))), np.random.default_rng(0)
    whole, side = backbone.network, 4 * backbone.smallest_side
    last = LastBlocks(whole, count or len(whole.blocks), (side, side, 3))
    before, images = backbone.params_for(side, side), rng.normal(size=(2, side, side, 3))
    changed = {name: before[name] for name in whole.blocks[-last.count :]}
    after = before | jax.tree.map(lambda leaf: leaf * rng.uniform(0.5, 1.5, leaf.shape), changed)
    rows = jax.jit(last.before)({"params": before}, images)
    wanted = jax.jit(whole.apply)({"params": after}, images)
    found = jax.jit(last.apply)({"params": after}, rows)
    np.testing.assert_allclose(found, wanted, atol=1e-4, rtol=1e-4)


@pytest.fixture
def passes(monkeypatch):
    """An entry for each image that goes through the frozen blocks."""
    seen, computed = [], FrozenBlocks._computed
    monkeypatch.setattr(FrozenBlocks, "_computed", lambda *a: seen.append(1) or computed(*a))
    return seen


@pytest.mark.slow
def test_a_damaged_entry_of_the_cache_is_computed_again(tmp_path, passes):
    pixels = np.random.default_rng(0).integers(256, size=(3, 14, 14, 1), dtype=np.uint8)
    inputs = Inputs([14, 14, 1], 2, [0.5] * 3, [0.2] * 3)
    blocks = FrozenBlocks(load_backbone(BACKBONE), inputs, 1, str(tmp_path))
    kept = blocks.cached(LazyImages.of(pixels, np.arange(3, dtype=np.uint64)), "float16")
    first = kept[:]
    next(tmp_path.glob("blocks/*/*/*/*")).write_bytes(b"half written")
    np.testing.assert_array_equal(kept[:], first)
    assert len(passes) == 4
    np.testing.assert_allclose(first, blocks(pixels)[:], rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_without_room_in_the_cache_the_frozen_blocks_run_each_time(tmp_path, caplog, monkeypatch):
    images = LazyImages.of(np.zeros((1, 14, 14, 3), np.uint8), np.zeros(1, np.uint64))
    inputs = Inputs([14, 14, 3], 2, [0.5] * 3, [0.2] * 3)
    blocks = FrozenBlocks(load_backbone(BACKBONE), inputs, 1, str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10))
    blocks.fill(images, "float32")
    assert "every epoch" in caplog.text
    np.testing.assert_array_equal(blocks.cached(images, "float32")[:], blocks(images)[:])
    assert not list(tmp_path.glob("blocks/*/*"))


@pytest.mark.parametrize(
    ("choices", "kind"),
    [
        ("tune_blocks=2", TunedBlocks),
        ("omada,tune_blocks=1", TunedBlocks),
        ("mixup,tune_blocks=1,std_aug=true", TunedBackbone),
        ("augmix,tune_blocks=1", TunedBackbone),
        ("mixup,tune_blocks=-1", TunedBackbone),
    ],
)
def test_blocks_are_cached_only_where_some_are_frozen_and_pixels_stay(choices, kind):
    assert representation_for(freeze(photo_config(choices))) is kind


@pytest.mark.slow
@pytest.mark.extended
def test_a_tuned_model_that_does_not_win_gives_way_to_the_frozen_default(photos, tmp_path):
    default = omada_jax.train(photo_config(source=photos), tmp_path / "default")
    config = photo_config(f"{TUNED},ensemble=dropout", photos, train__backbone_rate=1.0)
    run = omada_jax.train(config, tmp_path / "run")
    assert run.metrics["tuning"]["kept"] == "frozen"
    assert "Kept the frozen default" in (run.workdir / "report.html").read_text("utf-8")
    np.testing.assert_allclose(logits_of(run.workdir), logits_of(default.workdir), atol=1e-5)
    for section in ("held_out", "temperature"):
        assert run.metrics[section] == default.metrics[section]
    assert run.classifier().decision.promises == default.classifier().decision.promises
    assert_exports_as_it_ran(run, tmp_path / "bundle")
    card = (tmp_path / "bundle" / "MODEL_CARD.md").read_text("utf-8")
    assert "unchanged" in card and "mixup" not in card
    assert commands.main(["audit", str(run.workdir)]) == 0

    shutil.rmtree(run.workdir / "frozen")
    again = omada_jax.train(config, run.workdir).classifier().logits(run.dataset().test.images)
    np.testing.assert_allclose(again, logits_of(default.workdir), atol=1e-3)


@pytest.mark.slow
def test_a_tuned_model_that_wins_is_kept_and_calibrated_on_the_validation_images(
    photos, tmp_path, monkeypatch, passes
):
    monkeypatch.setattr("omada_jax.evaluation.contest.Contest.is_won", True)
    config = photo_config(TUNED, photos, data__cache_dir=tmp_path / "cache")
    run = omada_jax.train(config, tmp_path / "run")
    assert run.metrics["tuning"]["kept"] == "tuned" and len(passes) == 60
    assert run.metrics["held_out"]["n"] == len(run.dataset().validation)
    assert_exports_as_it_ran(run, tmp_path / "bundle")

    later = make_plan(photo_config(TUNED, photos, model__init_from=run.workdir), tmp_path / "later")
    (state,) = later.classifier_task().init().device
    assert_trees_equal(state.variables, run.classifier().weights[0])


@pytest.mark.slow
@pytest.mark.extended
def test_a_comparison_makes_the_choice_once_for_an_ensemble(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("omada_jax.evaluation.contest.Contest.is_won", True)
    given = {"data.source": photos, "model.backbone": BACKBONE, "evaluation.bootstrap": 0}
    given |= {"train.epochs": 1, "ensemble.size": 2, "generator.steps": 10}
    row = "omada+tune_blocks=1+ensemble=deep"
    assert row in repr(omada_jax.compare("photos", [row], tmp_path, given, seeds=1))
    (frozen,) = tmp_path.glob("runs/*/frozen")
    run = omada_jax.open_run(frozen.parent)
    found = run.classifier().logits(run.dataset().test.images)
    np.testing.assert_allclose(found, logits_of(run.workdir), atol=1e-3)


@pytest.mark.slow
def test_the_blocks_start_to_train_under_a_head_that_is_already_right(photos, tmp_path):
    config = photo_config(f"{TUNED},ensemble=deep", photos, ensemble__size=2)
    plan = make_plan(config, tmp_path)
    task = plan.task_starting_with(plan.learner.start(plan), {})
    validation = plan.trained_on.validation
    weights = [devices.replicate(state.variables) for state in task.init().device]
    first, second = task.predict(weights, validation.images)
    assert (np.argmax([first, second], axis=-1) == validation.labels).mean() > 0.9
    assert not np.allclose(first, second)
