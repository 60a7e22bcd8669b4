"""The top logit's part in familiarity, and the test of a batch's low tail."""

import numpy as np
import pytest
from scipy import stats

from omada_jax.decision import Decision, drift, familiarity, fitting
from omada_jax.decision.request import Request
from omada_jax.evaluation import Predictions


@pytest.mark.parametrize(("low", "drawn", "rank", "earlier"), [(9, 200, 20, 1000), (3, 3, 1, 10)])
def test_the_tail_is_beta_binomial(low, drawn, rank, earlier):
    expected = stats.betabinom.sf(low - 1, drawn, rank, earlier + 1 - rank)
    assert drift._chance_of_at_least(low, drawn, rank, earlier) == pytest.approx(expected)


def test_a_few_strangers_get_a_warning_and_ordinary_batches_seldom_do(draw):
    rng, (logits, labels, _) = np.random.default_rng(0), draw(1000, classes=5)
    request = Request(tuple("abcde"), 0.2, calibrators=("none",))
    warned = {0: [], 30: []}
    for scores in rng.random((20, 1000)):
        decision = fitting.fit(Predictions(logits).log_pooled(), labels, request, scores, scores)
        decision = Decision.from_json(decision.to_json())
        for strangers in [*warned] * 20:
            answers, own = rng.integers(5, size=200), rng.random(200)
            # They lie only in the lowest fifth, and are all taken for one class.
            answers[:strangers], own[:strangers] = 0, own[:strangers] / 5
            warned[strangers].append(decision.shift([], own, likeliest=answers) is not None)
    assert np.mean(warned[0]) < 0.05 and np.mean(warned[30]) > 0.8


def test_a_low_top_logit_lowers_familiarity_and_a_high_one_cannot_hide_a_far_image():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((300, 16)) + 3
    reference, scores = familiarity.fit(features, [16])
    logits = (np.eye(2)[np.arange(300) % 2] * [4, 12] + rng.standard_normal((300, 2)))[None]
    arrays = reference.with_top_logit(scores, logits).to_arrays()
    reference = familiarity.Reference.from_arrays(arrays)
    least = familiarity.familiar_from(reference.corrected(scores, logits))

    near = np.repeat(rng.standard_normal((1, 16)) + 3, 3, axis=0)
    usual, other, weak = reference.score(near, np.array([[[4, 0], [0, 12], [0, 1.0]]]))
    assert weak < least < usual == pytest.approx(other, abs=0.01)
    assert reference.score(-near[:1], np.array([[[0, 1e4]]]))[0] < least
