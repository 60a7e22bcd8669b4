"""The kernel head as a run's classifier. It is stored as a checkpoint of one step."""

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from omada_jax._moved import former_names
from omada_jax.classifier import kernel, patches
from omada_jax.classifier.model import Model
from omada_jax.classifier.task import NAME
from omada_jax.evaluation import Predictions, measure
from omada_jax.networks.patch_pool import PatchPool
from omada_jax.networks.pretrained import FROZEN, POOL
from omada_jax.runtime import loop
from omada_jax.runtime.monitor import progress_bar
from omada_jax.settings import Settings
from omada_jax.storage import checkpoints, files

STEPS = 1
# The patches' scores are logits, which are about this many times a kernel's scores.
_AS_A_KERNELS = 5.0
__getattr__ = former_names(__name__, {"FittedTask": "_released:FittedTask"})


class Labelled(NamedTuple):
    """`identities` are equal for copies of one image, and `groups` are held out together."""

    features: np.ndarray
    labels: np.ndarray
    identities: np.ndarray
    soft_labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    fit_pool: Callable[[], patches.Fit] | None = None  # If the images' patches are at hand.
    unlabelled: Callable[[int], np.ndarray] | None = None  # The features of up to so many.


def obtain(
    workdir: epath.Path,
    config: Settings,
    given: Labelled,
    model: Model,
    standard: Mapping[str, np.ndarray],
) -> checkpoints.Checkpoint:
    """Fits the head, or reads it. Beside its variables are its `choices` and `held_out` logits."""
    directory = loop.checkpoint_dir(workdir, NAME)
    if stored := checkpoints.read_latest(directory):
        return stored
    start, balanced = time.monotonic(), config.train.class_weights == "balanced"
    network: Any = model.network
    sizes = (network.feature_sizes, network.num_classes, network.width)
    found = (network.pool, given.fit_pool()) if network.patches and given.fit_pool else None
    fit = fit_head(given, standard, *sizes, config.seed, balanced, found)
    variables: Any = {"params": {"head": fit.params}, FROZEN: dict(standard)}
    if found:
        variables["params"]["gain"] = np.asarray(fit.other_weights[0] / _AS_A_KERNELS, np.float32)
        variables[FROZEN][POOL] = found[1].variables
    host = {"variables": variables, "held_out": fit.held_out.astype(np.float32)}
    host["choices"] = {name: np.array(value) for name, value in fit.choices.items()}
    held_out = Predictions(fit.held_out, given.labels, soft_labels=given.soft_labels)
    metrics = measure(held_out, config.evaluation.bins)
    row = {f"validation_{key}": metrics[key] for key in ("accuracy", "nll", "ece")}
    history = [{"step": STEPS, "epoch": 1, **row}]
    progress = {"history": history, "seconds": time.monotonic() - start}
    stored = checkpoints.Checkpoint(STEPS, files.flatten({"host": [host]}), progress)
    with contextlib.closing(checkpoints.Writer(directory, 0)) as writer:
        writer.save(stored)
    return stored


def fit_head(
    given: Labelled,
    standard: Mapping[str, np.ndarray],
    feature_groups: Sequence[int],
    classes: int,
    landmarks: int,
    seed: int = 0,
    balanced: bool = False,
    found: tuple[PatchPool, patches.Fit] | None = None,
) -> kernel.Fit:
    """What a pool has `found` in the patches is used only if it helps on the held-out rows."""

    def unit(features: np.ndarray, part: slice, rows: np.ndarray | slice) -> np.ndarray:
        z = features[rows, part] - standard["mean"][part]
        return _unit_length(np.divide(z, standard["scale"][part], out=z))

    def pooled(part: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return _unit_length(part[rows])

    ends = np.cumsum([0, *feature_groups])
    columns = list(map(slice, ends, ends[1:]))
    units = [functools.partial(unit, given.features, part) for part in columns]
    scores, unlabelled, places = [], [], landmarks - len(given.labels)
    if given.unlabelled and places > 0 and len(others := given.unlabelled(places)):
        unlabelled = [unit(others, part, slice(None)) for part in columns]
    if found:
        *parts, _ = np.split(found[1].outputs, np.cumsum(found[0].sizes), axis=1)
        units += [functools.partial(pooled, part) for part in parts]
        scores = [found[1].unseen / _AS_A_KERNELS]
    labels = given.labels if given.soft_labels is None else given.soft_labels
    with progress_bar("head", len(units), unit="kernel") as bar:
        return kernel.fit(
            units,
            labels,
            given.identities,
            classes,
            landmarks,
            seed,
            balanced,
            bar.update,
            given.groups,
            other_scores=scores,
            optional=len(units) + len(scores) - len(feature_groups),
            unlabelled=unlabelled,
        )


def _unit_length(z: np.ndarray) -> np.ndarray:
    return z / np.sqrt(np.einsum("ij,ij->i", z, z)[:, None] + np.float32(1e-12))
