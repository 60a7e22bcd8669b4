import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import spatial, stats
from sklearn.linear_model import LogisticRegression

from omada_jax import data
from omada_jax.config import default_config
from omada_jax.errors import UserError
from omada_jax.networks.layers import Layers
from omada_jax.omada.attack import omada_set
from omada_jax.omada.attack.explore import Explorer
from omada_jax.omada.generator import spectral_norm
from omada_jax.omada.generator.diffaugment import diffaugment
from omada_jax.omada.generator.networks import Architecture, Autoencoder, Discriminator, Scores
from omada_jax.omada.generator.quality import assess
from omada_jax.omada.generator.task import GeneratorTask, adversarial_loss, discriminator_loss
from omada_jax.omada.generator.trained import Generator
from omada_jax.omada.generator.variational import VariationalTask, divergence
from omada_jax.runtime import devices
from tests.support import compilations, run_loop, tiny_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    config = tiny_config(
        data__train_examples=0,
        data__validation_examples=200,
        generator__steps=500,
        generator__batch_size=32,
        generator__latent_size=12,
        generator__channels=8,
        generator__hidden=48,
        generator__learning_rate=3e-3,
        attack__steps=300,
        attack__step_size=0.01,
    )
    dataset = data.load(config.data)
    task = GeneratorTask(config.generator, dataset.train, 10, "float32")
    result = run_loop(task, tmp_path_factory.mktemp("generator"))
    generator = Generator(task.architecture, result.state.device.average)
    return types.SimpleNamespace(config=config, dataset=dataset, generator=generator)


def test_it_learns_to_reconstruct_and_classify(learnt):
    quality = assess(learnt.generator, learnt.dataset.validation)
    assert quality["problems"] == []
    assert quality["latent_accuracy"] > 0.9
    assert quality["reconstruction_error"] < 0.7 * quality["mean_image_error"]


def test_a_collapsed_generator_is_reported(learnt):
    variables = jax.tree.map(np.copy, learnt.generator.variables)
    variables["params"]["encoder"] = jax.tree.map(np.zeros_like, variables["params"]["encoder"])
    collapsed = Generator(learnt.generator.architecture, variables)
    problems = " ".join(assess(collapsed, learnt.dataset.validation)["problems"])
    assert "collapsed" in problems and "by chance" in problems


def test_the_sets_labels_describe_its_images(learnt):
    train, settings = learnt.dataset.train, learnt.config.attack.copy_and_resolve_references()
    settings.update(boundary_fraction=0.0, set_size=401, samples_per_path=2)
    (uniform, spread), (_, ambiguous) = (
        omada_set.Attack(settings, sampler, learnt.generator, train).make_set()
        for sampler in ("uniform", "entropy")
    )
    assert len(uniform) == 401 and spread["reached_target"] > 0.95
    assert ambiguous["mean_entropy"] > 2 * spread["mean_entropy"]
    np.testing.assert_allclose(uniform.soft_labels.sum(axis=-1), 1, atol=1e-5)
    judge = LogisticRegression(max_iter=500).fit(train.images.reshape(-1, 64) / 255, train.labels)
    judged = judge.predict(uniform.images.reshape(-1, 64) / 255)
    assert np.mean(judged == uniform.soft_labels.argmax(axis=-1)) > 0.7
    assert np.mean(judged != train.labels[uniform.sources]) > 0.7


def attack_with(learnt, relabel=None, **changes):
    settings = learnt.config.attack.copy_and_resolve_references()
    settings.update(boundary_fraction=0.0, set_size=300, samples_per_path=2, **changes)
    return omada_set.Attack(settings, "uniform", learnt.generator, learnt.dataset.train, relabel)


def test_the_control_has_the_same_labels_on_blends_of_real_images(learnt):
    train = learnt.dataset.train
    decoded, blended = (attack_with(learnt, images=k).make_set()[0] for k in ("decoded", "blend"))
    np.testing.assert_array_equal(blended.soft_labels, decoded.soft_labels)
    real = train.images.reshape(len(train), -1).astype(float)
    arrived = blended.soft_labels.max(axis=-1) > 0.99
    arrived &= blended.soft_labels.argmax(axis=-1) != train.labels[blended.sources]
    assert arrived.sum() > 50
    distances = spatial.distance.cdist(blended.images[arrived].reshape(-1, 64), real, "chebyshev")
    assert distances.min(axis=-1).max() <= 3
    nearest = train.labels[distances.argmin(axis=-1)]
    np.testing.assert_array_equal(nearest, blended.soft_labels[arrived].argmax(axis=-1))


def test_the_difference_keeps_what_the_decoder_loses(learnt):
    made = {
        kind: attack_with(learnt, images=kind, steps=1, step_size=1e-4).make_set()[0]
        for kind in ("decoded", "difference")
    }
    sources = learnt.dataset.train.images[made["decoded"].sources].astype(int)
    assert np.abs(made["difference"].images - sources).max() <= 1
    assert np.abs(made["decoded"].images - sources).mean() > 10


def test_the_control_starts_from_the_same_warped_images(learnt):
    ours, control = (
        attack_with(learnt, images=kind, steps=1, step_size=1e-4, warp=1.0).make_set()[0]
        for kind in ("difference", "blend")
    )
    train = learnt.dataset.train
    stays = ours.soft_labels[np.arange(len(ours)), train.labels[ours.sources]] > 0.99
    assert stays.sum() > 20
    assert np.abs(ours.images.astype(int) - control.images)[stays].max() <= 4
    assert np.abs(ours.images.astype(int) - train.images[ours.sources]).mean() > 10


