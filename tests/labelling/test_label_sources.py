"""Tables with origins or empty labels, our own tables of answers, and several sources at once."""

import os
from pathlib import Path

import numpy as np
import pytest

from omada_jax import data
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.sources import readers
from omada_jax.errors import UserError
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.settings import DataSettings
from tests.labelling.conftest import truth
from tests.support import write_photos

RANDOM, CHOSEN, SUGGESTED = LabelOrigin


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, unsorted):
    monkeypatch.chdir(tmp_path)
    os.symlink(unsorted, "p")


def read(text=None, source="t.csv"):
    if text:
        Path("t.csv").write_text(text, "utf-8")
    found = readers.read(DataSettings(source=source))
    part = found.parts["train"]
    origins = [RANDOM] * len(part.labels) if part.label_origins is None else part.label_origins
    rows = zip(part.images, part.labels, origins, strict=True)
    return found, {Path(path).stem: (found.class_names[n], origin) for path, n, origin in rows}


def test_rows_of_suggest_can_be_appended_as_they_are():
    source, rows = read(
        "file,label,origin\np/red-0.png,NA,Random\n"
        "file,label,suggested,origin\np/red-1.png,'=b,random,chosen\np/red-2.png,,NA,chosen\n"
        "p/red-3.png,NA,,random\np/red-4.png,NA,\n"
    )
    expected = {"red-0": ("NA", RANDOM), "red-1": ("=b", CHOSEN), "red-3": ("NA", RANDOM)}
    assert rows == expected | {"red-4": ("NA", RANDOM)}
    assert [Path(path).name for path in source.unlabelled] == ["red-2.png"] and not source.problems


def test_another_column_called_origin_is_left_alone_and_a_slip_is_named():
    text = "file,label,origin\np/red-0.png,a,Spain\np/red-1.png,b,{}\n"
    assert read(text.format("Peru"))[0].parts["train"].label_origins is None
    with pytest.raises(UserError, match=r"origin \(Line 2 .*'spain'"):
        read(text.format("chosen"))


def test_origins_and_suggestions_are_never_taken_for_labels():
    rows = "".join(f"p/red-{n}.png,red,chosen\n" for n in range(4))
    with pytest.raises(UserError, match="no column that is known to hold the labels"):
        read(f"file,suggested,origin\n{rows}")


def test_an_empty_label_is_an_unlabelled_photo_and_is_named():
    source, rows = read("path,label\np/red-0.png,a\np/red-1.png,\np/red-2.png,b\n")
    assert list(rows) == ["red-0", "red-2"] and len(source.unlabelled) == 1
    assert "Line 3" in source.problems[0].message


ANSWERS = (
    "file,label,confidence,action,set,truth,prob_red,prob_no\n"
    "p/red-0.png,red,0.9,accept,red,{},0.9,0.1\np/red-1.png,red,0.6,review,red|no,{},0.6,0.4\n"
    "p/red-2.png,red,0.9,check,red,{},0.9,0.1\n"
)


@pytest.mark.parametrize(
    ("truths", "expected"),
    [
        (("", "", ""), {f"red-{n}": ("red", SUGGESTED) for n in range(3)}),
        (("", "No", "right"), {"red-1": ("no", CHOSEN), "red-2": ("red", CHOSEN)}),
        (("", "oak", "wrong"), {"red-1": ("oak", CHOSEN)}),
        (("ok", "RED", "red"), {f"red-{n}": ("red", RANDOM) for n in range(3)}),
    ],
)
def test_the_table_of_predict_is_read_back(truths, expected):
    Path("out").mkdir()
    Path("out/answers.csv").write_text(ANSWERS.format(*truths))
    source, rows = read(source="out/answers.csv")
    assert rows == expected and not source.unlabelled


def test_several_sources_are_joined_by_class_name():
    write_photos(Path("a,b"), each=2)
    text = "file,label,origin\np/red-7.png,red,chosen\np/red-8.png,amber,chosen\n"
    source, rows = read(text + '"a,b/red/0.png",blue,chosen\n', "a,b,t.csv, p,unlabelled:a,b")
    assert source.class_names == ("amber", "blue", "green", "red")
    assert len(source.parts["train"].labels) == 8 and len(source.unlabelled) == 148
    assert rows["red-8"] == ("amber", CHOSEN)
    assert [problem.items for problem in source.problems] == [["red/0.png: 'red' became 'blue'"]]


@pytest.mark.parametrize(
    ("source", "message"),
    [("p", "omada label p"), ("p,unlabelled:p", "no class folders"), ("p,gone", "'gone', which")],
)
def test_sources_without_labels_name_the_remedy(source, message):
    with pytest.raises(UserError, match=message):
        read(source=source)


def test_chosen_labels_only_train(unsorted):
    names = sorted(os.listdir(unsorted))
    rows = (
        f"p/{name},{truth(name)},{'chosen' if n % 3 else 'random'}\n"
        for n, name in enumerate(names)
    )
    Path("t.csv").write_text("file,label,origin\n" + "".join(rows))
    dataset = data.load({"source": "t.csv", "image_size": 16})
    assert len(dataset.test) == 5 and np.count_nonzero(dataset.train.label_origins) == 100
    splits = [dataset.train, dataset.validation]
    labels = np.concatenate([split.labels for split in splits])
    is_chosen = np.concatenate([split.label_origins for split in splits])
    # The model is wrong on every chosen image, and on no other.
    held_out = HeldOut.of(np.eye(3)[(labels + is_chosen) % 3], splits)
    for used in (held_out.calibration_set, held_out.every_row):
        assert used.rows == 45 and (used.answers == used.labels).all()
