import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, stats

from omada_jax import data
from omada_jax.methods import Batch, Ingredients, build_augmentations
from omada_jax.methods.augmix import AugMix
from omada_jax.methods.camixup import (
    BalancedGatedMixup,
    Chances,
    ClassGatedMixup,
    Forgetting,
    ForgettingGatedMixup,
)
from omada_jax.methods.ceda import Ceda, blur
from omada_jax.methods.crop_flip import CropFlip
from omada_jax.methods.cutmix import CutMix
from omada_jax.methods.mixup import Mixup, draw_weights
from omada_jax.methods.omada import GatedOmadaHalf, OmadaHalf
from omada_jax.methods.smoothing import LabelSmoothing
from tests.support import assert_trees_equal, random_set, shallow_task, tiny_config, train_in_memory

KEY = jax.random.key(0)


def make_batch(size=8, classes=8, side=8):
    images = np.random.default_rng(0).random((size, side, side, 1), np.float32)
    labels = jnp.arange(size) % classes
    return Batch(
        jnp.array(images), jnp.eye(classes)[labels], labels, jnp.arange(size), jnp.int32(0)
    )


def mixed_rows(stage, state, batch):
    return (stage.apply(state, batch, KEY).targets.max(axis=-1) < 1).tolist()


def test_mixup_blends_image_and_label_with_one_partner_and_weight():
    batch = make_batch()
    mixed = Mixup(1.0).apply((), batch, KEY)
    # Each row has its own class, so the label says how much of each image is in it.
    expected = np.tensordot(mixed.targets, batch.images, axes=1)
    np.testing.assert_allclose(mixed.images, expected, atol=1e-6)
    assert len(set(np.diag(mixed.targets).tolist())) == 8


@pytest.mark.parametrize("alpha", [0.4, 1.0, 2.0])
def test_mixup_weights_are_a_folded_beta(alpha):
    weights = np.asarray(draw_weights(KEY, alpha, 5000), np.float64)
    assert stats.kstest(weights, lambda x: 2 * stats.beta.cdf(x, alpha, alpha) - 1).pvalue > 0.001


def test_smoothing():
    targets = LabelSmoothing(0.1).apply((), make_batch(classes=4), KEY).targets
    np.testing.assert_allclose(targets[0], [0.925, 0.025, 0.025, 0.025], rtol=1e-6)


def test_crop_and_flip_reach_every_window_of_the_padded_image_and_nothing_else():
    batch = make_batch(size=400, side=4)
    found = set()
    cropped = np.asarray(CropFlip(1, True).apply((), batch, KEY).images)
    for before, after in zip(np.asarray(batch.images), cropped, strict=True):
        padded = np.pad(before[..., 0], 1)
        (match,) = [
            (row, column, way)
            for row, column in np.ndindex(3, 3)
            for way in (1, -1)
            if np.array_equal(padded[row : row + 4, column : column + 4][:, ::way], after[..., 0])
        ]
        found.add(match)
    assert len(found) == 18


@pytest.mark.slow
def test_ceda_replaces_half_with_full_range_noise():
    batch = make_batch(side=16)
    changed = Ceda().apply((), batch, KEY)
    np.testing.assert_array_equal(changed.images[:4], batch.images[:4])
    np.testing.assert_array_equal(changed.targets, [*batch.targets[:4], *np.full((4, 8), 1 / 8)])
    np.testing.assert_allclose(np.ptp(np.asarray(changed.images[4:]), axis=(1, 2, 3)), 1, atol=1e-6)


def test_cedas_blur_is_scipys_away_from_the_edges():
    image = make_batch(side=32).images[0]
    expected = ndimage.gaussian_filter(np.asarray(image), (1.7, 1.7, 0))
    np.testing.assert_allclose(blur(image, 1.7)[8:-8, 8:-8], expected[8:-8, 8:-8], atol=1e-4)


def test_augmix_can_spare_the_first_member():
    batch, apply = make_batch(), jax.jit(AugMix(spare_first_member=True).apply)
    np.testing.assert_array_equal(apply((), batch, KEY).images, batch.images)
    assert not np.allclose(apply((), batch.replace(member=jnp.int32(1)), KEY).images, batch.images)


