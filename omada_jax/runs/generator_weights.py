"""A generator's last and best weights: in its artefact once it is done, in files until then."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath

from omada_jax.runtime import loop
from omada_jax.storage import checkpoints, files

CHECKPOINTS = ("last", "best")
Weights = dict[str, np.ndarray]
# An artefact holds the last weights under their own names, and the best ones if they differ.
_BEST = "best."
_AVERAGES = ("device.average.", "device.autoencoder.")


def file_of(workdir: epath.Path, which: str) -> epath.Path:
    return workdir / "checkpoints" / f"generator_{which}.npz"


def keep(workdir: epath.Path, variables: Any, step: int, score: tuple[str, float] | None) -> None:
    """`score` is the name and value of what the best weights are lowest in, if it was measured."""
    arrays = {"weights": variables, "step": step}
    files.write_arrays(file_of(workdir, "last"), files.flatten(arrays))
    best = _read(workdir, "best")
    if score and not (best and best["measure"] == score[0] and best["score"] <= score[1]):
        scored = arrays | {"measure": score[0], "score": score[1]}
        files.write_arrays(file_of(workdir, "best"), files.flatten(scored))


def copy_best(source: epath.Path, workdir: epath.Path, step: int) -> None:
    """For a run that takes over another's training at `step`."""
    if (best := _read(source, "best")) and best["step"] <= step:
        files.write_arrays(file_of(workdir, "best"), files.flatten(best))


def with_best(workdir: epath.Path, last: Weights, steps: int) -> tuple[Weights, int]:
    """The arrays of the artefact, and the step of the best weights."""
    best = _read(workdir, "best")
    if not best or best["step"] >= steps:
        return last, steps
    return last | _prefixed(files.flatten(best["weights"])), int(best["step"])


def chosen(arrays: Mapping[str, np.ndarray], which: str) -> Weights:
    """From an artefact."""
    best = _under(_BEST, arrays) if which == "best" else {}
    return best or {name: x for name, x in arrays.items() if not name.startswith(_BEST)}


def so_far(workdir: epath.Path, which: str) -> Weights | None:
    """Of a generator that is still training, or was stopped."""
    if which == "best" and (best := _read(workdir, "best")):
        return files.flatten(best["weights"])
    last = _read(workdir, "last")
    directory = loop.checkpoint_dir(workdir, "generator")
    if last and last["step"] >= checkpoints.latest_step(directory):
        return files.flatten(last["weights"])
    stored = checkpoints.read_latest(directory)
    return next(filter(None, (_under(p, stored.arrays) for p in _AVERAGES))) if stored else None


def _read(workdir: epath.Path, which: str) -> dict[str, Any] | None:
    with contextlib.suppress(*files.UNREADABLE):
        return files.unflatten(files.read_arrays(file_of(workdir, which)))
    return None


def _prefixed(weights: Weights) -> Weights:
    return {_BEST + name: array for name, array in weights.items()}


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Weights:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
