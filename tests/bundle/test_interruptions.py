"""Edits to our tables, and commands that are killed, lose nothing."""

import csv
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from etils import epath
from PIL import Image

import omada_jax
from omada_jax.bundle import folder, labelling
from omada_jax.commands import main
from omada_jax.decision import familiarity
from omada_jax.storage import bundles, outputs

RELEASED = Path(__file__).parents[1] / "released/0.3.0"
DECIDE = ["decide", "decision.json", "scores.npz", "--out=out.csv"]
PREDICT = ["predict", "bundle", "photos/red", "--decide", "--out=out.csv"]
OUT = Path("out.csv")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    for name in ("bundle", "photos"):
        shutil.copytree(RELEASED / name, tmp_path / name)
    for name in ("decision.json", "scores.npz"):
        shutil.copy(RELEASED / name, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def reads(monkeypatch):
    """Lists the files that are read, four to a batch. A file named in `stop_at` interrupts."""

    class Reads(list):
        stop_at = None

    def counted(path, preprocessing):
        if path == found.stop_at:
            found.stop_at = None
            raise KeyboardInterrupt
        found.append(path)
        return read_image(path, preprocessing)

    found, read_image = Reads(), labelling.read_image
    monkeypatch.setattr(labelling, "read_image", counted)
    monkeypatch.setattr(labelling, "_FILES_AT_ONCE", 4)
    return found


def edited(column, value):
    rows = list(csv.reader(io.StringIO(OUT.read_text())))
    if column is None:
        del rows[3]
    else:
        place = rows[0].index(column)
        next(row for row in rows[1:] if row[place] != value)[place] = value
    return "".join(",".join(row) + "\n" for row in rows).encode()


CELLS = [("action", "review"), ("set", "x"), ("label", "")]


@pytest.mark.parametrize("edit", [*CELLS, ("row", "7"), ("confidence", "1"), (None, None)])
def test_any_edit_is_kept_unless_forced(edit):
    assert main(DECIDE) == main(DECIDE) == 0
    written = OUT.read_bytes()
    OUT.write_bytes(mine := edited(*edit))
    assert main(DECIDE) == 1 and OUT.read_bytes() == mine
    assert main([*DECIDE, "--force"]) == main(DECIDE) == 0 and OUT.read_bytes() == written


@pytest.mark.parametrize("edit", CELLS)
def test_a_released_table_is_replaced_only_if_its_rows_follow_from_the_decision(edit):
    shutil.copy(RELEASED / "score_answers.csv", OUT)
    OUT.write_bytes(edited(*edit))
    assert main(DECIDE) == 1
    shutil.copy(RELEASED / "score_answers.csv", OUT)
    assert main(DECIDE) == 0


def test_another_commands_output_is_not_replaced():
    calibrate = ["calibrate", "scores.npz", "--calibrator=none"]
    assert main(DECIDE) == main([*calibrate, "--out=d.json"]) == 0
    assert main([*DECIDE, "--out=d.json"]) == main([*calibrate, "--out=out.csv"]) == 1


@pytest.mark.slow
def test_predict_refuses_an_edit_before_it_reads_an_image(reads):
    shutil.copy(RELEASED / "bundle_answers.csv", OUT)
    assert main(PREDICT) == 0
    OUT.write_bytes(mine := edited("action", "checked"))
    reads.clear()
    assert main(PREDICT) == 1 and OUT.read_bytes() == mine and not reads


def test_an_edit_during_a_long_prediction_is_kept(monkeypatch, reads):
    assert main(PREDICT) == 0
    counted, written = labelling.read_image, OUT.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(labelling, "read_image", lambda *a: OUT.write_text("mine") and counted(*a))
        assert main(PREDICT) == 1 and OUT.read_text() == "mine"
    reads.clear()
    assert main([*PREDICT, "--force"]) == 0 and OUT.read_bytes() == written and not reads


def test_an_edited_table_of_a_run_is_moved_aside():
    for content in (b"first", b"second"):
        outputs.write_table(OUT, content)
    OUT.write_text("mine")
    outputs.write_table(OUT, b"third")
    assert {path.name: path.read_text() for path in Path().glob("*.csv")} == {
        "out.csv": "third",
        "edited-1-out.csv": "mine",
    }


@pytest.mark.parametrize("change", ["nothing", "torn", "photo", "model", "flags", "fewer"])
@pytest.mark.slow
def test_an_interrupted_prediction_reuses_only_rows_that_still_hold(change, reads, capsys):
    paths, command = sorted(Path("photos/red").iterdir()), list(PREDICT)
    paths[1].write_text("no image")
    reads.stop_at = paths[9]
    assert main(command) == 130 and not OUT.exists()

    first_read = {"nothing": 8, "torn": 4, "photo": 4, "fewer": len(paths)}.get(change, 0)
    if change == "torn":
        partial = Path(".out.csv.in-progress/out.csv")
        partial.write_bytes(partial.read_bytes()[:-5])
    elif change == "photo":
        before = paths[5].stat()
        Image.new("RGB", (9, 9)).save(paths[5])
        os.utime(paths[5], ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change == "model":
        with np.load("bundle/weights.npz") as stored:
            np.savez("bundle/weights.npz", **{name: 1.1 * a for name, a in dict(stored).items()})
        manifest = Path("bundle/bundle.json")
        old, new = (bundles.checksum(f / "bundle/weights.npz") for f in (RELEASED, Path()))
        manifest.write_text(manifest.read_text().replace(old, new))
    elif change == "flags":
        command.remove("--decide")
    elif change == "fewer":
        command[2:3] = map(str, paths[:4])
    reads.clear()
    capsys.readouterr()
    assert main(command) == 1 and sorted(reads) == paths[first_read:]
    resumed = capsys.readouterr().err.splitlines()
    assert not Path(".out.csv.in-progress").exists()

    assert main(command[:-1]) == 1
    unbroken = capsys.readouterr()
    assert OUT.read_text() == unbroken.out and set(unbroken.err.splitlines()) <= set(resumed)


def test_a_kill_at_any_step_of_the_swap_leaves_the_old_bundle_or_the_new(monkeypatch, tmp_path):
    def export(out):
        with folder.staging(out, dict(omada_jax.load_bundle(RELEASED / "bundle").manifest)) as new:
            for name in (bundles.WEIGHTS, bundles.CARD, bundles.OMADA_SET):
                (new / name).write_text("new")

    def copied_first(step):
        def copying(*arguments, **options):
            states.append(shutil.copytree("bundle", tmp_path / f"killed-{len(states)}"))
            return step(*arguments, **options)

        return copying

    def contents(path):
        return {file.name: file.read_bytes() for file in Path(path).iterdir() if file.is_file()}

    states = []
    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, copied_first(getattr(os, name)))
        export(epath.Path(tmp_path / "bundle"))
    assert any(not (state / bundles.MANIFEST).exists() for state in states)
    for state in map(epath.Path, states):
        folder.check_target(state)
        assert contents(state) in (contents(RELEASED / "bundle"), contents("bundle"))
        export(state)
        assert sorted(os.listdir(state)) == sorted(os.listdir("bundle"))


@pytest.mark.parametrize("groups", [[], [8, 8]])
def test_images_that_are_added_twice_do_not_find_themselves(groups):
    own, new = np.random.default_rng(0).standard_normal((2, 203, 16), np.float32)
    once, scores = familiarity.fit(own, groups)[0].extended(new)
    twice, again = once.extended(new)
    np.testing.assert_array_equal(twice.points, once.points)
    np.testing.assert_array_equal(again, scores)


@pytest.mark.slow
def test_calibrating_a_bundle_in_place_finishes_after_a_break(monkeypatch):
    def interrupted(source, target):
        if Path(target) == Path("bundle/model.onnx").absolute():
            raise KeyboardInterrupt
        replace(source, target)

    replace, command = os.replace, ["calibrate", "bundle", "--data=photos", "--out=bundle"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", interrupted)
        assert main(command) == 130
    meant = Path("bundle/decision.json").read_text()
    assert main(PREDICT) == 1
    assert main(command) == main(PREDICT) == 0
    assert Path("bundle/decision.json").read_text() == meant
