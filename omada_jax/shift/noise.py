"""The noise corruptions. Every channel of every pixel has its own noise."""

import numpy as np
from numpy.random import Generator

__all__ = ["gaussian", "impulse", "shot"]


def gaussian(images: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    return images + 255 * sigma * rng.standard_normal(images.shape, np.float32)


def shot(images: np.ndarray, rng: Generator, photons: float) -> np.ndarray:
    """Counts photons, of which white has `photons` on average."""
    return rng.poisson(images * (photons / 255)) * (255 / photons)


def impulse(images: np.ndarray, rng: Generator, share: float) -> np.ndarray:
    """Sets a share of the values to 0 or 255, half each."""
    lot = rng.random(images.shape, np.float32)
    return np.where(lot < share / 2, 0, np.where(lot < share, 255, images))
