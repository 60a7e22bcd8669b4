"""What a run expects, promises and calls familiar is about objects that it has not seen."""

import functools

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

import omada_jax
from omada_jax import commands
from omada_jax.classifier import suspected_shots
from omada_jax.decision import familiarity
from omada_jax.runs.objects import Objects
from omada_jax.runs.plan import make_plan
from tests.data.test_shots import bursts
from tests.support import photo_config


def views(objects, each, spread, seed=0):
    """Features of objects in two overlapping classes, each seen `each` times."""
    rng = np.random.default_rng(seed)
    of_row = np.arange(objects).repeat(each)
    centres = rng.normal(size=(objects, 60))
    centres[:, 0] += 2 * (np.arange(objects) % 2) - 1
    features = centres[of_row] + spread * rng.normal(size=(len(of_row), 60))
    return features.astype(np.float32), of_row % 2, of_row


def test_repeated_objects_are_suspected_unless_they_are_held_together_already():
    features, labels, objects = views(60, 5, 0.3)
    suspicion = suspected_shots.examine(features.__getitem__, labels, np.arange(300))
    assert suspicion.is_raised and suspicion.with_neighbours > 0.97
    # The best that any model can do for a new object is Φ(1) = 84%.
    assert suspicion.without_neighbours < 0.88
    assert all(len(set(suspicion.groups[objects == each])) == 1 for each in range(60))
    assert not suspected_shots.examine(features.__getitem__, labels, objects).is_raised


@pytest.mark.parametrize("landmarks", [2048, 100])
def test_distinct_objects_are_not_suspected(landmarks, monkeypatch):
    monkeypatch.setattr(suspected_shots, "_LANDMARKS", landmarks)
    for seed in range(3):
        features, labels, objects = views(200, 1, 0, seed)
        suspicion = suspected_shots.examine(features.__getitem__, labels, objects)
        assert not suspicion.is_raised and suspicion.with_neighbours > 0.65


def test_familiarity_is_the_distance_from_other_objects():
    features, _, objects = views(300, 4, 0.3)
    reference, scores = familiarity.fit(features, [60], parts=1, objects=objects)
    distances = 2 * cdist(features, features, "cosine") + 9 * (objects[:, None] == objects)
    np.testing.assert_allclose(scores, 1 / (1 + distances.min(axis=1)), atol=1e-3)

    new = reference.score(views(300, 4, 0.3, seed=1)[0])
    assert np.mean(new < familiarity.familiar_from(scores, objects)) < 0.03
    assert (
        np.mean(new < familiarity.familiar_from(familiarity.fit(features, [60], parts=1)[1])) > 0.9
    )


def write_bursts(folder, objects, seed=0):
    """The labels say nothing of a new object, so only its other shots can give one away."""
    for row, (image, number) in enumerate(zip(*bursts(objects, 4, seed), strict=True)):
        (own := folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(own / f"{number}_{row}.png")
    return folder


@pytest.mark.slow
def test_a_run_and_a_calibration_count_objects(tmp_path, capsys):
    source = write_bursts(tmp_path / "photos", 30)
    config = photo_config(source=source, data__image_size=56)
    run = omada_jax.train(config, tmp_path / "run")
    held_out, test = run.metrics["held_out"], run.predictions()
    assert run.metrics["shots"] == {"images": 120, "objects": 30, "largest": 4}
    assert held_out["groups"] == 30 - len(set(test.groups)) and test.rows % 4 == 0

    assert (
        commands.main(["check", str(source), f"--config.model.backbone={config.model.backbone}"])
        == 0
    )
    assert "Shots: " in capsys.readouterr().out

    later = write_bursts(tmp_path / "later", 12, seed=1)
    flags = ["calibrate", str(run.workdir), "--data", str(later), "--out", str(tmp_path / "b")]
    assert commands.main(flags) == 0
    assert "48 held-out labels in 12 groups" in " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
def test_suspected_shots_reach_the_head_and_the_promise_unless_groups_are_given(tmp_path):
    """The pixels are all unlike, and the features are replaced by those of repeated objects."""
    features, labels, _ = views(40, 5, 0.3)
    rng, folder = np.random.default_rng(0), tmp_path / "photos"
    for row, label in enumerate(labels):
        (folder / "ab"[label]).mkdir(parents=True, exist_ok=True)
        noise = rng.integers(256, size=(20, 20), dtype=np.uint8)
        Image.fromarray(noise).save(folder / "ab"[label] / f"{row // 5}_{row}.png")

    def planned(**keys):
        plan = make_plan(photo_config(source=folder, **keys), tmp_path / "run")
        own, size = plan.features, sum(plan.features.sizes)
        names = [name for split in own.splits for name in split.names]
        own._all = features[[int(name[:-4].split("_")[1]) for name in names]] @ mixing(size)
        own.standard = {"mean": np.zeros(size, np.float32), "scale": np.ones(size, np.float32)}
        return plan, np.array([name.split("_")[0] for name in names])

    mixing = functools.cache(lambda size: rng.normal(size=(60, size)).astype(np.float32))
    plan, true = planned()
    objects, groups = Objects.of(plan), plan.features.labelled.groups
    assert "data.group_pattern" in objects.warning() and objects.metrics()["shots"]["suspected"]
    cautious = objects.cautious(plan.dataset)
    for numbers in (groups, np.concatenate([cautious.train.shots, cautious.validation.shots])):
        pairs = set(zip(true, numbers, strict=False))
        assert len(pairs) <= 42 and len(set(numbers)) > 10
    for keys in ({"data__group_pattern": "{group}_*"}, {"data__find_shots": False}):
        assert Objects.of(planned(**keys)[0]).warning() is None
