"""The files of a bundle, and its manifest."""

import hashlib
from typing import Any

from etils import epath

from omada_jax.errors import UserError
from omada_jax.runtime import files

FORMAT = "omada-jax bundle"
FORMAT_VERSION = 1

MANIFEST = "bundle.json"
CARD = "MODEL_CARD.md"
WEIGHTS = "weights.npz"
GENERATOR = "generator.npz"
OMADA_SET = "omada_set.npz"
_PROGRAMS = ("model", "encoder", "decoder", "latent_classifier")
# Every file that a manifest can list. An export removes no others.
CONTENTS = frozenset(
    {CARD, WEIGHTS, GENERATOR, OMADA_SET}
    | {name + suffix for name in _PROGRAMS for suffix in (".onnx", ".onnx.data", ".stablehlo")}
)


def checksum(path: epath.Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def read_manifest(folder: epath.Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.exists():
        raise UserError(
            f"{folder} is not a bundle: it has no {MANIFEST}. Give a folder that `omada export` "
            "has finished writing."
        )
    manifest = files.read_json(path)
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise UserError(f"{path} was not written by omada-jax. Choose another folder.")
    files.check_format(manifest.get("format_version"), FORMAT_VERSION, path)
    if not isinstance(manifest.get("files"), dict):
        raise damaged(path, "it lists no files")
    return manifest


def damaged(path: epath.Path, reason: str) -> UserError:
    return UserError(f"{path} is damaged: {reason}. Copy the bundle again, or export it again.")
