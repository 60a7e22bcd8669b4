"""Runs the phases of a plan in order: generator, OMADA set, classifier, evaluation."""

import dataclasses
import logging
import time
from typing import Any

from omada_jax import results, workdir
from omada_jax.attack import omada_set
from omada_jax.attack.omada_set import OmadaSet
from omada_jax.classifier.task import ClassifierTask
from omada_jax.generator.networks import Architecture
from omada_jax.generator.quality import assess
from omada_jax.generator.task import GeneratorTask
from omada_jax.generator.trained import Generator
from omada_jax.methods import Ingredients, build_augmentations
from omada_jax.plan import Plan
from omada_jax.runtime import artefacts, devices, files, loop

_logger = logging.getLogger(__name__)


def run(plan: Plan) -> dict[str, Any]:
    """Does whatever the workdir still lacks, and returns the content of `metrics.json`."""
    with workdir.claim(plan.workdir, plan.record):
        (unfinished,) = devices.any_host(not results.are_written(plan.workdir))
        task, trained, omada = _train(plan, draw=unfinished)
        if not unfinished:
            return files.read_json(plan.workdir / "metrics.json")
        metrics = results.evaluate_and_write(plan, task.predict, trained, omada)
        devices.wait_for_hosts("results written")
        return metrics


def train(plan: Plan) -> None:
    """The three phases, without evaluation or figures."""
    with workdir.claim(plan.workdir, plan.record):
        _train(plan, draw=False)


def obtain_generator(plan: Plan) -> tuple[Generator, dict[str, Any]]:
    """Trains the generator or reads a stored one. Also returns its history and training time."""
    config, dataset = plan.config, plan.dataset

    def make() -> artefacts.Artefact:
        dtype = devices.compute_dtype(config.precision)
        task = GeneratorTask(config.generator, dataset.train, dataset.num_classes, dtype)
        trained = loop.run(task, plan.loop_settings)
        details = {"history": trained.history, "seconds": trained.seconds}
        return artefacts.Artefact(files.flatten(trained.state.device.average), details)

    stored = artefacts.obtain(plan.workdir, "generator", plan.generator_recipe, make)
    shape = Architecture.from_config(config.generator, dataset.image_shape, dataset.num_classes)
    return Generator(shape, files.unflatten(stored.arrays)), stored.details


def _train(plan: Plan, draw: bool) -> tuple[ClassifierTask, loop.Result, results.Omada | None]:
    omada = _prepare_omada(plan, draw) if plan.sampler else None
    given = Ingredients(plan.config, plan.dataset, omada.samples if omada else None)
    task = ClassifierTask(plan.config, plan.dataset, plan.model, build_augmentations(given))
    return task, loop.run(task, plan.loop_settings), omada


def _prepare_omada(plan: Plan, draw: bool) -> results.Omada:
    generator, training = obtain_generator(plan)
    quality = assess(generator, plan.dataset.validation)
    if quality["problems"]:
        _logger.warning(
            "%s Training on it is unlikely to help. See %s; more generator.steps or a "
            "generator.reconstruction_weight of about 30 often mend it.",
            " ".join(quality["problems"]),
            plan.workdir / "figures" / "reconstructions.png",
        )

    def attack() -> artefacts.Artefact:
        assert plan.sampler is not None
        start = time.monotonic()
        made, statistics = omada_set.build(
            plan.config.attack, plan.sampler, generator, plan.dataset.train
        )
        details = {"statistics": statistics, "seconds": time.monotonic() - start}
        return artefacts.Artefact(dict(vars(made)), details)

    stored = artefacts.obtain(plan.workdir, "set", plan.set_recipe, attack)
    omada = results.Omada(
        samples=OmadaSet(**stored.arrays),
        metrics={"generator": quality, "omada_set": stored.details["statistics"]},
        seconds={"generator": training["seconds"], "attack": stored.details["seconds"]},
        history=training["history"],
    )
    if draw:
        # Now, so that a user can look at them while the classifier trains.
        omada = dataclasses.replace(omada, figures=results.draw_omada(plan, generator, omada))
    return omada
