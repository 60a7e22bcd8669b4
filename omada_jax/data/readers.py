"""Which reader a source's name calls for."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from omada_jax.data import idx, npz
from omada_jax.data.source import Source, array_source
from omada_jax.errors import UserError


def read(config: ConfigDict) -> Source:
    """The labelled images of `config.source`."""
    if config.source == "digits":
        return _digits()
    path = Path(config.source).expanduser()
    if not path.exists():
        raise UserError(f"data.source {path} does not exist.")
    return idx.read(path) if path.is_dir() else npz.read(path)


def read_ood(config: ConfigDict) -> np.ndarray | list[str]:
    """The test images of `config.ood_source`."""
    if config.ood_source.endswith(".npz"):
        return npz.read_test_images(Path(config.ood_source))
    parts = read(ConfigDict({"source": config.ood_source})).parts
    return parts.get("test", parts["train"]).images


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    arrays = {"images": digits.images / 16, "labels": digits.target}
    return array_source("digits", arrays, {"train": ("images", "labels")})
