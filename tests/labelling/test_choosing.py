"""Which photos are chosen, what is learnt from unlabelled ones, and when a person may stop."""

import numpy as np
import pytest
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from omada_jax.classifier import kernel, propagation
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.decision import bounds
from omada_jax.labelling.adviser import Adviser
from omada_jax.labelling.choosing import Head, Points, choose
from omada_jax.labelling.label_file import Entry
from omada_jax.labelling.outlook import outlook_of
from omada_jax.labelling.photos import photo_named


def clusters(sizes, spread=0.3, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    values = np.eye(12)[labels] + spread * rng.standard_normal((len(labels), 12))
    units = (values / np.linalg.norm(values, axis=1, keepdims=True)).astype(np.float32)
    return Points({str(row): row for row in range(len(labels))}, [units]), labels


def test_each_pick_lowers_a_gaussian_process_s_doubt_most():
    points, _ = clusters([8, 8, 8])
    (x,), known, everyone = points.groups, [0, 9], np.arange(24)
    probabilities = np.random.default_rng(1).dirichlet(np.ones(3), 24)
    doubt = 1 - np.diff(np.sort(probabilities))[:, -1]
    doubt[known] = 0

    def left_after(rows):
        # On unit vectors, this kernel is exp(cosine − 1).
        process = GaussianProcessRegressor(RBF(1.0), alpha=0.1, optimizer=None)
        return process.fit(x[rows], np.zeros(len(rows))).predict(x, return_std=True)[1] ** 2 @ doubt

    picks = choose(points, np.array(known), everyone, 3, probabilities, np.ones(1, np.float32))
    for pick in picks:
        assert pick == min(np.setdiff1d(everyone, known), key=lambda row: left_after([*known, row]))
        known.append(pick)


def test_the_first_photos_come_from_every_cluster():
    points, labels = clusters([60, 60, 30, 30, 15, 15], spread=0.1)
    picks = choose(points, np.zeros(0, int), np.arange(len(labels)), 6)
    assert sorted(labels[picks]) == list(range(6))


@pytest.mark.slow
def test_random_photos_are_a_fair_sample_and_get_no_suggestion():
    points, labels = clusters([100, 100, 100], spread=0.45)
    photos = sorted(photo_named(name, name) for name in points.row_of)
    entries, drawn = {}, []
    for _ in range(12):
        waiting = [photo for photo in photos if photo.path not in entries]
        for each in Adviser(points, entries.values()).batch(waiting, 9, bool):
            path, is_random = each.photo.path, each.origin == LabelOrigin.RANDOM
            assert bool(each.suggested) == (not is_random and len(waiting) < len(photos))
            entries[path] = Entry(path, f"class {labels[int(path)]}", each.origin)
            drawn += [each.photo] * is_random
    # What was chosen has had no bearing on which photos were drawn.
    assert drawn == [photo for photo in photos if photo.is_reserved][: 108 // 5]


def test_one_label_for_each_class_is_enough_for_suggestions():
    points, labels = clusters([20] * 6, spread=0.1)
    head = Head.on(points, np.arange(0, 120, 20), np.arange(6))
    assert (head.probabilities(points).argmax(axis=1) == labels).all()


def test_a_small_folder_is_labelled_to_its_end():
    points, labels = clusters([6, 6])
    photos, entries = sorted(photo_named(name, name) for name in points.row_of), {}
    for expected in (5, 5, 2, 0):
        waiting = [photo for photo in photos if photo.path not in entries]
        batch = Adviser(points, entries.values()).batch(waiting, 5, bool)
        entries |= {
            s.photo.path: Entry(s.photo.path, str(labels[int(s.photo.path)])) for s in batch
        }
        assert len(batch) == expected
    assert len(entries) == 12


def test_the_labels_still_needed_are_enough_when_none_is_wrong():
    def outlook(random):
        confidence = np.linspace(0.5, 1, random)
        return outlook_of(confidence, np.ones(random, bool), None, 0.05, 0.1, 300, 3)

    early = outlook(30)
    assert not early.is_ready and stats.binom.cdf(0, 27, early.rate) <= 0.025
    assert outlook(30 + early.likely_more // 2).is_ready
    assert not outlook(30 + early.fewest_more // 3).is_ready


@pytest.mark.slow
def test_stopping_at_the_first_ready_batch_keeps_the_promise():
    """The chance of an error is known here: it falls from 20% to 0 as the confidence rises."""
    rng, broken, stops = np.random.default_rng(0), 0, 0
    for _ in range(40):
        confidence = rng.random(400)
        correct = rng.random(400) > 0.2 * (1 - confidence) ** 2
        for n in range(80, 400, 20):
            if outlook_of(confidence[:n], correct[:n], None, 0.05, 0.1, 2 * n, 3).is_ready:
                least = bounds.error_threshold(confidence[:n], correct[:n], 0.05, 0.07)
                broken, stops = broken + (0.2 / 3 * (1 - least) ** 2 > 0.05), stops + 1
                break
    assert stops >= 20 and broken <= 4


@pytest.mark.parametrize("row", [0, 7])
def test_no_guess_carries_a_label_into_its_own_held_out_score(row):
    points, labels = clusters([30, 30, 30])
    order = np.random.default_rng(0).permutation(90)
    units, shares = [points.groups[0][order]], np.eye(3, dtype=np.float32)[labels[order[:24]]]
    other, groups = shares.copy(), np.arange(24) // 2
    other[groups == groups[row]] = np.roll(shares[row], 1)
    one, two = (propagation.spread(units, np.full(1, 8), s, groups).unseen for s in (shares, other))
    np.testing.assert_allclose(one[row], two[row], atol=1e-4)
    assert np.abs(one - two).max() > 0.01


@pytest.mark.parametrize("seed", [0, 1])
def test_unlabelled_points_help_where_classes_are_clusters(seed):
    """In many dimensions, a few labels say little of where a cluster's centre is."""
    rng, labels = np.random.default_rng(seed), np.arange(900) % 4
    values = (4 * np.eye(200)[labels] + rng.standard_normal((900, 200))).astype(np.float32)
    values /= np.linalg.norm(values, axis=1, keepdims=True)

    def fitted(unlabelled):
        given = ([values[:32].__getitem__], labels[:32], np.arange(32), 4, 400)
        fit = kernel.fit(*given, unlabelled=unlabelled)
        own = np.exp(values[400:] @ fit.params["landmarks0"] - 1) @ fit.params["weights0"]
        return np.mean((own + fit.params["bias"]).argmax(axis=1) == labels[400:]), fit.choices

    (alone, _), (helped, choices) = fitted(()), fitted([values[32:400]])
    assert choices["unlabelled"] == 368 and helped > alone + 0.02
