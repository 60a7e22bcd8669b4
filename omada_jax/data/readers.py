"""Which reader a source's name calls for."""

from pathlib import Path

import numpy as np

from omada_jax.data import folders, idx, npz, table, tfds_source
from omada_jax.data.source import TEST_FIRST, Source, array_source
from omada_jax.errors import UserError
from omada_jax.settings import DataSettings

_KINDS = (
    "Give a folder of class folders or of IDX files, a .csv or .npz file, tfds:NAME, or digits."
)


def read(config: DataSettings) -> Source:
    """The labelled images of `config.source`."""
    if config.source == "digits":
        return _digits()
    if config.source.startswith(tfds_source.PREFIX):
        return tfds_source.read(config.source, config.tfds_dir, config.cache_dir)
    kind, path = _locate("data.source", config.source)
    return {"folders": folders, "idx": idx, "npz": npz, "table": table}[kind].read(path)


def check_exists(source: str) -> None:
    if source != "digits" and not source.startswith(tfds_source.PREFIX):
        _locate("data.source", source)


def read_ood(config: DataSettings) -> np.ndarray | list[str]:
    """The test images of `config.ood_source`, or all its images if it is not split."""
    name = config.ood_source
    if name == "digits":
        return _digits().parts["train"].images
    if name.startswith(tfds_source.PREFIX):
        return tfds_source.read_split(name, "test", config.tfds_dir, config.cache_dir).images
    kind, path = _locate("data.ood_source", name)
    if kind == "idx":
        parts = idx.read(path).parts
        return next(parts[split].images for split in TEST_FIRST if split in parts)
    return {"folders": folders, "npz": npz, "table": table}[kind].read_test_images(path)


def _locate(setting: str, source: str) -> tuple[str, Path]:
    """The kind of a source that is a path, and the path to give its reader."""
    if not source:
        raise UserError(f"{setting} is not set.\n{_KINDS}")
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"{setting} is {source!r}, which does not exist.\n{_KINDS}")
    if path.is_dir():
        return "idx" if any(map(idx.is_idx, path.iterdir())) else "folders", path
    if idx.is_idx(path):
        return "idx", path.parent
    if path.suffix.lower() == ".npz":
        return "npz", path
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return "table", path
    raise UserError(f"{setting} is {source!r}, which is not a known kind of data set.\n{_KINDS}")


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    arrays = {"images": digits.images / 16, "labels": digits.target}
    return array_source("digits", arrays, {"train": ("images", "labels")})
