"""A run's decision, from training through the bundle to ONNX Runtime alone."""

import csv
import dataclasses
import html
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import omada_jax
from omada_jax import UserError
from omada_jax.commands import main
from omada_jax.data import Split
from tests.support import photo_config, tiny_config, write_photos

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def by_the_docs(bundle, images):
    (example,) = re.findall(
        r"```python\n(import json.*?)```", (ROOT / "docs/how_it_works.md").read_text(), re.S
    )
    names = {"images": np.asarray(images)}
    exec(example.replace("bundle/", f"{bundle}/"), names)
    return names


def assert_decides_alike(run, bundle, images):
    expected = run.classifier().decide(images)
    found, documented = omada_jax.load_bundle(bundle).decide(images), by_the_docs(bundle, images)
    assert list(found.actions) == list(documented["actions"]) == list(expected.actions)
    np.testing.assert_array_equal(documented["labels"], expected.labels)
    np.testing.assert_array_equal(documented["sets"], expected.sets)
    np.testing.assert_allclose(documented["familiarity"], expected.familiarity, atol=1e-3)
    return expected


def test_copies_and_a_shifted_test_set_are_named_everywhere(tmp_path, capsys):
    digits = omada_jax.load_data("digits")
    train, test = digits.train, digits.test
    images = np.concatenate([train.images[:100], 255 - test.images[:100]])
    labels = np.concatenate([train.labels[:100], test.labels[:100]])
    np.savez(
        tmp_path / "d.npz", x_train=train.images, y_train=train.labels, x_test=images, y_test=labels
    )
    flags = [f"--config.data.source={tmp_path}/d.npz", f"--workdir={tmp_path}/run"]
    flags += ["--config.train.epochs=2", "--config.decision.target_error=0.2"]
    assert main(["train", "--config=digits:base", "--config.evaluation.bootstrap=0", *flags]) == 0
    run = omada_jax.open_run(tmp_path / "run")
    metrics, right = run.metrics, run.predictions().pooled().argmax(axis=1) == labels
    assert metrics["test_without_copies"].keys() == metrics["test"].keys()
    assert metrics["test_without_copies"]["accuracy"] == right[100:].mean() < right.mean() - 0.1
    assert [any(word in w for w in metrics["warnings"]) for word in ("shift", "shares")] == [
        True
    ] * 2

    omada_jax.export(run, tmp_path / "bundle")
    places = [
        capsys.readouterr().out,
        html.unescape((run.workdir / "report.html").read_text()),
        (tmp_path / "bundle/MODEL_CARD.md").read_text(),
    ]
    assert {"Copies", "The test set"} <= {finding["topic"] for finding in metrics["verdict"]}
    for finding in metrics["verdict"]:
        for text in (" ".join(place.split()) for place in places):
            assert finding["answer"] in text and finding["detail"] in text

    noise = np.random.default_rng(0).integers(256, size=(50, 8, 8, 1), dtype=np.uint8)
    batch = np.concatenate([test.images, noise, noise[:1] * 0])
    answers = assert_decides_alike(run, tmp_path / "bundle", batch)
    assert answers.unfamiliar[len(test) :].all() and answers.unfamiliar[: len(test)].mean() <= 0.03
    assert answers.accepted.mean() > 0.3


def test_new_costs_evaluate_a_run_again_and_a_wrong_class_stops_it_first(tmp_path):
    config = tiny_config("base", decision__max_miss="eleven=0.1")
    with pytest.raises(UserError, match="Unknown class 'eleven'"):
        omada_jax.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    config, bounds = tiny_config("base", decision__costs=tmp_path / "costs.npy"), []
    for price in (1, 3):
        np.save(tmp_path / "costs.npy", price * (1 - np.eye(10)))
        (promise,) = omada_jax.train(config, tmp_path / "run").metrics["decision"]["promises"]
        bounds.append(promise["bound"])
    assert bounds[1] == pytest.approx(3 * bounds[0])


def test_photos_are_decided_and_calibrated_anew(tmp_path, capsys):
    photos, others = (
        write_photos(tmp_path / "photos", 30),
        write_photos(tmp_path / "new", 25, seed=5),
    )
    config = photo_config(source=photos, decision__target_error=0.2, decision__max_miss="red=0.3")
    run = omada_jax.train(config, tmp_path / "run")
    assert not any("shift" in warning for warning in run.metrics["warnings"])
    omada_jax.export(run, tmp_path / "bundle")
    assert_decides_alike(run, tmp_path / "bundle", run.dataset().test.images)

    Image.new("RGB", (40, 40), "black").save(tmp_path / "blank.png")
    assert (
        main(["predict", f"{tmp_path}/bundle", f"{tmp_path}/blank.png", str(others), "--decide"])
        == 0
    )
    header, blank, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header[:7] == [
        "file",
        "label",
        "confidence",
        "action",
        "set",
        "familiarity",
        "prob_blue",
    ]
    assert blank[3] == "unfamiliar" and np.mean([row[3] == "accept" for row in rows]) > 0.7

    trained = run.dataset().train.names[0]
    shutil.copy(photos / trained, (others / trained).with_name("again.png"))
    shutil.rmtree(others / ("blue" if "blue" not in trained else "green"))
    assert (
        main(["calibrate", f"{tmp_path}/bundle", f"--data={others}", f"--out={tmp_path}/b2"]) == 0
    )
    assert "1 of 51 images are left out" in capsys.readouterr().err
    promises = omada_jax.load_decision(tmp_path / "b2").promises
    assert [(p.kind, p.bound, p.rows) for p in promises] == [("error", 0.2, 50), ("miss", 0.3, 25)]

    # The last digit makes ten groups in each class, and again.png is alone.
    flags = [r"--group-pattern=\d\.", "--groups-by-class", "--class-error=0.3", f"--data={others}"]
    assert main(["calibrate", f"{tmp_path}/bundle", *flags, f"--out={tmp_path}/b3"]) == 0
    assert "gives no group to 1 of the 51" in capsys.readouterr().err
    promises = omada_jax.load_decision(tmp_path / "b3").promises
    assert sorted((p.made, p.rows) for p in promises) == [(False, 0), (True, 10), (True, 10)]
    images = run.dataset().test.images
    found = omada_jax.load_bundle(tmp_path / "b3").decide(images)
    assert list(by_the_docs(tmp_path / "b3", images)["actions"]) == list(found.actions)
    assert 0 < found.accepted.mean() < 0.9


def test_a_validation_set_of_training_images_promises_nothing(tmp_path):
    digits = omada_jax.load_data("digits", train_examples=96)
    copied = dataclasses.replace(digits, validation=Split(digits.train.images, digits.train.labels))
    decision = omada_jax.train(tiny_config("base"), tmp_path, copied).metrics["decision"]
    assert [(p["made"], p["rows"]) for p in decision["promises"]] == [(False, 0)] * 2


def test_a_run_from_the_first_release_decides_and_its_bundle_says_how_to(tmp_path, capsys):
    stored = ROOT / "tests/released/0.1.0"
    Image.new("L", (8, 8), 128).save(tmp_path / "blank.png")
    assert main(["predict", f"{stored}/finished", str(tmp_path), "--decide"]) == 0
    assert ",unfamiliar," in capsys.readouterr().out
    assert main(["predict", f"{stored}/bundle", str(tmp_path), "--decide"]) == 1
    assert "omada calibrate" in capsys.readouterr().err
