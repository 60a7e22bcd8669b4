"""The verdict says the right thing about models whose faults are known by construction."""

import numpy as np
import pytest

from omada_jax.evaluation import Predictions, summarise
from omada_jax.reports import ReportInputs
from omada_jax.reports.verdict.model_findings import verdict

GENERATOR = {
    "latent_accuracy": 0.9,
    "reconstruction_error": 0.1,
    "mean_image_error": 0.4,
    "class_kept": 0.9,
    "latent_rms": 0.9,
    "problems": [],
}
SAMPLES = {"size": 500, "ambiguous": 0.4, "latent_rms": 1.2, "reached_target": 1.0}


def groups(*specs):
    """Two-class predictions from (confidence, rows, rows that are right)."""
    probs = [[c, 1 - c] for c, rows, _ in specs for _ in range(rows)]
    labels = [int(row >= right) for _, rows, right in specs for row in range(rows)]
    return Predictions.from_probs(probs, labels)


def finding(topic, test, validation=None, ood=None, **extra):
    metrics = summarise(test, validation, ood, bootstrap=0) | extra
    findings = verdict(ReportInputs("", metrics, test, validation, ood))
    return next(each for each in findings if each.topic.startswith(topic))


@pytest.mark.parametrize(
    ("specs", "answer"),
    [
        ([(0.9, 1000, 700)], "Overconfident by 20.0 points"),
        ([(0.7, 1000, 800)], "Underconfident by 10.0 points"),
        ([(0.9, 1000, 895)], "Calibrated, to within noise"),
        ([(0.9, 10, 8)], "No miscalibration beyond noise"),
        ([(1.0, 50, 50)], "Calibrated, to within noise"),
        ([(0.6, 500, 400), (0.95, 500, 375)], "in some ranges"),
    ],
)
def test_confidence(specs, answer):
    assert answer in finding("Confidence", groups(*specs)).answer


def test_near_perfect_accuracy_is_not_rounded_to_perfect():
    assert "99.97%" in finding("Accuracy", groups((0.9, 3000, 2999))).answer


@pytest.mark.parametrize(
    ("test_right", "validation_right", "answer"),
    [
        (350, 350, "It helps"),
        (450, 300, "It makes things worse"),
        (444, 440, "No clear gain"),
        (450, 500, "Left at 1"),
    ],
)
def test_temperature(test_right, validation_right, answer):
    test, validation = groups((0.9, 500, test_right)), groups((0.9, 500, validation_right))
    assert finding("Temperature", test, validation).answer == answer


def test_threshold_is_chosen_on_validation_and_judged_on_test():
    # Calibrated, so the temperature is 1, and only the surer group is under 5% errors.
    validation = groups((0.984375, 128, 126), (0.75, 100, 75))
    test = groups((0.984375, 100, 80), (0.75, 300, 300))
    result = finding("Threshold", test, validation)
    assert result.answer.endswith("at least 0.98; the promise was broken")
    assert "answers 25.0%" in result.detail and "20.0% of those" in result.detail
    assert result.tone == "bad"


def test_threshold_without_validation_says_that_nothing_tests_it():
    result = finding("Threshold", groups((0.9, 300, 300)))
    assert result.answer == "Answer every time; the promise was not tested"


def test_too_few_rows_make_no_threshold():
    result = finding("Threshold", groups((0.9, 20, 20)))
    assert result.answer == "Too few labels to promise it" and "about 5" in result.detail


def test_a_class_that_fails_is_named():
    labels = np.repeat([0, 1, 2], [200, 200, 12])
    test = Predictions(3 * np.eye(3)[np.minimum(labels, 1)], labels)
    inputs = ReportInputs("", summarise(test, bootstrap=0), test, class_names=["a", "b", "rare"])
    (result,) = (each for each in verdict(inputs) if each.topic == "Classes")
    assert result.answer == "Fails on 'rare'" and "0 of 12" in result.detail
    with pytest.raises(StopIteration):
        finding("Classes", Predictions(np.eye(2)[[0] * 31 + [1] * 29], [0] * 30 + [1] * 30))


def test_a_few_lucky_rows_make_no_threshold():
    result = finding("Threshold", groups((0.99, 3, 3), (0.9, 100, 50)))
    assert result.answer == "No threshold gets there"


@pytest.mark.parametrize(("confidence", "tone"), [(0.6, "good"), (0.9, "bad")])
def test_out_of_distribution(confidence, tone):
    ood = groups((confidence, 20, 0))
    assert finding("Unfamiliar", groups((0.9, 20, 18)), ood=ood).tone == tone


@pytest.mark.parametrize(
    ("change", "answer"),
    [
        ({}, "Good enough to trust"),
        ({"latent_accuracy": 0.6}, "Usable, but a weak source of labels"),
        ({"problems": ["It collapsed."]}, "Not good enough to trust"),
    ],
)
def test_generator(change, answer):
    result = finding("Generator", groups((0.9, 20, 18)), generator=GENERATOR | change)
    assert result.answer == answer


@pytest.mark.parametrize(
    ("change", "answer"),
    [
        ({}, "40% are ambiguous, and they stay near the prior"),
        ({"ambiguous": 0.03}, "Few are ambiguous"),
        ({"label_agreement": 0.9, "really_ambiguous": 0.03}, "Few are ambiguous"),
        ({"label_agreement": 0.6, "really_ambiguous": 0.3}, "Many labels do not fit their images"),
        ({"latent_rms": np.float32(5)}, "They lie far from the prior"),
        ({"saturated": 0.25, "saturated_in_real": 0.06}, "Their pixels are saturated"),
        ({"problems": ["No path arrives."]}, "Not good enough to train on"),
    ],
)
def test_omada_samples(change, answer):
    assert finding("OMADA", groups((0.9, 20, 18)), omada_set=SAMPLES | change).answer == answer


def test_the_agreement_is_read_beside_the_judges_own_accuracy():
    def answer(accuracy):
        judged = {"label_agreement": 0.4, "judge_accuracy": accuracy}
        judged |= {"saturated": 0.1, "saturated_in_real": 0.1}
        return finding("OMADA", groups((0.9, 20, 18)), omada_set=SAMPLES | judged).answer

    assert "do not fit" in answer(0.9) and "do not fit" not in answer(0.45)
