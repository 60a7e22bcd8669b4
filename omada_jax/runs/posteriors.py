"""What SWAG, Laplace and SNGP fit after training. A run keeps it beside its checkpoints."""

import logging
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath

from omada_jax.classifier.model import Model
from omada_jax.classifier.task import ClassifierTask
from omada_jax.classifier.uncertainty import POSTERIOR
from omada_jax.errors import UserError
from omada_jax.runtime import devices, loop
from omada_jax.storage import files

FILE = "posterior.npz"
Weights = Mapping[str, list[Any]]
_logger = logging.getLogger(__name__)


def fit(task: ClassifierTask, state: loop.State, weights: Weights, run: epath.Path) -> Weights:
    """The "best" and "last" variables of each copy, with their posteriors."""
    uncertainty, fitted = task.model.uncertainty, {}
    if not task.model.has_posterior:
        return weights
    _logger.info("Fitting the posterior of %s.", uncertainty.name)
    is_same = jax.tree.all(jax.tree.map(np.array_equal, weights["best"], weights["last"]))
    for which in ["last"] if is_same or not uncertainty.follows_weights else ["last", "best"]:
        fitted[which] = [
            {POSTERIOR: uncertainty.fit(task, own.replace(variables=variables), kept.get("record"))}
            for own, kept, variables in zip(*state, weights[which], strict=True)
        ]
    if devices.is_main_host():
        files.write_arrays(run / FILE, files.flatten(fitted))
    return {which: _joined(weights[which], fitted.get(which, fitted["last"])) for which in weights}


def is_missing(run: epath.Path, model: Model) -> bool:
    return model.has_posterior and not (run / FILE).exists()


def added(run: epath.Path, model: Model, copies: list[Any], which: str) -> list[Any]:
    """`copies` are arrays by their dotted names, from the run's checkpoint."""
    if not model.has_posterior:
        return copies
    try:
        fitted = files.unflatten(files.read_arrays(run / FILE))
    except (*files.UNREADABLE, OSError) as error:
        raise UserError(
            f"{run / FILE} is missing or damaged. Remove it if it is there, and run the run's "
            "command again, which will not train."
        ) from error
    return _joined(
        copies, list(map(files.flatten, files.as_list(fitted.get(which, fitted["last"]))))
    )


def _joined(copies: list[Any], posteriors: list[Any]) -> list[Any]:
    return [{**own, **posterior} for own, posterior in zip(copies, posteriors, strict=True)]
