"""Trains the runs that a comparison lacks. Several machines may work on one shared folder."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from etils import epath

from omada_jax import pipeline, results, workdir
from omada_jax.classifier import task
from omada_jax.comparison.entries import Job
from omada_jax.errors import Busy, UserError
from omada_jax.plan import Plan, make_plan
from omada_jax.runtime import artefacts, checkpoints, loop

_logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_TRIES = 5


def check_data(jobs: Sequence[Job], runs: epath.Path) -> None:
    """Reads each distinct data set once, and refuses stored runs that saw other images."""
    records: dict[str, dict] = {}
    for job in jobs:
        key = job.config.data.to_json() + job.config.shift.to_json()
        if key not in records:
            records[key] = make_plan(job.config, runs / job.name).record
        workdir.check_data_matches(runs / job.name, records[key])
    if len({record["dataset"]["fingerprints"]["test"] for record in records.values()}) > 1:
        raise UserError("The rows have different test images, so they cannot be compared.")


def train_missing(jobs: Sequence[Job], runs: epath.Path) -> None:
    """Skips a run that another process holds, and waits for it when nothing else is left."""
    waiting = list({job.name: job for job in jobs}.values())
    announced = False
    while waiting := [job for job in waiting if not results.are_written(runs / job.name)]:
        for job in waiting:
            with contextlib.suppress(Busy):
                _finish(job, runs, len(waiting))
                break
        else:
            if not announced:
                _logger.info("Waiting for %d run(s) that other processes hold.", len(waiting))
            announced = True
            time.sleep(_SECONDS_BETWEEN_TRIES)


def _finish(job: Job, runs: epath.Path, left: int) -> None:
    workdir.check_free(runs / job.name)
    held_elsewhere = None
    for member in job.members():
        try:
            if not (runs / member.name / "trained").exists():
                with _planned(member, runs, left) as plan:
                    pipeline.train(plan)
                    (plan.workdir / "trained").write_bytes(b"")
        except Busy as busy:
            held_elsewhere = busy
    if held_elsewhere:
        raise held_elsewhere
    with _planned(job, runs, left) as plan:
        if job.members():
            _assemble(plan, [runs / member.name for member in job.members()])
        pipeline.run(plan)


@contextlib.contextmanager
def _planned(job: Job, runs: epath.Path, left: int) -> Iterator[Plan]:
    """The job's plan, once its generator exists. One process makes that for all the others."""
    workdir.check_free(runs / job.name)
    plan = make_plan(job.config, runs / job.name)
    generator = artefacts.name_for("generator", plan.generator_recipe)
    untrained = plan.sampler and not any(artefacts.copies(plan.workdir, generator))
    with workdir.lock(runs / ".locks" / generator) if untrained else contextlib.nullcontext():
        _logger.info("%s (%d to go)", job.name, left)
        if untrained:
            with workdir.claim(plan.workdir, plan.record):
                pipeline.obtain_generator(plan)
    yield plan
    jax.clear_caches()  # Each run compiles its own programs, and they would pile up.


def _assemble(plan: Plan, members: Sequence[epath.Path]) -> None:
    """Writes a deep ensemble's final checkpoint from its members', which train as they would in it.

    The history is the mean of the members' own, since the ensemble was never validated.
    """
    with workdir.claim(plan.workdir, plan.record):
        directory = loop.checkpoint_dir(plan.workdir, task.NAME)
        if checkpoints.read_latest(directory) is not None:
            return
        arrays, histories, seconds, step = {}, [], 0.0, 0
        for index, member in enumerate(members):
            stored = checkpoints.read_latest(loop.checkpoint_dir(member, task.NAME))
            if (
                stored is None
                or stored.progress["history"][-1]["epoch"] != plan.config.train.epochs
            ):
                raise UserError(f"{member} has lost its last checkpoint. Remove that folder.")
            for name, array in stored.arrays.items():
                side, _, rest = name.split(".", 2)
                arrays[f"{side}.{index}.{rest}"] = array
            histories.append(stored.progress["history"])
            seconds, step = seconds + stored.progress["seconds"], stored.step
        history = [_mean_row(rows) for rows in zip(*histories, strict=True)]
        with contextlib.closing(checkpoints.Writer(directory, 0)) as writer:
            progress = {"history": history, "seconds": seconds}
            writer.save(checkpoints.Checkpoint(step, arrays, progress))


def _mean_row(rows: Sequence[loop.Row]) -> loop.Row:
    merged = dict(rows[0])
    for name, value in rows[0].items():
        if isinstance(value, float):
            merged[name] = float(np.mean([row[name] for row in rows]))
        elif isinstance(value, list):
            merged[name] = [gate for row in rows for gate in row[name]]
    return merged
