"""The desk of `omada label` behind its HTTP interface. No features are computed here."""

import errno
import io
import os
import shutil
import socket

import pytest
from fastapi.testclient import TestClient
from PIL import Image

from omada_jax import commands
from omada_jax.labelling.label_desk import LabelDesk
from omada_jax.labelling.page.app import make_labelling_app
from omada_jax.labelling.photos import Photos
from omada_jax.settings import Settings
from tests.labelling.conftest import rows_of


class Tab(TestClient):
    def __init__(self, folder, workdir):
        desk = LabelDesk(Photos(folder), workdir, Settings())
        super().__init__(make_labelling_app(desk), base_url="http://127.0.0.1:8765")
        self.table = workdir / "labels.csv"

    def view(self, page=0):
        return self.get("/api/view", params={"page": page}).json()["view"]

    def cards(self, page=0):
        return [card for group in self.view(page)["groups"] for card in group["cards"]]

    def edit(self, status=200, **edit):
        response = self.post("/api/edit", json=edit)
        assert response.status_code == status, response.text
        return response.json()

    def labels(self):
        return {os.path.basename(row["file"]): row["label"] for row in rows_of(self.table)}


@pytest.fixture
def tab(unsorted, tmp_path):
    return Tab(unsorted, tmp_path)


def test_answers_skips_and_classes_outlast_the_server(tab, unsorted, tmp_path):
    first, second, third, *_ = tab.cards()
    tab.edit(
        add=["unused", "=1+1"], answers={first["id"]: "=1+1", second["id"]: "", third["id"]: "B"}
    )
    (row, _) = rows_of(tab.table)
    assert (row["label"], row["origin"]) == ("'=1+1", "random")
    assert (tmp_path / row["file"]).samefile(unsorted / first["name"])

    again = Tab(unsorted, tmp_path)
    assert again.view() == tab.view() and "skipped 1 of the 3 random" in again.view()["notices"][0]
    assert again.view()["classes"] == [["unused", 0], ["=1+1", 1], ["B", 1]]
    for _ in range(2):  # The second request is that of a tab which lags behind.
        assert again.post("/api/next?after=1").json()["view"]["batch"] == 2
    assert second["id"] not in [card["id"] for card in again.cards()]
    assert [card["answer"] for card in again.cards(page=1)] == ["B", "=1+1", ""]


@pytest.mark.parametrize("new_name", ["kitten", "DOG"])
def test_renaming_and_merging_reach_a_stale_tab_and_can_be_undone(tab, new_name):
    cat, dog, late, *_ = tab.cards()
    tab.edit(answers={cat["id"]: "cat", dog["id"]: "dog"})
    before, undo = tab.labels(), tab.edit(rename=["cat", new_name])["undo"]
    undo_late = tab.edit(answers={late["id"]: "cat"})["undo"]
    assert tab.labels()[cat["name"]] == tab.labels()[late["name"]] == new_name.lower()
    for edit in (undo_late, undo):
        tab.edit(**edit)
    assert tab.labels() == before and sorted(tab.view()["classes"]) == [["cat", 1], ["dog", 1]]


def test_what_a_spreadsheet_saved_meanwhile_is_kept(tab):
    first, second, *_ = tab.cards()
    tab.edit(answers={first["id"]: "cat"})
    (row,) = rows_of(tab.table)
    tab.table.write_text(f"File;Label;Origin;Note\r\n{row['file']};lynx;random;ears\r\n")
    tab.edit(answers={second["id"]: "dog"})
    assert [(r["label"], r["Note"]) for r in rows_of(tab.table)] == [("lynx", "ears"), ("dog", "")]


def test_a_full_disk_is_named_and_loses_nothing(tab, monkeypatch):
    first, second, *_ = tab.cards()
    tab.edit(answers={first["id"]: "cat"})

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "No space left" in tab.edit(507, answers={second["id"]: "dog"})["detail"]
    assert tab.labels() == {first["name"]: "cat"} and tab.cards()[1]["answer"] is None
    tab.edit(answers={second["id"]: "dog"})
    assert len(tab.labels()) == 2


def test_bad_edits_and_early_training_are_refused(tab):
    for edit in ({"add": [" "]}, {"add": ["a\nb"]}, {"add": ["x" * 101]}, {"answers": {"0": "a"}}):
        tab.edit(422, **edit)
    assert "two classes" in tab.post("/api/train").json()["detail"] and not tab.view()["classes"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "photos.example:8765"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"X-Desk": "another folder's"}, 409),
    ],
)
def test_other_sites_are_refused(tab, headers, status):
    photo = tab.cards()[0]["id"]
    assert tab.get(f"/photos/{photo}", headers=headers).status_code == status
    refused = tab.post("/api/edit", json={"answers": {photo: "cat"}}, headers=headers)
    assert refused.status_code == status and not tab.labels()


def test_only_the_folder_s_images_are_served_and_damaged_ones_are_named(unsorted, tmp_path):
    (folder := tmp_path / "few").mkdir()
    shutil.copy(unsorted / "red-0.png", folder)
    (folder / "broken.jpg").write_bytes(b"\xff\xd8\xff and no more")
    (folder / "notes.txt").write_text("private")
    tab = Tab(folder, tmp_path / "work")
    (card,) = tab.cards()
    picture = Image.open(io.BytesIO(tab.get(f"/photos/{card['id']}").content))
    assert picture.size == Image.open(folder / "red-0.png").size
    assert "broken.jpg" in tab.view()["notices"][0]
    for path in ("/photos/notes.txt", "/photos/..%2Fwork%2Flabels.csv", "/labels.csv", "/report"):
        assert tab.get(path).status_code == 404


def test_an_empty_folder_and_a_port_in_use_are_named(tmp_path, unsorted, capsys):
    flags = ["--workdir", str(tmp_path / "work"), "--no-browser", "--port"]
    assert commands.main(["label", str(tmp_path), *flags, "0"]) == 1
    assert "holds no images" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert commands.main(["label", str(unsorted), *flags, str(taken.getsockname()[1])]) == 1
    assert "Give another --port" in capsys.readouterr().err and not (tmp_path / "work").exists()
