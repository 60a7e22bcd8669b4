"""The notebook's install cell, with stand-ins for pip and for Colab."""

import importlib.util
import io
import json
import subprocess
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import jax
import nbformat
import PIL
import pytest

NOTEBOOK = Path(__file__).parents[2] / "colab" / "omada.ipynb"
FROM_GITHUB = "fileId=https%3A%2F%2Fgithub.com%2Fsome%2Fcopy%2Fblob%2Fv1%2Fcolab%2Fomada.ipynb"


def execute(install_from=""):
    (cell,) = [cell for cell in nbformat.read(NOTEBOOK, 4).cells if cell.id == "install"]
    exec(cell.source, {"INSTALL_FROM": install_from})


@pytest.mark.parametrize(("statuses", "keeps_pillow"), [([0], [True]), ([1, 0], [True, False])])
def test_loaded_libraries_are_kept_unless_pip_cannot(monkeypatch, statuses, keeps_pillow):
    tries = []

    def pip(command, **_):
        tries.append(command[command.index("-c") + 1].read_text().split())
        return subprocess.CompletedProcess(command, statuses[len(tries) - 1])

    monkeypatch.setattr(subprocess, "run", pip)
    execute("checkout")
    assert all(f"jax=={jax.__version__}" in pins for pins in tries)
    assert [f"pillow=={PIL.__version__}" in pins for pins in tries] == keeps_pillow


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """What pip is asked for on a machine without omada-jax. It fails on a private repository."""
    asked = []

    def pip(command, **_):
        asked.append(command[-1].replace(str(tmp_path), "."))
        return subprocess.CompletedProcess(command, int("private" in command[-1]))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(subprocess, "run", pip)
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    monkeypatch.setattr(importlib.metadata, "packages_distributions", dict)
    monkeypatch.setattr(importlib.metadata, "distributions", list)
    return asked


@pytest.mark.parametrize(
    ("opened", "expected"),
    [
        (FROM_GITHUB, "omada-jax[notebook,export] @ git+https://github.com/some/copy@v1"),
        (FROM_GITHUB.replace("copy", "private"), "./mine.zip[notebook,export]"),
        ("fileId=1OnGoogleDrive", "./mine.zip[notebook,export]"),
    ],
)
def test_colab_needs_nothing_filled_in(asked, monkeypatch, opened, expected):
    sessions = json.dumps([{"path": opened}]).encode()
    monkeypatch.setenv("COLAB_JUPYTER_IP", "127.0.0.1")
    monkeypatch.setattr(urllib.request, "urlopen", lambda *_, **__: io.BytesIO(sessions))
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace())
    files = SimpleNamespace(upload=lambda: {"mine.zip": b""})
    monkeypatch.setitem(sys.modules, "google.colab.files", files)
    execute()
    assert asked[-1].replace("\\", "/") == expected


def test_a_checkout_beside_the_notebook_is_found(asked, tmp_path):
    with pytest.raises(RuntimeError, match="Set INSTALL_FROM"):
        execute()
    (tmp_path / "omada-jax-main" / "omada_jax").mkdir(parents=True)
    (tmp_path / "omada-jax-main" / "setup.py").touch()
    execute()
    assert [each[2:] for each in asked] == ["omada-jax-main[notebook,export]"]
