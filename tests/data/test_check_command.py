"""`omada check`."""

import json
import shutil

import pytest

from omada_jax.commands import main
from omada_jax.config.loading import load_config
from omada_jax.data.source import SPLITS
from omada_jax.runs.plan import make_plan
from tests.support import BACKBONE


def check(capsys, *arguments):
    status = main(["check", "--config=small", *map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_a_clean_set(tmp_path, write_images, capsys):
    write_images("train/a", "train/猫", count=10)
    write_images("test/a", "test/猫", count=3, shape=(9, 12))

    status, report = check(capsys, tmp_path, "--image-size", 16)

    assert status == 0 and report["problems"] == [] and report["classes"] == ["a", "猫"]
    counts = report["class_counts"]
    assert report["counts"] == {split: sum(own) for split, own in counts.items()}
    assert [sum(own) for own in zip(*counts.values(), strict=True)] == [13, 13]
    assert counts["test"] == [3, 3]
    assert [list(size.values()) for size in report["sizes"]] == [[8, 8, 3, 20], [9, 12, 1, 6]]
    assert report["made_splits"] == ["validation"] and report["preprocessing"]["height"] == 16
    assert main(["check", str(tmp_path), "--config=small"]) == 0
    text = capsys.readouterr().out
    assert "26 images, 2 classes" in text and "猫" in text and "No problems" in text


def test_every_problem_is_reported_at_once(tmp_path, write_images, capsys):
    write_images("train/a", "train/b", "val/a", "val/b", "test/a")
    shutil.copy(tmp_path / "train/a/000.png", tmp_path / "test/a/copy.png")
    for number in range(8):
        (tmp_path / f"train/b/empty{number}.png").touch()
    (tmp_path / "test/a/empty.png").touch()

    status, report = check(capsys, tmp_path)

    problems = {problem["kind"]: problem for problem in report["problems"]}
    assert status == 1 and problems.keys() == {"unreadable", "class_not_in_split", "duplicates"}
    assert len(problems["unreadable"]["items"]) == 9
    assert problems["duplicates"]["items"] == ["test/a/copy.png = train/a/000.png"]
    assert main(["check", str(tmp_path), "--config=small"]) == 1
    assert "and 4 more" in capsys.readouterr().out


def test_warnings_alone_pass(tmp_path, write_images, capsys):
    write_images("cat", "Dog")
    write_images("rare", count=1)
    status, report = check(capsys, tmp_path)
    assert status == 0 and {problem["kind"] for problem in report["problems"]} == {"small_class"}


def test_a_source_that_cannot_be_read(tmp_path, capsys):
    status, report = check(capsys, tmp_path / "nowhere")
    assert status == 1 and "does not exist" in report["problems"][0]["summary"]
    assert main(["check", str(tmp_path / "nowhere")]) == 1
    assert "does not exist" in capsys.readouterr().err


@pytest.mark.parametrize("resize", [None, "backbone", "stretch"])
@pytest.mark.slow
def test_it_reports_what_train_will_do_and_needs_no_weights(resize, tmp_path, write_images, capsys):
    write_images("set/a", "set/b", count=20, shape=(30, 40, 3))
    keys = {"data.source": str(tmp_path / "set")} | ({"data.resize": resize} if resize else {})
    config = load_config("photos", keys | {"model.backbone": BACKBONE})
    dataset = make_plan(config, tmp_path / "run").dataset
    bare = shutil.copytree(BACKBONE, tmp_path / "bare", ignore=shutil.ignore_patterns("model.*"))

    flags = [f"--config.model.backbone={bare}", *[f"--resize={resize}"] * bool(resize)]
    assert main(["check", str(tmp_path / "set"), "--json", *flags]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["preprocessing"] == dataset.preprocessing.to_dict() and not report["problems"]
    assert report["counts"] == {split: len(getattr(dataset, split)) for split in SPLITS}
    assert report["sizes"] == [{"height": 30, "width": 40, "channels": 3, "images": 40}]


def test_the_data_is_checked_even_without_the_backbone(tmp_path, write_images, capsys):
    write_images("a", "b")
    status, report = check(capsys, tmp_path, "--config=photos", "--config.model.backbone=.")
    assert status == 0 and [problem["kind"] for problem in report["problems"]] == ["backbone"]
