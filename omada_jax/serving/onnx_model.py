"""A bundle's classifier and decision, on ONNX Runtime."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from omada_jax.data.images.preprocessing import Preprocessing
from omada_jax.decision.rule import Answers
from omada_jax.decision.rule_file import rule_from_json
from omada_jax.errors import UserError
from omada_jax.storage.bundles import (
    DECISION,
    FAMILIARITY,
    ONNX,
    SLIM,
    read_manifest,
    reading_manifest,
    verified,
)

# Larger batches are no faster on a CPU, and the runtime keeps the memory that they took.
_PIXELS_AT_ONCE = 1 << 16


class Outputs(NamedTuple):
    """`logits` are [members, images, classes]. Only a slim bundle gives `features`."""

    logits: np.ndarray
    familiarity: np.ndarray | None = None
    features: np.ndarray | None = None


class OnnxModel:
    """Several threads may use it at once. `threads` are the runtime's own; 0 is one a core."""

    def __init__(self, folder: Path, threads: int = 0, decides: bool = True):
        self.manifest = manifest = read_manifest(folder)
        listed = manifest["files"]
        if not (graphs := [name for name in (SLIM, ONNX) if name in listed]):
            raise UserError(
                f"{folder} holds no classifier in ONNX, and its model card says why. Export a "
                "run with `omada export RUN --out BUNDLE --slim`."
            )
        with reading_manifest(folder):
            self.class_names = tuple(manifest["class_names"])
            self.preprocessing = Preprocessing.from_dict(manifest["preprocessing"])
            self.temperature = float(manifest["classifier"]["temperature"])
            pixels = self.preprocessing.height * self.preprocessing.width
            # An int8 graph rounds by the range of its batch, so images would sway one another.
            is_int8 = manifest.get("slim", {}).get("int8")
            self._batch = 1 if is_int8 else max(1, _PIXELS_AT_ONCE // pixels)
        self.rule = None
        if decides and DECISION in listed:
            path = verified(folder, manifest, DECISION)
            self.rule = rule_from_json(path.read_bytes(), path)[0]
            graphs += [FAMILIARITY] * (FAMILIARITY in listed)
        self._sessions = [open_session(verified(folder, manifest, g), threads) for g in graphs]

    def run(self, images: np.ndarray) -> Outputs:
        """For uint8 images of the model's size."""
        return run_sessions(self._sessions, images, self._batch)

    def decide(self, images: np.ndarray) -> Answers:
        assert self.rule
        return self.rule.on_logits(*self.run(images)[:2])


def open_session(path: os.PathLike[str], threads: int = 0) -> Any:
    # Unless told otherwise before it loads, onnxruntime reports its use to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise UserError("This bundle runs on ONNX Runtime. Run: pip install onnxruntime") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that spin while they wait would take the cores from the decoding of images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(os.fspath(path), options, ["CPUExecutionProvider"])


def run_sessions(sessions: list[Any], images: Any, batch: int) -> Outputs:
    parts: dict[str, list[np.ndarray]] = {}
    for start in range(0, len(images), batch):
        given = {"images": np.asarray(images[start : start + batch])}
        for session in sessions:
            names = [port.name for port in session.get_outputs() if port.name in Outputs._fields]
            for name, values in zip(names, session.run(names, given), strict=True):
                parts.setdefault(name, []).append(values)
    found = {name: np.concatenate(own, axis=int(name == "logits")) for name, own in parts.items()}
    if "familiarity" in found:
        found["familiarity"] = found["familiarity"].astype(np.float64)
    return Outputs(**found)
