"""Reading and writing whole files, on a disk or in a bucket. Nothing here is a pickle."""

import json
import zipfile
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import traverse_util

from omada_jax.errors import UserError
from omada_jax.storage.formats import check_format as check_format
from omada_jax.storage.outputs import absolute as absolute
from omada_jax.storage.outputs import is_local as is_local
from omada_jax.storage.outputs import writing

# What reading a stored file raises if it is missing, cut short or overwritten.
UNREADABLE = (OSError, ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile)


def write_bytes(path: epath.Path, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


def write_json(path: epath.Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def write_arrays(path: epath.Path, arrays: Mapping[str, Any]) -> None:
    # Without `allow_pickle`, which NumPy before 2.2 would store as one more array.
    with writing(path) as file:
        np.savez(file, **arrays)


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
