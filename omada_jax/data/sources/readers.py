"""Which reader a source's name calls for."""

import contextvars
import dataclasses
import re
from pathlib import Path

import numpy as np

from omada_jax.data.labels import kept_labels
from omada_jax.data.source import TEST_FIRST, NoLabels, Problem, Source, array_source
from omada_jax.data.sources import (
    archives,
    folder_labels,
    folders,
    groups,
    idx,
    image_files,
    npz,
    several,
    tfds_source,
)
from omada_jax.data.sources.corrections import edited
from omada_jax.data.tables import image_table
from omada_jax.errors import UserError
from omada_jax.settings import DataSettings
from omada_jax.storage import workbooks

_KINDS = (
    "Give a folder of class folders or of IDX files, a .csv, .xlsx, .json, .npz or .zip file, "
    "tfds:NAME, or digits."
)
_NO_LABEL = re.compile(
    r"None|null|<NA>|\?|(?i:[\W_]*(no[\W_]?labels?|un(labell?|sort|classifi|categori[sz])ed))"
)


def read(config: DataSettings, as_released: bool = False) -> Source:
    """The labelled images of `config.source`, less `exclude` and with `corrections`.

    `as_released` reads the source as release 0.3.0 did, so that a run it stored can resume.
    """
    groups.key_of(config)  # Before the source is searched for what the keys name.
    context = contextvars.copy_context()
    context.run(workbooks.AS_STORED.set, as_released)
    source = groups.with_groups(context.run(_read, config, as_released), config)
    source = groups.checked(context.run(edited, source, config, as_released), config)
    names = set(source.class_names) - kept_labels(config.keep_labels)
    if odd := sorted(filter(_NO_LABEL.fullmatch, names)):
        summary = "These look like the lack of a label, and are taken as classes:"
        remedy = "Leave their images out, or name those that are classes in data.keep_labels."
        problem = Problem("warning", "odd_class", summary, remedy, list(map(repr, odd)))
        return dataclasses.replace(source, problems=[*source.problems, problem])
    return source


def _read(config: DataSettings, as_released: bool) -> Source:
    if len(names := several.sources_in(config.source)) == 1:
        return _read_one(config, as_released)
    sources, unlabelled, refusal = [], list[str](), None
    for name in names:
        try:
            sources.append(_read_one(dataclasses.replace(config, source=name), as_released))
        except NoLabels as error:
            if not error.files:
                raise
            unlabelled, refusal = [*unlabelled, *error.files], refusal or error
    if refusal and not sources:
        raise refusal
    return several.joined(sources, unlabelled)


def _read_one(config: DataSettings, as_released: bool) -> Source:
    if config.source.startswith(several.UNLABELLED):
        files = image_files.list_images(config.source.removeprefix(several.UNLABELLED))
        message = f"{config.source} has no labels.\nGive a source of labels beside it."
        raise NoLabels(message, list(map(str, files)))
    if config.source == "digits":
        return _digits()
    if config.source.startswith(tfds_source.PREFIX):
        return tfds_source.read(config.source, config.tfds_dir, config.cache_dir)
    kind, path = _locate("data.source", config.source)
    if kind == "archive":
        unpacked = archives.unpacked(path, config.cache_dir, as_released)
        kind, path = _locate("data.source", str(unpacked))
    if kind == "table":
        return image_table.read(path, config)
    if kind == "folders":
        return folder_labels.read(path, config, as_released)
    return {"idx": idx, "npz": npz}[kind].read(path)


def check_exists(source: str) -> None:
    for name in several.sources_in(source):
        if name != "digits" and not name.startswith(tfds_source.PREFIX):
            _locate("data.source", name.removeprefix(several.UNLABELLED))


def read_ood(config: DataSettings) -> np.ndarray | list[str]:
    """The test images of `config.ood_source`, or all its images if it is not split."""
    name = config.ood_source
    if name == "digits":
        return _digits().parts["train"].images
    if name.startswith(tfds_source.PREFIX):
        return tfds_source.read_split(name, "test", config.tfds_dir, config.cache_dir).images
    kind, path = _locate("data.ood_source", name)
    if kind == "archive":
        kind, path = _locate("data.ood_source", str(archives.unpacked(path, config.cache_dir)))
    if kind == "idx":
        parts = idx.read(path).parts
        return next(parts[split].images for split in TEST_FIRST if split in parts)
    return {"folders": folders, "npz": npz, "table": image_table}[kind].read_test_images(path)


def _locate(setting: str, source: str) -> tuple[str, Path]:
    """The kind of a source that is a path, and the path to give its reader."""
    if not source:
        raise UserError(f"{setting} is not set.\n{_KINDS}")
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"{setting} is {source!r}, which does not exist.\n{_KINDS}")
    if path.is_dir():
        return "idx" if any(map(idx.is_idx, path.iterdir())) else "folders", path
    if not path.is_file():
        raise UserError(f"{setting} is {source!r}, which is not an ordinary file.\n{_KINDS}")
    if path.name.lower().endswith(archives.SUFFIXES):
        return "archive", path
    if idx.is_idx(path):
        return "idx", path.parent
    if path.suffix.lower() == ".npz":
        return "npz", path
    if path.suffix.lower() in image_table.SUFFIXES:
        return "table", path
    raise UserError(f"{setting} is {source!r}, which is not a known kind of data set.\n{_KINDS}")


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    arrays = {"images": digits.images / 16, "labels": digits.target}
    return array_source("digits", arrays, {"train": ("images", "labels")})