def test_the_variational_generator_learns_too(learnt, tmp_path):
    settings = tiny_config("omada_plus").generator
    settings.update(steps=200, batch_size=32, latent_size=12, channels=16, multipliers=(1,))
    settings.update(hidden=48, patch=2, warp=0.3)
    task = VariationalTask(settings, learnt.dataset.train, 10, "float32")
    generator = Generator(task.architecture, run_loop(task, tmp_path).state.device.average)
    quality = assess(generator, learnt.dataset.validation)
    assert quality["problems"] == [] and quality["latent_accuracy"] > 0.9
    assert quality["reconstruction_error"] < 0.7 * quality["mean_image_error"]


def test_the_divergence_is_the_integral():
    codes, prior = stats.norm(0.7, 0.4), stats.norm()
    expected = codes.expect(lambda z: codes.logpdf(z) - prior.logpdf(z))
    assert divergence(jnp.full(2, 0.7), jnp.full(2, 0.4)) == pytest.approx(2 * expected, rel=1e-4)


def test_a_teacher_labels_the_images_themselves(learnt):
    def by_brightness(images):
        return np.eye(10)[images.sum(axis=(1, 2, 3)) % 10]

    made, _ = attack_with(learnt, by_brightness).make_set()
    np.testing.assert_array_equal(made.soft_labels, by_brightness(made.images))


def test_an_explored_path_runs_from_its_source_to_its_target(learnt):
    explorer = Explorer(learnt.generator, learnt.dataset)
    source = explorer.typical_image(3)
    found = explorer.attack(source, 8)
    assert found.attack.soft_labels.argmax(axis=-1)[[0, -1]].tolist() == [3, 8]
    assert found.attack.entropy.max() > 0.5
    np.testing.assert_array_equal(found.mixup.images[0], learnt.dataset.train.images[source])
    np.testing.assert_allclose(found.attack.positions[0], found.mixup.positions[0], atol=1e-4)
    end = explorer.attack(source, 8, boundary=True, whole=True).attack.soft_labels[-1]
    np.testing.assert_allclose(end[[3, 8]], 0.5, atol=0.1)
    with pytest.raises(UserError, match="already"):
        explorer.attack(source, 3)


def test_the_losses_are_bigbigans():
    real, fake = Scores(*jnp.array([[2.0], [0.5], [-1]])), Scores(*jnp.array([[-3.0], [0], [1]]))
    assert discriminator_loss(real, fake) == (0 + 0.5 + 2) + (0 + 1 + 2)
    assert adversarial_loss(real, fake) == 1.5 - (-2)


def test_spectral_norm_agrees_with_the_svd():
    kernel = np.random.default_rng(0).normal(size=(3, 3, 2, 5)).astype(np.float32)
    params = {"layer": {"kernel": kernel, "bias": np.full(5, 9.0)}}
    vectors = spectral_norm.init_vectors(jax.random.key(0), params)
    for _ in range(100):
        normalised, vectors = spectral_norm.normalise(params, vectors)
    largest = np.linalg.norm(kernel.reshape(-1, 5), 2)
    np.testing.assert_allclose(normalised["layer"]["kernel"], kernel / largest, rtol=1e-4)
    np.testing.assert_array_equal(normalised["layer"]["bias"], 9)


def test_diffaugment_hides_part_of_the_image_and_passes_gradients():
    image = jax.random.uniform(jax.random.key(0), (16, 16, 3))
    for key in jax.random.split(jax.random.key(1), 3):
        assert 1 / 16 <= np.mean(diffaugment(key, image) == 0) <= 0.5
        assert np.abs(jax.grad(lambda x, key=key: diffaugment(key, x).sum())(image)).max() > 0


@pytest.mark.parametrize("shape", [(8, 8, 1), (32, 32, 3), (64, 64, 3), (27, 45, 3), (3, 1, 1)])
@pytest.mark.parametrize("patch", [1, 2])
def test_one_family_fits_every_size(shape, patch):
    biggan = Architecture.from_config(default_config().generator, shape, 10)
    architecture, key = dataclasses.replace(biggan, patch=patch), jax.random.key(0)

    def run(images):
        (rebuilt, _), _ = Autoencoder(architecture).init_with_output(key, images, Layers())
        z = jnp.zeros((2, 128))
        return rebuilt, Discriminator(architecture).init_with_output(key, images, z, Layers())[0]

    rebuilt, scores = jax.eval_shape(run, jnp.zeros((2, *shape)))
    assert rebuilt.shape == (2, *shape)
    assert [score.shape for score in scores] == [(2,)] * 3


@pytest.mark.extended
def test_the_papers_recipe_steps_each_side_as_often_as_asked_and_compiles_once():
    config = tiny_config(
        generator__discriminator_steps=3,
        generator__reconstruction_weight=0,
        generator__augment=True,
        generator__patch=2,
    )
    task = GeneratorTask(config.generator, data.load(config.data).train, 10, "bfloat16")
    initial = task.init().device
    state = devices.replicate(initial)
    with compilations() as count:
        for step in range(3):
            state, _ = task.step(state, step)
    assert count("update_discriminator") == count("update_all") == 1
    state = devices.unreplicate(state)
    assert (state.discriminator_optimiser[0].count, state.autoencoder_optimiser[0].count) == (9, 3)
    for part in ("encoder", "decoder", "classifier"):
        before, after = (jax.tree.leaves(s.average["params"][part]) for s in (initial, state))
        assert any(not np.array_equal(*pair) for pair in zip(before, after, strict=True))
        assert {leaf.dtype for leaf in after} == {np.dtype("float32")}
