import functools
import types

import jax
import numpy as np
import pytest
from scipy import special, stats

from omada_jax.omada.attack import paths
from omada_jax.omada.attack.omada_set import OmadaSet
from omada_jax.omada.attack.quality import assess
from omada_jax.omada.attack.walking import Walker
from omada_jax.runtime import devices
from omada_jax.settings import AttackSettings

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(6, 4)).astype(np.float32)
BIAS = RNG.normal(size=4).astype(np.float32)


def linear(z):
    return z @ WEIGHTS + BIAS


def numpy_path(z, target, steps, step_size):
    path = [z.astype(np.float64)]
    for _ in range(steps):
        gradient = WEIGHTS @ (special.softmax(linear(path[-1])) - target)
        path.append(path[-1] - step_size * np.sign(gradient))
    return np.array(path)


@pytest.mark.parametrize("target", [[0, 0, 1, 0], [0.5, 0, 0, 0.5]])
@pytest.mark.parametrize("seed", range(3))
def test_the_attack_agrees_with_a_numpy_loop(target, seed):
    start = np.random.default_rng(seed).normal(size=6).astype(np.float32)
    path = paths.trace(linear, start, np.float32(target), 80, 0.01)
    np.testing.assert_allclose(path, numpy_path(start, target, 80, 0.01), atol=1e-4)


def test_paths_end_at_their_targets_with_no_ball_to_hold_them():
    starts = RNG.normal(size=(50, 6)).astype(np.float32)

    def ends(boundary):
        target = paths.target_label(1, 3, boundary, 4)
        return jax.vmap(lambda z: paths.trace(linear, z, target, 1000, 0.01)[-1])(starts)

    at_boundary = special.softmax(linear(ends(True)), axis=-1)
    np.testing.assert_allclose(at_boundary, np.tile([0, 0.5, 0, 0.5], (50, 1)), atol=0.03)
    assert special.softmax(linear(ends(False)), axis=-1)[:, 3].min() > 0.999
    assert np.abs(ends(False) - starts).max() > 5


@pytest.mark.parametrize("sampler", paths.SAMPLERS)
def test_sampled_steps_follow_the_samplers_distribution(sampler):
    start, target = np.float32([1, -1, 0, 2, 0, 1]), np.float32([0, 1, 0, 0])
    path = numpy_path(start, target, 30, 0.05)
    entropies = stats.entropy(special.softmax(linear(path[1:]), axis=-1), axis=-1)
    assert entropies.max() > 5 * entropies.min()
    weights = entropies if sampler == "entropy" else np.ones(30)
    drawn = paths.sample(jax.random.key(0), linear, start, target, 30, 0.05, sampler, 30_000)
    counts = np.bincount(drawn.steps, minlength=31)
    assert counts[0] == 0
    assert stats.chisquare(counts[1:], 30_000 * weights / weights.sum()).pvalue > 0.001
    np.testing.assert_allclose(drawn.latents, path[np.asarray(drawn.steps)], atol=1e-4)
    np.testing.assert_allclose(drawn.end, path[-1], atol=1e-4)


def test_memory_does_not_grow_with_the_steps():
    def temporary_bytes(steps):
        def attack(start):
            return paths.sample(jax.random.key(0), linear, start, BIAS, steps, 0.01, "entropy", 2)

        compiled = jax.jit(jax.vmap(attack)).lower(np.zeros((64, 6), np.float32)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert 0 < temporary_bytes(10_000) == temporary_bytes(10)


def test_targets_avoid_the_source_and_split_as_configured():
    draw = functools.partial(paths.draw_target, source=2, num_classes=5, boundary_fraction=0.25)
    targets = np.asarray(jax.vmap(draw)(jax.random.split(jax.random.key(0), 4000)))
    np.testing.assert_allclose(targets.sum(axis=-1), 1)
    assert set(targets[:, 2]) == {0, 0.5}
    assert stats.binomtest(int((targets[:, 2] > 0).sum()), 4000, 0.25).pvalue > 0.001
    assert stats.chisquare((targets[:, [0, 1, 3, 4]] > 0).sum(axis=0)).pvalue > 0.001


@pytest.mark.slow
def test_paths_that_end_early_give_the_samples_of_whole_ones():
    starts, labels = RNG.normal(size=(600, 6)).astype(np.float32), np.arange(600) % 4
    whole, cut = (
        Walker(AttackSettings(cutoff=cutoff), "entropy", lambda weights, z: z @ weights + BIAS)(
            devices.replicate(WEIGHTS), np.arange(600), starts, labels
        )
        for cutoff in (0, 0.001)
    )
    (whole, targets), (cut, _) = whole, cut
    to_class = targets.max(axis=1) == 1
    assert (whole.steps == cut.steps).mean() > 0.995 and cut.arrived.all()
    travelled = [np.abs(walks.end - starts).max(axis=1) for walks in (whole, cut)]
    assert (travelled[1] < 0.9 * travelled[0])[to_class].mean() > 0.95
    np.testing.assert_allclose(cut.end[~to_class], whole.end[~to_class], atol=0.05)
    expected = numpy_path(starts[0], targets[0], 1000, 0.01)[whole.steps[0]]
    np.testing.assert_allclose(whole.latents[0], expected, atol=0.05)


def test_a_sets_quality_is_judged_by_its_images():
    sure, unsure = np.float32([0.02, 0.98]), np.float32([0.4, 0.6])
    # 40 samples changed class, and 10 of those still look like their source. 60 are ambiguous by
    # their labels, and 15 by their images too.
    labels = np.stack([sure] * 40 + [unsure] * 60)
    looks = np.stack([sure[::-1]] * 10 + [sure] * 75 + [unsure] * 15)
    judge = types.SimpleNamespace(encode=lambda images: images, classify=lambda codes: codes)
    samples = OmadaSet(looks, labels, np.zeros(100, int), np.ones(100))
    assert assess(samples, judge, np.int32([0])) == {
        "label_agreement": 0.75,
        "really_ambiguous": 0.15,
    }
    assert assess(samples, judge, np.int32([0]), True)["really_ambiguous"] == 0.6
    assert assess(samples, judge, np.int32([1]))["label_agreement"] == 0.9, "none changed class"
