"""The blur corruptions. Lengths are in pixels."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from omada_jax.shift.resampling import mean_of_zooms, streak

__all__ = ["defocus", "glass", "motion", "zoom"]


def defocus(images: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    """Averages over a disk, whose edge is softened by a 3 × 3 Gaussian."""
    offsets = np.arange(-int(radius) - 1, int(radius) + 2)
    disk = (np.hypot(offsets[:, None], offsets) <= radius).astype(float)
    kernel = ndimage.gaussian_filter(disk / disk.sum(), sigma, radius=1, mode="constant")
    return ndimage.correlate(images, kernel[None, :, :, None], mode="mirror")


def glass(images: np.ndarray, rng: Generator, sigma: float, passes: int) -> np.ndarray:
    """Blurs, lets pixels take the value of a neighbour above or to the left, and blurs again.

    The published generator reads as if it swapped the two pixels, but it assigns NumPy views,
    which copies one over the other. It also spares the first two rows and columns.
    """

    def soften(values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(values, sigma, mode="nearest", axes=(1, 2))

    count, height, width, channels = images.shape
    pixels = np.floor(soften(images)).reshape(-1, channels)
    for _ in range(passes):
        up, left = rng.integers(0, 2, (2, count, height, width))
        source = np.arange(len(pixels)).reshape(up.shape)
        source[:, 2:, 2:] -= (up * width + left)[:, 2:, 2:]
        pixels = pixels.take(source.ravel(), axis=0)
    return soften(pixels.reshape(images.shape))


def motion(images: np.ndarray, rng: Generator, radius: int, sigma: float) -> np.ndarray:
    # ImageMagick rounds, where the other published corruptions truncate.
    return np.rint(streak(images, radius, sigma, rng.uniform(-45, 45, len(images))))


def zoom(images: np.ndarray, rng: Generator, largest: float) -> np.ndarray:
    """The mean of the image and its zooms from 1 to `largest`, in steps of 0.01."""
    factors = np.arange(1, largest + 0.005, 0.01).tolist()
    return mean_of_zooms(images, (1.0, *factors))
