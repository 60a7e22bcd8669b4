import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import linalg, spatial, special

from omada_jax import data
from omada_jax.classifier.model import Inputs
from omada_jax.classifier.optimiser import make_optimiser, make_schedule
from omada_jax.classifier.step import _mix_hidden
from omada_jax.config import load_config
from omada_jax.methods import Batch
from omada_jax.runtime import devices, order
from tests.support import assert_trees_equal, run_loop, shallow_task, tiny_config, train_in_memory


@pytest.mark.slow
@pytest.mark.parametrize("method", ["camixup", "omada"])
def test_a_deep_ensembles_member_equals_the_same_member_trained_alone(method):
    ensemble = train_in_memory(shallow_task(tiny_config(f"{method},ensemble=deep")))
    alone = train_in_memory(shallow_task(tiny_config(method, ensemble__first_member=1)))
    assert_trees_equal((ensemble.device[1], ensemble.host[1]), (alone.device[0], alone.host[0]))
    first, second = (jax.tree.leaves(copy.variables)[-1] for copy in ensemble.device)
    assert not np.allclose(first, second)


@pytest.mark.slow
def test_a_batch_ensembles_member_uses_its_own_vectors_in_training_and_evaluation():
    config = tiny_config("base,ensemble=batch")
    task, images = shallow_task(config), data.load(config.data).test.images
    (state,) = task.init().device
    head = state.variables["params"]["RankOne_1"]
    head["output_scale"] = head["output_scale"].at[1].set(0)
    logits = task.predict([devices.replicate(state.variables)], images)
    assert logits.shape == (2, 53, 10)
    assert not logits[1].any() and logits[0].all()
    # With logits of zero, member 1's bias moves by the gap between uniform and the labels.
    states = devices.replicate((state,))
    states, _ = task.step(states, 0)
    trace = optax.tree.get(devices.unreplicate(states)[0].optimiser, "trace")
    share = np.bincount(task.examples(0, 0).labels, minlength=10) / 16
    np.testing.assert_allclose(trace["RankOne_1"]["bias"][1], (0.1 - share) / 2, atol=1e-6)


def test_dropout_passes_differ_and_do_not_depend_on_the_batch():
    config = tiny_config("base,ensemble=dropout")
    task, images = shallow_task(config), data.load(config.data).test.images
    weights = [devices.replicate(task.init().device[0].variables)]
    logits = task.predict(weights, images)
    assert len(logits) == 3 and not np.allclose(logits[0], logits[1])
    np.testing.assert_allclose(task.predict(weights, images[40:45]), logits[:, 40:45], atol=1e-5)
    assert len(task.predict(weights, images, one_pass=True)) == 1


def test_the_best_weights_are_those_of_the_best_validation_epoch(tmp_path):
    # The rate leaps halfway, and wrecks the network.
    config = tiny_config("base", train__epochs=6, train__schedule="step", train__decay=50)
    config.train.milestones = (0.5,)
    task, validation = shallow_task(config), data.load(config.data).validation
    result = run_loop(task, tmp_path)
    accuracies = [row["validation_accuracy"] for row in result.history]
    assert accuracies[-1] < max(accuracies), "this test needs a run that gets worse"
    (best,) = result.state.host
    logits = task.predict([devices.replicate(best["variables"])], validation.images)
    assert np.mean(logits[0].argmax(axis=-1) == validation.labels) == max(accuracies)
    assert accuracies[best["epoch"] - 1] == max(accuracies)


def test_omada_makes_as_many_updates_as_the_baseline():
    assert shallow_task(tiny_config("omada")).steps == shallow_task(tiny_config("base")).steps == 18


def test_manifold_mixup_blends_at_each_members_own_site():
    x = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    weights = np.float32([[0.6, 0.7, 0.8, 0.9]] * 2)
    batch = Batch(*[None] * 5, hidden_site=jnp.array([2, 1]), hidden_weights=weights)
    (mixed,) = devices.parallel(lambda x: _mix_hidden(batch, 1, x))(x[None])
    np.testing.assert_array_equal(mixed[:4], x[:4])
    expected = weights[1, :, None] * x[4:] + (1 - weights[1, :, None]) * x[4:][::-1]
    np.testing.assert_allclose(mixed[4:], expected, atol=1e-6)


