"""Runs the phases of a plan in order: generator, teachers, OMADA set, classifier, evaluation."""

import dataclasses
import logging
import time
from typing import Any

from omada_jax import results, teachers, workdir
from omada_jax.attack.omada_set import Attack, OmadaSet
from omada_jax.classifier.task import ClassifierTask, final_checkpoint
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
        (unfinished,) = devices.any_host(
            not (results.are_written(plan.workdir) and _is_trained(plan))
        )
        if not unfinished:
            return files.read_json(plan.workdir / "metrics.json")
        task, trained, omada = _train(plan, draw=True)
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


def _is_trained(plan: Plan) -> bool:
    return final_checkpoint(plan.workdir, plan.config.train, len(plan.dataset.train)) is not None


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

    seconds, relabel = {"generator": training["seconds"]}, None
    if plan.config.attack.teachers:
        teacher, seconds["teachers"] = teachers.obtain(plan)
        relabel = teacher.predict
    assert plan.sampler is not None
    attack = Attack(plan.config.attack, plan.sampler, generator, plan.dataset.train, relabel)

    def make() -> artefacts.Artefact:
        start = time.monotonic()
        made, statistics = attack.make_set()
        details = {"statistics": statistics, "seconds": time.monotonic() - start}
        return artefacts.Artefact(dict(vars(made)), details)

    stored = artefacts.obtain(plan.workdir, "set", plan.set_recipe, make)
    omada = results.Omada(
        samples=OmadaSet(**stored.arrays),
        metrics={"generator": quality, "omada_set": stored.details["statistics"]},
        seconds=seconds | {"attack": stored.details["seconds"]},
        history=training["history"],
    )
    if draw:
        # Now, so that a user can look at them while the classifier trains.
        omada = dataclasses.replace(omada, figures=results.draw_omada(plan, generator, omada))
    return omada
