"""Which images are shots of one object: a burst, a video's frames, or one part under other light.

Images are one object if they agree with one another clearly better than with any other image.
Objects that merely look alike, such as parts of one make, agree by degrees, with no such gap.
"""

import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from omada_jax.data import cache
from omada_jax.data.dataset import Dataset, Split, joined
from omada_jax.data.images.lazy import LazyImages, Pixels
from omada_jax.data.quality.checks import NO_IMAGE, image_hashes, shared_rows
from omada_jax.data.quality.copies import connected, merged
from omada_jax.data.quality.shot_search import scored_pairs
from omada_jax.data.quality.similarity import LEAST_SIDE
from omada_jax.data.source import SPLITS, Problem, Source

# Raise this when the search would give other pairs or scores.
_SEARCH = 2
# The least agreement that links two shots. One minus it, within an object, is at most the share
# `_GAP` of what it is towards any other image.
_LEAST_AGREEMENT, _GAP = 0.4, 0.75
# Training, validation and test each need an object of the class.
_MOST_OF_A_CLASS = 0.4
# More images than this are one object only if nearly all have one label. Otherwise, what they
# share is a backdrop or a fixture.
_LONGEST_BURST, _ONE_LABEL = 24, 0.9
_logger = logging.getLogger(__name__)


class Shots(NamedTuple):
    """`numbers` are shared by the shots of one object, and `crowded` are classes with too few."""

    numbers: np.ndarray
    crowded: list[int]


def find_shots(
    images: Sequence[Pixels], hashes: Sequence[np.ndarray], labels: np.ndarray, cache_dir: str = ""
) -> Shots:
    """For several sets of images, one after the other. `hashes` are their `image_hashes`."""
    everyone = np.concatenate(hashes)
    distinct, first, of_row = np.unique(everyone, return_index=True, return_inverse=True)
    shelf = cache.Shelf(cache.directory(cache_dir) / "copies")
    key = int(cache.key("shots", _SEARCH, hashlib.sha256(distinct.data).hexdigest())[:16], 16)
    pairs, readable = np.zeros((0, 3)), np.flatnonzero(distinct != NO_IMAGE)
    if (stored := shelf.get(key)) is not None:
        pairs = np.frombuffer(stored, "<f8").reshape(-1, 3)
    elif len(readable) > 1 and min(images[0].shape[1:3]) >= LEAST_SIDE:
        if is_long := len(everyone) > cache.WORTH_KEEPING:
            _logger.info(f"Searching {len(readable):,} images for shots of one object.")
        parts = [LazyImages.of(*pair) for pair in zip(images, hashes, strict=True)]
        pairs = scored_pairs(LazyImages.joined(parts).select(first), readable, cache_dir)
        if is_long:
            shelf.put(key, pairs.astype("<f8").tobytes())
    numbers, crowded = objects_among(pairs, labels[first])
    return Shots(numbers[of_row], crowded)


def objects_among(pairs: np.ndarray, labels: np.ndarray) -> Shots:
    """From [pairs, 3] of two rows and their agreement, by single linkage, the best pairs first."""
    pairs = pairs[np.argsort(-pairs[:, 2], kind="stable")]
    cluster, members = np.arange(len(labels)), {row: [row] for row in range(len(labels))}
    weakest, numbers = np.ones(len(labels)), cluster.copy()
    class_sizes, crowded = np.bincount(labels), set()

    def close(own: int, outside: float) -> None:
        """Takes the cluster as an object if it is one. A larger one may later take its place."""
        rows = members[own]
        if len(rows) < 2 or weakest[own] < max(_LEAST_AGREEMENT, 1 - _GAP * (1 - outside)):
            return
        label = int((counts := np.bincount(labels[rows])).argmax())
        has_one_label = counts[label] >= _ONE_LABEL * len(rows)
        if counts[label] > _MOST_OF_A_CLASS * class_sizes[label]:
            crowded.update([label] * int(has_one_label))
        elif has_one_label or len(rows) <= _LONGEST_BURST:
            numbers[rows] = rows[0]

    for one, other, score in pairs.tolist():
        large, small = sorted(cluster[[int(one), int(other)]], key=lambda own: -len(members[own]))
        if large != small:
            close(large, score)
            close(small, score)
            cluster[members[small]], weakest[large] = large, score
            members[large] += members.pop(small)
    for own in members:
        close(own, 0.0)
    return Shots(
        connected(len(labels), np.column_stack([range(len(labels)), numbers])), sorted(crowded)
    )


