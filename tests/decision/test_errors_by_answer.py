"""A promise about each answer, and a verdict that leads with it where one class dominates."""

import json

import numpy as np
import pytest
from sklearn.metrics import precision_score

import omada_jax
from omada_jax.commands import main
from omada_jax.decision import Decision
from omada_jax.decision.judging import judge
from omada_jax.decision.request import asked_of, make_request
from omada_jax.evaluation import Predictions, summarise
from omada_jax.reports import ReportInputs
from omada_jax.reports.verdict.model_findings import verdict

NAMES = ["sound", "crack", "dent"]


def inspection(rng, rows):
    """True probabilities, and labels drawn from them. The rare answers are the less sure."""
    probs = rng.dirichlet([1.2, 0.15, 0.1], rows)
    return probs, (probs.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1).clip(max=2)


@pytest.mark.slow
def test_each_answer_keeps_its_rate_where_one_rate_for_all_does_not():
    rng = np.random.default_rng(0)
    new, broken, answered = Predictions.from_probs(inspection(rng, 10_000)[0]), [], []
    for _ in range(20):
        probs, labels = inspection(rng, 4000)
        for asked in ({"class_error": {1: 0.22}}, {"target_error": 0.22}):
            found = omada_jax.calibrate(labels, probs=probs, calibrator="none", **asked).answer(new)
            cracks = found.confidence[found.accepted & (found.labels == 1)]
            broken.append((1 - cracks).sum() > 0.22 * len(cracks))
            answered.append(len(cracks) > 0)
    assert sum(broken[::2]) <= 2 and sum(answered[::2]) >= 12 and sum(broken[1::2]) >= 18


def test_it_is_stored_asked_again_and_judged():
    probs, labels = inspection(np.random.default_rng(1), 2000)
    rates = {"sound": 0.08, "dent": 0.001}
    decision = omada_jax.calibrate(labels, probs=probs, class_names=NAMES, class_error=rates)
    stored = Decision.from_json(text := decision.to_json())
    assert asked_of(stored)["class_error"] == rates and json.loads(text)["format_version"] == 2
    assert json.loads(omada_jax.calibrate(labels, probs=probs).to_json())["format_version"] == 1
    found = stored.apply(probs=probs)
    shares = [found.accepted[found.labels == n].mean() for n in range(3)]
    assert 0 < shares[0] < 1 and shares[1:] == [1, 0]
    entry = judge(stored, found, labels)
    taken = found.accepted
    precision = precision_score(labels[taken], found.labels[taken], labels=[0, 1], average=None)
    assert [own["error"] for own in entry["test"]["by_answer"][:2]] == pytest.approx(1 - precision)
    assert entry["promises"][0]["test"]["measured"] == pytest.approx(1 - precision[0])
    assert "Every such answer goes to review" in stored.warnings[0]
    with pytest.raises(omada_jax.UserError, match="damaged"):
        Decision.from_json(text.replace('"accept_class_from": [', '"accept_class_from": [0, '))


@pytest.mark.parametrize("given", ["0.1, Dent=.2", ["dent=0.2", "1e-1"], {0: 0.1, 1: 0.1, 2: 0.2}])
def test_a_bare_rate_is_for_the_classes_without_their_own(given):
    assert make_request(NAMES, class_error=given).class_error == {0: 0.1, 1: 0.1, 2: 0.2}


@pytest.mark.parametrize("given", ["5", "5%", "0,05", "bump=0.1", True])
def test_what_is_no_rate_is_refused(given):
    with pytest.raises(omada_jax.UserError):
        make_request(NAMES, class_error=given)


def test_the_flag(tmp_path, capsys):
    probs, labels = inspection(np.random.default_rng(2), 500)
    np.savez(tmp_path / "a.npz", probs=probs, labels=labels, class_names=NAMES)
    assert main(["calibrate", f"{tmp_path}/a.npz", "--class-error", "sound=0.1"]) == 0
    assert "10% of the accepted answers 'sound' are" in " ".join(capsys.readouterr().out.split())


def test_the_verdict_leads_with_the_answer_that_dominates():
    def findings(labels, answers):
        test = Predictions(3.0 * np.eye(3)[answers], labels)
        return verdict(ReportInputs("", summarise(test, bootstrap=0), test, class_names=NAMES))

    labels = np.repeat([0, 1, 2], [75, 15, 10])
    lead, accuracy, *_ = findings(labels, np.repeat([0, 1, 0], [75, 5, 20]))
    assert lead.answer == "The answer 'sound' is wrong 21.1% of the time" and lead.tone == "bad"
    assert "Of their 25 examples, 20 are" in lead.detail and "answered: 'dent'" in lead.detail
    assert accuracy.answer.endswith("little better than always answering 'sound'")
    assert findings(labels, labels)[1].answer == "Right 100.0% of the time"
    assert findings(np.arange(99) % 3, np.arange(99) % 3)[0].topic == "Accuracy"
