"""Classifiers that need no training: one that another run has, or an ensemble of stored members."""

from collections.abc import Callable, Sequence

import numpy as np
from etils import epath

from omada_jax.classifier import task
from omada_jax.errors import UserError
from omada_jax.runs import reuse, workdir
from omada_jax.runs.plan import Plan
from omada_jax.runtime import devices, loop
from omada_jax.storage import checkpoints


def adopt(plan: Plan) -> bool:
    """Takes the classifier of a run that was trained alike."""
    stored = reuse.trained_alike(plan.workdir, plan.record)
    if devices.any_host(stored is None)[0] or stored is None:
        return False
    _store(plan, lambda: stored)
    return True


def assemble(plan: Plan, members: Sequence[epath.Path]) -> None:
    _store(plan, lambda: _assembled(plan, members))


def _store(plan: Plan, final: Callable[[], checkpoints.Checkpoint]) -> None:
    """`final` is asked for only if the run has no checkpoint, since it may read gigabytes."""
    with plan.claimed():
        directory = loop.checkpoint_dir(plan.workdir, task.NAME)
        if devices.any_host(checkpoints.read_latest(directory) is None)[0]:
            checkpoints.write(directory, final())


def _assembled(plan: Plan, members: Sequence[epath.Path]) -> checkpoints.Checkpoint:
    """A deep ensemble's final checkpoint from its members', which train as they would in it.

    The history is the mean of the members' own, since the ensemble was never validated.
    """
    arrays, histories, seconds, step = {}, [], 0.0, 0
    for index, member in enumerate(members):
        if not (stored := workdir.final_weights(member, plan.record)):
            raise UserError(f"{member} has lost its last checkpoint. Remove that folder.")
        for name, array in stored.arrays.items():
            side, _, rest = name.split(".", 2)
            arrays[f"{side}.{index}.{rest}"] = array
        histories.append(stored.progress["history"])
        seconds, step = seconds + stored.progress["seconds"], stored.step
    history = [_mean_row(rows) for rows in zip(*histories, strict=True)]
    return checkpoints.Checkpoint(step, arrays, {"history": history, "seconds": seconds})


def _mean_row(rows: Sequence[loop.Row]) -> loop.Row:
    merged = dict(rows[0])
    for name, value in rows[0].items():
        if isinstance(value, float):
            merged[name] = float(np.mean([row[name] for row in rows]))
        elif isinstance(value, list):
            merged[name] = [gate for row in rows for gate in row[name]]
    return merged
