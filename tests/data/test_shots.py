"""Shots of one object: finding them, and keeping them in one split."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

from omada_jax import data
from omada_jax.data.quality import shots
from omada_jax.data.quality.checks import pixel_hashes

SIDE = 64


def texture(rng, side=SIDE):
    layers = [ndimage.gaussian_filter(rng.normal(size=(side, side)), width) for width in (1, 3)]
    return sum(layer / layer.std() for layer in layers)


def grey(values):
    return np.clip(values, 0, 255).astype(np.uint8)


def shot(scene, rng):
    """By Pillow: turned a little, cut at each edge, under any exposure, mirror and turn."""
    picture = Image.fromarray(scene).rotate(rng.uniform(-5, 5), Image.BICUBIC)
    left, top, right, bottom = rng.uniform(0, 0.08 * len(scene), 4)
    box = (left, top, len(scene) - right, len(scene) - bottom)
    picture = picture.resize((SIDE, SIDE), Image.BICUBIC, box).transpose(rng.integers(7))
    return np.asarray(ImageEnhance.Brightness(picture).enhance(rng.uniform(0.6, 1.4)))


def bursts(objects, each, seed=0):
    rng = np.random.default_rng(seed)
    scenes = [grey(110 + 20 * texture(rng)) for _ in range(objects)]
    images = np.stack([shot(scene, rng) for scene in scenes for _ in range(each)])
    return images[..., None], np.arange(objects).repeat(each)


def found(images, labels, tmp_path):
    return shots.find_shots([images], [pixel_hashes(images)], labels, tmp_path)


def test_bursts_are_found_whole_and_stay_in_one_split(tmp_path):
    images, objects = bursts(20, 3)
    dataset = data.from_arrays(images, objects % 2, find_shots=True, cache_dir=tmp_path)
    splits = [dataset.train, dataset.validation, dataset.test]
    true = [objects[[int(name[6:-1]) for name in split.origins]] for split in splits]
    assert adjusted_rand_score(np.concatenate(true), np.concatenate([s.shots for s in splits])) == 1
    assert sum(len(set(own)) for own in true) == 20 and not dataset.warnings


def test_an_object_in_two_given_splits_is_named(tmp_path):
    images, objects = bursts(12, 2)
    train, test = slice(0, 19), slice(19, None)
    given = (images[train], objects[train] % 2, images[test], objects[test] % 2)
    (warning,) = data.from_arrays(*given, find_shots=True, cache_dir=tmp_path).warnings
    assert "1 of the 5 test images" in warning and "test[0] ~ train[18]" in warning


def test_parts_of_one_make_are_not_one_object(tmp_path):
    rng = np.random.default_rng(0)
    make = 150 - 90 * (np.arange(SIDE)[:, None] % 16 < 2) * (np.arange(SIDE) % 10 < 7)
    images = np.stack([grey(make + 3 * texture(rng)) for _ in range(20)])[..., None]
    assert len(set(found(images, np.arange(20) % 2, tmp_path).numbers)) == 20


@pytest.mark.slow
def test_two_still_stretches_of_one_video_are_joined(tmp_path):
    poses, objects = bursts(6, 2)
    frames = poses.repeat(11, axis=0)
    frames = grey(frames + np.random.default_rng(0).normal(0, 2, frames.shape))
    numbers = found(frames, objects.repeat(11) % 2, tmp_path).numbers
    assert adjusted_rand_score(objects.repeat(11), numbers) == 1


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_few_blank_or_equal_images_do_no_harm(count, tmp_path):
    images = (40 * np.arange(count, dtype=np.uint8)).repeat(2 * 20 * 20).reshape(-1, 20, 20, 1)
    numbers = found(images, np.zeros(2 * count, int), tmp_path).numbers
    assert adjusted_rand_score(np.arange(count).repeat(2), numbers) == 1


def chain(rows, scores):
    return np.column_stack([rows[:-1], rows[1:], np.broadcast_to(scores, len(rows) - 1)])


def test_only_a_cluster_that_stands_apart_and_is_no_crowd_is_an_object():
    labels = np.concatenate([np.arange(200) % 2, np.full(10, 2)])
    video, backdrop, whole_class = np.arange(0, 60, 2), np.arange(100, 140), np.arange(200, 210)
    by_degrees = np.arange(150, 190)
    pairs = [
        chain(video, 0.8),
        chain(backdrop, 0.7),
        chain(backdrop[:3], 0.95),
        chain(whole_class, 0.9),
        chain(by_degrees, np.linspace(0.6, 0.3, 39)),
    ]
    expected = np.arange(210)
    expected[video], expected[backdrop[:3]] = video[0], backdrop[0]
    numbers, crowded = shots.objects_among(np.concatenate(pairs), labels)
    assert adjusted_rand_score(expected, numbers) == 1 and crowded == [2]


def test_shots_join_given_groups_unless_they_would_chain_them(tmp_path):
    images, objects = bursts(12, 2)

    def together(groups):
        split = data.Split(images, objects % 2, groups=groups)
        numbers = shots.in_splits([split], tmp_path)
        return shots.groups_of([data.Split(images, objects % 2, groups=groups, shots=numbers)])

    assert adjusted_rand_score(objects, together(np.arange(24))) == 1
    straddling = (np.arange(24) + 1) // 2
    assert adjusted_rand_score(straddling, together(straddling)) == 1


def test_a_second_search_is_read_from_the_cache_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(shots.cache, "WORTH_KEEPING", 0)
    images, objects = bursts(6, 2)
    found(images, objects % 2, tmp_path)
    monkeypatch.setattr(shots, "scored_pairs", None)
    order = np.random.default_rng(0).permutation(12)
    numbers = found(images[order], objects[order] % 2, tmp_path).numbers
    assert adjusted_rand_score(objects[order], numbers) == 1
