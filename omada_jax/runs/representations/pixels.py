"""The images as they are, for a network that is trained from nothing or from an earlier run."""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath

from omada_jax.classifier.descriptors import Describer, embedding
from omada_jax.classifier.model import Inputs, Model, images_at_once
from omada_jax.data import Dataset
from omada_jax.omada.attack.explore import Exploration
from omada_jax.omada.generator.networks import Architecture
from omada_jax.omada.generator.trained import Generator
from omada_jax.reports.figures import attack_figure
from omada_jax.reports.inputs import LatentWording
from omada_jax.runs import generator_weights, splits
from omada_jax.runs.fitness import verdicts
from omada_jax.runs.fitness.watch import WatchedTask
from omada_jax.runs.learners.training_loop import LoopLearner
from omada_jax.runs.representations.representation import Representation
from omada_jax.runtime import devices, loop
from omada_jax.settings import Settings
from omada_jax.storage import files
from omada_jax.storage.artefacts import Artefact

if TYPE_CHECKING:
    from omada_jax.runs.decisions import Describe
    from omada_jax.runs.parts import Parts
    from omada_jax.runs.phases.phase import Prepared
    from omada_jax.runs.plan import Plan

_logger = logging.getLogger(__name__)
_RECONSTRUCTIONS_SHOWN = 12


class GeneratorLatents:
    """The paper's latent space: that of a generator which is trained on the images."""

    wording = LatentWording()

    def require_generator(self) -> None:
        pass

    def describe(self, plan: Plan) -> tuple[str, str]:
        own = plan.settings.generator
        return "generator", f"{own.steps:,} steps of {own.batch_size} images"

    def check(self, plan: Plan) -> None:
        pass

    def dataset(self, plan: Plan) -> Dataset:
        return plan.dataset

    def task(self, plan: Plan) -> loop.Task:
        return plan.generator_task()

    def weights_in(self, state: Any) -> dict[str, np.ndarray]:
        return files.flatten(state.average)

    def train(self, plan: Plan) -> Artefact:
        task = WatchedTask(plan.generator_task(), plan.dataset, plan.judge, plan.workdir)
        _logger.info("Watch the generator in %s.", loop.picture_dir(plan.workdir, task.name))
        trained = loop.run(task, plan.loop_settings, task.write_history)
        last = self.weights_in(trained.state.device)
        arrays, step = generator_weights.with_best(plan.workdir, last, task.steps)
        details = {"history": trained.history, "seconds": trained.seconds, "best_step": step}
        return Artefact(arrays, details)

    def generator(self, plan: Plan, weights: Mapping[str, np.ndarray]) -> Generator:
        settings, dataset = plan.settings.generator, plan.dataset
        shape = Architecture.from_config(settings, dataset.image_shape, dataset.num_classes)
        chosen = generator_weights.chosen(weights, plan.settings.attack.generator)
        return Generator(shape, files.unflatten(chosen))

    def judge(self, plan: Plan, generator: Generator) -> dict[str, Any]:
        return {"generator": verdicts.of_generator(plan, generator)}

    def time_checks(self, plan: Plan, generator: Generator) -> float:
        task = WatchedTask(plan.generator_task(), plan.dataset, plan.judge, plan.workdir)
        return task.time(generator.variables)

    def judge_set(self, plan: Plan, made: Prepared, relabelled: bool) -> None:
        made.metrics["omada_set"] |= verdicts.of_set(plan, made, relabelled)

    def pictures(self, plan: Plan, generator: Generator, decoded: np.ndarray) -> np.ndarray:
        return decoded

    def figures(
        self, plan: Plan, generator: Generator, paths: list[Exploration]
    ) -> dict[str, bytes]:
        images = plan.dataset.validation.images
        shown = images[:: -(-len(images) // _RECONSTRUCTIONS_SHOWN)]
        rebuilt = generator.decode(generator.encode(shown))
        return {
            "reconstructions": attack_figure.reconstructions_figure(shown, rebuilt),
            "attack_paths": attack_figure.paths_figure(paths),
        }


class RawPixels(Representation):
    latent_space, auditor, is_for_photos = GeneratorLatents(), LoopLearner(), False

    @staticmethod
    def framing(settings: Settings, parts: Parts, run: epath.Path) -> None:
        return None

    @staticmethod
    def inputs(parts: Parts, dataset: Dataset) -> Inputs:
        return Inputs.of(dataset.train.images, dataset.num_classes)

    @staticmethod
    def whole_model(settings: Settings, parts: Parts, inputs: Inputs, labelled: int) -> Model:
        return Model.from_config(settings, inputs, parts.network(settings, inputs.num_classes))

    @classmethod
    def on(cls, dataset: Dataset, settings: Settings, parts: Parts, features: Any) -> RawPixels:
        return cls()

    def embedder(self, model: Model, variables: Any) -> Describe:
        batch = images_at_once(model.inputs.image_shape, 64) * devices.count()
        of_rows = devices.RowMap(functools.partial(embedding, model), batch)
        return functools.partial(of_rows, devices.replicate(variables))

    def fixed_descriptors(self, plan: Plan) -> np.ndarray:
        describe = Describer(plan.model, None)
        return np.concatenate([describe(split.images) for split in splits.of(plan.dataset)])

    def network_name(self, settings: Settings) -> str:
        return settings.model.net
