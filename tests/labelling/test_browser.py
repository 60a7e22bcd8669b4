"""Both pages, driven in Chromium. Each state leaves a screenshot in the test's folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from omada_jax import commands
from omada_jax.labelling.page.messages import PASSED, Edit
from omada_jax.labelling.review.desk import ReviewDesk
from omada_jax.labelling.review.table import ReviewedTable
from omada_jax.runs.run import Run
from tests.colab.test_browser import OFFLINE
from tests.labelling.conftest import ANSWERS, TINY, rows_of, truth

api = pytest.importorskip("playwright.sync_api")
expect = api.expect
pytestmark = pytest.mark.slow
MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture
def context():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on the PATH.")
    expect.set_options(timeout=120_000)
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        context, errors = browser.new_context(viewport={"width": 1280, "height": 860}), []
        context.set_default_timeout(120_000)
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("dialog", lambda dialog: dialog.accept())
        yield context
        assert not errors


@pytest.fixture
def serve():
    started = []

    def start(*arguments, port=0):
        command = [sys.executable, "-m", "omada_jax", *arguments, "--no-browser", f"--port={port}"]
        started.append(server := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return server, re.search(r"http://\S+", server.stdout.readline())[0]

    yield start
    for server in started:
        server.terminate()
        server.communicate(timeout=60)


def names(page):
    return page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.name)")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#saved")).to_have_text(re.compile("Saved|Kept"))


def next_batch(page):
    page.keyboard.press("n")
    expect(page.locator("#next")).to_have_text("Next batch")


def test_from_an_empty_workdir_to_a_finished_run(context, serve, unsorted, tmp_path):
    def shot(name):
        page.screenshot(path=tmp_path / f"{name}.png")

    def labels():
        return {Path(r["file"]).name: r["label"] for r in rows_of(tmp_path / "work/labels.csv")}

    before = {path: path.read_bytes() for path in unsorted.iterdir()}
    command = [
        "label",
        str(unsorted),
        f"--workdir={tmp_path / 'work'}",
        "--target-error=0.3",
        *TINY,
    ]
    server, address = serve(*command)
    (page := context.new_page()).goto(address)
    expect(page.locator(".card")).to_have_count(12)
    expect(page.locator("#train")).to_be_disabled()
    shot("empty")
    for name in ("red", "green", MARKUP):
        page.fill("#name", name)
        page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    key_of, first = {"red": "1", "green": "2", "blue": "3"}, names(page)
    press(page, "3", "s")
    assert labels() == {first[0]: MARKUP} and page.title() == "colours"
    for _ in range(2):
        page.keyboard.press("z")
    expect(page.locator(".answer.none")).to_have_count(12)
    assert not labels()

    # Answers that are given while the server is dead outlast a reload of the page, too.
    server.kill()
    server.wait()
    for name in first:
        page.keyboard.press(key_of[truth(name)])
    expect(page.locator("#problem")).to_contain_text("keeps 12 answers")
    shot("error")
    context.route("**/api/edit*", lambda route: route.abort())
    serve(*command, port=int(address.split(":")[2].strip("/")))
    page.reload()
    context.unroute("**/api/edit*")
    expect(page.locator(".answer:not(.none, .unsaved)")).to_have_count(12)

    page.click("#manage")
    page.select_option("#old-name", MARKUP)
    page.fill("#new-name", "blue")
    page.click("#rename")
    (second := context.new_page()).goto(address)
    expect(second.locator("#classes")).to_contain_text("blue")
    assert labels() == {name: truth(name) for name in first}
    second.close()

    expect(page.locator("#activity")).to_be_hidden()
    while not page.locator("#outlook.ready").count():
        next_batch(page)
        random = page.locator("section", has_text="Random photos")
        assert names(page) and not random.locator(".suggestion").count()
        if page.locator("#confirm").is_visible():
            shot("suggestions")
            page.click("#confirm")
            expect(page.locator(".suggestion")).to_have_count(0)
        for label, key in key_of.items():
            wrong = [n for n in names(page) if truth(n) == label != labels().get(n)]
            for name in wrong:
                page.locator(f'.card[data-name="{name}"] img').dispatch_event("click")
            press(page, *[key] * bool(wrong))
    assert all(label == truth(name) for name, label in labels().items())

    page.set_viewport_size({"width": 360, "height": 700})
    shot("phone")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.keyboard.press("e")
    expect(page.locator("#large-picture")).to_be_visible()
    shot("enlarged")
    page.keyboard.press("Escape")

    page.click("#train")
    expect(page.locator("#train")).to_have_text("Training…")
    shot("training")
    page.wait_for_url("**/report")
    shot("report")
    expect(page.locator("h1")).to_contain_text("colours")
    assert Run(tmp_path / "work/run-1").classifier().decision.promises[0].made
    assert before == {path: path.read_bytes() for path in unsorted.iterdir()}


def test_one_file_saves_the_table_that_the_server_would(context, unsorted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.symlink(unsorted, "p")
    Path("answers.csv").write_text(ANSWERS.replace("prob_blue", "prob_</script>"))
    assert commands.main(["review", "answers.csv", "--out", "page.html"]) == 0
    context.set_offline(True)
    (page := context.new_page()).goto((tmp_path / "page.html").as_uri())
    expect(page.locator(".card")).to_have_count(5)
    assert page.locator(".card img").first.evaluate("picture => picture.decode().then(() => true)")
    press(page, "2", "1", "s", "Enter")
    page.reload()
    page.locator(".card img").last.click()
    page.fill("#name", '=oak, "old"')
    press(page, "Enter")
    expect(page.locator("#count")).to_have_text("5 of 5 photos answered.")
    page.screenshot(path="review.png")
    with page.expect_download() as download:
        page.click("#download")
    assert download.value.suggested_filename == "answers.reviewed.csv"

    desk = ReviewDesk(ReviewedTable(Path("answers.csv")))
    answers = ("red", "</script>", PASSED, "blue", '=oak, "old"')
    desk.edit(Edit(answers=dict(zip(desk.answers, answers, strict=True))))
    assert Path(download.value.path()).read_bytes() == Path("answers.reviewed.csv").read_bytes()
