"""Lays out public sets of photos as train/CLASS and test/CLASS, for `benchmarks.photos`.

    python -m benchmarks.photo_sets NAME CHECKOUT OUT

docs/photos.md names each set's source. Files are linked, not copied.
"""

import argparse
import collections
import math
import random
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

Rows = Iterator[tuple[str, str, Path]]  # The split, the class and the file.


def _number(file: Path) -> float:
    return random.Random(file.name).random()


def _drawn(file: Path) -> str:
    return "test" if _number(file) < 0.25 else "train"


def flowers(root: Path) -> Rows:
    for folder, split in (("train", "train"), ("val", "test")):
        for file in (root / "dataset" / folder).glob("*/*.jpg"):
            yield split, file.parent.name, file


def solar(root: Path) -> Rows:
    table = next(root.rglob("labels.csv"))
    for name, probability, _ in map(str.split, table.read_text().splitlines()):
        file = table.parent / name
        yield _drawn(file), "defect" if float(probability) > 0.5 else "sound", file


def trash(root: Path) -> Rows:
    for file in root.rglob("*.jpg"):
        yield _drawn(file), file.parent.name, file


def groceries(root: Path) -> Rows:
    for split in ("train", "test"):
        for file in (root / "dataset" / split).rglob("*.jpg"):
            yield split, file.parent.name, file


def few_groceries(root: Path) -> Rows:
    """Three training and four test photos of each class, on which large backbones are quick."""
    taken: collections.Counter[tuple[str, str]] = collections.Counter()
    for split, label, file in sorted(groceries(root), key=lambda row: _number(row[2])):
        taken[split, label] += 1
        if taken[split, label] <= (3 if split == "train" else 4):
            yield split, label, file


def tiles(root: Path) -> Rows:
    """A tile was photographed under up to six exposures, and all of those go to one split."""
    for folder in root.glob("MT_*/Imgs"):
        for file, first in first_of_tile(folder.glob("*.jpg")).items():
            yield _drawn(first), folder.parent.name.removeprefix("MT_").lower(), file


def first_of_tile(files: Iterable[Path]) -> dict[Path, Path]:
    """For each file of one class, the first file that shows its tile.

    Files are named expE_num_N.jpg. In the order of N, a tile ends where E stops rising.
    """
    numbers = {file: [*map(int, re.findall(r"\d+", file.stem))] for file in files}
    firsts, tile, previous = {}, None, math.inf
    for file in sorted(numbers, key=lambda file: numbers[file][::-1]):
        exposure = numbers[file][0]
        tile, previous = tile if tile and exposure > previous else file, exposure
        firsts[file] = tile
    return firsts


SETS = {each.__name__: each for each in (flowers, solar, trash, groceries, few_groceries, tiles)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SETS)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    for split, label, file in SETS[arguments.name](arguments.checkout.resolve()):
        (folder := arguments.out / split / label).mkdir(parents=True, exist_ok=True)
        (folder / file.name).symlink_to(file)


if __name__ == "__main__":
    main()
