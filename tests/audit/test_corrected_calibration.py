"""Corrected images stay in the calibration set, under the labels that they had."""

import numpy as np
import pytest
from PIL import Image

from omada_jax import data
from omada_jax.data.quality.copies import Copies
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.runs.corrected_images import as_labelled


def predict(images):
    """A model that reads the true class from the first pixel."""
    return 5.0 * np.eye(3)[np.asarray(images)[:, 0, 0, 0]][None]


@pytest.fixture
def held_out(tmp_path):
    """Of 30 images of each class, a/0 to a/5 show a b. Each two images are one object."""
    rng = np.random.default_rng(0)
    for label, name in enumerate("abc"):
        for number in range(30):
            pixels = rng.integers(256, size=(4, 4), dtype=np.uint8)
            pixels[0, 0] = 1 if label == 0 and number < 6 else label
            for split in ("train", "test")[: 1 + (number == 29)]:
                (folder := tmp_path / "set" / split / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / f"{name}{number // 2}_{number}.png")
                pixels[1] += 1

    def held_out(rows, key="corrections", cross_fitted=True, **keys):
        (tmp_path / "fix.csv").write_text("\n".join(["file;action;suggested;score", *rows]))
        keys |= {"source": tmp_path / "set", key: tmp_path / "fix.csv"}
        dataset = data.load(keys | {"cache_dir": tmp_path / "cache"})
        splits = [dataset.train, dataset.validation][not cross_fitted :]
        logits = predict(np.concatenate([split.images for split in splits]))
        found = HeldOut.calibrating(logits, dataset, Copies.of(dataset))
        return as_labelled(found, dataset, predict, str(tmp_path / "cache"))

    return held_out


def rows(action, numbers=range(6), suggested="B", score="0,97"):
    return [f"train/a/a{n // 2}_{n}.png;{action};{suggested};{score}" for n in numbers]


@pytest.mark.parametrize(
    ("action", "key", "counted_as"),
    [
        ("relabel", "corrections", "relabelled"),
        ("exclude", "corrections", "excluded"),
        ("relabel", "exclude", "excluded"),
    ],
)
def test_correcting_every_mistake_hides_none_of_them(held_out, action, key, counted_as):
    found = held_out(rows(action), key)
    summary, used = found.summary(), found.calibration_set
    assert (len(set(used.groups)), (used.answers != used.labels).sum()) == (96, 12)
    assert (summary["n"], summary[counted_as]) == (90, 6)
    assert 84 / 96 < summary["accuracy"] < 84 / 90


def test_an_image_that_was_excluded_for_no_label_is_gone(held_out):
    summary = held_out(rows("exclude", suggested="")).summary()
    assert (summary["n"], summary["accuracy"]) == (84, 1)


def test_what_the_audit_got_wrong_stays_wrong_and_in_its_group(held_out):
    doubted = [*rows("exclude", [6, 8, 9], "c"), *rows("exclude", [10], "c", score="0.2")]
    found = held_out(doubted, group_pattern="{group}_*")
    assert found.excluded.answers.tolist() == [2, 2, 2, 0]
    assert len(set(found.calibration_set.groups)) == 45 + 2  # Three mistakes of half a group each.
    assert found.summary()["groups"] == 45


def test_only_a_validation_share_of_excluded_images_calibrates_a_trained_network(held_out):
    found = held_out(rows("exclude", range(20)), cross_fitted=False)
    assert found.excluded.rows == pytest.approx(20 * len(found.ids) / 70, abs=1)


def test_labels_of_a_class_that_corrections_emptied_support_no_promise(held_out):
    assert (
        held_out([*rows("relabel", range(30)), "test/a/a14_29.png;exclude;;"]).summary()["n"] == 60
    )
