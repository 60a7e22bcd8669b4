"""Class folders, with or without split folders above them."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from omada_jax.data.labels import kept_labels
from omada_jax.data.source import (
    SPLIT_WORDS,
    TEST_FIRST,
    Listed,
    Listing,
    NoLabels,
    Problem,
    Source,
    file_source,
)
from omada_jax.data.sources import image_files
from omada_jax.errors import UserError
from omada_jax.storage.cells import group_name

_LAYOUT = "Use FOLDER/CLASS/image.png, or FOLDER/train/CLASS/image.png with val and test optional."
_CONTAINERS = {
    *("images", "image", "imgs", "img", "photos", "pictures", "data", "set", "files", "jpg"),
}
# FiftyOne exports the images that nobody has labelled into such a folder.
_NO_CLASS = re.compile("(un|not|notyet)(labell?ed|annotated)|tolabel")
_DATA_FILES = (
    *(".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl", ".npz", ".zip"),
    *(".xls", ".ods", ".xml", ".mat", ".parquet"),
)
_NOTES = re.compile("readme|licen[cs]e|citation", re.I)


def read(root: Path) -> Source:
    return file_source(root.resolve().name, *listed(root))


def listed(
    root: Path, keep_labels: str = "", as_released: bool = False, layout: str = ""
) -> Listing:
    """Every image under a class folder, at any depth. `as_released`, every folder is a class.

    `layout` is `data.group_folders`.
    """
    level = _level_of_groups(layout)
    splits = split_folders(root)
    if "train" not in splits:
        splits = {}
    rows: dict[str, list[Listed]] = {}
    loose, others, empty = [], [], []
    loops: list[str] = []
    prefix = len(os.path.join(root, ""))

    for split, folder in (splits or {"train": str(root)}).items():
        rows[split] = []
        entries = image_files.entries(folder)
        if level == 0:
            entries = [
                e for g in entries for e in (image_files.entries(g.path) if g.is_dir() else [g])
            ]
        depth = len(os.path.join(folder, ""))
        for entry in entries:
            if entry.is_dir():
                before = len(rows[split])
                for path in image_files.walk(entry.path, (os.path.realpath(folder),), loops):
                    if image_files.is_image(path):
                        name, above = (
                            path[prefix:].replace(os.sep, "/"),
                            path[depth:].split(os.sep)[:-1],
                        )
                        group = above[level] if level is not None and level < len(above) else ""
                        rows[split].append(Listed(path, name, entry.name, group_name(group)))
                    else:
                        others.append(path)
                if len(rows[split]) == before and not _is_unlabelled(entry.name):
                    empty.append(entry.path)
            elif image_files.is_image(entry.name):
                loose.append(entry.path)
    for entry in image_files.entries(root) if splits else ():
        if entry.path not in splits.values():
            below = image_files.walk(entry.path, (os.path.realpath(root),), loops)
            loose += filter(image_files.is_image, below if entry.is_dir() else [entry.path])

    waiting = []
    if not as_released:
        waiting = _take(rows, _is_unlabelled, keep_labels)
        trained = {row.label for row in rows["train"]}
        loose += _take(rows, lambda name: _is_container(name) and name not in trained, keep_labels)
    if not rows["train"]:
        hint = image_files.other_formats(image_files.walk(root)) or _hint(root, *splits.values())
        if level == 0 and loose:
            hint = f"With data.group_folders={layout}, use FOLDER/GROUP/CLASS/image.png."
        elif hint == _LAYOUT and (loose or waiting):
            hint = f"To label its photos, run `omada label {root}`. Or else: {_LAYOUT}"
        message = f"{splits.get('train', root)} has no class folders with images.\n{hint}"
        raise NoLabels(message, [*loose, *waiting])
    if not splits:
        _refuse_misplaced_splits(root, rows["train"])
    (first, *rest) = {str(row.label) for row in rows["train"]}
    if not rest and _is_container(first) and (hint := _hint(root, *splits.values())) != _LAYOUT:
        raise UserError(f"{root} has no class folders, only {first!r}.\n{hint}")
    convert = image_files.other_formats(others) or "Convert any that are images."
    keep = "If their folder is a class, name it in data.keep_labels."
    labels_in = _hint(*splits.values(), root)
    findings = (
        ("unlabelled", waiting, "images have no label yet", keep),
        ("unlabelled", loose, "images are in no class folder of a split", labels_in),
        ("other_files", others, "files are not named as images", convert),
        ("empty_folder", empty, "class folders hold no images", "Fill them or remove them."),
        ("link", loops, "links lead back to a folder that holds them", "Remove the links."),
    )
    problems = [
        Problem("warning", kind, f"{len(items):,} {what}, and are left out:", remedy, items)
        for kind, items, what, remedy in findings
        if items
    ]
    return Listing(rows, problems, waiting)


def _level_of_groups(layout: str) -> int | None:
    """Which of the two folders in a layout such as class/group or patient/class is the group."""
    if not layout:
        return None
    is_class = [
        word in ("class", "classes", "label") for word in re.findall(r"\w+", layout.lower())
    ]
    if sorted(is_class[:2]) != [False, True]:
        raise UserError(
            f"data.group_folders is {layout!r}.\nUse class/group for CLASS/GROUP/image.png, or "
            "group/class for GROUP/CLASS/image.png."
        )
    return is_class.index(False)


def _take(
    rows: dict[str, list[Listed]], is_no_class: Callable[[str], bool], kept: str
) -> list[str]:
    """Removes the rows of such folders, unless `data.keep_labels` has them. Returns their paths."""
    names = {str(row.label) for own in rows.values() for row in own} - kept_labels(kept)
    names, taken = set(filter(is_no_class, names)), []
    for own in rows.values():
        taken += [row.path for row in own if row.label in names]
        own[:] = [row for row in own if row.label not in names]
    return taken


def read_test_images(root: Path) -> list[str]:
    """The files of the test folder if there is one, or else all; classes do not matter."""
    splits = split_folders(root)
    folder = next((splits[split] for split in TEST_FIRST if split in splits), root)
    return [str(path) for path in image_files.list_images(folder)]


def split_folders(root: Path) -> dict[str, str]:
    """The folder of each split; nothing if the folders in `root` are classes."""
    folders = [entry for entry in image_files.entries(root) if entry.is_dir()]
    exact = [
        (SPLIT_WORDS[e.name.lower()], e.path) for e in folders if e.name.lower() in SPLIT_WORDS
    ]
    # A train may be a class. A split holds folders, or has only splits beside it.
    if len(exact) < len(folders) and not any(_has_folders(path) for _, path in exact):
        exact = []
    # Names such as training_set count too, where there are classes below and a second split.
    loose = [
        (SPLIT_WORDS[word], entry.path)
        for entry in folders
        for word in re.findall("[a-z]+", entry.name.lower())
        if word in SPLIT_WORDS and word != entry.name.lower() and _has_folders(entry.path)
    ]
    loose = [(split, path) for split, path in loose if split not in dict(exact)]
    splits: dict[str, str] = {}
    for split, path in exact + loose if len(dict(exact + loose)) > 1 else exact:
        if splits.setdefault(split, path) != path:
            raise UserError(
                f"Both {splits[split]} and {path} could be the {split} split.\n"
                "Merge them, or move one away."
            )
        if list(splits.values()).count(path) > 1:
            raise UserError(f"{path} is named like two splits.\nName it train, val or test.")
    return splits


def split_named(name: str) -> str | None:
    """The split that a folder such as `train` or `test_images` stands for."""
    return SPLIT_WORDS.get(" ".join(_own_words(name)))


def has_classes(root: Path) -> bool:
    """Whether its folders can be classes, and are not just where a table's images lie."""
    top = split_folders(root).get("train", root)
    names = [
        e.name
        for e in image_files.entries(top)
        if e.is_dir()
        and any(map(image_files.is_image, image_files.walk(e.path, (os.path.realpath(top),))))
    ]
    return len(names) > 1 and not all(split_named(name) or _is_container(name) for name in names)


