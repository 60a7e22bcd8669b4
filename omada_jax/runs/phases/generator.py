"""The first phase of OMADA: a latent space with a classifier on it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from omada_jax.omada.generator.trained import Generator
from omada_jax.runs import reuse
from omada_jax.runs.estimates.stopwatch import time_task
from omada_jax.runs.fitness import verdicts
from omada_jax.runs.phases.phase import Phase, Prepared, Trial, Work
from omada_jax.runtime import devices, loop

if TYPE_CHECKING:
    from omada_jax.runs.plan import Plan


def obtain_generator(plan: Plan) -> tuple[Generator, dict[str, Any]]:
    """Trains the generator or reads a stored one. Also returns its history and training time."""
    space = plan.representation.latent_space
    with PHASE.explaining_memory("generator"):  # It is also made apart from the pipeline.
        recipe = plan.generator_recipe
        stored = reuse.obtain(plan.workdir, "generator", recipe, lambda: space.train(plan))
    return space.generator(plan, stored.arrays), stored.details


def add_generator(plan: Plan, prepared: Prepared) -> None:
    prepared.generator, training = obtain_generator(plan)
    prepared.history, prepared.seconds["generator"] = training["history"], training["seconds"]
    prepared.metrics |= plan.representation.latent_space.judge(plan, prepared.generator)
    if "generator" in prepared.metrics:
        prepared.metrics["generator"]["best_step"] = training.get("best_step")
    verdicts.act_on(plan, prepared, "generator")


def _describe(plan: Plan) -> tuple[str, str]:
    title, text = plan.representation.latent_space.describe(plan)
    return title, text + reuse.note_if_made(plan.workdir, "generator", plan.generator_recipe)


def _time(plan: Plan, trial: Trial) -> None:
    space = plan.representation.latent_space
    trial.seconds["generator"], state = time_task(space.task(plan))
    trial.generator = space.generator(plan, space.weights_in(devices.unreplicate(state)))
    trial.seconds["generator"] += space.time_checks(plan, trial.generator)


def _programs(plan: Plan, made: Prepared) -> dict[str, devices.Program]:
    space = plan.representation.latent_space
    task: Any = space.task(plan)
    made.generator = space.generator(plan, space.weights_in(_blank_state(task)))
    return task.programs()


def _blank_state(task: loop.Task) -> Any:
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(task.init).device)


def _work(plan: Plan, programs: Mapping[str, devices.Program]) -> Work:
    own, space = plan.settings.generator, plan.representation.latent_space
    state = _blank_state(space.task(plan))
    rows = {"generator step": own.steps * own.batch_size}
    if "generator discriminator" in programs:
        rows["generator discriminator"] = rows["generator step"] * (own.discriminator_steps - 1)
    return Work(
        own.steps,
        sum(rows.values()),
        rows,
        "generator.batch_size",
        checkpoint_bytes=devices.bytes_of(state),
        # Both are kept while it trains, and again in its artefact.
        stored={"its best and last weights": 4 * devices.bytes_of(space.weights_in(state))},
    )


PHASE = Phase(
    "generator precision model.backbone",
    "train",
    declared=lambda config: {"own": config.own.to_dict()} if config.generator.own else {},
    make=add_generator,
    check=lambda plan: plan.representation.latent_space.check(plan),
    describe=_describe,
    time=_time,
    programs=_programs,
    work=_work,
    memory_keys="generator.batch_size or generator.channels",
)
