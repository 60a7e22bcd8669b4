"""Inputs that trip up calibration code, each with its answer worked out by hand."""

import itertools
import math

import numpy as np
import pytest
from pytest import approx

from omada_jax.evaluation import Predictions, measure, score


@pytest.fixture(params=["probs", "logits"])
def two_classes(request):
    """Measures predictions of class 0, given as either kind of score."""

    def run(confidences, right, bins=15):
        probs = np.array([[c, 1 - c] for c in confidences])
        labels = 1 - np.array(right, int)
        if request.param == "probs":
            return measure(Predictions.from_probs(probs, labels), bins)
        with np.errstate(divide="ignore"):
            return measure(Predictions(np.log(probs), labels), bins)

    return run


def test_confidence_of_one_is_in_the_last_bin(two_classes):
    assert two_classes([0.95, 1.0], [1, 0], bins=10)["ece"] == approx(0.475)


@pytest.mark.parametrize("edge", [0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95])
def test_bins_are_closed_on_the_right(two_classes, edge):
    assert two_classes([edge, edge - 0.01], [1, 0], bins=20)["ece"] == approx(edge - 0.505)
    assert two_classes([edge, edge + 0.01], [1, 0], bins=20)["ece"] == approx(0.505)


def test_ace_never_splits_ties(two_classes):
    for right in set(itertools.permutations([1, 1, 0, 0])):
        assert two_classes([0.5] * 4, right, bins=2)["ace"] == approx(0)


def test_ties_hold_whichever_class_is_on_top():
    logits = np.array(list(itertools.permutations([2.3, 0.1, -0.7, 1.1, 0.4])))
    assert len(set(Predictions(logits).pooled().max(-1))) == 1


def test_coinciding_bin_edges(two_classes):
    metrics = two_classes([0.9] * 10, [1] * 5 + [0] * 5)
    assert [metrics[name] for name in ("ece", "ace", "smooth_ece")] == approx([0.4] * 3)


def test_two_groups_in_two_bins(two_classes):
    metrics = two_classes([0.6] * 100 + [0.9] * 100, [1] * 60 + [0] * 140, bins=2)
    assert metrics["ace"] == approx(0.45)


def test_a_class_may_be_absent(two_classes):
    assert two_classes([0.9, 0.8], [1, 1])["ece"] == approx(0.15)


def test_logits_that_look_like_probabilities_stay_logits():
    assert score([0], logits=[[0.9, 0.1]])["confidence"] == approx(1 / (1 + math.exp(-0.8)))
    assert score([0], probs=[[0.9, 0.1]])["confidence"] == 0.9


def test_certain_and_right_costs_nothing():
    assert score([1], probs=[[0, 1]])["nll"] == 0


def test_certain_and_wrong_is_finite_and_warns():
    result = score([0], probs=[[0, 1]])
    assert result["nll"] == approx(52 * math.log(2))
    assert "probability 0 in 1 of 1" in result["warnings"][0]


def test_huge_logits_keep_their_exact_nll():
    assert score([1], logits=[[[2000, 0]], [[3000, 0]]])["nll"] == approx(2000 + math.log(2))


def test_half_precision_is_measured_in_double():
    confidence = score([0], logits=np.float16([[12, 0]]))["confidence"]
    assert confidence == approx(1 / (1 + math.exp(-12)), abs=1e-15)
    assert round(confidence, 6) == 0.999994


def fitted(right):
    logits, labels = [[2, 0]] * 100, [0] * right + [1] * (100 - right)
    return score(
        labels, logits=logits, validation_logits=logits, validation_labels=labels, bootstrap=0
    )


@pytest.mark.parametrize(("right", "temperature"), [(75, 1.820), (99, 0.435)])
def test_temperature_above_and_below_one(right, temperature):
    result = fitted(right)
    assert result["temperature"] == approx(temperature, abs=5e-4)
    assert result["temperature_ace"] == approx(temperature, abs=5e-4)
    assert result["warnings"] == []


@pytest.mark.parametrize(("right", "words"), [(0, "is wrong"), (100, "is right"), (30, "limit")])
def test_hopeless_validation_gives_a_usable_temperature_and_a_warning(right, words):
    result = fitted(right)
    assert 0 < result["temperature"] < math.inf
    assert 0 < result["temperature_ace"] < math.inf
    assert words in result["warnings"][0]


def test_the_test_set_is_the_positive_side_of_fpr():
    # 95 of these 100 are at or above 0.6; three of the four foreign rows are too.
    familiar = [0.55] * 5 + [0.6] * 5 + [0.99] * 90
    foreign = [0.58, 0.6, 0.7, 0.8]
    result = score(
        [0] * 100,
        probs=[[c, 1 - c] for c in familiar],
        ood_probs=[[c, 1 - c] for c in foreign],
        bootstrap=0,
    )
    assert result["ood"]["fpr_at_95_tpr"] == 0.75
    assert result["ood"]["mean_confidence"] == approx(0.67)


def test_risk_and_sparsification_by_hand(two_classes):
    metrics = two_classes([0.9, 0.8, 0.7, 0.6], [1, 0, 1, 1])
    assert metrics["aurc"] == approx((0 + 1 / 2 + 1 / 3 + 1 / 4) / 4)
    assert metrics["sparsification_error"] == approx((1 / 2 + 1 / 3) / 4)
    assert two_classes([0.9, 0.8, 0.7], [1, 1, 0])["sparsification_error"] == approx(0)
