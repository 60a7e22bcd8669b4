"""A plan's time and memory, from a few real steps of each phase on throwaway weights."""

import copy
import dataclasses
import functools
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax

from omada_jax.attack import omada_set
from omada_jax.classifier.task import ClassifierTask
from omada_jax.generator.task import GeneratorTask
from omada_jax.generator.trained import Generator
from omada_jax.methods import Ingredients, build_augmentations
from omada_jax.plan import Plan
from omada_jax.runtime import devices, loop

_TIMED_STEPS = 8
_SHIFTED_SETS = 75


@dataclasses.dataclass(frozen=True)
class Estimate:
    seconds: dict[str, float]  # For each phase, from its start.
    host_bytes: int
    device_bytes: int | None

    def describe(self) -> str:
        phases = ", ".join(f"{name} {_duration(value)}" for name, value in self.seconds.items())
        memory = f"{self.host_bytes / 1e9:.1f} GB on the host"
        if self.device_bytes:
            memory += f", {self.device_bytes / 1e9:.1f} GB on each device"
        total = _duration(sum(self.seconds.values()))
        return f"time        about {total} ({phases})\nmemory      about {memory}"


def estimate(plan: Plan) -> Estimate:
    """For a run from nothing. Writes nothing in the workdir."""
    config, dataset, seconds = plan.config, plan.dataset, {}
    samples, set_bytes = None, 0
    if plan.sampler:
        dtype = devices.compute_dtype(config.precision)
        generator_task = GeneratorTask(config.generator, dataset.train, dataset.num_classes, dtype)
        seconds["generator"], state = _time_task(generator_task)
        generator = Generator(generator_task.architecture, devices.unreplicate(state.average))
        del state
        size, attack = (
            omada_set.set_size(config.attack, len(dataset.train)),
            copy.deepcopy(config.attack),
        )
        attack.set_size = min(size, omada_set.chunk_paths() * attack.samples_per_path)
        build = functools.partial(omada_set.build, attack, plan.sampler, generator, dataset.train)
        with_compilation, (samples, _) = _timed(build)
        seconds["attack"] = with_compilation + _timed(build)[0] * (size / len(samples) - 1)
        set_bytes = 2 * size * samples.images[0].nbytes  # It is copied once while it is stored.

    stages = build_augmentations(Ingredients(config, dataset, samples))
    task = ClassifierTask(config, dataset, plan.model, stages)
    seconds["classifier"], states = _time_task(task)
    validation = dataset.validation.images
    predicting, _ = _timed(lambda: task.predict([state.variables for state in states], validation))
    images = 2 * len(dataset.test) + len(validation)
    images += 0 if plan.ood_images is None else len(plan.ood_images)
    if config.shift.source:
        images += _SHIFTED_SETS * (config.shift.examples or len(dataset.test))
    seconds["predictions"] = predicting * images / len(validation)

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return Estimate(
        seconds, peak * (1 if sys.platform == "darwin" else 1024) + set_bytes, on_device
    )


def _time_task(task: loop.Task) -> tuple[float, Any]:
    """The seconds for all of its steps and evaluations, and the device state after a few."""
    start = time.perf_counter()
    state, host = task.init()
    state = devices.replicate(state)
    steps, evaluations = [], []
    for number in range(_TIMED_STEPS):
        seconds, (state, _) = _timed(task.step, state, number)
        steps.append(seconds)
    for _ in range(2):
        began = time.perf_counter()
        state, assess = task.evaluate(state, task.evaluate_every)
        assess(host)
        evaluations.append(time.perf_counter() - began)
    step, evaluation = statistics.median(steps[1:]), evaluations[-1]
    compiling = time.perf_counter() - start - _TIMED_STEPS * step - 2 * evaluation
    return compiling + task.steps * (step + evaluation / task.evaluate_every), state


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, result


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} seconds"
