"""Attack paths and their Mixup counterparts, ready to be drawn."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from scipy import special

from omada_jax.data import Dataset
from omada_jax.errors import UserError
from omada_jax.omada.attack import ends, maps, paths
from omada_jax.omada.attack.rendering import as_stored
from omada_jax.omada.generator.trained import Generator

_MAP_IMAGES = 1500
_MAP_CLASSES = 10
# Paths are walked in legs of one length, so that other steps need no other program.
_LEG = 250
# Three attacks and a blend, each a source and its targets. The first are Figure A1's digits, as
# far as the paper names them; the others suit any number of classes.
_OVERVIEW_OF_TEN = ((7, 2), (0, 1, 8), (4, 0, 2), (5, 2))
_OVERVIEW_OF_FEW = ((0, 1), (1, 2, 3), (2, 3, 4), (3, 4))


@dataclasses.dataclass(frozen=True, eq=False)
class Trail:
    """Frames along a path."""

    images: np.ndarray  # uint8 [frames, height, width, channels].
    soft_labels: np.ndarray  # [frames, classes].
    positions: np.ndarray  # [frames, 2], on the latent map.
    progress: np.ndarray  # [frames]: attack steps, or Mixup's weight on the second image.
    seen: np.ndarray | None = None  # [frames, classes]: what each image looks like to a classifier.
    codes: Any = None  # [frames, latent size].

    @property
    def entropy(self) -> np.ndarray:
        return special.entr(self.soft_labels).sum(axis=-1)


@dataclasses.dataclass(frozen=True, eq=False)
class Exploration:
    """One attack, and Mixup from the same image towards a typical one of `target_class`.

    Attributes:
      source_class: The image's label. For a user's picture, the latent classifier's answer.
      boundary: Whether the attack aims between `target_class` and another class. That is
        `second_class`, or without one the source's.
      arrived: Whether the soft label came near its target. If not, the frames span every step.
      map_anchors: If the map is a ring and not a plane, where each of its classes stands.
    """

    attack: Trail
    mixup: Trail
    map_positions: np.ndarray
    map_labels: np.ndarray
    source_class: int
    target_class: int
    boundary: bool
    class_names: tuple[str, ...]
    second_class: int | None = None
    arrived: bool = True
    map_anchors: np.ndarray | None = None

    def __repr__(self) -> str:
        source, frames = self.class_names[self.source_class], len(self.attack.images)
        goal = self.goal(self.class_names.__getitem__)
        outcome = "" if self.arrived else "; it did not arrive"
        return f"Exploration: from {source} to {goal}, in {frames} frames{outcome}"

    @property
    def source_image(self) -> np.ndarray:
        """What the encoder was given."""
        return self.mixup.images[0]

    @property
    def named_classes(self) -> list[int]:
        """The source's and the targets, each once."""
        named = (self.source_class, self.target_class, self.second_class)
        return [k for k in dict.fromkeys(named) if k is not None]

    def main_classes(self, count: int) -> list[int]:
        """The named classes, and then those that the attack comes nearest to."""
        by_peak = np.argsort(-self.attack.soft_labels.max(axis=0)).tolist()
        return list(dict.fromkeys(self.named_classes + by_peak))[:count]

    def goal(self, name: Callable[[int], str]) -> str:
        if self.second_class is not None:
            return f"the boundary of {name(self.target_class)} and {name(self.second_class)}"
        return "the boundary with " * self.boundary + name(self.target_class)

    def with_trails(self, change: Callable[[Trail], dict[str, Any]]) -> "Exploration":
        """With the fields that `change` gives for each trail."""
        attack, mixup = (dataclasses.replace(t, **change(t)) for t in (self.attack, self.mixup))
        return dataclasses.replace(self, attack=attack, mixup=mixup)


