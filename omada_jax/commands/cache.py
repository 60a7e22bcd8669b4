"""`omada cache`: how much the cache holds, and clearing it."""

import argparse
import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from omada_jax.data import cache

__all__ = ["main"]

_KEY = r"[0-9a-f]{32}"
# Each folder, what it holds, and how our entries there are named. `data.cache_dir` may be a folder
# in which the user has an `images` of their own, so only what has such a name is ours.
_KINDS = {
    "images": ("decoded images", rf"{_KEY}(\.npy|\.crc|\.{_KEY}\.partial)?"),
    "features": ("backbones' features", _KEY),
    "patches": ("backbones' patches", _KEY),
    "copies": ("near copies and shots that were found", r"[0-9a-f]{2}/[0-9a-f]{16}"),
    "blocks": ("frozen blocks' output, for fine-tuning", _KEY),
    "archives": ("unpacked archives", _KEY),
    "tfds": ("TFDS sets as arrays", _KEY),
    "compiled": ("compiled programs", r".+-[0-9a-f]{64}(-cache|-atime)?"),
}
_DOWNLOADS = "tensorflow_datasets"


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="omada cache", description="Show where the cache is and how large, or clear it."
    )
    parser.add_argument(
        "--clear", action="store_true", help="remove what omada wrote there; end all runs first"
    )
    parser.add_argument("--cache-dir", default="", metavar="FOLDER", help="as data.cache_dir")
    options = parser.parse_args(argv)
    root, total = cache.directory(options.cache_dir).absolute(), 0
    print(f"The cache is {root}\n")
    for kind, (meaning, pattern) in _KINDS.items():
        entries = _entries(root / kind, pattern)
        total += (size := _size(entries))
        print(_row(size, kind, meaning))
        for entry in entries if options.clear else ():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    print(_row(total, "in all", "removed" if options.clear else "`--clear` removes these"))
    if (root / _DOWNLOADS).exists():
        print("\n" + _row(_size([root / _DOWNLOADS]), _DOWNLOADS, "downloads; remove them by hand"))
    return 0


def _entries(folder: Path, pattern: str) -> list[Path]:
    return [
        path
        for path in folder.glob("*/*" if "/" in pattern else "*")
        if re.fullmatch(pattern, path.relative_to(folder).as_posix()) and not path.is_symlink()
    ]


def _size(entries: Iterable[Path]) -> int:
    total = 0
    for entry in entries:
        inside = (Path(folder, name) for folder, _, names in os.walk(entry) for name in names)
        for path in inside if entry.is_dir() else [entry]:
            with contextlib.suppress(FileNotFoundError):  # A run may have renamed it just now.
                total += path.lstat().st_size
    return total


def _row(size: int, name: str, remark: str) -> str:
    return f"{size / 1e6:>10,.1f} MB  {name:<9} {remark}"
