"""The metrics against scikit-learn, uncertainty-calibration, and their definitions as loops."""

import itertools

import calibration
import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from omada_jax.evaluation import Predictions, measure
from omada_jax.evaluation.calibration import reliability
from omada_jax.evaluation.ranking import abstention_threshold, auroc, fpr_at_95_tpr, risk_curve
from omada_jax.evaluation.temperature import fit_temperature, search_temperature


@pytest.fixture(params=range(6))
def case(request, simulate):
    """Probabilities and labels of varied sizes. In odd cases most confidences are tied."""
    rng = np.random.default_rng(request.param)
    rows, classes = rng.integers(50, 400), rng.integers(3, 9)
    logits, labels = simulate(rows, classes, rng.uniform(0.5, 1.5), request.param + 100)
    if request.param % 2:
        chosen = rng.integers(12, size=rows)
        logits, labels = logits[chosen], np.where(rng.random(rows) < 0.7, labels[chosen], labels)
    return special.softmax(logits, -1), labels


def test_scores_match_scikit_learn(case):
    probs, labels = case
    ours = measure(Predictions(np.log(probs), labels))
    classes = np.arange(probs.shape[1])
    assert ours["accuracy"] == approx(sk.accuracy_score(labels, probs.argmax(-1)))
    assert ours["nll"] == approx(sk.log_loss(labels, probs, labels=classes))
    assert ours["brier"] == approx(sk.brier_score_loss(labels, probs, labels=classes))


def test_two_class_brier_is_twice_scikit_learns(simulate):
    predictions = Predictions(*simulate(200, 2))
    theirs = sk.brier_score_loss(predictions.labels, predictions.pooled()[:, 1])
    assert measure(predictions)["brier"] == approx(2 * theirs)


def test_reliability_matches_scikit_learn(case):
    probs, labels = case
    correct = probs.argmax(-1) == labels
    accuracy, confidence = calibration_curve(correct, probs.max(-1), n_bins=15)
    ours = reliability(probs.max(-1), correct, 15)
    assert ours.accuracy == approx(accuracy)
    assert ours.confidence == approx(confidence)


@pytest.mark.parametrize("bins", [1, 7, 15])
def test_calibration_errors_match_uncertainty_calibration(case, bins):
    probs, labels = case
    ours = measure(Predictions.from_probs(probs, labels), bins)
    assert ours["ece"] == approx(calibration.get_ece(probs, labels, num_bins=bins))
    assert ours["ace"] == approx(calibration.get_ece_em(probs, labels, num_bins=bins))
    marginal = calibration.get_ece(probs, labels, num_bins=bins, mode="marginal")
    assert ours["classwise_ece"] == approx(marginal)


def test_smooth_ece_matches_direct_integration(case):
    probs, labels = case
    confidence = probs.max(-1)
    residuals = (probs.argmax(-1) == labels) - confidence
    points = (np.arange(500)[:, None] + 0.5) / 500

    def error(sigma):
        images = (confidence, -confidence, 2 - confidence)
        kernel = sum(stats.norm.pdf(points, image, sigma) for image in images)
        return np.abs(kernel @ residuals).mean() / len(labels)

    fixed_point = optimize.brentq(lambda sigma: error(sigma) - sigma, 0.005, 0.5, xtol=1e-5)
    smooth = measure(Predictions.from_probs(probs, labels))["smooth_ece"]
    assert smooth == approx(fixed_point, abs=2e-4)


@pytest.mark.parametrize("seed", range(8))
def test_detection_matches_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    familiar = rng.beta(5, 2, 20 * seed + 17 + 3 * (seed % 2)).round(2)
    foreign = rng.beta(2, 2, 90).round(2)
    truth, scores = np.r_[np.ones_like(familiar), 0 * foreign], np.r_[familiar, foreign]
    fpr, tpr, _ = sk.roc_curve(truth, scores, drop_intermediate=False)
    assert auroc(familiar, foreign) == approx(sk.roc_auc_score(truth, scores))
    assert fpr_at_95_tpr(familiar, foreign) == approx(fpr[np.argmax(tpr >= 0.95)])


def test_risk_curve_is_the_mean_over_every_order_of_ties():
    confidence = np.array([0.9, 0.7, 0.7, 0.7, 0.6, 0.6])
    correct = np.array([True, False, True, True, False, True])
    curves = []
    for shuffle in map(np.array, itertools.permutations(range(6))):
        order = shuffle[np.argsort(-confidence[shuffle], kind="stable")]
        curves.append(np.cumsum(~correct[order]) / np.arange(1, 7))
    assert risk_curve(confidence, correct) == approx(np.mean(curves, 0))


@pytest.mark.parametrize("target", [0.05, 0.25, 0.9])
def test_threshold_keeps_as_many_rows_as_a_full_search(case, target):
    probs, labels = case
    confidence, wrong = probs.max(-1), probs.argmax(-1) != labels
    choices = [confidence >= each for each in confidence]
    valid = [k.sum() for k in choices if k.sum() >= 1 / target and wrong[k].mean() <= target]
    threshold = abstention_threshold(confidence, ~wrong, target)
    kept = None if threshold is None else (confidence >= threshold).sum()
    assert kept == max(valid, default=None)


def test_temperature_minimises_scikit_learns_log_loss(case):
    probs, labels = case

    def loss(temperature):
        scaled = special.softmax(np.log(probs) / temperature, -1)
        return sk.log_loss(labels, scaled, labels=np.arange(probs.shape[1]))

    best = optimize.minimize_scalar(loss, bounds=(0.2, 10), method="bounded").x
    assert fit_temperature(Predictions.from_probs(probs, labels)).temperature == approx(best, 1e-3)


def test_ace_search_beats_no_scaling_and_the_nll_fit(case):
    validation = Predictions.from_probs(*case)
    by_nll = fit_temperature(validation).temperature
    by_ace = search_temperature(validation, 15, by_nll)
    found, *others = (measure(validation, 15, t)["ace"] for t in (by_ace, by_nll, 1.0))
    assert found <= min(others) + 1e-12


def test_order_of_rows_and_classes_and_a_logit_offset_change_nothing(case):
    probs, labels = case
    rng = np.random.default_rng(0)
    rows, classes = rng.permutation(len(labels)), rng.permutation(probs.shape[1])
    moved = Predictions(np.log(probs)[rows][:, classes] + 7, np.argsort(classes)[labels[rows]])
    assert measure(moved) == approx(measure(Predictions(np.log(probs), labels)))


def test_no_calibration_error_is_below_the_gap(case):
    ours = measure(Predictions.from_probs(*case))
    assert min(ours["ece"], ours["ace"], ours["smooth_ece"]) >= abs(ours["gap"]) - 1e-12
