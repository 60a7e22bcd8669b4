"""The phase of the OMADA set under `attack.set`: it is read from a file, and judged."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from omada_jax.errors import UserError, listed
from omada_jax.omada.attack import given_set
from omada_jax.omada.attack.omada_set import OmadaSet, label_statistics
from omada_jax.reports.figures import attack_figure
from omada_jax.runs import results, reuse
from omada_jax.runs.fitness import verdicts
from omada_jax.runs.fitness.judge import Judge
from omada_jax.runs.phases.phase import Prepared, Trial, Work
from omada_jax.runtime import devices
from omada_jax.storage import artefacts
from omada_jax.storage.artefacts import Artefact

if TYPE_CHECKING:
    from omada_jax.runs.plan import Plan

_logger = logging.getLogger(__name__)
_SAMPLES_SHOWN, _SAMPLES_FOR_ORDER = 24, 10_000
# How many samples each file has that passed `check`. A comparison plans each run several times.
_PASSED: dict[str, int] = {}


def check(plan: Plan) -> None:
    _size(plan)


def make(plan: Plan, prepared: Prepared) -> None:
    def copy() -> Artefact:
        start, attack = time.monotonic(), plan.settings.attack
        samples, _ = _read(plan)
        if attack.images == "blend":
            samples = given_set.blended(samples, plan.dataset.train, attack.seed)
        details = {"statistics": label_statistics(samples), "seconds": time.monotonic() - start}
        return Artefact(dict(vars(samples)), details)

    stored = reuse.obtain(plan.workdir, "set", plan.set_recipe, copy)
    prepared.samples = samples = OmadaSet(**stored.arrays)
    prepared.seconds["attack"] = stored.details["seconds"]
    prepared.metrics["omada_set"] = verdicts.of_given_set(
        plan, samples, stored.details["statistics"]
    )
    if prepared.draws:
        rows = np.random.default_rng(0).permutation(len(samples))[:_SAMPLES_SHOWN]
        shown = samples.images[rows], samples.soft_labels[rows], plan.dataset.class_names
        prepared.figures["omada_samples"] = attack_figure.samples_figure(*shown)
        results.write_figures(plan.workdir, prepared.figures)
    verdicts.act_on(plan, prepared, "omada_set")


def describe(plan: Plan) -> tuple[str, str]:
    attack = plan.settings.attack
    kind = "blends of real images with the labels" if attack.images == "blend" else "samples"
    return "set", f"{_size(plan):,} {kind} of {attack.set}"


def programs(plan: Plan, made: Prepared) -> dict[str, devices.Program]:
    """It compiles none, and hands on a stand-in."""
    labels, rows = np.eye(1, plan.dataset.num_classes, dtype=np.float32), np.zeros(1, np.int32)
    made.samples = OmadaSet(plan.dataset.train.images[:1], labels, rows, rows)
    return {}


def estimate(plan: Plan, trial: Trial) -> None:
    programs(plan, trial)
    trial.seconds["checks of the set"] = plan.judge.time(0)
    trial.more_bytes += work(plan, {}).host_bytes


def work(plan: Plan, programs: Mapping[str, devices.Program]) -> Work:
    held = _size(plan) * (plan.dataset.train.images[0].nbytes + 4 * plan.dataset.num_classes)
    return Work(images=_size(plan), stored={"its samples": held}, host_bytes=held)


@contextlib.contextmanager
def _named(plan: Plan) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        path = plan.settings.attack.set
        raise UserError(f"{given_set.KEY}={path} cannot be used. {error}") from error


def _read(plan: Plan) -> tuple[OmadaSet, bool]:
    path = Path(plan.settings.attack.set).expanduser()
    with _named(plan):
        if given_set.digest(plan.settings.attack.set) != plan.parts.set_digest:
            raise UserError("It has changed since this command began. Run the command again.")
        return given_set.read(path, plan.dataset, plan.settings.attack.seed)


def _size(plan: Plan) -> int:
    """The first call refuses a file that does not fit the data."""
    key = artefacts.digest({"file": plan.parts.set_digest, "data": plan.record["dataset"]})
    if key not in _PASSED:
        samples, names_its_classes = _read(plan)
        if doubt := _doubt_of_order(plan, samples):
            with _named(plan):
                if not names_its_classes:
                    raise UserError(f"{doubt} If the order is right, add class_names to the file.")
            _logger.warning("%s=%s: %s", given_set.KEY, plan.settings.attack.set, doubt)
        _PASSED[key] = len(samples)
    return _PASSED[key]


def _doubt_of_order(plan: Plan, samples: OmadaSet) -> str:
    # Without its backbone, the judge is quick enough to see thousands of images before any work.
    runtime = dataclasses.replace(plan.settings.runtime, judge="")
    judge = Judge(dataclasses.replace(plan.settings, runtime=runtime), plan.dataset).labeller
    rows = np.random.default_rng(0).permutation(len(samples))[:_SAMPLES_FOR_ORDER]
    names, labelled = plan.dataset.class_names, samples.soft_labels[rows].argmax(axis=1)
    judged = judge.predict(samples.images[rows])
    if not (moved := given_set.other_order(labelled, judged, len(names), judge.accuracy)):
        return ""
    pairs = [f"{names[column]!r} look like {names[to]!r}" for column, to in moved.items()]
    return (
        "The columns of soft_labels seem to be in another order than the data's classes, which "
        f"are {listed(names)}. To a classifier of real images, samples labelled {listed(pairs)}."
    )
