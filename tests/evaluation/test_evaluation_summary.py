"""Ensembles, scaling, noise and input checks, through `summarise` and `score`."""

import doctest
import json
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx
from scipy import special

from omada_jax.errors import UserError
from omada_jax.evaluation import (
    Predictions,
    measure,
    metrics,
    predictions,
    score,
    summarise,
    summary,
)
from omada_jax.evaluation.temperature import fit_temperature


def test_an_ensemble_is_pooled_and_then_scaled():
    logits = 3 * np.random.default_rng(0).normal(size=(3, 20, 4))
    mean = special.softmax(logits, -1).mean(0)
    root = np.sqrt(mean) / np.sqrt(mean).sum(-1, keepdims=True)
    for ensemble in (Predictions(logits), Predictions.from_probs(special.softmax(logits, -1))):
        assert ensemble.pooled() == approx(mean)
        assert ensemble.pooled(2.0) == approx(root)
        assert ensemble.log_pooled(2.0) == approx(np.log(root))
        assert ensemble.member(1).pooled() == approx(special.softmax(logits[1], -1))


def test_summary_is_strict_json_and_lists_members(simulate):
    logits, labels = simulate(200)
    both = Predictions([logits, 3 * logits], labels)
    result = summarise(both, both, Predictions([logits / 3, logits / 4]), bootstrap=10)
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert result["members"][1] == measure(Predictions(3 * logits, labels))
    assert result["ood"]["auroc"] > 0.8
    assert result["warnings"] == []


def test_keys_without_inputs_are_left_out(simulate):
    result = summarise(Predictions(*simulate(50)), bootstrap=0)
    assert set(result) == {"test", "intervals", "noise_floor", "warnings"}
    assert result["intervals"] == {}


def test_temperature_is_fitted_on_validation_data_only(simulate):
    test = Predictions(*simulate(500, sharpness=0.5))
    result = summarise(test, Predictions(*simulate(6000, sharpness=3, seed=1)), bootstrap=0)
    assert result["temperature"] == approx(3, rel=0.05)
    assert result["temperature_ace"] == approx(3, rel=0.1)
    assert result["test_scaled"]["accuracy"] == result["test"]["accuracy"]
    assert result["test_scaled"]["nll"] > result["test"]["nll"]


def test_zero_probabilities_do_not_upset_the_temperature():
    probs = [[0.9, 0.1, 0]] * 101
    fit = fit_temperature(Predictions.from_probs(probs, [0] * 75 + [1] * 25 + [2]))
    assert fit.temperature == approx(2)


def test_noise_floor_is_what_calibrated_models_score(simulate):
    floor = summarise(Predictions(*simulate(500)), bootstrap=0)["noise_floor"]
    fresh = [measure(Predictions(*simulate(500, seed=seed))) for seed in range(1, 101)]
    for name in ("ece", "ace", "classwise_ece", "smooth_ece"):
        scores = [each[name] for each in fresh]
        assert floor[name]["mean"] == approx(np.mean(scores), rel=0.12)
        assert floor[name]["high"] == approx(np.quantile(scores, 0.95), rel=0.2)


def test_intervals_match_the_binomial_and_hold_the_measured_figure(simulate):
    result = summarise(Predictions(*simulate(1000, 10)))
    accuracy = result["test"]["accuracy"]
    half = 1.96 * np.sqrt(accuracy * (1 - accuracy) / 1000)
    assert result["intervals"]["accuracy"] == approx([accuracy - half, accuracy + half], abs=0.006)
    for name, (low, high) in result["intervals"].items():
        assert low < result["test"][name] < high, name


def test_the_seed_fixes_the_resampling(simulate):
    test = Predictions(*simulate(50))
    first, again, other = (summarise(test, bootstrap=5, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("labels", [[1, 0], [1.0, 0.0], [True, False], [[1], [0]], np.eye(2)[::-1]])
def test_labels_as_people_hold_them(labels):
    assert Predictions([[0, 1], [0, 1]], labels).labels.tolist() == [1, 0]


FINE = [[0.5, 0.5], [0.4, 0.6]]


@pytest.mark.parametrize(
    ("labels", "given", "message"),
    [
        ([0, 1], {"logits": [[0, 1], [np.nan, 1]]}, "NaN in row 1"),
        ([0, 1], {"logits": [FINE, [[0, 1], [np.nan, 1]]]}, "row 1 .* of member 1"),
        ([0, 1], {"logits": [[np.inf, 1], [0, 1]]}, "infinite in row 0"),
        ([0, 1], {"logits": [[0, 1], [-np.inf, -np.inf]]}, "infinite in row 1"),
        ([0, 1], {"probs": [[0.5, 0.5], [np.nan, 1]]}, "NaN in row 1"),
        ([0, 1], {"probs": [[0.5, 0.5], [0.7, 0.7]]}, "sum to 1.4, not 1, in row 1"),
        ([0, 1], {"probs": [[1.5, -0.5], [0.5, 0.5]]}, "outside 0 to 1 in row 0"),
        ([1, 2], {"probs": FINE}, "Label 2 is out of range in row 1.*subtract 1"),
        ([-1, -1], {"probs": FINE}, "Label -1 .* row 0.*2 rows are affected"),
        ([0, 0.5], {"probs": FINE}, "Label 0.5 .* row 1"),
        ([0, np.nan], {"probs": FINE}, "Label nan .* row 1"),
        (["a", "b"], {"probs": FINE}, "Number the classes"),
        (FINE, {"probs": FINE}, "not one-hot in row 0"),
        ([0, 1, 1], {"probs": FINE}, "2 rows .* shape \\(3,\\)"),
        (None, {"probs": FINE}, "no labels"),
        ([0], {"probs": [0.2, 0.8]}, "1 - p, p"),
        ([0, 1], {"logits": [[0, 1], [0]]}, "not an array of numbers"),
        ([], {"logits": np.zeros((0, 3))}, "empty"),
        ([0, 1], {}, "exactly one of logits and probs"),
        ([0, 1], {"logits": FINE, "probs": FINE}, "exactly one"),
        ([0, 1], {"probs": FINE, "validation_probs": FINE}, "validation_labels"),
        ([0, 1], {"probs": FINE, "ood_logits": [[0, 1, 2]]}, "3 classes"),
        ([0, 1], {"probs": FINE, "ood_probs": [[1, 1]]}, "In the ood data"),
        ([0, 1], {"probs": FINE, "bins": 0}, "bins is 0"),
        ([0, 1], {"probs": FINE, "bootstrap": -1}, "bootstrap is -1"),
    ],
)
def test_mistakes_are_named(labels, given, message):
    with pytest.raises(UserError, match=message):
        score(labels, **given)


@pytest.mark.parametrize("module", [metrics, predictions, summary])
def test_docstring_examples_run(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed


def test_scoring_loads_neither_jax_nor_pyplot():
    code = (
        "import sys, omada_jax.commands.score;"
        "sys.exit('jax' in sys.modules or 'matplotlib.pyplot' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
