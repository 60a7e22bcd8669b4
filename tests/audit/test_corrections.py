"""Corrections find their files however those are spelt, and outlive a second audit."""

import csv
import io
import logging
import unicodedata

import numpy as np
import pytest
from PIL import Image

import omada_jax
from omada_jax.audit import Audit
from omada_jax.audit.pages import audit_csv
from omada_jax.commands import main
from omada_jax.data.config import resolve
from omada_jax.data.sources import readers
from tests.support import photo_config, write_photos


def accepting(table, file):
    """What a person does who agrees with the suggestion for one file."""
    assert f"{file},keep," in table
    return table.replace(f"{file},keep,", f"{file},relabel,", 1)


def labels_of(source, as_released=False, **settings):
    read = readers.read(resolve({"source": source, **settings}), as_released)
    part = read.parts["train"]
    labels = {name: read.class_names[n] for name, n in zip(part.names, part.labels, strict=True)}
    return labels, read


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*names, fixes):
        for name in ("ash/0.png", "elm/0.png", *names):
            (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (2, 2)).save(tmp_path / "set" / name)
        (tmp_path / "fix.csv").write_text(fixes, "utf-8")

    return write


@pytest.mark.parametrize(("stored", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_match_in_corrections_patterns_and_tables(write, tmp_path, stored, typed):
    name, spelt = (unicodedata.normalize(form, "ash/größé.png") for form in (stored, typed))
    write(name, fixes=f"file,label\n{spelt},elm\n")
    assert labels_of("set", corrections="fix.csv")[0][name] == "elm"
    assert labels_of("set", as_released=True, corrections="fix.csv")[0][name] == "ash"
    assert name not in labels_of("set", exclude=spelt[4:-4] + "*")[0]
    (tmp_path / "set/t.csv").write_text(f"file,label\nash/0.png,ash\n{spelt},elm\n", "utf-8")
    listed = labels_of("set/t.csv")[1].parts["train"].images
    assert (tmp_path / listed[1]).samefile(tmp_path / "set" / name)


def test_what_was_applied_is_counted_and_the_rest_is_named(write, caplog):
    rows = [r".\ASH\1.png,relabel,elm", "ash/1.png,relabel,ash", "ash/2.png,exclude,", "x,exclude,"]
    write("ash/1.png", "ash/2.png", fixes="\n".join(["file,action,suggested", *rows]))
    with caplog.at_level(logging.INFO, "omada_jax"):
        labels, source = labels_of("set", corrections="fix.csv")
    assert labels == {"ash/0.png": "ash", "ash/1.png": "elm", "elm/0.png": "elm"}
    assert "2 (1 relabelled, 1 left out)" in caplog.text
    assert {problem.kind: list(problem.items) for problem in source.problems} == {
        "no_match": ["x"],
        "disputed": ["ash/1.png: 'elm' and 'ash'"],
    }


@pytest.mark.parametrize(
    "fixes",
    [
        "File name,Class\nash/1.png,elm",
        "file,label,new_label\nash/0.png,ash,\nash/1.png,ash,elm",
    ],
)
def test_the_new_class_under_other_titles(write, fixes):
    write("ash/1.png", fixes=fixes)
    wanted = {"ash/0.png": "ash", "ash/1.png": "elm", "elm/0.png": "elm"}
    assert labels_of("set", corrections="fix.csv")[0] == wanted
    assert labels_of("set", as_released=True, corrections="fix.csv")[0].get("ash/1.png") != "elm"


def test_corrections_add_up_over_three_audits(write, tmp_path):
    write(*(f"ash/{n}.png" for n in range(1, 5)), fixes="file,action\nash/4.png,exclude")
    wanted, source = labels_of("set", corrections="fix.csv")
    for file in ("ash/1.png", "ash/2.png", "ash/3.png"):
        suspect = {"file": file, "split": "train", "suggested": "elm", "likely": True}
        audit = Audit([suspect], [], [], "", "", None, {}, source.corrections)
        (tmp_path / "fix.csv").write_text(accepting(audit_csv(audit), file))
        found, source = labels_of("set", corrections="fix.csv")
        assert found == (wanted := wanted | {file: "elm"})


def test_an_audit_changes_no_label_by_itself(write, tmp_path):
    rows = ["ash/1.png,relabel,elm", "ash/2.png,keep,elm"]
    write("ash/1.png", "ash/2.png", "ash/3.png", fixes="\n".join(["file,action,suggested", *rows]))
    before, source = labels_of("set", corrections="fix.csv")
    suspects = [
        {"file": f"ash/{n}.png", "split": "train", "suggested": name, "likely": True}
        for n, name in ((1, "ash"), (2, "elm"), (3, "elm"))
    ]
    audit = Audit(suspects, [], [], "", "", None, {}, source.corrections)
    (tmp_path / "next.csv").write_text(audit_csv(audit))
    assert labels_of("set", corrections="next.csv")[0] == before


@pytest.mark.slow
def test_corrections_carry_through_a_second_audit_and_can_be_undone(tmp_path):
    photos = write_photos(tmp_path / "photos")
    (photos / "red/0.png").rename(photos / "blue/stray.png")
    Image.fromarray(np.tri(40, dtype=bool)).save(photos / "red/0_mask.png")
    first = tmp_path / "first.csv"
    first.write_text("file,action,suggested\nblue/stray.png,relabel,red\ngreen/1.png,exclude,\n")
    config = photo_config(source=photos, data__corrections=first, data__exclude="*_mask.png")
    run = omada_jax.train(config, tmp_path / "run")
    assert main(["audit", str(run.workdir)]) == 0

    table = tmp_path / "run/audit.csv"
    wanted = labels_of(photos, corrections=first, exclude="*_mask.png")[0]
    assert labels_of(photos, corrections=table)[0] == wanted
    assert "blue/stray.png" in table.with_suffix(".html").read_text("utf-8").split('"earlier"')[1]
    rows = list(csv.DictReader(io.StringIO(text := table.read_text("utf-8-sig"))))
    assert {(r["file"], r["given"], r["suggested"]) for r in rows if r["finding"] == "earlier"} == {
        ("blue/stray.png", "blue", "red"),
        ("green/1.png", "green", ""),
        ("red/0_mask.png", "red", ""),
    }
    table.write_text(text.replace(",exclude,", ",keep,").replace(",relabel,", ",keep,"))
    assert labels_of(photos, corrections=table)[0] == labels_of(photos)[0]
