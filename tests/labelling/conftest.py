import csv
import shutil
from pathlib import Path

import pytest

from tests.support import BACKBONE, write_photos

TINY = [
    f"--config.model.backbone={BACKBONE}",
    "--config.data.image_size=56",
    "--config.evaluation.bootstrap=0",
]
ANSWERS = """file,label,confidence,action,set,truth,prob_red,prob_blue
p/red-0.png,red,0.99,accept,red,,0.99,0.01
p/red-1.png,blue,0.6,review,red|blue,,0.4,0.6
p/red-2.png,red,0.99,check,red,,0.99,0.01
p/blue-0.png,red,0.98,check,red,,0.98,0.02
p/green-0.png,blue,0.97,check,blue,,0.03,0.97
p/green-1.png,red,0.7,unfamiliar,red,,0.7,0.3
"""


def rows_of(table):
    with open(table, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def truth(name):
    return Path(name).name.split("-")[0]


def write_unsorted(folder, each, seed=0):
    """Photos in one folder, whose names begin with their class."""
    sorted_ = write_photos(folder.with_name(f"{folder.name}-sorted"), each, seed)
    folder.mkdir()
    for file in sorted_.glob("*/*.png"):
        shutil.move(file, folder / f"{file.parent.name}-{file.name}")
    return folder


@pytest.fixture(scope="session")
def unsorted(tmp_path_factory):
    return write_unsorted(tmp_path_factory.mktemp("unsorted") / "colours", 50)
