"""What can be wrong with a data set that reads without error."""

import collections
import difflib
import itertools
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from omada_jax.data.cache import chunks
from omada_jax.data.images.lazy import LazyImages, Pixels, pixel_hash
from omada_jax.data.images.preprocessing import Preprocessing
from omada_jax.data.source import SPLITS, Problem, Source

# The hash of an unreadable file, which is a copy of nothing.
NO_IMAGE = 0
# A square keeps 67% of a photo of 3:2, which is usual, and 56% of one of 16:9.
_LEAST_KEPT, _MOST_CUT_IMAGES = 0.6, 0.1


def image_hashes(images: Pixels) -> np.ndarray:
    """64 bits for each image, equal where the pixels are."""
    if isinstance(images, LazyImages):
        return images.hashes.copy()
    return pixel_hashes(images)


def pixel_hashes(images: Pixels) -> np.ndarray:
    """Of the pixels themselves. Images that are resized as they are read hold other hashes."""
    each = (pixel_hash(image) for rows in chunks(images.shape) for image in images[rows])
    return np.fromiter(each, np.uint64, len(images))


def class_problems(source: Source) -> Iterator[Problem]:
    """Faults in the classes as the source has them."""
    names = source.class_names
    counts = {split: part.mass(len(names)) for split, part in source.parts.items()}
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
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(repr(name))
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        summary = (
            "These classes differ only in letter case, width or a full stop, and are kept apart:"
        )
        yield Problem("warning", "similar_classes", summary, "Spell them alike to merge.", alike)


def crop_problems(
    shapes: Mapping[tuple[int, int, int], int], to: Preprocessing
) -> Iterator[Problem]:
    """Whether a crop loses much of many images, given how many there are of each shape."""
    counts = np.array(list(shapes.values()))
    ratios = np.array([height * to.width / (width * to.height) for height, width, _ in shapes])
    kept = np.minimum(ratios, 1 / ratios)
    cut = kept < _LEAST_KEPT
    if to.resize == "crop" and counts[cut].sum() > _MOST_CUT_IMAGES * counts.sum():
        lost = 1 - np.average(kept[cut], weights=counts[cut])
        summary = (
            f"{counts[cut].sum():,} of the {counts.sum():,} images are so wide or tall that the "
            f"crop cuts away {lost:.0%} of them, and the model never sees that part."
        )
        remedy = "Set data.resize=stretch or data.resize=pad to keep the whole picture."
        yield Problem("warning", "cropped", summary, remedy)


def page_problems(source: Source, have_pages: Mapping[str, np.ndarray]) -> Iterator[Problem]:
    names = [
        name
        for split, marks in have_pages.items()
        for name in itertools.compress(source.names(split), marks)
    ]
    if names:
        summary = f"{len(names):,} file(s) have several pages or frames; only the first is read:"
        remedy = "If the others matter, save them as files of their own, or as colour channels."
        yield Problem("warning", "pages", summary, remedy, names)


def split_problems(source: Source, counts: Mapping[str, np.ndarray]) -> Iterator[Problem]:
    """Classes that a split lacks, given the images of each class in each split."""
    for split in SPLITS[1:]:
        if not counts[split].any():
            summary = f"There are too few images to hold any out as the {split} split."
            remedy = "Give at least three images of each class, or more groups if there are any."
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
    hashes: Mapping[str, np.ndarray],
    names: Mapping[str, Sequence[str]],
    copies: Mapping[str, np.ndarray] | None = None,
) -> Iterator[Problem]:
    """Images that two splits share, given each split's hashes, names and numbers of copies."""
    remedy = "Copies can flatter the results. Keep each image in one split only."
    for first, second in itertools.combinations(SPLITS, 2):
        same = shared_rows(hashes[first], hashes[second], NO_IMAGE)
        near = shared_rows(copies[first], copies[second]) if copies else {}
        near = {row: other for row, other in near.items() if row not in same}
        for kind, found, sign, what in (
            ("duplicates", same, "=", "images"),
            ("near_copies", near, "≈", "images, as near copies,"),
        ):
            if found:
                summary = (
                    f"The {second} split shares {len(found):,} of its {len(hashes[second]):,} "
                    f"{what} with the {first} split:"
                )
                pairs = [f"{names[second][r]} {sign} {names[first][o]}" for r, o in found.items()]
                yield Problem("warning", kind, summary, remedy, pairs)


def group_leaks(groups: Mapping[str, np.ndarray], column: str) -> Iterator[Problem]:
    for first, second in itertools.combinations(SPLITS, 2):
        if both := np.intersect1d(groups[first], groups[second]).tolist():
            summary = f"These values of {column} are in both the {first} and the {second} split:"
            remedy = "That can flatter the results. Keep each in one split, or give no splits."
            yield Problem("warning", "group_leak", summary, remedy, both)


def conflicts(source: Source, copies: Mapping[str, np.ndarray]) -> Iterator[Problem]:
    """One picture under several labels, given the numbers of copies in each of the parts."""
    numbers = np.concatenate([copies[split] for split in source.parts])
    labels = np.concatenate([part.labels for part in source.parts.values()])
    distinct = np.unique(np.stack([numbers, labels]), axis=1)[0]
    rows = np.flatnonzero(np.isin(numbers, distinct[1:][distinct[1:] == distinct[:-1]]))
    if len(rows):
        names, found = (
            [n for s in source.parts for n in source.names(s)],
            collections.defaultdict(list),
        )
        for row in rows.tolist():
            found[numbers[row]].append(f"{names[row]} ({source.class_names[labels[row]]})")
        summary = f"{len(found):,} picture(s) or their copies are in more than one class:"
        remedy = "Keep one label for each. If a table's rows are votes, set data.soft_labels=true."
        items = [" = ".join(group) for group in found.values()]
        yield Problem("warning", "conflicting_labels", summary, remedy, items)


def shared_rows(first: np.ndarray, second: np.ndarray, but: int = -1) -> dict[int, int]:
    """For each row of `second` whose value is in `first`, a row there."""
    rows = {value: row for row, value in enumerate(first.tolist()) if value != but}
    return {row: rows[value] for row, value in enumerate(second.tolist()) if value in rows}


def _with_nearest(name: str, others: Sequence[str]) -> str:
    folded = {other.casefold(): other for other in others}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.8)
    return f"{name!r} (is it {folded[nearest[0]]!r}?)" if nearest else repr(name)
