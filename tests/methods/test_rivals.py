"""RegMixup, focal loss, SWAG, Laplace, SNGP and MIMO, each against a closed form."""

import tracemalloc

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from omada_jax.classifier.model import Inputs, Model
from omada_jax.classifier.optimiser import make_schedule
from omada_jax.classifier.uncertainty import POSTERIOR, laplace, sngp
from omada_jax.classifier.uncertainty.mimo import Mimo, Shuffle
from omada_jax.classifier.uncertainty.swag import Swag
from omada_jax.config.checks import check_config
from omada_jax.errors import UserError
from omada_jax.methods import Batch
from omada_jax.methods.focal import focal_loss
from omada_jax.methods.regmixup import RegMixup
from omada_jax.networks.own import OwnNetwork
from omada_jax.networks.spectral_bound import spectrally_bounded
from omada_jax.runtime import devices
from omada_jax.settings import TrainSettings
from tests.support import photo_config, shallow_task, tiny_config, train_in_memory

KEY = jax.random.key(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def numbered_batch(size):
    """Each row's image and class are its number."""
    rows = np.arange(size)
    return Batch(rows.reshape(-1, 1, 1, 1).astype(np.float32), np.eye(size), rows, rows, 0)


def test_focal_loss_has_the_papers_two_gammas_and_is_linear_in_soft_labels():
    p = np.array([0.1, 0.19, 0.21, 0.6, 0.99])
    logits, first = np.log(np.stack([p, 1 - p], axis=1)), np.tile([1.0, 0], (5, 1))
    loss = jax.jit(focal_loss)
    expected = -((1 - p) ** np.array([5, 5, 3, 3, 3])) * np.log(p)
    np.testing.assert_allclose(loss(logits, first), expected, rtol=1e-4)
    mixed = 0.3 * expected + 0.7 * loss(logits, 1 - first)
    np.testing.assert_allclose(loss(logits, 0.3 * first + 0.7 * (1 - first)), mixed, rtol=1e-4)
    np.testing.assert_allclose(loss(logits, first, 0.0, 0.0), -np.log(p), rtol=1e-4)
    certain = jax.jit(jax.grad(lambda z: focal_loss(z, first[:1], 0.5).sum()))
    assert np.isfinite(certain(np.array([[200.0, 0]]))).all()


def test_regmixup_keeps_each_image_and_adds_a_mix_with_beta_weights():
    batch = jax.jit(RegMixup(20.0).apply)((), numbered_batch(400), KEY)
    images, targets = np.ravel(batch.images), np.array(batch.targets)
    np.testing.assert_array_equal(targets[::2], np.eye(400))
    np.testing.assert_allclose(images, targets @ np.arange(400), atol=1e-3)
    beta = stats.beta(20, 20)
    assert stats.kstest(np.diag(targets[1::2]), lambda x: 2 * beta.cdf(x) - 1).pvalue > 0.01


def test_swag_draws_from_the_papers_gaussian(rng):
    visited = (1000 + rng.normal(size=(9, 3)) @ rng.normal(size=(3, 3))).astype(np.float32)
    swag = Swag(start=0.25, rank=4)
    record = swag.empty_record({"w": visited[0]})
    for epoch, weights in enumerate(visited, 1):
        record = swag.recorded(record, lambda w=weights: {"w": w}, epoch / 9)
    late = visited[2:].astype(np.float64)
    deviations = (late - late.cumsum(axis=0) / np.arange(1, 8)[:, None])[-4:]
    covariance = (np.diag(late.var(axis=0)) + deviations.T @ deviations / 3) / 2
    drawn = np.array([swag.draw(record, rng)["w"] for _ in range(4000)], np.float64)
    np.testing.assert_allclose(record["variance"]["w"], late.var(axis=0), rtol=1e-3)
    np.testing.assert_allclose(drawn.mean(axis=0), late.mean(axis=0), atol=0.1)
    np.testing.assert_allclose(np.cov(drawn.T), covariance, atol=0.06 * covariance.max())


def test_swag_ends_on_a_constant_rate():
    schedule = make_schedule(TrainSettings(epochs=10), 100, Swag(start=0.5).schedule(1000))
    found = jax.jit(jax.vmap(schedule))(np.array([0, 250, 350, 450, 999]))
    np.testing.assert_allclose(found, [0.1, 0.1, 0.055, 0.01, 0.01], rtol=1e-5)


@pytest.mark.slow
def test_each_network_of_swag_has_the_statistics_of_its_own_weights():
    task = shallow_task(tiny_config("swag,std_aug=false", train__epochs=4))
    (state,), (kept,) = train_in_memory(task)
    networks = task.model.uncertainty.fit(task, state, kept["record"])
    batches = task.model.normalise(np.stack([task.examples(0, s).images for s in range(24)]) / 255)
    means = []
    for own in networks[:2]:
        entering = np.array(batches) @ own["params"]["Conv_0"]["kernel"][0, 0]
        (found,) = own["batch_stats"].values()
        np.testing.assert_allclose(found["mean"], entering.mean(axis=(0, 1, 2, 3)), atol=1e-4)
        np.testing.assert_allclose(found["var"], entering.var(axis=(1, 2, 3)).mean(axis=0), 1e-3)
        means.append(found["var"])
    assert not np.allclose(*means, rtol=1e-5)


def test_laplace_equals_the_dense_posterior_with_the_best_marginal_likelihood(rng):
    inputs, logits, squared_norm = rng.normal(size=(60, 5)), rng.normal(size=(60, 3)), 7.0
    hessian = np.mean([np.diag(p) - np.outer(p, p) for p in special.softmax(logits, axis=1)], 0)
    curvature, eye = np.kron(inputs.T @ inputs, hessian), np.eye(15)

    def evidence(prior):
        spread = np.linalg.slogdet(curvature + prior * eye)[1]
        return 15 * np.log(prior) - prior * squared_norm - spread

    parts, new = [(inputs[:25], logits[:25]), (inputs[25:], logits[25:])], rng.normal(size=(1, 5))
    jacobian = np.kron(new, np.eye(3))
    for given, prior in ((0.0, max(np.geomspace(0.01, 100, 3000), key=evidence)), (3.0, 3.0)):
        expected = np.diag(jacobian @ np.linalg.solve(curvature + prior * eye, jacobian.T))
        found = laplace.variances(laplace.fit_posterior(parts, squared_norm, given), new)
        np.testing.assert_allclose(found[0], expected, rtol=3e-3)


@pytest.mark.slow
def test_laplace_predicts_with_the_exact_hessian_where_that_is_a_kronecker_product(rng):
    """A last layer of zeros but for its bias gives every image the same Hessian in the logits."""
    task = shallow_task(tiny_config("laplace", evaluation__laplace_prior=2.0))
    state, images = jax.device_get(task.init().device[0]), task.dataset.train.images
    variables, bias = state.variables, rng.normal(size=10).astype(np.float32)

    def logits(weights, images):
        params = variables["params"] | {"Dense_0": {"kernel": weights[:-1], "bias": weights[-1]}}
        return task.model.logits(variables | {"params": params}, images)[0]

    weights = np.vstack([np.zeros((128, 10), np.float32), bias])
    variables["params"]["Dense_0"] = {"kernel": weights[:-1], "bias": bias}
    targets = np.eye(10)[task.dataset.train.labels]
    loss = jax.hessian(lambda w: optax.softmax_cross_entropy(logits(w, images), targets).sum())
    precision = np.float64(jax.jit(loss)(weights)).reshape(1290, 1290) + 2 * np.eye(1290)
    new = task.dataset.test.images[:1]
    jacobian = np.reshape(jax.jit(jax.jacobian(logits))(weights, new), (10, 1290))
    variance = np.diag(jacobian @ np.linalg.solve(precision, jacobian.T))
    fitted = variables | {POSTERIOR: task.model.uncertainty.fit(task, state, None)}
    found = task.predict([devices.replicate(fitted)], new)[0, 0]
    np.testing.assert_allclose(found, bias / np.sqrt(1 + np.pi / 8 * variance), rtol=2e-3)


@pytest.mark.slow
def test_laplace_with_1000_classes_holds_no_more_than_its_factors(rng):
    parts = ((rng.normal(size=(256, 641)), rng.normal(size=(256, 1000))) for _ in range(4))
    tracemalloc.start()
    posterior = laplace.fit_posterior(parts, 100.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6 and posterior["spread"].shape == (641, 1000)


def test_laplace_names_a_network_that_does_not_end_in_a_dense_layer():
    class Pooled(nn.Module):
        num_classes: int

        @nn.compact
        def __call__(self, x, train):
            return nn.Dense(self.num_classes)(x).mean(axis=(1, 2))

    network, inputs = OwnNetwork(Pooled(3), False), Inputs([4, 4, 1], 3, [0.0], [1.0])
    with pytest.raises(UserError, match="output of a dense layer"):
        Model(network, inputs, uncertainty=laplace.Laplace()).template()


@pytest.mark.slow
def test_sngp_has_the_variance_of_scikit_learns_gaussian_process():
    task = shallow_task(tiny_config("sngp", uncertainty__sngp_features=2000))
    (state,), _ = train_in_memory(task)
    own, model, data = task.model.uncertainty, task.model, task.dataset
    posterior = own.fit(task, state, None)
    hidden = model.network.clone(num_classes=128).apply
    train, new = (
        stats.zscore(hidden(state.variables, model.normalise(x / 255), model.layers()), axis=1)
        for x in (data.train.images, data.test.images)
    )
    kernel = kernels.ConstantKernel(own.amplitude**2 * 2000 / 2) * kernels.RBF(20.0)
    exact = GaussianProcessRegressor(kernel, alpha=1.0, optimizer=None).fit(train, np.zeros(96))
    fixed = state.variables["random_features"]
    features = own.amplitude * np.cos(new @ fixed["directions"] + fixed["phases"])
    found = sngp.variances(posterior["root"], features)
    np.testing.assert_allclose(found[:, 0], exact.predict(new, return_std=True)[1] ** 2, rtol=0.15)
    fitted = state.variables | {POSTERIOR: posterior | {"factor": np.float32(25)}}
    mean, shrunk = (model.logits(v, data.test.images)[0] for v in (state.variables, fitted))
    np.testing.assert_allclose(shrunk, mean / np.sqrt(1 + 25 * found), rtol=2e-2)


@pytest.mark.slow
def test_the_bound_holds_for_the_singular_values_of_each_layer(rng):
    shapes = {"dense": (7, 5), "conv": (3, 3, 2, 4), "faint": (4, 4)}
    start = {name: {"kernel": np.float32(rng.normal(size=shape))} for name, shape in shapes.items()}
    start["faint"] = {"kernel": start["faint"]["kernel"] / 100, "bias": np.full(4, 9, np.float32)}
    bound, params = spectrally_bounded(1.5), start
    state, update = bound.init(params), jax.jit(bound.update)
    for _ in range(200):
        updates, state = update(jax.tree.map(np.zeros_like, params), state, params)
        params = jax.tree.map(np.add, params, updates)
    # Sedghi and others, 2019: a circular convolution has the singular values of its spectrum.
    spectrum = np.fft.fft2(params["conv"]["kernel"], (8, 8), axes=(0, 1))
    for matrices in (params["dense"]["kernel"], spectrum):
        assert np.linalg.svd(matrices, compute_uv=False).max() == pytest.approx(1.5, rel=1e-2)
    jax.tree.map(np.testing.assert_array_equal, params["faint"], start["faint"])


def test_each_head_of_mimo_is_scored_on_its_own_image():
    class Reads(nn.Module):
        """Head m gives, for both classes, the value of the image in channel m."""

        num_classes: int

        def __call__(self, x, layers):
            return jnp.repeat(x[:, 0, 0], self.num_classes // x.shape[-1], axis=1)

    tiled = np.arange(12.0).reshape(12, 1, 1, 1)
    model = Model(Reads(2), Inputs([1, 1, 1], 2, [0.0], [1.0]), views=3, uncertainty=Mimo(3))
    logits = jax.jit(lambda x: Mimo(3).apply(model.network, {}, x, model.layers()))(tiled)
    np.testing.assert_array_equal(logits, np.repeat(tiled[:, 0, 0], 2, axis=1))


def test_mimo_shuffles_whole_rows_and_shares_the_part_asked_for():
    shuffle = jax.jit(Shuffle(shared=0.25, repeats=2).apply)
    first, second = (shuffle((), numbered_batch(100), jax.random.key(n)) for n in (0, 1))
    np.testing.assert_array_equal(np.sort(first.rows), np.repeat(np.arange(100), 2))
    np.testing.assert_array_equal(np.ravel(first.images), np.argmax(first.targets, axis=1))
    assert 50 <= (np.array(first.rows) == np.array(second.rows)).sum() < 58


@pytest.mark.parametrize(
    ("choices", "settings", "reason"),
    [
        ("sngp,ensemble=batch", {}, "members share their layers"),
        ("swag,ensemble=dropout", {}, "another network in each pass"),
        ("mimo", {"evaluation__laplace": True}, "Choose one of the two"),
        ("manifold_mixup", {"uncertainty__kind": "mimo"}, "works with plain Mixup"),
        ("manifold_mixup,ensemble=distilled", {}, "Use plain Mixup"),
        ("camixup_forgetting", {"augment__regmixup": 20.0}, "must hold it once"),
        ("swag", {"train__validate_every": 3}, "needs them twice"),
        ("mixup", {"uncertainty__kind": "laplace"}, "evaluation.laplace=true"),
        ("mixup", {"uncertainty__kind": "swa"}, "swag"),
        ("sngp", {"uncertainty__kind": "mimo"}, "stands for uncertainty.kind=sngp"),
        ("mimo", {"uncertainty__mimo_size": 1}, "at least 2"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(choices, settings, reason):
    with pytest.raises(UserError, match=reason):
        check_config(tiny_config(choices, **settings))


@pytest.mark.parametrize("choices", ["laplace", "sngp", "base,ensemble=distilled"])
def test_a_backbone_is_refused(choices):
    with pytest.raises(UserError, match="on pixels"):
        check_config(photo_config(choices))
