"""Reading and writing whole files, on a disk or in a bucket. Nothing here is a pickle."""

import io
import json
import os
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import jax
import numpy as np
from etils import epath
from flax import traverse_util

from omada_jax.errors import UserError


def is_local(path: epath.PathLike) -> bool:
    return "://" not in os.fspath(path)


def absolute(path: epath.PathLike) -> epath.Path:
    if is_local(path):
        return epath.Path(os.path.abspath(os.path.expanduser(path)))
    if not os.fspath(path).startswith("gs://"):
        raise UserError(f"{path} is neither a local folder nor a gs:// bucket.")
    # If TensorFlow is installed, epath would load it to reach the bucket.
    os.environ.setdefault("EPATH_USE_TF", "false")
    return epath.Path(path)


def write_bytes(path: epath.Path, content: bytes) -> None:
    _write_whole(path, lambda file: file.write(content))


def _write_whole(path: epath.Path, write: Callable[[BinaryIO], object]) -> None:
    """Writes all or nothing, so that a killed run leaves no half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not is_local(path):
        write(buffer := io.BytesIO())
        path.write_bytes(buffer.getvalue())  # An object in a bucket appears whole or not at all.
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with open(partial, "wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise UserError(
            f"Could not write {path}: {error.strerror}. Put that right and run the command again."
        ) from error


def write_json(path: epath.Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def write_arrays(path: epath.Path, arrays: Mapping[str, Any]) -> None:
    _write_whole(path, lambda file: np.savez(file, allow_pickle=False, **arrays))


def read_arrays(path: epath.Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
        return dict(stored)


def name_of(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def named_leaves(tree: Any) -> dict[str, Any]:
    return {name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def flatten(tree: Any) -> dict[str, np.ndarray]:
    """The leaves of a tree as NumPy arrays, under dotted names."""
    return {name: np.asarray(leaf) for name, leaf in named_leaves(tree).items()}


def unflatten(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Nested dictionaries, from dotted names."""
    return traverse_util.unflatten_dict(dict(arrays), sep=".")


def as_list(numbered: Mapping[str, Any]) -> list[Any]:
    """What was a list before `flatten` and `unflatten`."""
    return [numbered[str(index)] for index in range(len(numbered))]


def unflatten_like(template: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """A tree with the structure of `template` and the values in `arrays`."""
    return jax.tree.map_with_path(lambda path, _: arrays[name_of(path)], template)


def check_format(found: Any, newest: int, path: epath.PathLike) -> None:
    if not isinstance(found, int):
        raise UserError(f"{path} is damaged: its format version is {found!r}, not a whole number.")
    if found > newest:
        raise UserError(
            f"{path} has format version {found}, and this release reads up to {newest}. "
            "Upgrade omada-jax."
        )
