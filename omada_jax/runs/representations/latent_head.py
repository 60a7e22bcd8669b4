"""Training a latent classifier alone, on codes that are given."""

from collections.abc import Mapping

import numpy as np

from omada_jax.classifier.model import Model
from omada_jax.classifier.task import ClassifierTask
from omada_jax.data import Dataset
from omada_jax.runtime import loop
from omada_jax.runtime.order import steps_per_epoch
from omada_jax.settings import Settings, TrainSettings
from omada_jax.storage import files
from omada_jax.storage.artefacts import Artefact


def task(
    settings: Settings, codes: Dataset, model: Model, start: Mapping[str, np.ndarray]
) -> ClassifierTask:
    """From the `generator` keys alone, so that every method and seed can share it."""
    own = settings.generator
    train = TrainSettings(
        epochs=-(-own.steps // steps_per_epoch(len(codes.train), own.batch_size)),
        batch_size=own.batch_size,
        optimiser="adamw",
        learning_rate=own.learning_rate,
        weight_decay=0.05,
        schedule="cosine",
        warmup_epochs=1.0,
    )
    settings = Settings(seed=own.seed, precision=settings.precision, train=train)
    made = ClassifierTask(settings, codes, model, (), [start])
    made.name = "generator"
    return made


def trained(task: ClassifierTask, settings: loop.Settings) -> Artefact:
    result = task.run(settings)
    history = [
        {"step": row["step"], "latent_accuracy": row["validation_accuracy"]}
        for row in result.history
    ]
    details = {"history": history, "seconds": result.seconds}
    return Artefact(files.flatten(result.state.device[0].variables), details)
