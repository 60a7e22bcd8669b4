"""The generator that ships with the package."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import omada_jax
from omada_jax.omada import example

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def explorer():
    return omada_jax.example_explorer()


def test_it_takes_under_three_megabytes():
    assert sum(path.stat().st_size for path in example.FOLDER.glob("*.*")) < 3_000_000


@pytest.mark.parametrize("source", range(10))
def test_paths_lead_from_each_class_to_another_and_to_a_boundary(explorer, source):
    row, first, second = explorer.typical_image(source), (source + 3) % 10, (source + 6) % 10
    labels = explorer.attack(row, first).attack.soft_labels
    assert labels.argmax(axis=-1)[[0, -1]].tolist() == [source, first]
    # The paper's steps of 0.01 jump back and forth over a narrow boundary.
    end = explorer.attack(row, (first, second), step_size=0.003).attack.soft_labels[-1]
    np.testing.assert_allclose(end[[first, second]], 0.5, atol=0.25)


@pytest.mark.parametrize("background", ["#f4f2ee", (0, 0, 0, 0)])
def test_it_knows_dark_trousers_on_a_light_or_clear_background(explorer, background):
    photo = Image.new("RGBA", (450, 600), background)
    legs = [(130, 15), (320, 15), (345, 590), (255, 590), (225, 190), (195, 590), (105, 590)]
    ImageDraw.Draw(photo).polygon(legs, "#23355c")
    assert "from Trouser to Dress" in repr(explorer.attack(photo, "dress", invert=True))


@pytest.mark.extended
def test_the_wheel_holds_it(tmp_path):
    for name in ("omada_jax", "configs"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--quiet", "."]
    subprocess.run(build, cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {Path(name).name for name in wheel.namelist() if "/omada/example/" in name}
    assert packed == {path.name for path in example.FOLDER.glob("*.*")}