def _is_container(name: str) -> bool:
    return bool(re.search("[a-z]", name.lower())) and not _own_words(name)


def _is_unlabelled(name: str) -> bool:
    return bool(_NO_CLASS.fullmatch("".join(_own_words(name))))


def _own_words(name: str) -> list[str]:
    return [word for word in re.findall("[a-z]+", name.lower()) if word not in _CONTAINERS]


def _has_folders(folder: str) -> bool:
    return any(entry.is_dir() for entry in image_files.entries(folder))


def _refuse_misplaced_splits(root: Path, rows: list[Listed]) -> None:
    """Stops layouts that would train on their test images, or learn "test" as a class."""
    classes = {split_named(str(row.label)) for row in rows}
    inner = {SPLIT_WORDS.get(row.name.split("/")[1].lower()) for row in rows}
    if None not in classes or {"train", "test"} <= classes:
        raise UserError(f"{root} has split folders, but no train folder of classes.\n{_hint(root)}")
    if "train" in inner and inner & {"validation", "test"}:
        raise UserError(
            f"{root} has its split folders one level too deep.\n"
            f"Point data.source at the folder that holds them, or rearrange it. {_LAYOUT}"
        )


def _hint(*places: str | Path) -> str:
    """Names the files that may hold the labels, or the whole data set."""
    found = [
        entry.path
        for place in dict.fromkeys(map(str, places))
        for entry in image_files.entries(place)
        if entry.name.lower().endswith(_DATA_FILES) and not _NOTES.match(entry.name)
    ]
    if not found:
        return _LAYOUT
    return (
        f"To read {' or '.join(found[:3])}, give that file as the source. If its format is not "
        "known, save the labels as a CSV with the columns path and label."
    )
