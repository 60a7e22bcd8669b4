"""What can be wrong with a data set that reads without error."""

import collections
import difflib
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from omada_jax.data.cache import chunks
from omada_jax.data.lazy import LazyImages, Pixels, pixel_hash
from omada_jax.data.source import SPLITS, Problem, Source

# The hash of an unreadable file, which is a copy of nothing.
NO_IMAGE = 0


def image_hashes(images: Pixels) -> np.ndarray:
    """64 bits for each image, equal where the pixels are."""
    if isinstance(images, LazyImages):
        return images.hashes.copy()
    each = (pixel_hash(image) for rows in chunks(images.shape) for image in images[rows])
    return np.fromiter(each, np.uint64, len(images))


def class_problems(source: Source) -> Iterator[Problem]:
    """Faults in the classes as the source has them."""
    names = source.class_names
    counts = {
        split: np.bincount(part.labels, minlength=len(names))
        for split, part in source.parts.items()
    }
    taught = [name for name, count in zip(names, counts["train"], strict=True) if count]
    if len(taught) < 2:
        summary = f"The training images are all of one class, {taught[0]!r}."
        yield Problem("error", "one_class", summary, "Give images of at least two classes.")

    total = np.sum(list(counts.values()), axis=0)
    if untaught := [names[c] for c in np.flatnonzero((counts["train"] == 0) & (total > 0))]:
        yield Problem(
            "error",
            "class_not_in_train",
            "These classes have validation or test images but no training images:",
            "Correct their names, add training images, or remove them.",
            [_with_nearest(name, taught) for name in untaught],
        )
    if unused := [repr(names[c]) for c in np.flatnonzero(total == 0)]:
        summary = "These classes have no images:"
        yield Problem("warning", "empty_class", summary, "They cannot be learnt.", unused)

    spellings = collections.defaultdict(list)
    for name in taught:
        spellings[name.casefold()].append(repr(name))
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        summary = "These classes differ only in letter case, and are kept apart:"
        yield Problem("warning", "similar_classes", summary, "Spell them alike to merge.", alike)


def split_problems(source: Source, counts: Mapping[str, np.ndarray]) -> Iterator[Problem]:
    """Classes that a split lacks, given the images of each class in each split."""
    for split in SPLITS[1:]:
        if not counts[split].any():
            summary = f"There are too few images to hold any out as the {split} split."
            remedy = "Give at least three images of each class."
            yield Problem("error", "too_few_images", summary, remedy)
            continue
        lacking = np.flatnonzero((counts[split] == 0) & (counts["train"] > 0))
        if items := [repr(source.class_names[c]) for c in lacking]:
            if split in source.parts:
                kind, summary = "class_not_in_split", f"The {split} split lacks these classes:"
                remedy = f"They keep their numbers, but the {split} metrics leave them out."
            else:
                kind, summary = "small_class", f"These classes are too small for a {split} split:"
                remedy = "Give at least three images of each class."
                if counts["train"][lacking].max() > 1:
                    summary = f"The {split} split is too small to hold these classes:"
                    remedy = f"Raise data.{split}_examples."
            yield Problem("warning", kind, summary, remedy, items)


def leaks(
    hashes: Mapping[str, np.ndarray], names: Mapping[str, Sequence[str]]
) -> Iterator[Problem]:
    """Images that two splits share, given each split's hashes and the names of its rows."""
    for first, second in itertools.combinations(SPLITS, 2):
        rows = {value: row for row, value in enumerate(hashes[first].tolist())}
        pairs = [
            f"{names[second][row]} = {names[first][rows[value]]}"
            for row, value in enumerate(hashes[second].tolist())
            if value in rows and value != NO_IMAGE
        ]
        if pairs:
            summary = (
                f"The {second} split shares {len(pairs):,} of its {len(hashes[second]):,} "
                f"images with the {first} split:"
            )
            remedy = "Copies can flatter the results. Keep each image in one split only."
            yield Problem("warning", "duplicates", summary, remedy, pairs)


def _with_nearest(name: str, others: Sequence[str]) -> str:
    folded = {other.casefold(): other for other in others}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.8)
    return f"{name!r} (is it {folded[nearest[0]]!r}?)" if nearest else repr(name)
