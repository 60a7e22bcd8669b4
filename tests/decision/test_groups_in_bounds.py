"""Rows of one group count once."""

import json

import numpy as np
import pytest
from scipy import special, stats

from omada_jax.commands import main
from omada_jax.decision import bounds, fitting
from omada_jax.decision.judging import judge
from omada_jax.decision.request import make_request
from omada_jax.evaluation import Predictions
from omada_jax.evaluation.grouped_rows import effective_rows
from omada_jax.evaluation.outcomes import outcomes_of
from omada_jax.evaluation.resampling import bootstrap_intervals


def calibrated_rows(rng, rows):
    log_probs = special.log_softmax(rng.normal(size=(rows, 3)) * 5, axis=1)
    return log_probs, (log_probs + rng.gumbel(size=log_probs.shape)).argmax(axis=1)


def test_repeating_every_row_within_its_group_changes_no_promise():
    log_probs, labels = calibrated_rows(np.random.default_rng(0), 400)
    asked = {"max_miss": {"a": 0.1}, "coverage": 0.9, "costs": 1 - np.eye(3), "calibrator": "none"}
    request = make_request("abc", target_error=0.1, **asked)
    once = fitting.fit(log_probs, labels, request)
    rows = np.repeat(np.arange(400), 7)
    grouped = fitting.fit(log_probs[rows], labels[rows], request, groups=rows.astype(str))
    assert grouped.accept_from == once.accept_from and grouped.flag_from == once.flag_from
    assert grouped.set_from.tolist() == once.set_from.tolist()
    assert [p.rows for p in grouped.promises] == [p.rows for p in once.promises]
    assert grouped.promises[-1].bound == pytest.approx(once.promises[-1].bound)
    assert "2,800 held-out labels in 400 groups" in grouped.promises[0].text
    assert fitting.fit(log_probs[rows], labels[rows], request).accept_from < once.accept_from


def test_many_right_answers_about_few_objects_promise_nothing():
    labels = np.arange(600) % 2
    request = make_request("ab", target_error=0.05)
    log_probs = np.log(np.where(np.eye(2)[labels], 0.99, 0.01))
    (promise,) = fitting.fit(log_probs, labels, request, groups=np.arange(600) % 20).promises
    assert not promise.made and promise.rows == 20 and "groups in all" in promise.text


def test_errors_of_large_groups_are_not_hidden_by_many_small_ones():
    groups = np.r_[np.arange(500), np.repeat(np.arange(500, 510), 50)]
    correct = groups < 507  # 0.6% of the groups are wrong, and 15% of the rows.
    assert bounds.error_threshold(np.full(1000, 0.9), correct, 0.05, 0.1, groups) is None
    assert bounds.error_threshold(np.full(1000, 0.9), groups > 2, 0.05, 0.1, groups) == 0


def test_a_floor_for_groups_of_any_size_fails_no_more_often_than_its_risk():
    rng, broken = np.random.default_rng(1), np.zeros(2)
    for _ in range(200):
        groups = np.repeat(np.arange(60), rng.integers(1, 12, 60))
        values = 0.9 * rng.normal(size=60)[groups] + 0.19**0.5 * rng.normal(size=len(groups))
        floors = [bounds.floor_at_risk(values, 0.1, 0.1, given) for given in (groups, None)]
        broken += stats.norm.cdf(floors) > 0.1
    assert broken[0] <= 20 and broken[1] > 40


def test_effective_rows_lie_between_the_groups_and_the_rows():
    rng, groups = np.random.default_rng(2), np.repeat(np.arange(2000), 5)
    values = rng.normal(size=2000)[groups] + rng.normal(size=10_000)  # A correlation of a half.
    assert effective_rows(values, groups) == pytest.approx(10_000 / (1 + 4 * 0.5), rel=0.05)
    assert effective_rows(values, None) == 10_000


def test_one_unlucky_object_does_not_show_that_a_promise_is_broken():
    decision = fitting.threshold_alone(np.full(200, 0.9), np.ones(200, bool), 0.05)
    answers = decision.on_calibrated(np.full((300, 1), 0.9), None)
    groups = np.arange(300) // 30
    outcomes = [
        judge(decision, answers, (groups == 0).astype(int), given) for given in (None, groups)
    ]
    assert [o["promises"][0]["test"]["broken"] for o in outcomes] == [True, False]


def test_a_file_names_its_groups_in_a_column_or_an_array(tmp_path, capsys):
    rows = [
        f"{n % 2};{'pP'[n % 3 > 0]}{n % 20};{0.9 - n % 2 * 0.8};{0.1 + n % 2 * 0.8}"
        for n in range(200)
    ]
    (tmp_path / "a.csv").write_text("\n".join(["label;P id;p_0;p_1", *rows]))
    numbers = np.arange(200)
    np.savez(
        tmp_path / "a.npz", labels=numbers % 2, logits=np.eye(2)[numbers % 2], groups=numbers % 20
    )
    for given in ([f"{tmp_path}/a.csv", "--group-column=p_id"], [f"{tmp_path}/a.npz"]):
        assert main(["calibrate", *given, "--json"]) == 0
        promise = json.loads(capsys.readouterr().out)["promises"][0]
        assert (promise["made"], promise["rows"], promise["rows_in_groups"]) == (False, 20, 200)


def test_repeats_within_groups_do_not_narrow_an_interval_or_feign_a_shift():
    rng = np.random.default_rng(3)
    log_probs, labels = calibrated_rows(rng, 60)
    rows = np.repeat(np.arange(60), 30)
    repeated = Predictions(log_probs[rows], labels[rows])
    found = bootstrap_intervals(outcomes_of(repeated), 15, 20, 0, rows)
    right = int((log_probs.argmax(axis=1) == labels).sum())
    assert found["accuracy"] == pytest.approx(stats.binomtest(right, 60).proportion_ci(), abs=1e-6)
    assert found["nll"] == pytest.approx(
        bootstrap_intervals(outcomes_of(Predictions(log_probs, labels)), 15, 20, 0)["nll"]
    )
    decision = fitting.fit(*calibrated_rows(rng, 2000), make_request("abc", calibrator="none"))
    assert decision.answer(repeated).shift and not decision.answer(repeated.grouped(rows)).shift
