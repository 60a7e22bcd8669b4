"""A plan's time and memory, from a few real steps of each phase on throwaway weights."""

import dataclasses
import time

import jax
import numpy as np

from omada_jax._moved import former_names
from omada_jax.classifier.model import images_at_once
from omada_jax.data.images.lazy import LazyImages
from omada_jax.runs import effort, phases, splits
from omada_jax.runs.phases.phase import Trial
from omada_jax.runs.plan import Plan
from omada_jax.runtime import host


@dataclasses.dataclass(frozen=True)
class Estimate:
    seconds: dict[str, float]  # For each phase, from its start.
    host_bytes: int
    device_bytes: int | None

    def describe(self) -> str:
        phases = ", ".join(f"{name} {duration(value)}" for name, value in self.seconds.items())
        memory = f"{self.host_bytes / 1e9:.1f} GB on the host"
        if self.device_bytes:
            memory += f", {self.device_bytes / 1e9:.1f} GB on each device"
        total = duration(sum(self.seconds.values()))
        return f"time        about {total} ({phases})\nmemory      about {memory}"


def estimate(plan: Plan) -> Estimate:
    """For a run from nothing, started after this. Writes nothing in the workdir."""
    trial = Trial(seconds={"start": time.process_time()})  # Importing, and reading the data.
    effort.time(plan, trial)
    plan = plan.representation.time(plan, trial)
    # Large images take long, and a few tell as much as all.
    validation = plan.trained_on.validation
    kept = images_at_once(validation.images.shape[1:], len(validation))
    if isinstance(validation.images, LazyImages) and kept < len(validation):
        few = splits.taken(validation, np.arange(kept))
        plan = dataclasses.replace(plan, dataset=dataclasses.replace(plan.dataset, validation=few))
        trial.validation_share = kept / len(validation)
    for name in plan.all_phases:
        with phases.explained(name):
            phases.PHASES[name].time(plan, trial)
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return Estimate(trial.seconds, host.peak_memory() + trial.more_bytes, on_device)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} seconds"


__getattr__ = former_names(__name__, {"forecast": "_released:forecast"})
