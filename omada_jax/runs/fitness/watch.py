"""A generator's task, with held-out figures and pictures at each evaluation."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from omada_jax.data import Dataset
from omada_jax.omada.attack import paths
from omada_jax.omada.generator import quality
from omada_jax.omada.generator.task import GeneratorTask
from omada_jax.omada.generator.trained import Generator
from omada_jax.omada.generator.variational import VariationalTask
from omada_jax.reports.figures.contact_sheets import sheet
from omada_jax.reports.figures.training_figures import generator_figure
from omada_jax.reports.tables import csv_text
from omada_jax.runs import generator_weights
from omada_jax.runs.estimates.stopwatch import timed
from omada_jax.runs.fitness.judge import Judge
from omada_jax.runtime import devices, loop
from omada_jax.storage import files

_WATCHED = ("reconstruction_error", "latent_accuracy", "class_kept", "detail", "latent_rms")
_MOST_IMAGES = 512
# KID is measured no more often than this, so that it stays a small part of the training's time.
_STEPS_BETWEEN_KIDS = 500
_COLUMNS, _PATHS = 12, 6
# The pictures show the paper's attack, since runs with other attacks share a generator.
_ATTACK_STEPS, _STEP_SIZE = 1000, 0.01


class WatchedTask:
    """It trains as `task` does. In `workdir`, it keeps the latest and the best weights."""

    def __init__(
        self,
        task: GeneratorTask | VariationalTask,
        dataset: Dataset,
        judge: Judge,
        workdir: epath.Path,
    ):
        self.name, self.steps, self.evaluate_every = task.name, task.steps, task.evaluate_every
        self.init, self.step = task.init, task.step
        self._architecture, self._dataset = task.architecture, dataset
        self._judge, self._workdir = judge, workdir
        self._generator: Generator | None = None
        self._kid_every = self.evaluate_every * -(-_STEPS_BETWEEN_KIDS // self.evaluate_every)
        self._trace = jax.jit(jax.vmap(self._path, (None, 0, 0)))

    def evaluate(self, state: Any, step: int) -> tuple[Any, loop.Assessment]:
        """The devices' work is done here and now, since all hosts must take part in it."""
        generator, row = self._look_at(devices.unreplicate(state.average))
        if self._measures_kid(step):
            row |= self._judge.distances(generator, remember=step == self.steps)
        measure = "reconstruction_error" if self._judge.skipped else "kid"

        def keep(host: Any) -> tuple[Any, loop.Row]:
            if devices.is_main_host():
                score = (measure, row[measure]) if measure in row else None
                generator_weights.keep(self._workdir, generator.variables, step, score)
            return host, row

        return state, keep

    def time(self, variables: Any) -> float:
        """The seconds of all its evaluations and of the final checks. It writes nothing."""
        first, later = (timed(lambda: self._look_at(variables)[1])[0] for _ in range(2))
        kids = -(-self.steps // self._kid_every)
        return first + later * (self.steps // self.evaluate_every) + self._judge.time(kids)

    def _measures_kid(self, step: int) -> bool:
        return step % self._kid_every == 0 or step == self.steps

    def _look_at(self, variables: Any) -> tuple[Generator, loop.Row]:
        first = self._generator = self._generator or Generator(self._architecture, variables)
        generator = first.with_weights(variables)
        figures = quality.measure(generator, self._dataset.validation, _MOST_IMAGES)
        row: loop.Row = {name: figures[name] for name in _WATCHED}
        return generator, row | {loop.PICTURES: self._pictures(generator)}

    def write_history(self, history: Sequence[loop.Row]) -> None:
        folder = loop.picture_dir(self._workdir, self.name)
        columns = list(dict.fromkeys(name for row in history for name in row))
        table = [columns, *([row.get(name, "") for name in columns] for row in history)]
        files.write_bytes(folder / "history.csv", csv_text(table).encode())
        if self._measures_kid(history[-1]["step"]):
            files.write_bytes(folder / "curves.png", generator_figure(history))

    def _pictures(self, generator: Generator) -> dict[str, bytes]:
        """Of the same codes and images each time, so that one can follow their progress."""
        held_out, rng = self._dataset.validation, np.random.default_rng(0)
        rows = np.resize(rng.permutation(len(held_out)), 3 * _COLUMNS)
        images, classes = held_out.images[rows], self._dataset.num_classes
        codes = generator.encode(images)
        prior = rng.standard_normal((6 * _COLUMNS, codes.shape[1]), np.float32)

        sources, each = held_out.labels[rows[:_PATHS]], np.arange(_PATHS)
        targets = (sources + rng.integers(1, classes, _PATHS)) % classes
        goals = np.eye(classes, dtype=np.float32)[targets]
        walked, probs = jax.device_get(self._trace(generator.variables, codes[:_PATHS], goals))
        # Paths arrive early, so all frames but the last span the way there.
        reached = probs[each, :, targets]
        arrival = np.argmax(reached >= 0.99 * reached.max(axis=1, keepdims=True), axis=1)
        frames = np.linspace(0, np.maximum(arrival, _COLUMNS), _COLUMNS - 1, axis=1).astype(int)
        frames = np.column_stack([frames, np.full(_PATHS, _ATTACK_STEPS)])
        shares = np.stack([probs[each[:, None], frames, k[:, None]] for k in (sources, targets)], 2)

        points = walked[each[:, None], frames].reshape(-1, codes.shape[1])
        decoded = generator.decode(np.concatenate([codes, prior, points]))
        grid = (-1, _COLUMNS, *images.shape[1:])
        rebuilt, samples, along = np.split(decoded.reshape(grid), [3, 9])
        return {
            "samples": sheet(samples),
            "reconstructions": sheet(np.stack([images.reshape(grid), rebuilt], 1).reshape(grid)),
            "paths": sheet(along, shares),
        }

    def _path(self, variables: Any, start: jax.Array, goal: jax.Array) -> tuple[Any, Any]:
        assert self._generator
        logits = functools.partial(self._generator.pure_logits, variables)
        path = paths.trace(logits, start, goal, _ATTACK_STEPS, _STEP_SIZE)
        return path, jax.nn.softmax(logits(path))