@pytest.mark.parametrize("mode", ["soft", "hard", "uniform"])
def test_omada_fills_half_of_the_batch(mode):
    samples, batch = random_set(data.load(tiny_config().data)), make_batch(classes=10)
    stage = OmadaHalf(samples, mode)
    changed = stage.apply((), batch.replace(supplied=stage.supply((0,), 3, 8)), KEY)
    np.testing.assert_array_equal(changed.images[:4], batch.images[:4])
    np.testing.assert_array_equal(changed.targets[:4], batch.targets[:4])
    for image, target in zip(changed.images[4:], changed.targets[4:], strict=True):
        (row,) = np.flatnonzero(np.isclose(samples.images / 255, image).all(axis=(1, 2, 3)))
        soft = samples.soft_labels[row]
        expected = {"soft": soft, "hard": soft == soft.max(), "uniform": np.full(10, 0.1)}[mode]
        np.testing.assert_allclose(target, expected, rtol=1e-6)


def test_crop_comes_after_the_omada_half_and_before_augmix_and_mixing():
    def kinds(choices):
        config = tiny_config(choices)
        dataset = data.load(config.data)
        return list(
            map(type, build_augmentations(Ingredients(config, dataset, random_set(dataset))))
        )

    assert kinds("omada,std_aug=true") == [OmadaHalf, CropFlip]
    assert kinds("augcamixup") == [CropFlip, AugMix, ClassGatedMixup]


def test_the_class_gate_follows_equation_1():
    stage, batch = ClassGatedMixup(1.0, 4), make_batch(size=4, classes=4)
    state = stage.init()
    assert mixed_rows(stage, state, batch) == [False] * 4

    def sure_of(label, confidence):
        return np.where(np.arange(4) == label, confidence, (1 - confidence) / 3)

    # Class 0: accuracy 1 > 0.75. Class 1: 0.5 < 0.75. Class 2: 0.5 = 0.5. Class 3: no images.
    labels = np.array([0, 0, 1, 1, 2, 2])
    answers = [(0, 0.75), (0, 0.75), (1, 0.75), (0, 0.75), (2, 0.5), (0, 0.5)]
    state = stage.adapt(state, np.array([sure_of(*answer) for answer in answers]), labels)
    # Row 3's partner is row 0 and row 1's is row 2: only a row's own class counts.
    assert mixed_rows(stage, jnp.array(state), batch) == [False, True, True, False]
    answers = [(1, 0.9), (0, 0.9), (1, 0.6), (1, 0.6), (2, 0.6), (2, 0.6)]
    state = stage.adapt(state, np.array([sure_of(*answer) for answer in answers]), labels)
    assert mixed_rows(stage, jnp.array(state), batch) == [True, False, False, False]


def test_forgetting_counts_flips_from_right_to_wrong():
    stage, batch = ForgettingGatedMixup(1.0, np.arange(4), 4), make_batch(size=4, classes=4)
    state = stage.init()
    for right in ([1, 1, 0, 1], [0, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 0]):
        answers = np.where(right, batch.labels, (batch.labels + 1) % 4)
        state = stage.observe(state, batch, jnp.eye(4)[answers])
    assert state.counts.tolist() == [2, 0, 0, 1]
    state = stage.adapt(Forgetting(*map(np.asarray, state)), None, None)
    assert state.median == 0.5
    assert mixed_rows(stage, state, batch) == [True, False, False, True]
    np.testing.assert_allclose(stage.mixed_classes(state), [1, 0.25, 0.25, 0.5])


def test_gated_omada_admits_only_samples_from_overconfident_classes():
    samples, batch = random_set(data.load(tiny_config().data)), make_batch(size=40, classes=10)
    stage = GatedOmadaHalf(samples, "soft", train_labels=np.arange(40) % 10, num_classes=10)
    batch = batch.replace(supplied=stage.supply((0,), 0, 40))
    assert not any(mixed_rows(stage, stage.init(), batch))
    admitted = batch.supplied.sources % 10 < 3
    assert 0 < admitted.sum() < 20
    changed = stage.apply(jnp.arange(10) < 3, batch, KEY)
    for new, old in ((changed.images, batch.images), (changed.targets, batch.targets)):
        differs = (new != old).reshape(40, -1).any(axis=-1)
        assert differs.tolist() == [False] * 20 + admitted.tolist()