def _by_split(numbers: np.ndarray, splits: Mapping[str, Sized]) -> dict[str, np.ndarray]:
    ends = np.cumsum([len(own) for own in splits.values()])
    return dict(zip(splits, np.split(numbers, ends[:-1]), strict=True))


def _joined_up(found: Shots, copies: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The shots with their copies. If they would chain the given groups into one, those win."""
    if groups is not None:
        given, both = (
            np.bincount(merged(groups, copies, *more)).max() for more in ((), [found.numbers])
        )
        if both > max(given, _MOST_OF_A_CLASS * len(groups)):
            return copies
    return merged(found.numbers, copies)


def in_source(
    source: Source,
    images: Mapping[str, Pixels],
    hashes: Mapping[str, np.ndarray],
    copies: Mapping[str, np.ndarray],
    cache_dir: str = "",
) -> tuple[dict[str, np.ndarray], list[Problem]]:
    """`Split.shots` for each part of a source, and what is wrong with them."""
    parts = list(source.parts.values())
    labels = np.concatenate([part.labels for part in parts])
    found = find_shots(list(images.values()), list(hashes.values()), labels, cache_dir)
    numbers = _joined_up(found, np.concatenate(list(copies.values())), joined(parts, "groups"))
    return _by_split(numbers, images), list(_crowd_problems(found, source.class_names))


def in_splits(splits: Sequence[Split], cache_dir: str = "") -> np.ndarray:
    """`Split.shots` for these splits in turn."""
    images, labels = [split.images for split in splits], np.concatenate([s.labels for s in splits])
    found = find_shots(images, list(map(image_hashes, images)), labels, cache_dir)
    copies = joined(splits, "copies")
    copies = np.arange(len(labels)) if copies is None else copies
    return _joined_up(found, copies, joined(splits, "groups"))


def with_shots(dataset: Dataset, cache_dir: str = "") -> Dataset:
    """For a data set that may have been split without the search. Its splits stay as they are."""
    splits = [getattr(dataset, name) for name in SPLITS]
    is_searched = joined(splits, "shots") is not None
    return dataset if is_searched else renumbered(dataset, in_splits(splits, cache_dir))


def renumbered(dataset: Dataset, shots: np.ndarray) -> Dataset:
    """With these `Split.shots`, for the three splits in turn."""
    splits = {name: getattr(dataset, name) for name in SPLITS}
    changed: dict[str, Any] = {
        name: dataclasses.replace(splits[name], shots=own)
        for name, own in _by_split(shots, splits).items()
    }
    return dataclasses.replace(dataset, **changed)


def groups_of(splits: Sequence[Split]) -> np.ndarray | None:
    """Values that the images of one object share, by the given groups and the found shots.

    They cover these splits in turn, and mean nothing beside those of another call.
    """
    given, found = joined(splits, "groups"), joined(splits, "shots")
    if given is None or found is None:
        return found if given is None else given
    return merged(given, found)


def described(dataset: Dataset) -> str | None:
    """What the search found, if it found anything."""
    shots = joined([getattr(dataset, name) for name in SPLITS], "shots")
    if shots is None or (sizes := np.unique(shots, return_counts=True)[1]).max() == 1:
        return None
    return (
        f"{sizes[sizes > 1].sum():,} of the {len(shots):,} images are repeated shots or copies of "
        f"{np.count_nonzero(sizes > 1):,} object(s), up to {sizes.max():,} of one; those of one "
        "object are held out together"
    )


def _crowd_problems(found: Shots, class_names: Sequence[str]) -> Iterator[Problem]:
    if found.crowded:
        summary = (
            "Much of each of these classes looks like shots of one object. They are too many to "
            "hold out together, so the results may be too good for new objects:"
        )
        remedy = "If they are one object, add images of at least two others."
        items = [repr(class_names[label]) for label in found.crowded]
        yield Problem("warning", "few_objects", summary, remedy, items)


def leaks(
    shots: Mapping[str, np.ndarray],
    copies: Mapping[str, np.ndarray],
    names: Mapping[str, Sequence[str]],
) -> Iterator[Problem]:
    """Objects that two splits share, but for the copies, which have a warning of their own."""
    for first, second in itertools.combinations(SPLITS, 2):
        named = shared_rows(copies[first], copies[second])
        pairs = [
            f"{names[second][row]} ~ {names[first][other]}"
            for row, other in shared_rows(shots[first], shots[second]).items()
            if row not in named
        ]
        if pairs:
            summary = (
                f"{len(pairs):,} of the {len(shots[second]):,} {second} images look like other "
                f"shots of an object in the {first} split:"
            )
            remedy = "They can flatter the results. Keep each object in one split only."
            yield Problem("warning", "shared_objects", summary, remedy, pairs)
