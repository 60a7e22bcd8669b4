"""The OMADA set: images of the points on attack paths, with soft labels."""

import dataclasses
from collections.abc import Callable

import chex
import jax
import numpy as np
from scipy import special

from omada_jax.data import Split
from omada_jax.imaging.elastic_warp import elastic_warp
from omada_jax.omada.attack.rendering import RENDERERS, Points
from omada_jax.omada.attack.walking import Walker
from omada_jax.omada.generator.trained import Generator
from omada_jax.runtime import devices, order
from omada_jax.runtime.monitor import progress_bar
from omada_jax.settings import AttackSettings

_PATHS_PER_DEVICE = 4096
# A backbone's features make long codes, of which fewer fit in memory.
_LONG_CODE, _LONG_PATHS_PER_DEVICE = 1024, 512
_RENDERED_AT_ONCE, _WARPED_AT_ONCE = 1024, 256
_AMBIGUOUS_BELOW = 0.9


@dataclasses.dataclass(frozen=True, eq=False)
class OmadaSet:
    images: np.ndarray  # uint8 NHWC; with a backbone, float32 features [images, 1, 1, size].
    soft_labels: np.ndarray  # float32 [images, classes].
    sources: np.ndarray  # The training row that each image's path began at.
    steps: np.ndarray  # How far along that path the image lies.

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"OmadaSet: {len(self):,} softly labelled images of {self.images.shape[1:]}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ShiftedSet(OmadaSet):
    shifts: np.ndarray  # To add to each image's features.


def set_size(config: AttackSettings, train_examples: int) -> int:
    return config.set_size or config.samples_per_path * config.paths_per_image * train_examples


def label_statistics(samples: OmadaSet) -> dict[str, float]:
    return {
        "size": len(samples),
        "ambiguous": float(np.mean(samples.soft_labels.max(axis=-1) < _AMBIGUOUS_BELOW)),
        "mean_entropy": float(special.entr(samples.soft_labels).sum(axis=-1).mean()),
    }


def chunk_paths(count: int, latent_size: int = 1) -> int:
    """How many of `count` paths are walked at once. Chunks are equal, so little is padding."""
    each = _PATHS_PER_DEVICE if latent_size <= _LONG_CODE else _LONG_PATHS_PER_DEVICE
    return -(-count // -(-count // (each * devices.count())))


class Attack:
    """`relabel` gives probabilities for images, in place of the latent classifier's."""

    def __init__(
        self,
        config: AttackSettings,
        sampler: str,
        generator: Generator,
        train: Split,
        relabel: Callable[[np.ndarray], np.ndarray] | None = None,
    ):
        self._config, self._sampler, self._generator = config, sampler, generator
        self._train, self._relabel = train, relabel
        self._size = set_size(config, len(train))
        self._paths = -(-self._size // config.samples_per_path)
        self._chunk = chunk_paths(self._paths, generator.architecture.latent_size)
        self._walker = Walker(config, sampler, generator.pure_logits)
        self._warp = devices.RowMap(self._warped, _WARPED_AT_ONCE)

    def make_set(self) -> tuple[OmadaSet, dict[str, float]]:
        """Returns a set and its statistics."""
        config, train, size, count = self._config, self._train, self._size, self._paths
        shape, per_path = self._generator.architecture, config.samples_per_path
        sources = order.batch_rows((config.seed,), len(train), count, 0)
        made = OmadaSet(
            images=np.empty((size, *shape.image_shape), train.images.dtype),
            soft_labels=np.empty((size, shape.num_classes), np.float32),
            sources=np.repeat(sources, per_path)[:size],
            steps=np.empty(size, np.int32),
        )
        rng, chunk = np.random.default_rng(config.seed), self._chunk
        arrived, square_sum = 0, 0.0
        with progress_bar("attack", count, unit="path") as bar:
            for first in range(0, count, chunk):
                rows = sources[first : first + chunk]
                numbers = np.arange(first, first + len(rows), dtype=np.uint32)
                views = self._warp((), numbers, train.images[rows]) if config.warp else None
                starts = self._encode(rows) if views is None else self._generator.encode(views)
                labels = train.labels[rows]
                walks, targets = self._walker(self._generator.replicated, numbers, starts, labels)
                others = (targets * (np.arange(shape.num_classes) != labels[:, None])).argmax(1)
                z = walks.latents.reshape(-1, shape.latent_size)[: size - first * per_path]
                for part in _batches(len(z)):
                    path, filled = part // per_path, first * per_path + part
                    probs = self._generator.classify(z[part])
                    points = Points(z[part], probs, starts[path], rows[path], others[path])
                    points = points._replace(views=None if views is None else views[path])
                    images = RENDERERS[config.images](points, self._generator, train, rng)
                    chex.assert_shape(images, (len(part), *shape.image_shape))
                    made.images[filled] = images
                    made.soft_labels[filled] = self._relabel(images) if self._relabel else probs
                    made.steps[filled] = walks.steps.ravel()[part]
                arrived += int(walks.arrived.sum())
                square_sum += float(np.mean(z**2, axis=-1).sum())
                bar.update(len(rows))
        return made, {
            **label_statistics(made),
            "latent_rms": float(np.sqrt(square_sum / size)),
            "reached_target": arrived / count,
        }

    def programs(self) -> dict[str, devices.Program]:
        start = np.zeros(self._generator.architecture.latent_size, np.float32)
        return {"paths": self._walker.program(self._generator.variables, start, self._chunk)}

    def _warped(self, _: object, numbers: jax.Array, images: jax.Array) -> jax.Array:
        key = jax.random.split(jax.random.key(self._config.seed))[1]  # The walk has the seed's own.
        keys = jax.vmap(lambda number: jax.random.fold_in(key, number))(numbers)
        return elastic_warp(keys, images, self._config.warp)

    def _encode(self, rows: np.ndarray) -> np.ndarray:
        images = self._train.images
        return np.concatenate(
            [self._generator.encode(images[rows[p]]) for p in _batches(len(rows))]
        )


def _batches(count: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(_RENDERED_AT_ONCE, count, _RENDERED_AT_ONCE))
