"""From the names in a table to image files."""

import collections
import itertools
import operator
import os
import re
import unicodedata
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from omada_jax.data.labels import clean_name
from omada_jax.data.sources import image_files
from omada_jax.errors import UserError
from omada_jax.storage.csv_text import unguarded

# Label Studio puts eight random digits before the name of a file that is uploaded.
_UPLOAD = re.compile(r"upload/\d+/[0-9a-f]{8}-([^/]+)$")


def locate(table: Path, names: Sequence[str], image_dir: str) -> list[str]:
    """Names are paths from `image_dir` or the table's folder; or else ids of files below it."""
    root = table.parent
    if image_dir:
        places = (table.parent / Path(image_dir).expanduser(), Path(image_dir))
        root = next((place for place in places if place.is_dir()), places[0])
        if not root.is_dir():
            raise UserError(f"data.image_dir is {image_dir!r}, and {root} is no folder.\nCheck it.")
    paths = [_spelt(root, name) for name in names]
    # Where some paths lead to files, the others are missing files, and no look-alike stands in.
    if any(map(os.path.isfile, paths)):
        return paths

    index, uploads = collections.defaultdict(list), collections.defaultdict(list)
    for path in filter(image_files.is_image, image_files.walk(root)):
        base = os.path.basename(path)
        for key in {name_key(base), name_key(Path(path).stem)}:
            index[key].append(path)
        uploads[_as_uploaded(base)].append(path)

    def candidates_of(name: str) -> list[str]:
        for each in (name, _path_in_url(name)):
            if own := index[name_key(each.rpartition("/")[2])]:
                return _closest(each, own)
        upload = _UPLOAD.search(_path_in_url(name))
        return uploads[_as_uploaded(upload[1])] if upload else []

    found = list(map(candidates_of, names))
    for name, candidates in zip(names, found, strict=True):
        if len(candidates) > 1:
            raise UserError(
                f"{name!r} in {table} could be {' or '.join(candidates[:4])}.\n"
                "Name their folder in data.image_dir, or give whole paths."
            )
    if not any(found):
        hint = image_files.other_formats(image_files.walk(root))
        raise UserError(
            f"None of the files in {table}, such as {names[0]!r}, is in or below {root}.\n"
            + (hint or "Name their folder in data.image_dir, or their column in data.path_column.")
        )
    return [own[0] if own else path for own, path in zip(found, paths, strict=True)]


def _path_in_url(name: str) -> str:
    """Label Studio gives a local file as /data/local-files/?d=PATH, and others by their address."""
    if "?d=" not in name and "://" not in name and not _UPLOAD.search(name):
        return name
    path = name.partition("?d=")[2] or name.partition("?")[0]
    return urllib.parse.unquote(path).replace("\\", "/")


def _as_uploaded(name: str) -> str:
    """An upload's name has underscores for spaces, and has lost its other signs."""
    return re.sub(r"[^-\w.]", "", name_key(name).replace(" ", "_"))


def _spelt(root: Path, name: str) -> str:
    """macOS and other systems spell the same accents in different ways."""
    spellings = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    paths = [os.path.join(root, os.path.expanduser(s)) for s in (*spellings, unguarded(name))]
    return next(filter(os.path.exists, paths), paths[0])


def name_key(name: str) -> str:
    """A file's name without what systems and spreadsheets change in it.

    Spreadsheets drop an id's leading zeros, pandas may add a decimal, and macOS parts accents.
    """
    digits = name.removesuffix(".0")
    if digits.isdecimal():
        return digits.lstrip("0")
    return clean_name(name).casefold().replace("\\", "/").removeprefix("./")


def _closest(name: str, candidates: list[str]) -> list[str]:
    """Those whose paths end in the most of the name's own parts, as they are written."""
    if len(candidates) < 2:
        return candidates

    def shared(path: str) -> int:
        endings = (Path(path).parts[::-1], Path(path).with_suffix("").parts[::-1])
        same = (map(operator.eq, own, Path(name).parts[::-1]) for own in endings)
        return max(sum(itertools.takewhile(bool, each)) for each in same)

    most = max(map(shared, candidates))
    return [path for path in candidates if shared(path) == most]
