"""Each tutorial's commands, taken from its page and run in order on tiny models."""

import json
import re
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from omada_jax.commands import main, web
from tests.labelling.conftest import TINY, rows_of, truth, write_unsorted

pytestmark = pytest.mark.slow
TUTORIALS = Path(__file__).parents[2] / "docs" / "tutorials"
SHORT_DIGITS = {
    "data.train_examples": 96,
    "data.validation_examples": 50,
    "data.test_examples": 53,
    "model.width": 2,
    "train.epochs": 1,
    "train.batch_size": 16,
    "ensemble.size": 2,
    "generator.adversarial": False,  # The discriminators take longest to compile.
    "generator.steps": 2,
    "generator.batch_size": 16,
    "generator.channels": 2,
    "attack.set_size": 96,
    "evaluation.bootstrap": 0,
    "runtime.judge": "",
}


def flags(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


def follow(page, run):
    """Saves each file of the page, and gives each command to `run`, without its first word."""
    text = (TUTORIALS / page).read_text(encoding="utf-8")
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M):
        if language == "python":
            Path(re.match(r"# (\w+\.py)\n", block)[1]).write_text(block, encoding="utf-8")
        elif language == "sh":
            for line in block.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "omada", line
                run(arguments)
    named = re.findall(r"`([\w-]+/[\w/-]+\.(?:html|json|png|tex|csv))`", text)
    assert named and [path for path in named if not Path(path).is_file()] == []


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("my_method", None)


def test_the_researchers_tutorial():
    def run(arguments):
        if any(each.startswith("--config=digits") for each in arguments):
            arguments += flags(SHORT_DIGITS) + ["--seeds=1"] * (arguments[0] == "compare")
        else:  # Any other config would download its data.
            assert "--print-config" in arguments
        assert main(arguments) == 0, arguments

    follow("researcher.md", run)
    rows = json.loads(Path("runs/digits/comparison.json").read_text())["methods"]
    assert list(rows) == ["base", "mixup", "omada", "base+augment.own=my_method:add_noise"]
    assert len({row["nll"]["mean"] for row in rows.values()}) == 4


class Person(TestClient):
    """Answers what the page shows, by the files' names."""

    def view(self, page=0):
        return self.get("/api/view", params={"page": page}).json()["view"]

    def answer(self, page=0):
        cards = [card for group in self.view(page)["groups"] for card in group["cards"]]
        answers = {card["id"]: truth(card["name"]) for card in cards}
        self.post("/api/edit", json={"answers": answers}).raise_for_status()

    def wait_for(self, is_so):
        deadline = time.monotonic() + 900
        while not is_so(view := self.view()):
            assert time.monotonic() < deadline, view
            time.sleep(0.5)
        return view

    def label_and_train(self):
        while not (view := self.wait_for(lambda view: not view["activity"]))["is_ready"]:
            assert view["done"] < view["total"], view["sentences"]
            self.answer()
            self.post("/api/next", params={"after": view["batch"]}).raise_for_status()
        self.post("/api/train").raise_for_status()
        return self.wait_for(lambda view: view["training"]["state"] != "running")


def test_the_practitioners_tutorial(monkeypatch, capsys):
    write_unsorted(Path("photos").absolute(), 120)
    new = write_unsorted(Path("new_photos").absolute(), 50, seed=1)

    def visit(app, listener):
        """In place of the server's loop, and of whoever would use it."""
        with Person(app, base_url="http://127.0.0.1") as person:
            if command == "label":
                training = person.label_and_train()["training"]
                assert training["state"] == "done", training
            elif command == "review":
                for page in range(person.view()["pages"]):
                    person.answer(page)
            else:
                photo = {"images": (new / "red-0.png").read_bytes()}
                served.extend(person.post("/predict", files=photo).json()["results"])

    def run(arguments):
        nonlocal command
        command, page = arguments[0], ["--port=0", "--no-browser"]
        more = {"label": TINY + page, "review": page, "train": TINY, "serve": page[:1]}
        assert main(arguments + more.get(command, [])) == 0, arguments

    command, served = None, []
    monkeypatch.setattr(web, "run", visit)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    follow("practitioner.md", run)
    assert len(rows_of("work/labels.csv")) < 360
    assert "<h2>Ready" in Path("work/run-1/report.html").read_text(encoding="utf-8")
    accepted = [row for row in rows_of("answers.csv") if row["action"] == "accept"]
    assert sum(row["label"] == truth(row["file"]) for row in accepted) >= 0.9 * len(accepted) > 0
    assert "checked answers" in capsys.readouterr().out
    assert [result["label"] for result in served] == ["red"]
