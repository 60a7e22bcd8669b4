"""Decoded images in the place of a data set, so that a generator can be explored without one."""

from collections.abc import Sequence

import numpy as np

from omada_jax.data import Dataset, Preprocessing, Split
from omada_jax.omada.generator.trained import Generator

_DRAWS = 1500


def decoded(
    generator: Generator,
    codes: np.ndarray,
    labels: np.ndarray,
    name: str,
    class_names: Sequence[str],
    preprocessing: Preprocessing,
) -> Dataset:
    """It has a training split alone."""
    train = Split(generator.decode(codes), labels)
    empty = Split(train.images[:0], labels[:0])
    return Dataset(f"{name}, decoded", train, empty, empty, tuple(class_names), preprocessing)


def from_prior(generator: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Random codes, and the latent classifier's label for each."""
    shape = (_DRAWS, generator.architecture.latent_size)
    codes = np.random.default_rng(0).standard_normal(shape, np.float32)
    return codes, generator.classify(codes).argmax(axis=-1)
