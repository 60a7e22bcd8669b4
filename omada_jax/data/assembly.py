"""From a source to a data set: one image shape, three splits, and every problem on the way."""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from omada_jax._moved import former_names
from omada_jax.data import cache
from omada_jax.data.config import BACKBONES_OWN
from omada_jax.data.dataset import Dataset, Split
from omada_jax.data.images import pictures
from omada_jax.data.images.conforming import conform, conform_lazily
from omada_jax.data.images.decoding import Files
from omada_jax.data.images.depth import Depth
from omada_jax.data.images.lazy import LazyImages, Pixels
from omada_jax.data.images.preprocessing import Preprocessing, parse_colour
from omada_jax.data.limits import MAX_HELD_SIDE, MAX_SIDE
from omada_jax.data.quality import checks, shots
from omada_jax.data.quality.copies import find_copies
from omada_jax.data.quality.masks import mask_problems
from omada_jax.data.source import SPLITS, Problem, Source
from omada_jax.data.sources.groups import key_of
from omada_jax.data.splits.made_splits import choose_rows, origin_problems
from omada_jax.errors import UserError
from omada_jax.settings import DataSettings

__getattr__ = former_names(__name__, {"logger": "data.splits.made_splits:_logger"})
# Files keep their size if they share one that is no larger than the first of these.
_LARGEST_KEPT_SIDE = 64
_DEFAULT_SIDE = 32

_Shape = tuple[int, int, int]
# Chooses the preprocessing, given how many images there are.
Framing = Callable[[int], Preprocessing]


@dataclasses.dataclass(frozen=True, eq=False)
class Findings:
    """All that `omada check` reports. `dataset` is None if any problem is an error."""

    dataset: Dataset | None
    problems: list[Problem]
    class_counts: dict[str, np.ndarray]
    shapes: collections.Counter[_Shape]
    preprocessing: Preprocessing


def assemble(
    source: Source,
    config: DataSettings,
    framing: Framing | None = None,
    as_before: bool = False,
    by_position: bool = False,
) -> Findings:
    """Decodes, splits and checks a source. With a `framing`, its images stay on disk.

    `by_position` makes splits as release 0.3.0 did. `as_before` makes them, and scales deep
    images, as release 0.2.0 did.
    """
    if "train" not in source.parts:
        raise UserError(
            f"{source.name} has no training images.\nAdd a train split, or do not split the data."
        )
    problems = [*source.problems, *checks.class_problems(source), *mask_problems(source)]
    files = {
        split: Files(part.images, config.cache_dir)
        for split, part in source.parts.items()
        if isinstance(part.images, list)
    }
    shapes = _shapes(source, files)
    if framing:
        preprocessing = framing(sum(len(part.labels) for part in source.parts.values()))
    else:
        preprocessing = _choose_preprocessing(shapes, bool(files), config)
    if not as_before and preprocessing.depth == Depth():
        preprocessing = dataclasses.replace(preprocessing, depth=_depth(source, files))
    problems += checks.crop_problems(shapes, preprocessing)
    problems += checks.page_problems(source, {split: f.have_pages() for split, f in files.items()})
    lazy = bool(framing) or max(preprocessing.shape) > MAX_HELD_SIDE
    images = {
        split: _sized(files.get(split, part.images), preprocessing, config.cache_dir, lazy)
        for split, part in source.parts.items()
    }
    hashes = {split: checks.image_hashes(array) for split, array in images.items()}
    for split, group in files.items():
        hashes[split][list(group.unreadable)] = checks.NO_IMAGE
    found = find_copies(
        list(images.values()), list(hashes.values()), config.cache_dir, crops_only=by_position
    )
    copies = dict(zip(images, found, strict=True))
    ids = {
        split: files[split].ids()
        if split in files
        else checks.image_hashes(np.asarray(part.images))
        for split, part in source.parts.items()
    }
    objects = None
    if config.find_shots:
        objects, crowds = shots.in_source(source, images, hashes, copies, config.cache_dir)
        problems += crowds
    together = None if as_before else (objects if objects and not by_position else copies)["train"]
    chosen = choose_rows(source, hashes["train"], together, config, None if by_position else ids)

    def of_splits(values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            split: None if values[part] is None else values[part][rows]
            for split, (part, rows) in chosen.items()
        }

    labels, soft_labels, groups, label_origins = (
        of_splits({split: getattr(part, field) for split, part in source.parts.items()})
        for field in ("labels", "soft_labels", "groups", "label_origins")
    )
    names = of_splits({split: np.array(source.names(split), object) for split in source.parts})
    classes = len(source.class_names)
    counts = {split: np.bincount(labels[split], minlength=classes) for split in SPLITS}

    found_in_splits = checks.split_problems(source, counts)
    if source.parts["train"].label_origins is None:
        problems += found_in_splits
    else:  # Its held-out splits are small on purpose, and may well lack a class.
        problems += (problem for problem in found_in_splits if problem.kind != "small_class")
        problems += origin_problems(source)
    if any(group.unreadable for group in files.values()):
        problems.insert(0, _unreadable(*files.values()))
    problems += checks.leaks(of_splits(hashes), names, of_splits(copies))
    problems += (
        checks.group_leaks(groups, config.group_column or key) if (key := key_of(config)) else ()
    )
    problems += shots.leaks(of_splits(objects), of_splits(copies), names) if objects else ()
    problems += checks.conflicts(source, copies)

    dataset = None
    if all(problem.severity == "warning" for problem in problems):
        train, validation, test = (
            Split(
                _rows_of(images[part], rows, config.cache_dir),
                labels[split],
                names[split].tolist() if files else None,
                soft_labels[split],
                copies[part][rows],
                groups[split],
                names[split].tolist(),
                ids[part][rows],
                objects[part][rows] if objects else None,
                label_origins[split],
            )
            for split, (part, rows) in chosen.items()
        )
        warnings = tuple(problem.message for problem in problems)
        dataset = Dataset(
            source.name, train, validation, test, source.class_names, preprocessing, warnings
        )
        dataset = dataclasses.replace(
            dataset,
            corrections=source.corrections,
            disputed=source.disputed,
            unlabelled=source.unlabelled,
        )
    return Findings(dataset, problems, counts, shapes, preprocessing)


