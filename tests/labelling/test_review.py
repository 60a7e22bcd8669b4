"""What `omada review` shows for each kind of table, and where its answers go."""

import io
import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from omada_jax import commands
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.sources import readers
from omada_jax.decision.spot_checks import read_spot_checks
from omada_jax.errors import UserError
from omada_jax.labelling.page.messages import PASSED, Edit
from omada_jax.labelling.review.desk import ReviewDesk
from omada_jax.labelling.review.table import ReviewedTable
from omada_jax.settings import DataSettings
from tests.labelling.conftest import ANSWERS, rows_of
from tests.support import write_photos


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, unsorted):
    monkeypatch.chdir(tmp_path)
    os.symlink(unsorted, "p")
    Path("answers.csv").write_text(ANSWERS)


def opened(name="answers.csv", data=""):
    desk = ReviewDesk(ReviewedTable(Path(name), data))
    return desk, {Path(c.name).stem: c for group in desk.view(0).groups for c in group.cards}


def answer(desk, cards, answers):
    return desk.edit(Edit(answers={cards[name].id: given for name, given in answers.items()}))


def labels_in(source, **keys):
    found = readers.read(DataSettings(source=source, **keys))
    part = found.parts["train"]
    return dict(zip(part.names, (found.class_names[n] for n in part.labels), strict=True)), part


def test_reviewed_answers_go_straight_into_monitor_and_train():
    desk, cards = opened()
    shown = {name: card.suggested for name, card in cards.items()}
    assert shown == {"red-2": "", "blue-0": "", "green-0": "", "red-1": "blue", "green-1": ""}
    answer(desk, cards, {"red-2": "red", "blue-0": "oak", "green-0": PASSED, "red-1": "Red"})

    assert Path("answers.csv").read_text() == ANSWERS
    both = [Path("answers.csv"), Path("answers.reviewed.csv")]
    assert [c.is_wrong for c in read_spot_checks(both, ["red", "blue"]).checks] == [
        False,
        True,
        True,
    ]
    labels, part = labels_in("answers.reviewed.csv")
    assert labels == {"p/red-1.png": "red", "p/red-2.png": "red", "p/blue-0.png": "oak"}
    assert set(part.label_origins) == {LabelOrigin.CHOSEN}


def test_a_review_resumes_on_a_table_that_has_grown_or_been_replaced():
    desk, cards = opened()
    answer(desk, cards, {"red-1": "red", "red-2": PASSED})
    desk.edit(answer(desk, cards, {"green-1": "oak"}))
    with open("answers.csv", "a") as file:
        file.write("p/red-9.png,red,0.5,review,red,,0.5,0.5\n")
    for name, total in (("answers.csv", 6), ("answers.reviewed.csv", 5)):
        answers = {stem: card.answer for stem, card in opened(name)[1].items()}
        assert len(answers) == total
        assert {k: v for k, v in answers.items() if v is not None} == {"red-1": "red", "red-2": ""}

    Path("answers.csv").write_text(ANSWERS.replace("red-1", "red-8"))
    assert opened()[1]["red-2"].answer == PASSED
    assert "red" in [row["truth"] for row in rows_of("edited-1-answers.reviewed.csv")]


AUDIT = (
    "file,action,given,suggested,score,finding\n{0},keep,red,green,0.9,label\n"
    "{1},keep,red,green,0.8,label\n{1},keep,red,,3,outlier\n{2},keep,red,,2,outlier\n"
    "{3},exclude,red,,,copy\n"
)


def test_a_reviewed_audit_is_a_table_of_corrections():
    write_photos(Path("sorted"), each=5)
    Path("audit.csv").write_text(AUDIT.format(*(f"red/{n}.png" for n in range(4))))
    with pytest.raises(UserError, match="--data"):
        opened("audit.csv")
    desk, cards = opened("audit.csv", "sorted")
    assert [(card.current, card.suggested) for card in cards.values()] == [
        *[("red", "green")] * 2,
        ("red", ""),
    ]
    with pytest.raises(UserError, match="Unknown class 'oak'"):
        answer(desk, cards, {"0": "oak"})
    answer(desk, cards, {"0": "blue", "1": "red", "2": PASSED})
    labels = labels_in("sorted", corrections="audit.reviewed.csv")[0]
    assert [labels.get(f"red/{n}.png") for n in range(5)] == ["blue", "red", None, None, "red"]
    assert opened("audit.csv", "sorted")[0].answers == desk.answers


def test_an_audit_of_arrays_has_its_pictures():
    images = np.arange(4, dtype=np.uint8)[:, None, None] * np.full((8, 8), 60, np.uint8)
    np.savez("set.npz", x_train=images, y_train=np.array(["red", "green"] * 2))
    Path("audit.csv").write_text(AUDIT.format(*(f"train[{n}]" for n in range(4))))
    desk, cards = opened("audit.csv", "set.npz")
    assert np.mean(Image.open(io.BytesIO(desk.picture(cards["train[2]"].id, 512)))) == 120


def test_a_group_of_strangers_becomes_a_class_that_trains_only():
    rows = [f"{Path.cwd()}/p/green-{n}.png,,{1 if n < 3 else ''},red,0.1\n" for n in range(4)]
    Path("odd.csv").write_text("file,label,cluster,taken_for,familiarity\n" + "".join(rows))
    desk, cards = opened("odd.csv")
    assert [(g.title, len(g.cards)) for g in desk.view(0).groups] == [
        ("Group 1", 3),
        ("In no group", 1),
    ]
    answer(desk, cards, {f"green-{n}": "green" for n in range(3)})
    labels, part = labels_in("odd.reviewed.csv")
    assert list(labels.values()) == ["green"] * 3 and set(part.label_origins) == {
        LabelOrigin.CHOSEN
    }


def test_answers_come_back_from_label_studio_and_from_a_colleague():
    assert commands.main(["review", "answers.csv", "--out", "tasks.json"]) == 0
    tasks = json.loads(Path("tasks.json").read_text())
    assert [each.get("value") for each in ElementTree.parse("tasks.xml").iter("Choice")] == [
        "blue",
        "red",
    ]
    (suggested,) = [task for task in tasks if "predictions" in task]
    assert suggested["data"]["image"] == "/data/local-files/?d=p/red-1.png"
    export = [{"data": t["data"], "annotations": t.get("predictions", [])} for t in tasks]
    Path("export.json").write_text(json.dumps(export))
    assert list(labels_in("export.json")[0].values()) == ["blue"]

    desk, cards = opened()
    answer(desk, cards, {"red-2": "red"})
    Path("mail").mkdir()
    returned = shutil.move("answers.reviewed.csv", "mail")
    assert (
        commands.main(["review", "answers.csv", "--answers=export.json", f"--answers={returned}"])
        == 0
    )
    assert labels_in("answers.reviewed.csv")[0] == {"p/red-1.png": "blue", "p/red-2.png": "red"}


def test_one_file_never_replaces_a_page_of_the_user_s(capsys):
    Path("mine.html").write_text("<p>Mine</p>")
    assert commands.main(["review", "answers.csv", "--out", "mine.html"]) == 1
    assert "--force" in capsys.readouterr().err
    for _ in range(2):
        assert commands.main(["review", "answers.csv", "--out", "page.html", "--limit", "2"]) == 0
    assert Path("page.html").read_text("utf-8").count("data:image/jpeg") == 2
