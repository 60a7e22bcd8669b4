"""The notebook as it stands, run in JupyterLab and driven in Chromium. It leaves screenshots.

It needs `pip install jupyterlab playwright`, and Chromium on the PATH.
"""

import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

pytestmark = [pytest.mark.slow, pytest.mark.extended]

NOTEBOOK = Path(__file__).parents[2] / "colab" / "omada.ipynb"
OFFLINE = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
]
SERVER = [
    *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--expose-app-in-browser"),
    *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]


@pytest.fixture
def address(tmp_path, monkeypatch):
    pytest.importorskip("jupyterlab")
    shutil.copy(NOTEBOOK, tmp_path)
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port, token = probe.getsockname()[1], secrets.token_hex()
    own = [f"--port={port}", f"--IdentityProvider.token={token}"]
    command = [sys.executable, "-m", "jupyterlab", *SERVER, *own]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/doc/tree/omada.ipynb?token={token}"
        finally:
            server.terminate()


def test_run_all_then_upload_a_picture_and_choose_two_targets(address, tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on the PATH.")
    photo = Image.new("RGB", (450, 600), "#f4f2ee")
    legs = [(130, 15), (320, 15), (345, 590), (255, 590), (225, 190), (195, 590), (105, 590)]
    ImageDraw.Draw(photo).polygon(legs, "#23355c")
    photo.save(tmp_path / "jeans.jpg")
    (tmp_path / "notes.txt").write_text("Not a picture.")

    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1250, "height": 2600})
        page.set_default_timeout(60_000)
        page.goto(address)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
            "?.status == 'idle'"
        )
        page.add_style_tag(content=".Toastify { display: none }")  # It offers Jupyter's news.
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        widget = page.locator(".jp-OutputArea-output > .widget-vbox")
        widget.get_by_text("Latent map").wait_for()
        page.get_by_role("heading", name="OMADA, step by step").scroll_into_view_if_needed()
        page.screenshot(path=tmp_path / "notebook.png")

        def upload(name, answer):
            with page.expect_file_chooser() as chooser:
                widget.locator(".widget-upload").click()
            chooser.value.set_files(tmp_path / name)
            widget.get_by_text(answer).wait_for()
            widget.screenshot(path=tmp_path / f"{name}.png")

        def enter(label, value):
            widget.get_by_label(label, exact=True).fill(value)
            page.keyboard.press("Enter")

        upload("notes.txt", "Cannot read your picture: it is not an image")
        upload("jeans.jpg", "takes your picture for: Trouser")
        assert widget.get_by_label("Invert light and dark").is_checked()
        widget.get_by_label("To", exact=True).select_option("the boundary of")
        widget.locator("select").nth(2).select_option("Dress")
        widget.get_by_label("and", exact=True).select_option("Coat")
        widget.get_by_text("Target: Coat").wait_for()
        enter("Steps", "3")
        widget.get_by_text("does not reach its target").wait_for()
        enter("Steps", "400")
        enter("Step size", "-1")
        widget.get_by_text("must be a positive number").wait_for()
        enter("Step size", "0.02")
        widget.get_by_text("Target: Coat").wait_for()
        slider = widget.locator(".noUi-target").last
        slider.click(position={"x": 0.6 * slider.bounding_box()["width"], "y": 2})
        widget.get_by_text("60% target").wait_for()
        widget.screenshot(path=tmp_path / "widget.png")
        assert not page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count()
