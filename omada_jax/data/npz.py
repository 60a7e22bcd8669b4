"""NumPy archives. Nothing in them is ever unpickled."""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from omada_jax.data.arrays import as_images
from omada_jax.data.source import SPLIT_WORDS, TEST_FIRST, Source, array_source
from omada_jax.errors import UserError

_ROLES = {
    **dict.fromkeys(("x", "images", "image", "imgs", "data", "inputs"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "labels"),
}
_CLASS_NAMES = ("class_names", "classes", "label_names", "target_names")
_EXAMPLE = "np.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)"


def read(path: Path) -> Source:
    """The labelled images of an archive."""
    with _open(path) as archive:
        found = _recognise(path, archive.files)
        keys = {}
        for split, roles in found.items():
            for role in ("images", "labels"):
                if role not in roles:
                    raise _lacks(path, archive.files, f"{split} {role}")
            keys[split] = roles["images"], roles["labels"]
        if "train" not in keys:
            raise _lacks(path, archive.files, "training images")
        arrays = {key: _array(path, archive, key) for pair in keys.values() for key in pair}
        names = [_array(path, archive, key) for key in archive.files if key.lower() in _CLASS_NAMES]
    return array_source(path.stem, arrays, keys, names[0] if names else None)


def read_test_images(path: Path) -> np.ndarray:
    """The test images of an archive, or the only ones it has. Labels are not read."""
    with _open(path) as archive:
        found = _recognise(path, archive.files)
        keys = [found.get(split, {}).get("images") for split in TEST_FIRST]
        key = next(filter(None, keys), archive.files[0] if len(archive.files) == 1 else None)
        if key is None:
            raise _lacks(path, archive.files, "images")
        return as_images({key: _array(path, archive, key)})[key]


@contextlib.contextmanager
def _open(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    with path.open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        except zipfile.BadZipFile as error:
            raise UserError(f"{path} is not a whole .npz file.\nSave it as: {_EXAMPLE}") from error
        with archive:
            yield archive


def _recognise(path: Path, keys: list[str]) -> dict[str, dict[str, str]]:
    """Split → role → key, from names such as x_train, trainX, val_images or labels."""
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        letters = re.sub(r"[\W_]", "", key.lower())
        for word, split in {"": "train", **SPLIT_WORDS}.items():
            for role_word, role in _ROLES.items():
                if letters not in (word + role_word, role_word + word):
                    continue
                if (other := found.setdefault(split, {}).setdefault(role, key)) != key:
                    raise UserError(
                        f"In {path}, both {other} and {key} could be the {split} {role}.\n"
                        "Keep one of them."
                    )
    return found


def _array(path: Path, archive: np.lib.npyio.NpzFile, key: str) -> np.ndarray:
    try:
        return archive[key]
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):
            raise UserError(
                f"{key} in {path} holds pickled Python objects, which are never loaded because "
                "they can run code.\nSave labels with .astype(str), and images as numbers."
            ) from error
        raise UserError(f"{key} in {path} is damaged ({error}).\nSave the file again.") from error


def _lacks(path: Path, keys: list[str], what: str) -> UserError:
    held = ", ".join(keys) or "nothing"
    return UserError(f"{path} has no {what}; it holds {held}.\nSave it like this: {_EXAMPLE}")