@pytest.mark.slow
def test_bfloat16_trains_float32_weights_to_a_like_result():
    config = tiny_config("base", precision="bfloat16")
    test, tasks = data.load(config.data).test, map(shallow_task, (config, tiny_config("base")))
    probs = []
    for task in tasks:
        variables = train_in_memory(task).device[0].variables
        assert {leaf.dtype for leaf in jax.tree.leaves(variables)} == {np.dtype("float32")}
        probs.append(special.softmax(task.predict([devices.replicate(variables)], test.images), -1))
    assert 0 < np.abs(probs[0] - probs[1]).max() < 0.1


def test_densenets_rate_drops_at_the_epochs_of_table_a1():
    schedule = make_schedule(load_config("cifar10:base,net=densenet").train, 100)
    rates = [float(schedule(step)) for step in (0, 14_999, 15_000, 25_499, 25_500)]
    assert rates == pytest.approx([0.1, 0.1, 0.01, 0.01, 0.001])


def test_batch_ensemble_vectors_take_no_weight_decay():
    params = {"layer": {name: jnp.ones(1) for name in ("input_scale", "output_scale", "kernel")}}
    optimiser = make_optimiser(load_config("cifar10:base").train, 100, 10)
    updates, _ = optimiser.update(optax.tree.zeros_like(params), optimiser.init(params), params)
    moved = {name: float(value[0]) for name, value in updates["layer"].items()}
    assert moved == pytest.approx({"input_scale": 0, "output_scale": 0, "kernel": -0.1 * 5e-4})


@pytest.mark.parametrize(("count", "batch"), [(10, 4), (3, 8), (12, 12)])
def test_each_pass_over_the_data_sees_each_row_once(count, batch):
    rows = np.concatenate([order.batch_rows((1,), count, batch, step) for step in range(count)])
    passes = rows.reshape(batch, count)
    np.testing.assert_array_equal(np.sort(passes), np.tile(np.arange(count), (batch, 1)))
    assert len(np.unique(passes, axis=0)) > 1


def test_input_statistics_are_numpys():
    images = np.random.default_rng(0).integers([256, 100, 30], size=(9, 5, 5, 3), dtype=np.uint8)
    inputs = Inputs.of(images, 2)
    np.testing.assert_allclose(inputs.mean, images.mean(axis=(0, 1, 2)) / 255)
    np.testing.assert_allclose(inputs.std, images.std(axis=(0, 1, 2)) / 255)


def test_muon_steps_along_the_gradients_orthogonal_factor_and_leaves_the_head_to_sgd():
    rng, shapes = np.random.default_rng(0), {"hidden": (3, 3, 4, 6), "head": (6, 10)}
    params, gradients = (
        {name: {"kernel": rng.normal(size=s).astype(np.float32)} for name, s in shapes.items()}
        for _ in range(2)
    )
    gradients["hidden"]["kernel"][..., 0] *= 10
    settings = load_config("cifar10:base", {"train.optimiser": "muon"}).train
    optimiser = make_optimiser(settings, 100, 10)
    moved = optax.apply_updates(
        params, optimiser.update(gradients, optimiser.init(params), params)[0]
    )
    head, hidden = params["head"]["kernel"], params["hidden"]["kernel"]
    expected = head - 0.1 * (gradients["head"]["kernel"] + 5e-4 * head)
    np.testing.assert_allclose(moved["head"]["kernel"], expected, atol=1e-6)
    step = (hidden / np.linalg.norm(hidden) - moved["hidden"]["kernel"] / np.sqrt(12)).ravel()
    assert np.linalg.norm(step) == pytest.approx(settings.muon_rate, rel=1e-3)
    gradient = gradients["hidden"]["kernel"].reshape(36, 6)
    orthogonal = linalg.polar(gradient)[0]
    assert spatial.distance.cosine(step, orthogonal.ravel()) < 0.03
    assert spatial.distance.cosine(gradient.ravel(), orthogonal.ravel()) > 0.3
