"""The closed forms against scikit-learn, which is fitted again without each row."""

import numpy as np
import pytest
from scipy import special
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from omada_jax.classifier import kernel
from omada_jax.networks.pretrained import KernelHead


def clusters(counts, spread=1.0, seed=0):
    labels = np.repeat(np.arange(len(counts)), counts)
    points = 2 * np.eye(12)[labels] + np.random.default_rng(seed).normal(
        0, spread, (len(labels), 12)
    )
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32), labels


def fit(points, labels, identities=None, landmarks=None, **options):
    identities = np.arange(len(labels)) if identities is None else identities
    landmarks = landmarks or len(labels)
    fitted = kernel.fit(
        [points.__getitem__], labels, identities, labels.max() + 1, landmarks, **options
    )
    head = KernelHead(labels.max() + 1, (12,), landmarks)
    return fitted, lambda z: np.asarray(head.apply({"params": fitted.params}, z))


def test_leave_one_out_equals_fitting_without_the_row():
    points, labels = clusters([10, 10, 10])
    targets = np.eye(3, dtype=np.float32)[labels]
    coefficients, left_out = kernel.exact(points, targets, 0.1)
    # On the unit sphere, exp(cos − 1) is this Gaussian kernel.
    peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5)
    np.testing.assert_allclose(coefficients, peer.fit(points, targets).dual_coef_, atol=1e-3)
    for row in range(30):
        peer.fit(np.delete(points, row, 0), np.delete(targets, row, 0))
        np.testing.assert_allclose(left_out[row], peer.predict(points[[row]])[0], atol=1e-4)


def test_with_landmarks_it_is_ridge_regression_on_their_span(monkeypatch):
    monkeypatch.setattr(kernel, "_ROWS_AT_ONCE", 16)
    points, labels = clusters([20, 20])
    targets, marks = np.eye(2, dtype=np.float32)[labels], points[::4]
    coefficients, left_out = kernel.with_landmarks(
        points.__getitem__, np.arange(40), marks, targets, 0.1
    )
    values, vectors = np.linalg.eigh(np.exp(marks @ marks.T - 1) + 1e-3 * np.eye(10))
    mapped = np.exp(points @ marks.T - 1) @ vectors / np.sqrt(values)
    peer = Ridge(0.1, fit_intercept=False)
    fitted = np.exp(points @ marks.T - 1) @ coefficients
    np.testing.assert_allclose(fitted, peer.fit(mapped, targets).predict(mapped), atol=1e-4)
    for row in range(40):
        peer.fit(np.delete(mapped, row, 0), np.delete(targets, row, 0))
        np.testing.assert_allclose(left_out[row], peer.predict(mapped[[row]])[0], atol=1e-4)


@pytest.mark.parametrize("landmarks", [None, 100])
@pytest.mark.slow
def test_held_out_predictions_are_as_good_as_those_of_new_rows(landmarks):
    fitted, predict = fit(*(known := clusters([300, 300, 300])), landmarks=landmarks)
    new, labels = clusters([1000, 1000, 1000], seed=1)

    def nll(logits, labels):
        return -special.log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()

    assert nll(predict(new), labels) < 0.45
    assert nll(fitted.held_out, known[1]) == pytest.approx(nll(predict(new), labels), abs=0.06)


def test_a_copy_does_not_give_its_label_away():
    points, _ = clusters([100])
    labels = np.random.default_rng(0).integers(2, size=100)
    twice = np.tile(np.arange(100), 2)
    fitted, _ = fit(points[twice], labels[twice], identities=twice)
    assert (fitted.held_out.argmax(axis=1) == labels[twice]).mean() < 0.65


@pytest.mark.slow
def test_probabilities_follow_the_classes_shares_unless_they_are_balanced():
    known, (new, labels) = clusters([570, 30], 1.5), clusters([950, 50], 1.5, seed=1)
    plain, balanced = (fit(*known, balanced=each)[1](new) for each in (False, True))
    assert special.softmax(plain, axis=1)[:, 1].mean() == pytest.approx(0.05, abs=0.015)
    plain_recall, recall = (
        logits[labels == 1].argmax(axis=1).mean() for logits in (plain, balanced)
    )
    assert plain_recall < 0.45 and recall > 0.65


@pytest.mark.parametrize("landmarks", [None, 10])
def test_leaving_a_group_out_equals_fitting_without_it(monkeypatch, landmarks):
    monkeypatch.setattr(kernel, "_ROWS_AT_ONCE", 7)
    points, labels = clusters([20, 20])
    targets = np.eye(2, dtype=np.float32)[labels]
    groups = np.random.default_rng(0).geometric(0.25, 40)
    if landmarks:
        marks, peer = points[::4], Ridge(0.1, fit_intercept=False)
        given = (points.__getitem__, np.arange(40), marks, targets, 0.1, groups)
        left_out = kernel.with_landmarks(*given)[1]
        values, vectors = np.linalg.eigh(np.exp(marks @ marks.T - 1) + 1e-3 * np.eye(10))
        points = np.exp(points @ marks.T - 1) @ vectors / np.sqrt(values)
    else:
        left_out = kernel.exact(points, targets, 0.1, groups)[1]
        peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5)
    for out in groups == np.unique(groups)[:, None]:
        peer.fit(points[~out], targets[~out])
        np.testing.assert_allclose(left_out[out], peer.predict(points[out]), atol=1e-4)


def test_groups_too_large_to_leave_out_go_into_folds(monkeypatch):
    monkeypatch.setattr(kernel, "_LARGEST_LEFT_OUT", 3)
    points, groups = clusters([60], spread=5)[0], np.arange(300) // 5
    labels = np.random.default_rng(0).integers(2, size=60)[groups]
    held_out = fit(points[groups], labels, together=groups)[0].held_out
    assert (held_out.argmax(axis=1) == labels).mean() < 0.7


def test_optional_scores_are_used_only_if_they_help():
    points, labels = clusters([50, 50], spread=3)
    noise = np.random.default_rng(1).normal(size=(100, 2))
    plain = fit(points, labels)[0]
    useless, useful = (
        fit(points, labels, other_scores=[scores], optional=1)[0]
        for scores in (noise, 0.2 * noise + np.eye(2)[labels])
    )
    assert useless.other_weights == [0]
    np.testing.assert_array_equal(useless.held_out, plain.held_out)
    assert (useful.held_out.argmax(axis=1) == labels).mean() > 0.95
