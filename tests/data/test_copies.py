"""Near copies, and splits that keep them together."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from omada_jax import data
from omada_jax.data.assembly import assemble
from omada_jax.data.quality import neighbours, similarity
from omada_jax.data.sources.readers import read
from omada_jax.data.splits import by_position
from omada_jax.settings import DataSettings


def scenes(count, side=40, seed=0):
    coarse = np.random.default_rng(seed).integers(256, size=(count, 10, 10, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(each).resize((side, side), Image.BICUBIC) for each in coarse])


def altered(image):
    picture = Image.fromarray(image)
    picture.crop((2, 1, 39, 38)).resize((70, 70)).save(buffer := io.BytesIO(), "JPEG", quality=80)
    return np.asarray(Image.open(buffer).resize(picture.size))


@pytest.mark.parametrize("cell", [512, 16])
def test_altered_copies_are_paired_and_nothing_else(cell, monkeypatch):
    monkeypatch.setattr(neighbours, "_CELL", cell)
    originals = scenes(200)
    images = np.concatenate([originals, [altered(image) for image in originals[:40]]])
    pairs = np.sort(similarity.near_pairs(images, np.arange(240), probes=3))
    assert (pairs[:, 1] - pairs[:, 0] == 200).all() and len(pairs) >= (40 if cell == 512 else 36)


def test_turned_and_mirrored_copies_are_paired_but_not_by_the_released_search():
    originals = scenes(70)
    turned = [Image.fromarray(image).transpose(n % 7) for n, image in enumerate(originals[:21])]
    images = np.concatenate([originals, [altered(np.asarray(each)) for each in turned]])
    pairs = similarity.near_pairs(images, np.arange(91))
    assert pairs.tolist() == [[n, n + 70] for n in range(21)]
    assert not len(similarity.near_pairs(images, np.arange(91), crops_only=True))


@pytest.mark.parametrize("size", [(80, 60), (60, 90), (112, 63)])
def test_a_stretched_photo_is_a_copy_of_its_cropped_self(size):
    photos = [Image.fromarray(image).resize(size) for image in scenes(60)]
    cropped = [ImageOps.fit(photo, (48, 48)) for photo in photos]
    images = np.stack([*cropped, *(photo.resize((48, 48)) for photo in photos[:20])])
    assert similarity.near_pairs(images, np.arange(80)).tolist() == [[n, n + 60] for n in range(20)]


def test_one_pattern_under_different_noise_is_not_a_set_of_copies():
    noise = np.random.default_rng(0).normal(0, 4, (100, 40, 40, 3))
    images = (scenes(2).repeat(50, axis=0) + noise).clip(0, 255).astype(np.uint8)
    assert not len(similarity.near_pairs(images, np.arange(100)))


def test_copies_stay_in_one_split_unless_a_stored_run_was_split_otherwise(tmp_path):
    originals = scenes(45)
    images = np.concatenate([originals, [altered(image) for image in originals]])
    np.savez(tmp_path / "set.npz", images=images, labels=np.arange(90) % 3)
    config = DataSettings(source=str(tmp_path / "set.npz"))

    def sources(dataset):
        splits = (dataset.train, dataset.validation, dataset.test)
        return [{int(name[6:-1]) % 45 for name in split.origins} for split in splits]

    dataset = data.load(config)
    assert sum(map(len, sources(dataset))) == 45 and not dataset.warnings
    former = assemble(read(config), config, as_before=True).dataset
    assert sum(map(len, sources(former))) > 45 and "near copies" in former.warnings[0]
    again = data.load(config, stored=[former.train.fingerprint()])
    assert again.test.fingerprint() == former.test.fingerprint()


@pytest.mark.parametrize("seed", range(30))
def test_whole_groups_are_held_out_and_every_class_keeps_a_row(seed):
    rng = np.random.default_rng(seed)
    rows, classes = rng.integers(60, 400), rng.integers(2, 6)
    groups = rng.integers(rng.integers(15, rows), size=rows)
    labels = rng.integers(classes, size=rows) if seed % 2 else groups % classes
    held = by_position.hold_out_groups(labels, groups, rows // 5, rng, np.zeros(rows, bool))
    assert not set(groups[held]) & set(groups[~held])
    assert set(labels[~held]) == set(labels) and 0.12 < held.mean() <= 1 / 3
