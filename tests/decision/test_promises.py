"""Promises against a population whose true probabilities are known, and against SciPy and MAPIE."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from omada_jax import UserError, calibrate
from omada_jax.decision import Decision, bounds, familiarity
from omada_jax.decision.drift import Usual
from omada_jax.decision.request import asked_of


@pytest.mark.slow
def test_each_promise_is_broken_no_more_often_than_its_risk(draw):
    logits, _, truth = draw(6000, seed=1000)
    rows, costs = np.arange(len(truth)), np.array([[0, 10, 10], [1, 0, 1], [1, 1, 0]])
    broken, answered = [], []
    for seed in range(150):
        held, labels, _ = draw(600, seed=seed)

        def decided(held=held, labels=labels, **promise):
            decision = calibrate(labels, logits=2 * held, calibrator="temperature", **promise)
            return decision.apply(logits=2 * logits), decision.promises[0].bound

        given, _ = decided(target_error=0.05)
        errors = (1 - truth[rows, given.labels])[given.accepted]
        answered.append(given.accepted.mean())
        missed = truth[decided(max_miss={0: 0.05})[0].labels != 0, 0].sum() / truth[:, 0].sum()
        covered = (truth * decided(coverage=0.9, strict_coverage=True)[0].sets).sum() / len(rows)
        given, bound = decided(costs=costs)
        paid = (truth @ costs)[rows, given.labels].mean()
        broken.append(
            [errors.sum() > 0.05 * len(errors), missed > 0.05, covered < 0.9, paid > bound]
        )
    assert np.mean(broken, axis=0).max() <= 0.1
    assert np.mean(answered) > 0.5


def test_the_binomial_chance_and_the_order_statistic_are_scipys():
    failures = np.arange(41)
    found = bounds.chance_of_at_most(failures, 40, 0.2)
    np.testing.assert_allclose(found, stats.binom.cdf(failures, 40, 0.2), atol=1e-12)
    rank = bounds.floor_at_risk(np.arange(1.0, 201), 0.05, 0.1)
    assert stats.beta.sf(0.05, rank, 201 - rank) <= 0.1 < stats.beta.sf(0.05, rank + 1, 200 - rank)


def test_sets_are_mapies_or_a_little_smaller():
    from mapie.classification import SplitConformalClassifier

    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=3000)
    x = 1.5 * np.eye(4)[labels] + rng.standard_normal((3000, 4))
    model = LogisticRegression().fit(x[:500], labels[:500])
    peer = SplitConformalClassifier(model, 0.9, "lac", prefit=True)
    expected = peer.conformalize(x[500:1500], labels[500:1500]).predict_set(x[1500:])[1][..., 0]
    probs = model.predict_proba(x)
    decision = calibrate(labels[500:1500], probs=probs[500:1500], coverage=0.9, calibrator="none")
    given = decision.apply(probs=probs[1500:])
    assert not (given.sets & ~expected).any() and (given.sets == expected).mean() > 0.995
    np.testing.assert_array_equal(given.accepted, given.sets.sum(axis=1) == 1)


def test_coverage_for_each_class_holds_for_a_rare_one(draw):
    logits, _, _ = draw(30_000, spread=1.5)
    logits[:, 2] -= 3
    labels = (logits + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(axis=1)
    covered = [
        calibrate(labels[:15_000], logits=logits[:15_000], coverage=0.9, per_class=per_class)
        .apply(logits=logits[15_000:])
        .sets[labels[15_000:] == 2, 2]
        .mean()
        for per_class in (False, True)
    ]
    assert covered[0] < 0.7 and covered[1] == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("scale", "bias", "kind"),
    [(1, 0, "none"), (3, 0, "temperature"), (3, [4, 0, -2], "bias"), ([4, 1, 0.5], 0, "vector")],
)
def test_the_simplest_calibrator_that_undoes_a_fault_is_chosen(draw, scale, bias, kind):
    _, labels, truth = draw(6000, spread=2)
    scores = np.log(truth) * scale + bias
    decision = calibrate(labels, logits=scores)
    assert decision.calibrator.kind == kind
    assert np.abs(decision.apply(logits=scores).probabilities - truth).mean() < 0.03


@pytest.mark.parametrize(
    "promise", [{"target_error": 0.01}, {"max_miss": {0: 0.01}}, {"coverage": 0.999}]
)
def test_too_few_labels_promise_nothing_and_the_number_named_is_enough(promise, caplog):
    def fitted(rows):
        logits = np.linspace([5, 0], [9, 0], rows)
        decision = calibrate(np.zeros(rows), logits=logits, **promise)
        return decision, decision.apply(logits=logits).accepted.mean()

    decision, accepted = fitted(40)
    assert accepted == 0 and "too few" in caplog.text
    assert fitted(decision.promises[0].rows_needed)[0].promises[0].made


def test_costs_give_the_closed_form_threshold_and_a_price_for_review():
    p = np.linspace(0.001, 0.999, 500)
    probs, labels = np.c_[1 - p, p], p > 0.5
    given = calibrate(labels, probs=probs, costs=[[0, 1], [9, 0]], calibrator="none").apply(
        probs=probs
    )
    np.testing.assert_array_equal(given.labels, p > 0.1)
    assert given.accepted.all()
    priced = {0: {1: 1, "review": 0.2}, 1: {0: 1, "review": 0.2}}
    given = calibrate(labels, probs=probs, costs=priced, calibrator="none").apply(probs=probs)
    np.testing.assert_array_equal(given.accepted, abs(p - 0.5) > 0.3)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.slow
def test_a_stored_decision_answers_as_the_fitted_one_and_asks_for_the_same(draw, seed):
    rng = np.random.default_rng(seed)
    classes, rows = rng.integers(2, 6), rng.choice([1, 7, 60, 400])
    _, labels, probs = draw(rows, classes, seed=seed)
    probs = np.eye(classes)[probs.argmax(axis=1)] if seed % 5 == 0 else probs
    names = ["é,=x", "b|", "review", "3", '"'][:classes]
    choices = {
        "target_error": 0.2,
        "coverage": 0.8,
        "per_class": True,
        "max_miss": {names[0]: 0.2, names[1]: 0.3},
        "costs": rng.random((classes, classes)) * (1 - np.eye(classes)),
    }
    asked = {key: value for key, value in choices.items() if rng.random() < 0.5}
    decision = calibrate(labels, probs=probs, class_names=names, **asked)
    stored = Decision.from_json(decision.to_json())
    again = calibrate(labels, probs=probs, class_names=names, **asked_of(stored))
    assert stored.to_json() == again.to_json() == decision.to_json()
    order, expected = rng.permutation(classes), decision.apply(probs=probs)
    found = stored.apply(probs=probs[:, order], class_names=[names[n] for n in order])
    for field in ("labels", "accepted", "sets"):
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))
    assert expected.shift is None


def test_a_batch_is_warned_of_only_if_it_has_moved():
    rng = np.random.default_rng(0)
    alarms = [Usual.of(rng.random(800)).movement(rng.random(200)) != 0 for _ in range(500)]
    assert np.mean(alarms) <= 0.02
    usual = Usual.of(rng.normal(size=800))
    assert [usual.movement(rng.normal(mean, size=200)) for mean in (-0.6, 0.6)] == [-1, 1]
    assert Usual.of(np.ones(800)).movement(np.ones(200) - 1e-7) == 0


@pytest.mark.parametrize("groups", [[], [8, 8]])
def test_familiarity_without_oneself_is_that_of_new_rows(groups):
    own, new, foreign = np.random.default_rng(0).standard_normal((3, 1000, 16), np.float32)
    reference, left_out = familiarity.fit(own + 4, groups)
    least = familiarity.familiar_from(left_out)
    assert stats.ks_2samp(left_out, reference.score(new + 4)).pvalue > 0.01
    assert 0 < (reference.score(new + 4) < least).mean() <= 0.03
    assert (reference.score(foreign) < least).all()
    wider, _ = reference.extended(foreign[:500])
    assert np.median(wider.score(foreign[500:])) > np.median(reference.score(foreign[500:]))


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"target_error": 5}, "between 0 and 1"),
        ({"target_error": 0}, "between 0 and 1"),
        ({"risk": float("nan")}, "risk is nan"),
        ({"coverage": "95%"}, "coverage is '95%'"),
        ({"max_miss": "cats=0.1"}, "Did you mean 'cat'"),
        ({"max_miss": "cat"}, "CLASS=RATE"),
        ({"max_miss": "cat=0.1, Cat=0.2"}, "two miss rates"),
        ({"costs": np.ones((3, 2))}, "shape is 3×2"),
        ({"costs": [[1, 0], [0, 1]]}, "not gains"),
        ({"calibrator": "platt"}, "Valid choices"),
    ],
)
def test_mistakes_are_explained(asked, message):
    with pytest.raises(UserError, match=message):
        calibrate(["cat", "dog"], probs=np.eye(2), class_names=["cat", "dog"], **asked)
