"""Adapting to a batch's mix of classes, on Gaussian classes whose true posterior is known."""

import dataclasses
import json

import numpy as np
import pytest
from abstention.label_shift import EMImbalanceAdapter
from scipy import special

import omada_jax
from omada_jax import UserError
from omada_jax.commands import main
from omada_jax.decision import Decision
from omada_jax.decision.class_shares import likeliest_shares
from omada_jax.decision.kept_rows import KeptRows

EVEN, SKEWED = np.full(4, 0.25), np.array([0.7, 0.2, 0.08, 0.02])
# The first two classes are the hard ones.
APART = np.array([1.8, 1.8, 4.0, 4.0])


def drawn(rows, shares, seed):
    """The logits are exact for even shares."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, rows, p=shares)
    return APART * (
        rng.standard_normal((rows, 4)) + APART * np.eye(4)[labels]
    ) - APART**2 / 2, labels


@pytest.fixture(scope="module")
def decision():
    logits, labels = drawn(3000, EVEN, 0)
    return omada_jax.calibrate(labels, logits=logits, target_error=0.05, max_miss={3: 0.05})


def test_the_shares_are_those_of_the_abstention_package():
    held_out, batch = (special.softmax(drawn(1000, s, 1)[0], axis=1) for s in (EVEN, SKEWED))
    peer = EMImbalanceAdapter(tolerance=1e-10, max_iterations=1000)(batch, held_out)
    prior = held_out.mean(axis=0)
    np.testing.assert_allclose(likeliest_shares(batch, prior), peer.multipliers * prior, atol=1e-5)


def test_adapting_gives_the_true_posterior_and_keeps_a_promise_that_would_break(decision):
    logits, labels = drawn(5000, SKEWED, 2)
    stored = Decision.from_json(decision.to_json())
    plain, adapted = stored.apply(logits=logits), stored.apply(logits=logits, adapt=True)
    assert plain.class_shares is None and adapted.adapted and adapted.shift is None
    low, high = adapted.class_share_intervals.T
    assert (low < SKEWED).all() and (high > SKEWED).all() and (high - low < 0.08).all()
    truth = special.softmax(logits + np.log(SKEWED), axis=1)
    assert np.abs(adapted.probabilities - truth).mean() < 0.005
    errors = [np.mean((own.labels != labels)[own.accepted]) for own in (adapted, plain)]
    assert errors[0] < 0.05 < errors[1] and adapted.accepted.mean() > 0.6
    assert np.mean(adapted.accepted[labels == 3] & (adapted.labels[labels == 3] != 3)) <= 0.05


def test_with_too_few_rows_the_decision_is_left_alone(decision, caplog):
    few, labels = drawn(120, EVEN, 3)
    scarce = omada_jax.calibrate(
        labels[::-1], logits=20 * np.eye(4)[labels[::-1]] + few, target_error=0.05
    )
    batch = 20 * np.eye(4)[np.zeros(500, int)]
    for own, logits, why in ((decision, few[:30], "30 rows"), (scarce, batch, "held-out rows")):
        found = own.apply(logits=logits, adapt=True)
        assert not found.adapted and "not adapted" in caplog.text and why in caplog.text
        np.testing.assert_array_equal(found.probabilities, own.apply(logits=logits).probabilities)
    assert found.class_shares[0] > 0.99


@pytest.mark.parametrize(("kept", "words"), [(None, "Fit it again"), ({"labels": "AA"}, "damaged")])
def test_missing_or_damaged_rows_are_named(decision, kept, words):
    with pytest.raises(UserError, match=words):
        dataclasses.replace(decision, kept_rows=kept).apply(logits=np.zeros((500, 4)), adapt=True)


def test_of_many_rows_all_of_a_rare_class_are_kept():
    labels = (np.arange(50_000) % 500 == 0).astype(int)
    kept = KeptRows(np.zeros((50_000, 2)), labels, np.arange(50_000)).sample()
    assert (
        np.bincount(kept.labels).tolist() == [9900, 100] and len(json.dumps(kept.to_dict())) < 2e5
    )


def test_the_command_reports_the_shares(decision, tmp_path, capsys):
    decision.save(tmp_path / "decision.json")
    np.savez(tmp_path / "new.npz", logits=drawn(1000, SKEWED, 4)[0])
    assert main(["decide", str(tmp_path), str(tmp_path / "new.npz"), "--adapt"]) == 0
    out, err = capsys.readouterr()
    assert "adapted to this mix" in err and out.startswith("row,label,confidence,action,set,prob_0")
