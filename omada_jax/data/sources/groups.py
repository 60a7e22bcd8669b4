"""Which images show one object: by a table's column, by folders, or by a pattern in their names."""

import dataclasses
import logging
import re
from collections.abc import Iterator, Sequence

import numpy as np

from omada_jax.data.labels import clean_name
from omada_jax.data.source import Problem, Source
from omada_jax.errors import UserError
from omada_jax.settings import DataSettings
from omada_jax.storage.cells import group_name

KEYS = ("group_column", "group_folders", "group_pattern")
_EXAMPLE = "For tile12_left.jpg, use '{group}_*' or the regular expression 'tile(\\d+)', in quotes."
_logger = logging.getLogger(__name__)


def key_of(config: DataSettings) -> str:
    """The one key that gives the groups, or nothing."""
    given = [f"data.{key}" for key in KEYS if config[key]]
    if len(given) > 1:
        raise UserError(f"{' and '.join(given)} each say what the groups are.\nKeep one of them.")
    if config.groups_by_class and not given:
        keys = ", ".join(f"data.{key}" for key in KEYS)
        raise UserError(f"data.groups_by_class needs groups.\nSet one of {keys}.")
    return "".join(given)


def with_groups(source: Source, config: DataSettings) -> Source:
    """Applies the pattern. An image that has no group gets an empty name for it, for now."""
    if not (key := key_of(config)):
        return source
    groups = {split: part.groups for split, part in source.parts.items()}
    if not all(part.names for part in source.parts.values()):
        raise UserError(
            f"{key} needs a table or folders, and {config.source} holds arrays.\n"
            "Save the images as files, and list them in a CSV."
        )
    if config.group_pattern:
        groups = _by_pattern(config.group_pattern, source)
    elif config.group_column and any(own is None for own in groups.values()):
        raise UserError(
            f"data.group_column needs a table, and {config.source} is none.\n"
            "List the images in a CSV, or use data.group_folders or data.group_pattern."
        )
    elif all(own is None for own in groups.values()):
        raise UserError(
            f"data.group_folders is {config.group_folders!r}, but {config.source} has no such "
            f"folders: its images have names such as {_example(source)}.\nPut each object's images "
            "in a folder of its own, or use data.group_pattern or data.group_column."
        )
    parts = {}
    for split, part in source.parts.items():
        own = np.full(len(part.labels), "") if (given := groups[split]) is None else given
        if config.groups_by_class:
            classes = (source.class_names[label] for label in part.labels.tolist())
            own = np.array([g and f"{c}/{g}" for c, g in zip(classes, own.tolist(), strict=True)])
        parts[split] = dataclasses.replace(part, groups=own)
    return dataclasses.replace(source, parts=parts)


def _by_pattern(pattern: str, source: Source) -> dict[str, np.ndarray | None]:
    """Searches the files' own names or, if it matches none of those, their whole paths."""
    expression = _compiled(pattern)

    def group_in(name: str) -> str:
        if not (found := expression.search(clean_name(name))):
            return ""
        parts = [found["group"]] if "group" in found.groupdict() else found.groups() or [found[0]]
        return group_name("/".join(filter(None, parts)))

    for searched in (lambda name: name.rpartition("/")[2], str):
        groups = {s: [group_in(searched(name)) for name in source.names(s)] for s in source.parts}
        if any(map(any, groups.values())):
            return {split: np.array(own) for split, own in groups.items()}
    raise UserError(
        f"data.group_pattern is '{pattern}', which matches no image. They have names such as "
        f"{_example(source)}.\n{_EXAMPLE}"
    )


def _compiled(pattern: str) -> re.Pattern[str]:
    text = clean_name(pattern)
    if "{group}" in text.lower():
        signs = {"{group}": "([^/]+?)", "*": "[^/]*?", "?": "[^/]"}
        pieces = re.split(r"(\{group\}|\*|\?)", text, flags=re.I)
        whole = "".join(signs.get(piece.lower(), re.escape(piece)) for piece in pieces)
        text = rf"(?:^|/){whole}(?:\.\w+)?$"
    try:
        return re.compile(text, re.I)
    except re.error as error:
        raise UserError(
            f"data.group_pattern is '{pattern}', which has no {{group}} and is not a regular "
            f"expression: {error}.\n{_EXAMPLE}"
        ) from None


def _example(source: Source) -> str:
    return source.names(next(iter(source.parts)))[0]


def checked(source: Source, config: DataSettings) -> Source:
    """Names what is wrong with the groups. An image that has none becomes a group of its own."""
    if not (key := key_of(config)):
        return source
    parts, alone = {}, []
    for split, part in source.parts.items():
        assert part.groups is not None
        named = list(zip(part.groups.tolist(), source.names(split), strict=True))
        alone += [name for group, name in named if not group]
        parts[split] = dataclasses.replace(part, groups=np.array([g or n for g, n in named]))
    source = dataclasses.replace(source, parts=parts)
    problems = [*source.problems, *_problems(source, key, alone), *_whole_classes(source, key)]
    return dataclasses.replace(source, problems=problems)


def _problems(source: Source, key: str, alone: Sequence[str]) -> Iterator[Problem]:
    groups, labels = (
        np.concatenate([getattr(part, field) for part in source.parts.values()])
        for field in ("groups", "labels")
    )
    names, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    span = " to ".join(f"{n:,}" for n in dict.fromkeys([sizes.min(), sizes.max()]))
    said = f"Groups by {key}: {len(names):,}, such as {str(groups[0])!r}. Images in each: {span}."
    mixed = np.bincount(np.unique(np.stack([numbers, labels]), axis=1)[0]) > 1
    if mixed.mean() > 0.5:
        said += (
            f" {mixed.sum():,} of them hold several classes. If a name means another object in "
            "each class, set data.groups_by_class=true."
        )
    _logger.info("%s", said)
    if alone:
        summary = f"{key} gives no group to {len(alone):,} of the {len(groups):,} images:"
        remedy = "Each counts as an object of its own. If some show one object, give them a group."
        yield Problem("warning", "no_group", summary, remedy, alone)
    elif sizes.max() == 1:
        summary = f"{key} gives each image a group of its own, so it changes nothing."
        remedy = "A group should be what the images of one object have in common."
        yield Problem("warning", "lone_groups", summary, remedy)


def _whole_classes(source: Source, key: str) -> Iterator[Problem]:
    if (train := source.parts.get("train")) is None:
        return
    assert train.groups is not None
    names, numbers = np.unique(train.groups, return_inverse=True)
    labels, groups = np.unique(np.stack([train.labels, numbers]), axis=1)
    images, is_whole = np.bincount(train.labels), np.bincount(labels) == 1
    items = [
        f"{source.class_names[label]!r}: all {images[label]:,} images are in {str(names[group])!r}"
        for label, group in zip(labels.tolist(), groups.tolist(), strict=True)
        if is_whole[label] and images[label] > 1
    ]
    if items:
        summary = (
            f"By {key}, one group holds a whole class, so nothing can show how the model does on "
            "new objects of that class:"
        )
        remedy = (
            "Add images of other objects, or check that the groups are objects and not classes."
        )
        can_split = "validation" in source.parts or not is_whole[labels].all()
        yield Problem(
            "warning" if can_split else "error", "class_in_one_group", summary, remedy, items
        )
