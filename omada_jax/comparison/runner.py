"""Trains the runs that a comparison lacks. Several machines may work on one shared folder."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from omada_jax.classifier import task
from omada_jax.comparison.entries import Job
from omada_jax.comparison.finished import Finished, read_run
from omada_jax.comparison.ledger import Ledger
from omada_jax.config.older_defaults import (
    former_hand_over,
    former_values,
    had_other_defaults,
    is_earlier,
)
from omada_jax.errors import Busy, UserError
from omada_jax.runs import pipeline, results, reuse, workdir
from omada_jax.runs.phases.generator import obtain_generator
from omada_jax.runs.plan import Plan, make_plan
from omada_jax.runtime import loop
from omada_jax.storage import artefacts, checkpoints

_logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_TRIES = 5


class Runner:
    """Keeps runs in the folders under `runs`, and their figures in `ledger` if there is one."""

    def __init__(self, runs: epath.Path, ledger: Ledger | None = None):
        self._runs, self._ledger = runs, ledger
        self._plan_of_data: dict[str, Plan] = {}
        self._to_evaluate_again: set[str] = set()
        self._stored: set[str] = set()
        self._of_earlier_rows: set[str] = set()

    def plan(self, job: Job) -> Plan:
        """Each distinct data set is read once."""
        key = job.config.data.to_json() + job.config.shift.to_json() + job.config.model.backbone
        key += job.config.model.init_from + job.config.effort
        if job.config.effort == "best":
            raise UserError(
                "A comparison gives every row the same images, so effort cannot be best. Run "
                "`omada train --effort best`, and set the model.backbone and data.image_size that "
                "it keeps."
            )
        same_data = self._plan_of_data.get(key)
        plan = make_plan(
            *(job.config, self._runs / job.name, None, same_data, job.parts),
            stored=self._stored,
            hands_over=job.name not in self._of_earlier_rows,
        )
        self._plan_of_data.setdefault(key, plan)
        return plan

    def as_begun(self, row: Sequence[Job]) -> Sequence[Job]:
        """A row that an earlier release began keeps the defaults that it had then."""
        with_members = [*row, *(member for job in row for member in job.members())]
        if begun := list(filter(None, map(self._record, with_members))):
            if any(map(is_earlier, begun)):
                self._of_earlier_rows.update(job.name for job in with_members)
            return [job.changed(former_hand_over(begun[0])) for job in row]
        for values in former_values(row[0].config):
            former = [job.changed(values) for job in row]
            if any(had_other_defaults(job.config, self._record(job)) for job in former):
                return former
        return row

    def _record(self, job: Job) -> Mapping[str, Any]:
        """Empty for a run that has not begun."""
        if (self._runs / job.name / "config.json").exists():
            return workdir.read_record(self._runs / job.name)
        return self._ledger.record(job) if self._ledger else {}

    def check_data(self, jobs: Sequence[Job]) -> None:
        """Refuses stored runs that saw other images."""
        test_sets, test_files = set(), set()
        for job in jobs:
            self._stored.update(workdir.trained_on(self._runs / job.name), job.parts.trained_on)
            self._stored.update(self._ledger.trained_on(job) if self._ledger else ())
        for job in jobs:
            plan = self.plan(job)
            if workdir.was_evaluated_otherwise(plan.workdir, plan.record):
                self._to_evaluate_again.add(job.name)
            fingerprints = plan.record["dataset"]["fingerprints"]
            test_sets.add(fingerprints["test"])
            # Rows may size the same files differently, as two backbones do.
            names = tuple(plan.dataset.test.names or [fingerprints["test"]])
            test_files.add((plan.record["dataset"]["source"], names))
            if self._ledger:
                self._ledger.check(job, fingerprints)
        if len(test_sets) > 1 and len(test_files) > 1:
            raise UserError("The rows have different test images, so they cannot be compared.")

    def is_finished(self, job: Job) -> bool:
        is_current = job.name not in self._to_evaluate_again
        return self._is_kept(job) or (is_current and results.are_written(self._runs / job.name))

    def read(self, job: Job, split: str) -> Finished:
        self._keep(job)
        if self._ledger:
            return self._ledger.read(job, split)
        return read_run(self._runs / job.name, split)

    def train_missing(self, jobs: Sequence[Job]) -> None:
        """Skips a run that another process holds, and waits for it when nothing else is left."""
        waiting = list({job.name: job for job in jobs}.values())
        announced = False
        while waiting := [job for job in waiting if not self.is_finished(job)]:
            for job in waiting:
                with contextlib.suppress(Busy):
                    self._finish(job, len(waiting))
                    self._to_evaluate_again.discard(job.name)
                    self._keep(job)
                    break
            else:
                if not announced:
                    _logger.info("Waiting for %d run(s) that other processes hold.", len(waiting))
                announced = True
                time.sleep(_SECONDS_BETWEEN_TRIES)

    def _is_kept(self, job: Job) -> bool:
        return self._ledger is not None and self._ledger.holds(job)

    def _keep(self, job: Job) -> None:
        if self._ledger and not self._is_kept(job):
            self._ledger.add(job, self._runs / job.name)

    def _finish(self, job: Job, left: int) -> None:
        workdir.check_free(self._runs / job.name)
        whole = self.plan(job)
        members = [] if _adopt(whole) else job.members()
        held_elsewhere = None
        for member in members:
            try:
                if not (self._runs / member.name / "trained").exists():
                    plan = self.plan(member)
                    with self._started(plan, left):
                        _adopt(plan)
                        pipeline.train(plan)
                        (plan.workdir / "trained").write_bytes(b"")
            except Busy as busy:
                held_elsewhere = busy
        if held_elsewhere:
            raise held_elsewhere
        with self._started(whole, left):
            if members:
                _store(whole, lambda: _assembled(whole, [self._runs / m.name for m in members]))
            pipeline.run(whole)

    @contextlib.contextmanager
    def _started(self, plan: Plan, left: int) -> Iterator[None]:
        """Enters once the plan's generator exists. One process makes that for all the others."""
        workdir.check_free(plan.workdir)
        recipe = plan.generator_recipe
        made = reuse.copies(plan.workdir, "generator", recipe)
        untrained = "generator" in plan.phases and not any(made)
        lock = workdir.lock(self._runs / ".locks" / artefacts.name_for("generator", recipe))
        with lock if untrained else contextlib.nullcontext():
            _logger.info("%s (%d to go)", plan.workdir.name, left)
            if untrained:
                with plan.claimed():
                    obtain_generator(plan)
        yield
        jax.clear_caches()  # Each run compiles its own programs, and they would pile up.


def _adopt(plan: Plan) -> bool:
    """Takes the classifier of a run that was trained alike, and differs in its evaluation."""
    stored = reuse.trained_alike(plan.workdir, plan.record)
    if stored:
        _store(plan, lambda: stored)
    return stored is not None


def _store(plan: Plan, final: Callable[[], checkpoints.Checkpoint]) -> None:
    """`final` is asked for only if the run has no checkpoint, since it may read gigabytes."""
    with plan.claimed():
        directory = loop.checkpoint_dir(plan.workdir, task.NAME)
        if checkpoints.read_latest(directory) is None:
            checkpoint = final()
            with contextlib.closing(checkpoints.Writer(directory, 0)) as writer:
                writer.save(checkpoint)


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