@pytest.mark.slow
def test_cutmix_pastes_one_rectangle_and_weighs_labels_by_squared_area():
    batch = make_batch(size=400, classes=400, side=16)
    mixed = CutMix(0.3).apply((), batch, KEY)
    pasted = np.asarray(mixed.images != batch.images)
    np.testing.assert_array_equal(mixed.images[pasted], batch.images[::-1][pasted])
    areas = pasted.mean(axis=(1, 2, 3))
    assert np.mean(areas > 0) == pytest.approx(0.3, abs=0.07)
    assert 0.4 < areas.max() < 0.6
    for mask in pasted[areas > 0]:
        (box,) = ndimage.find_objects(mask.astype(int))
        assert mask[box].all()
    own = (1 - areas) ** 2 / ((1 - areas) ** 2 + areas**2)
    np.testing.assert_allclose(np.diag(mixed.targets), own, atol=1e-6)
    np.testing.assert_allclose(np.diag(mixed.targets[:, ::-1]), 1 - own, atol=1e-6)


@pytest.mark.slow
def test_recommended_ends_on_clean_images_and_keeps_its_noise():
    task = shallow_task(tiny_config("recommended", augment__clean_finish=0.5))
    augment, states = jax.jit(task.pure_step.augment), task.init().device[0].augmentations
    for step, clean in ((8, False), (9, True)):
        examples = task.examples(0, step)
        batch = augment(states, examples, KEY)
        assert np.allclose(batch.images[0, :14], examples.images[:14] / 255) == clean
        np.testing.assert_allclose(batch.targets[0, 14:], 0.1)


@pytest.mark.slow
def test_camixup_plus_mixes_as_its_gate_says_and_every_class_keeps_its_label_mass():
    stage, labels = BalancedGatedMixup(1.0, 3), np.random.default_rng(0).integers(3, size=4000)
    batch = Batch(jnp.zeros((4000, 1, 1, 1)), jnp.eye(3)[labels], labels, labels, 0)
    targets = np.asarray(stage.apply(Chances(jnp.array([1.0, 0, 0]), 0), batch, KEY).targets)
    np.testing.assert_allclose(targets.sum(axis=0), np.bincount(labels), rtol=1e-4)
    is_mixed, partners = targets.max(axis=1) < 1, labels[::-1]
    assert is_mixed[(labels == 0) & (partners != 0)].mean() == pytest.approx(0.5, abs=0.06)
    assert not is_mixed[(labels != 0) & (partners != 0)].any()


def test_camixup_plus_mixes_more_while_overconfident_and_less_while_underconfident():
    stage, labels = BalancedGatedMixup(1.0, 3), np.repeat([0, 1], 10)
    answers = np.where(np.arange(20) < 2, 1, labels)  # Class 0 is right 80% of the time.
    sure, unsure = (
        stage.adapt(Chances(np.full(3, 0.5), 0), 0.5 + (np.eye(2)[answers] - 0.5) * scale, labels)[
            0
        ]
        for scale in (0.9, 0.7)
    )
    assert sure[0] > sure[2] > sure[1] > 0.5 > unsure[0] > unsure[1]


def test_camixup_plus_mixes_everything_until_its_gate_takes_over():
    task = shallow_task(tiny_config("camixup_plus", train__epochs=10, train__validate_every=2))
    stage, labels, chances = task.pure_step.stages[-1], np.arange(10), []
    state = jax.device_get(stage.init())
    for _ in range(5):
        chances.append(stage.mixed_classes(state).mean())
        state = stage.adapt(state, 0.5 * np.eye(10) + 0.05, labels)  # Right, and unsure.
    assert chances == [1, 1, 1, 0, 0]


@pytest.mark.slow
def test_validating_less_often_and_a_share_of_the_decay_change_nothing_else():
    usual, other = (
        train_in_memory(shallow_task(tiny_config("base", **keys))).device[0].variables
        for keys in (
            {"train__weight_decay": 0.05},
            {
                "train__weight_decay": 0.1,
                "train__weight_decay_share": 0.5,
                "train__validate_every": 2,
            },
        )
    )
    assert_trees_equal(usual, other)
