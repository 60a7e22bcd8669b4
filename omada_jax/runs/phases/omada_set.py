"""The second phase of OMADA: samples from attack paths in the latent space, and their figures."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from ml_collections import ConfigDict

from omada_jax._moved import former_names
from omada_jax.methods import find_method
from omada_jax.omada.attack.explore import Explorer
from omada_jax.omada.attack.labelling import reencoding
from omada_jax.omada.attack.omada_set import Attack, OmadaSet, chunk_paths, set_size
from omada_jax.omada.generator.trained import Generator
from omada_jax.reports.figures import attack_figure
from omada_jax.runs import results, reuse
from omada_jax.runs.estimates.stopwatch import timed
from omada_jax.runs.fitness import verdicts
from omada_jax.runs.phases import given_set
from omada_jax.runs.phases.phase import Phase, Prepared, Trial, Work
from omada_jax.runtime import devices
from omada_jax.storage.artefacts import Artefact

if TYPE_CHECKING:
    from omada_jax.runs.plan import Plan

_SAMPLES_SHOWN = 24


def add_set(plan: Plan, prepared: Prepared) -> None:
    settings, generator = plan.settings.attack, prepared.generator
    assert plan.sampler and generator
    space = plan.representation.latent_space
    dataset, relabel = space.dataset(plan), prepared.teacher if settings.teachers else None
    if settings.reencode:
        relabel = reencoding(generator, relabel, dataset.validation)
    attack = Attack(settings, plan.sampler, generator, dataset.train, relabel)

    def make() -> Artefact:
        start = time.monotonic()
        made, statistics = attack.make_set()
        details = {"statistics": statistics, "seconds": time.monotonic() - start}
        return Artefact(dict(vars(made)), details)

    stored = reuse.obtain(plan.workdir, "set", plan.set_recipe, make)
    prepared.samples = OmadaSet(**stored.arrays)
    prepared.seconds["attack"] = stored.details["seconds"]
    prepared.metrics["omada_set"] = dict(stored.details["statistics"])
    space.judge_set(plan, prepared, relabel is not None)
    if prepared.draws:
        # Now, so that a user can look at them while the classifier trains.
        prepared.figures |= draw(plan, generator, prepared)
    verdicts.act_on(plan, prepared, "omada_set")
    prepared.samples = plan.representation.as_inputs(plan, prepared.samples)


def draw(plan: Plan, generator: Generator, omada: Prepared) -> dict[str, bytes]:
    space, attack, samples = plan.representation.latent_space, plan.settings.attack, omada.samples
    assert samples is not None
    dataset = space.dataset(plan)
    explorer = Explorer(generator, dataset, attack.steps, attack.step_size)
    rows = np.random.default_rng(0).permutation(len(samples))[:_SAMPLES_SHOWN]
    figures = space.figures(plan, generator, explorer.examples(attack.seed))
    overview = [
        found.with_trails(lambda trail: {"images": space.pictures(plan, generator, trail.images)})
        for found in explorer.overview()
    ]
    figures["attack_map"] = attack_figure.map_figure(overview, samples.images.dtype != np.uint8)
    figures["omada_samples"] = attack_figure.samples_figure(
        space.pictures(plan, generator, samples.images[rows]),
        samples.soft_labels[rows],
        dataset.class_names,
    )
    results.write_figures(plan.workdir, figures)
    return figures


def _describe(plan: Plan) -> tuple[str, str]:
    attack = plan.settings.attack
    return "attack", (
        f"{set_size(attack, len(plan.dataset.train)):,} samples from paths of {attack.steps:,} "
        f"steps, {plan.sampler} sampling{reuse.note_if_made(plan.workdir, 'set', plan.set_recipe)}"
    )


def _time(plan: Plan, trial: Trial) -> None:
    settings, train = plan.settings.attack, plan.representation.latent_space.dataset(plan).train
    size = set_size(settings, len(train))
    chunk = chunk_paths(-(-size // settings.samples_per_path)) * settings.samples_per_path
    assert plan.sampler and trial.generator
    one_chunk = dataclasses.replace(settings, set_size=min(size, chunk))
    attack = Attack(one_chunk, plan.sampler, trial.generator, train)
    trial.seconds["attack"], (samples, _) = timed(attack.make_set)
    if size > chunk:  # The first chunk's time includes tracing.
        trial.seconds["attack"] += timed(attack.make_set)[0] * (size / chunk - 1)
    trial.more_bytes += (size - len(samples)) * samples.images[0].nbytes
    trial.samples = plan.representation.as_inputs(plan, samples)


def _programs(plan: Plan, made: Prepared) -> dict[str, devices.Program]:
    assert plan.sampler and made.generator
    train, classes = plan.dataset.train, plan.dataset.num_classes
    labels, rows = np.eye(1, classes, dtype=np.float32), np.zeros(1, np.int32)
    made.samples = OmadaSet(train.images[:1], labels, rows, rows)
    attack = Attack(plan.settings.attack, plan.sampler, made.generator, train)
    return attack.programs() | made.generator.programs()


def _work(plan: Plan, programs: Mapping[str, devices.Program]) -> Work:
    attack, dataset = plan.settings.attack, plan.dataset
    size = set_size(attack, len(dataset.train))
    paths = -(-size // attack.samples_per_path)
    rows = {
        # XLA counts a loop's body once. With the last step and its prediction, that is 2.5 steps.
        "set paths": paths * attack.steps / 2.5,
        "set encoding": paths + size * attack.reencode,
        "set decoding": size * (attack.images != "blend") + paths * (attack.images == "difference"),
    }
    rows = {name: count for name, count in rows.items() if name in programs}  # Ours, and no user's.
    if attack.teachers:
        rows["classifier prediction"] = size * attack.teachers / plan.model.views
    # A sample has its pixels, its soft label, its source and its step.
    held = size * (math.prod(dataset.image_shape) + 4 * (dataset.num_classes + 2))
    return Work(paths * attack.steps, size, rows, stored={"its samples": held}, host_bytes=held)


def _after(config: ConfigDict) -> list[str]:
    if config.attack.set:
        return []
    return ["generator", "teacher"] if config.attack.teachers else ["generator"]


def _either(attacked: Callable[..., Any], given: Callable[..., Any]) -> Callable[..., Any]:
    return lambda plan, *rest: (given if plan.settings.attack.set else attacked)(plan, *rest)


PHASE = Phase(
    "attack",
    "train",
    after=_after,
    declared=lambda config: (
        {} if config.attack.set else {"sampler": find_method(config.method).sampler}
    ),
    more_splits=lambda config: ["validation"] if config.attack.reencode else [],
    make=_either(add_set, given_set.make),
    check=_either(lambda plan: None, given_set.check),
    describe=_either(_describe, given_set.describe),
    time=_either(_time, given_set.estimate),
    programs=_either(_programs, given_set.programs),
    work=_either(_work, given_set.work),
    memory_keys="attack.samples_per_path, generator.hidden or evaluation.batch_size",
)
__getattr__ = former_names(
    __name__, {n: f"runs.phases.generator:{n}" for n in ("add_generator", "obtain_generator")}
)
