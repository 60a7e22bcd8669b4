"""Trains the runs that a comparison lacks. Several machines may work on one shared folder."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from etils import epath

from omada_jax.comparison import classifiers, shared_work
from omada_jax.comparison.entries import Job
from omada_jax.comparison.finished import Finished, read_run
from omada_jax.comparison.ledger import Ledger
from omada_jax.comparison.schedule import Schedule, Step
from omada_jax.config.older_defaults import (
    former_hand_over,
    former_values,
    had_other_defaults,
    is_earlier,
)
from omada_jax.errors import UserError
from omada_jax.runs import pipeline, results, reuse, workdir
from omada_jax.runs.phases import teachers
from omada_jax.runs.plan import Plan, make_plan
from omada_jax.runtime import devices
from omada_jax.storage import artefacts, files

# Marks a member of a deep ensemble, which need not be evaluated.
_TRAINED = "trained"


class Runner:
    """Keeps runs in the folders under `runs`, and their figures in `ledger` if there is one."""

    def __init__(self, runs: epath.Path, ledger: Ledger | None = None):
        self._runs, self._ledger = runs, ledger
        self._plan_of_data: dict[str, Plan] = {}
        self._checked: dict[str, Plan] = {}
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
            if any(had_other_defaults(job.config, self._record(job), values) for job in former):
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
            plan = self._checked[job.name] = self.plan(job)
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
        Schedule(Steps().of(self, jobs)).do_all()

    def checked_plan(self, job: Job) -> Plan:
        """As it was when the comparison began, which is enough to tell what the run needs."""
        if job.name not in self._checked:
            self._checked[job.name] = self.plan(job)
        return self._checked[job.name]

    def make_shared(self, work: shared_work.SharedWork, job: Job) -> None:
        work.make(self.plan(job))
        jax.clear_caches()  # Each step compiles its own programs, and they would pile up.

    def train_member(self, job: Job) -> None:
        plan = self._referring(job)
        classifiers.adopt(plan)
        pipeline.train(plan)
        if devices.is_main_host():
            files.write_bytes(plan.workdir / _TRAINED, b"")
        jax.clear_caches()

    def finish(self, job: Job) -> None:
        plan = self._referring(job)
        if not classifiers.adopt(plan) and (members := job.members()):
            classifiers.assemble(plan, [self._runs / member.name for member in members])
        pipeline.run(plan)
        self._to_evaluate_again.discard(job.name)
        self._keep(job)
        jax.clear_caches()

    def _referring(self, job: Job) -> Plan:
        plan = self.plan(job)
        shared_work.refer_to(shared_work.needed_by(plan), plan.workdir)
        return plan

    def _is_kept(self, job: Job) -> bool:
        return self._ledger is not None and self._ledger.holds(job)

    def _keep(self, job: Job) -> None:
        if self._ledger and devices.is_main_host() and not self._is_kept(job):
            self._ledger.add(job, self._runs / job.name)


class Steps:
    """Turns runs into steps, with one step for each piece of work that several of them need."""

    def __init__(self) -> None:
        self._steps: dict[tuple[str, str], Step] = {}
        self._trainings: dict[str, str] = {}  # Each run's `training_digest`.
        self._first_trained: dict[str, Step] = {}  # By that digest.
        self._members: set[str] = set()
        self._baselines: dict[str, Job] = {}  # By the digest of the teacher that each can be.

    def of(self, runner: Runner, jobs: Sequence[Job]) -> list[Step]:
        members = [member for job in jobs for member in job.members()]
        self._members.update(member.name for member in members)
        for job in (*jobs, *members):
            record = runner.checked_plan(job).record
            self._trainings[job.name] = reuse.training_digest(record)
            if recipe := teachers.as_teacher(record):
                self._baselines.setdefault(artefacts.digest(recipe), job)
        return [self._run(runner, job) for job in jobs]

    def _run(self, runner: Runner, job: Job) -> Step:
        if ("run", job.name) not in self._steps:
            plan = runner.checked_plan(job)
            singles = [job] if job.name in self._members else job.members()
            members = [self._member(runner, single) for single in singles]
            step = Step(
                *("run", job.name, plan.workdir),
                functools.partial(runner.is_finished, job),
                functools.partial(runner.finish, job),
                [*self._before_training(runner, job), *members],
                functools.cache(functools.partial(self._spared, plan, members)),
                is_goal=True,
            )
            self._add_trainer(step)
        return self._steps["run", job.name]

    def _member(self, runner: Runner, job: Job) -> Step:
        if ("member", job.name) not in self._steps:
            plan = runner.checked_plan(job)
            step = Step(
                *("member", job.name, plan.workdir),
                (plan.workdir / _TRAINED).exists,
                functools.partial(runner.train_member, job),
                self._before_training(runner, job),
                functools.cache(functools.partial(self._spared, plan, [])),
            )
            self._add_trainer(step)
        return self._steps["member", job.name]

    def _spared(self, plan: Plan, members: Sequence[Step]) -> list[Step]:
        """The shared work that the run holds already, and members once it has its classifier."""
        held = [
            self._steps[work.phase, work.name]
            for work in shared_work.needed_by(plan)
            if not devices.any_host(not work.is_in(plan.workdir))[0]
        ]
        return [*held, *members] if members and _has_classifier(plan) else held

    def _add_trainer(self, step: Step) -> None:
        self._steps[step.kind, step.name] = step
        self._first_trained.setdefault(self._trainings[step.name], step)

    def _before_training(self, runner: Runner, job: Job) -> list[Step]:
        """Its shared work, and an earlier run whose classifier it can take."""
        plan = runner.checked_plan(job)
        shared = [self._shared(runner, job, work) for work in shared_work.needed_by(plan)]
        alike = self._first_trained.get(self._trainings[job.name])
        return [*shared, alike] if alike else shared

    def _shared(self, runner: Runner, job: Job, work: shared_work.SharedWork) -> Step:
        if (work.phase, work.name) not in self._steps:
            earlier = shared_work.needed_by(runner.checked_plan(job), work.phase)
            after = [self._shared(runner, job, each) for each in earlier]
            if baseline := self._baselines.get(artefacts.digest(work.recipe)):
                trainer = self._member if baseline.name in self._members else self._run
                after.append(trainer(runner, baseline))
            make = functools.partial(runner.make_shared, work, job)
            step = Step(work.phase, work.name, work.folder, work.is_made, make, after)
            self._steps[work.phase, work.name] = step
        return self._steps[work.phase, work.name]


def _has_classifier(plan: Plan) -> bool:
    own = workdir.final_weights(plan.workdir, plan.record)
    return not devices.any_host(not (own or reuse.trained_alike(plan.workdir, plan.record)))[0]
