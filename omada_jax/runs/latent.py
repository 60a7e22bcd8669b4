"""With a backbone, a plain head on its frozen features takes the generator's place."""

from typing import Any

from omada_jax.classifier.frozen import feature_inputs
from omada_jax.classifier.model import Model
from omada_jax.classifier.task import ClassifierTask
from omada_jax.networks.pretrained import Pretrained
from omada_jax.omada.attack.feature_space import FeatureSpace
from omada_jax.runs import reuse
from omada_jax.runs.plan import Plan
from omada_jax.runtime.order import steps_per_epoch
from omada_jax.settings import Settings, TrainSettings
from omada_jax.storage import files
from omada_jax.storage.artefacts import Artefact


def obtain(plan: Plan) -> tuple[FeatureSpace, dict[str, Any]]:
    """Trains the latent classifier or reads a stored one, with its history and training time."""

    def make() -> Artefact:
        trained = _task(plan).run(plan.loop_settings)
        history = [
            {"step": row["step"], "latent_accuracy": row["validation_accuracy"]}
            for row in trained.history
        ]
        details = {"history": history, "seconds": trained.seconds}
        return Artefact(files.flatten(trained.state.device[0].variables), details)

    stored = reuse.obtain(plan.workdir, "generator", plan.generator_recipe, make)
    return FeatureSpace(files.unflatten(stored.arrays)), stored.details


def _task(plan: Plan) -> ClassifierTask:
    """From the `generator` keys alone, so that every method and seed can share it."""
    own, features, network = plan.settings.generator, plan.features, plan.model.network
    assert features and isinstance(network, Pretrained)
    dataset = features.dataset
    train = TrainSettings(
        epochs=-(-own.steps // steps_per_epoch(len(dataset.train), own.batch_size)),
        batch_size=own.batch_size,
        optimiser="adamw",
        learning_rate=own.learning_rate,
        weight_decay=0.05,
        schedule="cosine",
        warmup_epochs=1.0,
    )
    settings = Settings(seed=own.seed, precision=plan.settings.precision, train=train)
    head = network.clone(head="mlp", width=own.hidden, reads_features=True)
    task = ClassifierTask(
        settings, dataset, Model(head, feature_inputs(head)), (), [features.start]
    )
    task.name = "generator"
    return task
