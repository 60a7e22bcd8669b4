"""The files of a bundle, and its manifest."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from omada_jax.errors import UserError
from omada_jax.storage.edits import checksum as checksum
from omada_jax.storage.formats import check_format

if TYPE_CHECKING:
    from etils import epath

    Folder = TypeVar("Folder", epath.Path, Path)

FORMAT = "omada-jax bundle"
FORMAT_VERSION = 1
# A reader of version 1 would look for the weights, and call a slim bundle damaged.
SLIM_VERSION = 2

MANIFEST = "bundle.json"
CARD = "MODEL_CARD.md"
WEIGHTS = "weights.npz"
ONNX, PROGRAM = "model.onnx", "model.stablehlo"
GENERATOR = "generator.npz"
OMADA_SET = "omada_set.npz"
DECISION, REFERENCE, FAMILIARITY = "decision.json", "familiarity.npz", "familiarity.onnx"
SCRIPT = "predict.py"
# A slim bundle's one graph, and the hashes of the images that trained it.
SLIM, SEEN = "slim.onnx", "seen.npz"
# Where an export makes its files, and where they wait once all are made.
SCRATCH = ".export-in-progress"
READY = f"{SCRATCH}/ready"
_PROGRAMS = ("model", "encoder", "decoder", "latent_classifier")
# Every file that a manifest can list. An export removes no others.
CONTENTS = frozenset(
    {CARD, WEIGHTS, GENERATOR, OMADA_SET, DECISION, REFERENCE, FAMILIARITY, f"{FAMILIARITY}.data"}
    | {SCRIPT, SLIM, f"{SLIM}.data", SEEN}
    | {name + suffix for name in _PROGRAMS for suffix in (".onnx", ".onnx.data", ".stablehlo")}
)


def is_half_moved(folder: epath.Path | Path) -> bool:
    return (folder / READY / MANIFEST).exists()


def read_manifest(folder: epath.Path | Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.exists():
        raise UserError(
            f"{folder} is not a bundle: it has no {MANIFEST}. Give a folder that `omada export` "
            "has finished writing. If the command that wrote it was interrupted, run that again."
        )
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise UserError(f"{path} was not written by omada-jax. Choose another folder.")
    check_format(manifest.get("format_version"), SLIM_VERSION, path)
    if not isinstance(manifest.get("files"), dict):
        raise damaged(path, "it lists no files")
    return manifest


@contextlib.contextmanager
def reading_manifest(folder: epath.Path | Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise damaged(folder / MANIFEST, reason) from error


def verified(folder: Folder, manifest: dict[str, Any], name: str) -> Folder:
    if not (path := folder / name).exists():
        raise damaged(folder, f"{name} is missing")
    if checksum(path) != manifest["files"].get(name):
        raise damaged(path, f"its checksum is not the one in {MANIFEST}")
    return path


def read_arrays(
    folder: epath.Path | Path, manifest: dict[str, Any], name: str
) -> dict[str, np.ndarray]:
    with verified(folder, manifest, name).open("rb") as file, np.load(file) as stored:
        return dict(stored)


def damaged(path: epath.Path | Path, reason: str) -> UserError:
    return UserError(f"{path} is damaged: {reason}. Copy the bundle again, or export it again.")
