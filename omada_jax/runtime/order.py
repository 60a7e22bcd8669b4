"""The order in which training sees its data: a pure function of the seed and the step."""

import functools

import numpy as np

from omada_jax.settings import TrainSettings


def steps_per_epoch(train_examples: int, batch_size: int) -> int:
    """The same for every method, whatever share of each batch is real."""
    return -(-train_examples // batch_size)


def classifier_steps(train: TrainSettings, train_examples: int) -> int:
    """All the steps that a config's `train` section asks for."""
    return train.epochs * steps_per_epoch(train_examples, train.batch_size)


def batch_rows(seed: tuple[int, ...], count: int, batch_size: int, step: int) -> np.ndarray:
    """The rows of batch `step` in an endless series of shuffles of `count` rows."""
    positions = np.arange(step * batch_size, (step + 1) * batch_size)
    passes, offsets = np.divmod(positions, count)
    parts = [
        _shuffle(seed, count, number)[offsets[passes == number]]
        for number in range(passes[0], passes[-1] + 1)
    ]
    return np.concatenate(parts)


@functools.lru_cache(maxsize=64)
def _shuffle(seed: tuple[int, ...], count: int, number: int) -> np.ndarray:
    return np.random.default_rng([*seed, number]).permutation(count).astype(np.int32)
