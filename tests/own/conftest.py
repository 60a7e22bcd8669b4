import re
import sys
from pathlib import Path

import pytest


def _write_examples(folder):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
    for name, source in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.S):
        (folder / name).write_text(source)
    return folder


@pytest.fixture(scope="session")
def write_examples():
    return _write_examples


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder with the manual's my_net.py and my_method.py."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(_write_examples(tmp_path))
    return tmp_path
