"""One attack path and its Mixup counterpart, ready to be drawn."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from scipy import special

from omada_jax.data import Dataset
from omada_jax.errors import UserError
from omada_jax.omada.attack import paths
from omada_jax.omada.attack.rendering import as_stored
from omada_jax.omada.generator.trained import Generator

_MAP_IMAGES = 1500


@dataclasses.dataclass(frozen=True, eq=False)
class Trail:
    """Frames along a path."""

    images: np.ndarray  # uint8 [frames, height, width, channels].
    soft_labels: np.ndarray  # [frames, classes].
    positions: np.ndarray  # [frames, 2], on the latent map.
    progress: np.ndarray  # [frames]: attack steps, or Mixup's weight on the second image.
    seen: np.ndarray | None = None  # [frames, classes]: what each image looks like to a classifier.

    @property
    def entropy(self) -> np.ndarray:
        return special.entr(self.soft_labels).sum(axis=-1)


@dataclasses.dataclass(frozen=True, eq=False)
class Exploration:
    """The map shows the plane through the two classes' mean codes in which the paths vary most."""

    attack: Trail
    mixup: Trail
    map_positions: np.ndarray
    map_labels: np.ndarray
    source_class: int
    target_class: int
    boundary: bool
    class_names: tuple[str, ...]

    def __repr__(self) -> str:
        source, target = (self.class_names[k] for k in (self.source_class, self.target_class))
        goal = f"the boundary with {target}" if self.boundary else target
        return f"Exploration: from {source} to {goal}, in {len(self.attack.images)} frames"


class Explorer:
    """Attacks training images one at a time.

    `judge` gives probabilities for images. By default, the latent classifier judges their codes.
    """

    def __init__(
        self,
        generator: Generator,
        dataset: Dataset,
        steps: int = 1000,
        step_size: float = 0.01,
        judge: Callable[[np.ndarray], np.ndarray] | None = None,
    ):
        self.dataset, self._generator = dataset, generator
        self._judge = judge or (lambda images: generator.classify(generator.encode(images)))
        train = dataset.train
        # Every class is on the map, however rare.
        share = -(-_MAP_IMAGES // dataset.num_classes)
        by_class = [np.flatnonzero(train.labels == k)[:share] for k in range(dataset.num_classes)]
        self._rows = np.sort(np.concatenate(by_class))
        self._labels = train.labels[self._rows]
        self._codes = generator.encode(train.images[self._rows])
        classifier = functools.partial(generator.pure_logits, generator.variables)
        self._trace = jax.jit(
            functools.partial(paths.trace, classifier, steps=steps, step_size=step_size)
        )

    def typical_image(self, label: int) -> int:
        """The training row whose code is nearest to the mean of its class."""
        codes = self._codes[self._labels == label]
        if not len(codes):
            raise UserError(f"No training image has the class {label}.")
        nearest = np.linalg.norm(codes - codes.mean(axis=0), axis=-1).argmin()
        return int(self._rows[self._labels == label][nearest])

    def attack(
        self,
        source: int,
        target: int,
        boundary: bool = False,
        frames: int = 10,
        whole: bool = False,
    ) -> Exploration:
        """Attacks training image `source` towards class `target`, or the boundary with it.

        Paths arrive early, so the frames span the way there unless `whole` is set.
        """
        train, generator = self.dataset.train, self._generator
        if not 0 <= source < len(train):
            raise UserError(f"The source must be a row from 0 to {len(train) - 1}, not {source}.")
        source_class = int(train.labels[source])
        if target == source_class:
            raise UserError(f"Image {source} is of class {target} already. Choose another target.")
        pair = train.images[[source, self.typical_image(target)]]
        goal = paths.target_label(source_class, target, boundary, self.dataset.num_classes)
        path = np.asarray(self._trace(generator.encode(pair[:1])[0], goal))
        soft_labels = generator.classify(path)
        distance = 0.5 * np.abs(soft_labels - np.asarray(goal)).sum(axis=-1)
        last = len(path) - 1
        if not whole:
            arrival = np.argmax(distance <= distance.min() + (0.05 if boundary else 0.005))
            last = min(last, max(frames - 1, round(1.2 * arrival)))
        steps = np.linspace(0, last, frames).round().astype(int)

        weights = np.linspace(0, 1, frames)
        mixing = np.stack([1 - weights, weights], axis=-1)
        blends = as_stored(np.tensordot(mixing, pair, axes=1), train)
        blend_labels = mixing @ np.eye(self.dataset.num_classes)[[source_class, target]]
        blend_codes = generator.encode(blends)

        plane = self._plane(source_class, target, np.concatenate([path[steps], blend_codes]))
        images = generator.decode(path[steps])
        return Exploration(
            attack=Trail(
                images, soft_labels[steps], path[steps] @ plane, steps, self._judge(images)
            ),
            mixup=Trail(blends, blend_labels, blend_codes @ plane, weights, self._judge(blends)),
            map_positions=self._codes @ plane,
            map_labels=self._labels,
            source_class=source_class,
            target_class=target,
            boundary=boundary,
            class_names=self.dataset.class_names,
        )

    def _plane(self, first: int, second: int, codes: np.ndarray) -> np.ndarray:
        start, end = (self._codes[self._labels == k].mean(axis=0) for k in (first, second))
        across = (end - start) / (np.linalg.norm(end - start) + 1e-12)
        rest = codes - codes.mean(axis=0)
        rest -= np.outer(rest @ across, across)
        return np.stack([across, np.linalg.svd(rest, full_matrices=False)[2][0]], axis=-1)