class Explorer:
    """Attacks one image at a time.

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
        self.dataset, self.generator = dataset, generator
        self.steps, self.step_size = steps, step_size
        self._judge = judge or (lambda images: generator.classify(generator.encode(images)))
        train = dataset.train
        # Every class is on the map, however rare.
        share = -(-_MAP_IMAGES // dataset.num_classes)
        by_class = [np.flatnonzero(train.labels == k)[:share] for k in range(dataset.num_classes)]
        self._rows = np.sort(np.concatenate(by_class))
        self._labels = train.labels[self._rows]
        self._codes = generator.encode(train.images[self._rows])

    def __repr__(self) -> str:
        return f"Explorer of {self.dataset.name}: {self.steps:,} steps of {self.step_size:g}"

    def typical_image(self, label: ends.Class) -> int:
        """The training row whose code is nearest to the mean of its class.

        Short codes are near every mean, so those that the classifier doubts come last.
        """
        label = ends.class_number(label, self.dataset.class_names)
        own, mean = self._labels == label, self._means([label])
        codes, rows = self._codes[own], self._rows[own]
        sureness = self.generator.classify(codes)[:, label]
        is_unsure = sureness < min(np.median(sureness), 0.99)
        return int(rows[np.lexsort((np.linalg.norm(codes - mean, axis=-1), is_unsure))[0]])

    def attack(
        self,
        source: Any,
        target: ends.Class | Sequence[ends.Class],
        boundary: bool = False,
        frames: int = 10,
        whole: bool = False,
        *,
        steps: int | None = None,
        step_size: float | None = None,
        invert: bool = False,
    ) -> Exploration:
        """Attacks an image towards a class, or towards the boundary of two.

        Args:
          source: A row of the training images, or a picture: an array, a Pillow image or a file.
          target: A class's name or number, or a pair of them.
          boundary: Aims between the source's class and a single target.
          whole: The frames span every step. Paths arrive early, so by default they end there.
          steps, step_size: In place of the explorer's own.
          invert: For a picture that is dark on light. Its background becomes black.
        """
        names, generator = self.dataset.class_names, self.generator
        _check_count("frames", frames, 1)
        targets = ends.target_classes(target, names)
        image, label = self._source(source, invert)
        start = generator.encode(image[None])
        likeliest = np.argsort(-generator.classify(start)[0])
        likeliest = likeliest[np.isin(likeliest, self._labels)]
        source_class = int(likeliest[0]) if label is None else label
        if targets == [source_class] and (boundary or label is not None):
            which = "The picture" if label is None else f"Image {source}"
            raise UserError(
                f"{which} is of class {names[source_class]} already. Choose another target."
            )
        boundary = bool(boundary) or len(targets) == 2
        first, *further = [k for k in targets if k != source_class] or targets
        second = further[0] if further else None
        other = source_class if second is None else second
        goal = np.asarray(paths.target_label(other, first, boundary, len(names)))
        pair = np.stack([image, self.dataset.train.images[self.typical_image(first)]])

        path = self._walk(start[0], goal, steps, step_size)
        soft_labels = generator.classify(path)
        distance = 0.5 * np.abs(soft_labels - goal).sum(axis=-1)
        last, arrived = len(path) - 1, bool(distance.min() < paths.ARRIVED_WITHIN)
        if arrived and not whole:
            arrival = np.argmax(distance <= distance.min() + (0.05 if boundary else 0.005))
            last = min(last, max(frames - 1, round(1.2 * arrival)))
        shown = np.linspace(0, last, frames).round().astype(int)
        codes, images = path[shown], generator.decode(path[shown])

        weights = np.linspace(0, 1, frames)
        mixing = np.stack([1 - weights, weights], axis=-1)
        blends = as_stored(np.tensordot(mixing, pair, axes=1), self.dataset.train)
        blend_labels = mixing @ np.eye(len(names))[[source_class, first]]
        blend_codes = generator.encode(blends)

        # A picture may be of its target's class, and a map needs a second one.
        spanning = list(dict.fromkeys([source_class, first, other, *likeliest[:2]]))
        means = self._means(spanning[: 2 if second is None else 3])
        place = maps.plane(means, np.concatenate([codes, blend_codes]))
        return Exploration(
            Trail(images, soft_labels[shown], place(codes), shown, self._judge(images), codes),
            Trail(
                blends, blend_labels, place(blend_codes), weights, self._judge(blends), blend_codes
            ),
            map_positions=place(self._codes),
            map_labels=self._labels,
            source_class=source_class,
            target_class=first,
            boundary=boundary,
            class_names=names,
            second_class=second,
            arrived=arrived,
        )

    def examples(self, seed: int = 0) -> list[Exploration]:
        """For `paths_figure`, as in Figure 1: two paths to a class, and one to a boundary."""
        present = np.unique(self._labels)
        classes = np.resize(np.random.default_rng(seed).permutation(present), 6).tolist()
        return [
            self.attack(self.typical_image(classes[n]), classes[n + 1], n == 4) for n in (0, 2, 4)
        ]

    def overview(self) -> list[Exploration]:
        """For `map_figure`, as in Figure A1: a path to a class, two to boundaries, and a blend."""
        present = np.unique(self._labels)
        chosen = _OVERVIEW_OF_TEN if len(present) >= 10 else _OVERVIEW_OF_FEW
        named = [present.take(places, mode="wrap").tolist() for places in chosen]
        return self.on_one_map([self.attack(self.typical_image(k[0]), k[1:]) for k in named])

    def on_one_map(self, explorations: Sequence[Exploration]) -> list[Exploration]:
        """The same paths, placed on one map. It shows their own classes, filled up to ten."""
        if not explorations:
            raise UserError("A map needs one path or more.")
        trails = [trail for found in explorations for trail in (found.attack, found.mixup)]
        named = dict.fromkeys(k for found in explorations for k in found.named_classes)
        by_peak = np.argsort(-np.concatenate([trail.soft_labels for trail in trails]).max(axis=0))
        classes = list(named | dict.fromkeys(by_peak[np.isin(by_peak, self._labels)].tolist()))
        classes = sorted(classes[: max(_MAP_CLASSES, len(named))])
        rows, means = np.isin(self._labels, classes), self._means(classes)
        if len(classes) > 3:
            anchors = maps.ring(means)
            place = maps.pulled(self.generator.classify, classes, anchors, self._codes[rows])
        else:
            anchors = None
            place = maps.plane(means, np.concatenate([trail.codes for trail in trails]))
        positions = place(self._codes[rows])
        return [
            dataclasses.replace(
                found.with_trails(lambda trail: {"positions": place(trail.codes)}),
                map_positions=positions,
                map_labels=self._labels[rows],
                map_anchors=anchors,
            )
            for found in explorations
        ]

    def _source(self, source: Any, invert: bool) -> tuple[np.ndarray, int | None]:
        """The image, and its label if it has one."""
        train, names, row = self.dataset.train, self.dataset.class_names, ends.whole_number(source)
        if row is None:
            if train.images.dtype != np.uint8:
                raise UserError("Among a backbone's features, a path starts at a training row.")
            if isinstance(source, str) and source in names and not os.path.exists(source):
                raise UserError(f"To start from a class, give explorer.typical_image({source!r}).")
            return ends.picture(source, self.dataset.preprocessing, invert), None
        if not 0 <= row < len(train):
            raise UserError(f"The source must be a row from 0 to {len(train) - 1}, not {row}.")
        if invert:
            raise UserError("Only a picture can be inverted, and not a training row.")
        return np.asarray(train.images[row]), int(train.labels[row])

    def _walk(self, start: np.ndarray, goal: np.ndarray, steps: Any, step_size: Any) -> np.ndarray:
        steps = self.steps if steps is None else steps
        step_size = self.step_size if step_size is None else step_size
        _check_count("steps", steps, 0)
        if not (isinstance(step_size, numbers.Real) and 0 <= float(step_size) < np.inf):
            raise UserError(f"step_size must be a positive number such as 0.01, not {step_size!r}.")
        generator, legs = self.generator, [np.asarray(start, np.float32)[None]]
        classifier = _Classifier.of(generator)
        for _ in range(0, steps, _LEG):
            leg = _leg(classifier, generator.variables, legs[-1][-1], goal, float(step_size))
            legs.append(np.asarray(leg)[1:])
        return np.concatenate(legs)[: steps + 1]

    def _means(self, classes: Sequence[int]) -> np.ndarray:
        for label in np.setdiff1d(classes, self._labels):
            raise UserError(f"No training image has the class {self.dataset.class_names[label]}.")
        return np.stack([self._codes[self._labels == k].mean(axis=0) for k in classes])


@dataclasses.dataclass(frozen=True)
class _Classifier:
    """Equal for generators of one architecture, so that new weights need no new program."""

    kind: Any
    logits: Callable[[Any, jax.Array], jax.Array] = dataclasses.field(compare=False)

    @classmethod
    def of(cls, generator: Any) -> "_Classifier":
        architecture = getattr(generator, "architecture", generator)
        return cls((type(generator), architecture), generator.pure_logits)


@functools.partial(jax.jit, static_argnums=0)
def _leg(classifier: _Classifier, variables: Any, start: Any, goal: Any, step_size: float) -> Any:
    logits = functools.partial(classifier.logits, variables)
    return paths.trace(logits, start, goal, _LEG, step_size)


def _check_count(name: str, given: Any, least: int) -> None:
    if (count := ends.whole_number(given)) is None or count < least:
        raise UserError(f"{name} must be a whole number from {least} up, not {given!r}.")