def pixels(
    images: np.ndarray | list[str], to: Preprocessing, cache_dir: str, lazy: bool = False
) -> Any:
    """Arrays or files as uint8 NHWC. Raises `UserError` if any file is unreadable."""
    given = Files(images, cache_dir) if isinstance(images, list) else images
    sized = _sized(given, to, cache_dir, lazy)
    if isinstance(given, Files) and given.unreadable:
        raise UserError(_unreadable(given).message)
    return sized


def _sized(images: Any, to: Preprocessing, cache_dir: str, lazy: bool) -> Pixels:
    if isinstance(images, Files):
        return images.stream(to) if lazy else images.decode(to)
    return conform_lazily(images, to) if lazy else conform(images, to, cache_dir)


def _rows_of(images: Pixels, rows: np.ndarray, cache_dir: str) -> Pixels:
    if isinstance(images, LazyImages):
        return images.select(rows)
    return cache.take(images, rows, cache_dir)


def _shapes(source: Source, files: Mapping[str, Files]) -> collections.Counter[_Shape]:
    shapes: collections.Counter[_Shape] = collections.Counter()
    for split, part in source.parts.items():
        if isinstance(part.images, list):
            shapes.update((h, w, c) for h, w, c in files[split].shapes().tolist() if c)
        else:
            count, height, width, channels = part.images.shape
            shapes[height, width, min(channels, 3)] += count
    return shapes


def _depth(source: Source, files: Mapping[str, Files]) -> Depth:
    arrays = (part.images for part in source.parts.values())
    peaks = [a.max() for a in arrays if isinstance(a, np.ndarray) and a.dtype == np.uint16]
    found = [np.zeros((0, 3)), *(group.extremes() for group in files.values())]
    return pictures.depth_of(np.concatenate(found), peaks)


def _choose_preprocessing(
    shapes: collections.Counter[_Shape], from_files: bool, config: DataSettings
) -> Preprocessing:
    sizes = {shape[:2] for shape in shapes}
    height, width = max(sizes, key=max, default=(0, 0))
    if config.image_size:
        height = width = config.image_size
    elif from_files:
        if len(sizes) != 1 or max(height, width) > _LARGEST_KEPT_SIDE:
            height = width = _DEFAULT_SIDE
    elif len(sizes) > 1:
        listed = " and ".join(f"{h}×{w}" for h, w in sorted(sizes))
        raise UserError(
            f"The splits hold images of different sizes: {listed}.\n"
            "Set data.image_size to resize them all."
        )
    elif max(height, width) > MAX_SIDE:
        raise UserError(
            f"The images are {height}×{width}; the limit is {MAX_SIDE} a side.\n"
            "Set data.image_size, for instance to 32 or 64, to shrink them."
        )
    channels = config.channels or max((shape[2] for shape in shapes), default=3)
    resize = "crop" if config.resize == BACKBONES_OWN else config.resize
    return Preprocessing(height, width, channels, resize, parse_colour(config.background))


def _unreadable(*groups: Files) -> Problem:
    items = [
        f"{files.paths[row]}: {reason}"
        for files in groups
        for row, reason in sorted(files.unreadable.items())
    ]
    summary = f"{len(items):,} of the image files cannot be read:"
    return Problem(
        "error", "unreadable", summary, "Replace them, remove them or correct their paths.", items
    )
