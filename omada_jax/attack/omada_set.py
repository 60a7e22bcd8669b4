"""The OMADA set: decoded points of attack paths, with the latent classifier's soft labels."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from scipy import special

from omada_jax.attack import paths
from omada_jax.data import Split
from omada_jax.generator.trained import Generator
from omada_jax.runtime import devices, order
from omada_jax.runtime.monitor import progress_bar

_PATHS_PER_DEVICE = 512
_AMBIGUOUS_BELOW = 0.9
# A path has arrived when its end is this near its target, in total variation.
ARRIVED_WITHIN = 0.2


@dataclasses.dataclass(frozen=True, eq=False)
class OmadaSet:
    images: np.ndarray  # uint8 NHWC.
    soft_labels: np.ndarray  # float32 [images, classes].
    sources: np.ndarray  # The training row that each image's path began at.
    steps: np.ndarray  # How far along that path the image lies.

    def __len__(self) -> int:
        return len(self.images)


def set_size(config: ConfigDict, train_examples: int) -> int:
    return config.set_size or config.samples_per_path * train_examples


def chunk_paths() -> int:
    """How many paths are walked at once."""
    return _PATHS_PER_DEVICE * jax.device_count()


def build(
    config: ConfigDict, sampler: str, generator: Generator, train: Split
) -> tuple[OmadaSet, dict[str, float]]:
    """Returns the set and its statistics. Only the chosen points are decoded."""
    size, per_path = set_size(config, len(train)), config.samples_per_path
    count = -(-size // per_path)
    sources = order.batch_rows((config.seed,), len(train), count, 0)
    chunk = min(count, chunk_paths())

    def attack(variables: Any, number: jax.Array, start: jax.Array, label: jax.Array) -> Any:
        target_key, sample_key = jax.random.split(
            jax.random.fold_in(jax.random.key(config.seed), number)
        )
        classifier = functools.partial(generator.pure_logits, variables)
        target = paths.draw_target(
            target_key, label, generator.architecture.num_classes, config.boundary_fraction
        )
        chosen = paths.sample(
            sample_key, classifier, start, target, config.steps, config.step_size, sampler, per_path
        )
        distance = 0.5 * abs(jax.nn.softmax(classifier(chosen.end)) - target).sum()
        return chosen.latents, chosen.steps, distance < ARRIVED_WITHIN

    attack_all = devices.RowMap(jax.vmap(attack, in_axes=(None, 0, 0, 0)), chunk)
    shape = generator.architecture
    made = OmadaSet(
        images=np.empty((size, *shape.image_shape), np.uint8),
        soft_labels=np.empty((size, shape.num_classes), np.float32),
        sources=np.repeat(sources, per_path)[:size],
        steps=np.empty(size, np.int32),
    )
    arrived, square_sum = 0, 0.0
    with progress_bar("attack", count, unit="path") as bar:
        for first in range(0, count, chunk):
            rows = sources[first : first + chunk]
            numbers = np.arange(first, first + len(rows), dtype=np.int32)
            starts = generator.encode(train.images[rows])
            latents, steps, reached = attack_all(
                generator.replicated, numbers, starts, train.labels[rows]
            )
            z = latents.reshape(-1, shape.latent_size)[: size - first * per_path]
            filled = slice(first * per_path, first * per_path + len(z))
            made.images[filled] = generator.decode(z)
            made.soft_labels[filled] = generator.classify(z)
            made.steps[filled] = steps.ravel()[: len(z)]
            arrived += int(reached.sum())
            square_sum += float(np.mean(z**2, axis=-1).sum())
            bar.update(len(rows))
    return made, {
        "size": size,
        "ambiguous": float(np.mean(made.soft_labels.max(axis=-1) < _AMBIGUOUS_BELOW)),
        "mean_entropy": float(special.entr(made.soft_labels).sum(axis=-1).mean()),
        "latent_rms": float(np.sqrt(square_sum / size)),
        "reached_target": arrived / count,
    }
