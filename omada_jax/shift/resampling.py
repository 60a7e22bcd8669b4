"""Ways to move pixels that several corruptions share, on float [batch, height, width, channels]."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

__all__ = ["mean_of_zooms", "sample", "streak"]


def streak(images: np.ndarray, radius: int, sigma: float, degrees: np.ndarray) -> np.ndarray:
    """ImageMagick's motion blur: half a Gaussian along a line of pixels, at each image's angle."""
    weights = np.exp(-0.5 * (np.arange(2 * radius + 1) / sigma) ** 2)
    weights = weights[weights > 1e-4]  # The rest would not change an 8-bit value.
    reach = len(weights) - 1
    padded = np.pad(images, [(0, 0), (reach, reach), (reach, reach), (0, 0)], mode="edge")
    shifted = np.moveaxis(sliding_window_view(padded, images.shape[1:3], axis=(1, 2)), 3, -1)
    direction = np.stack([np.sin(np.deg2rad(degrees)), np.cos(np.deg2rad(degrees))])
    result = np.zeros_like(images)
    for distance, weight in enumerate((weights / weights.sum()).tolist()):
        down, across = reach + np.rint(distance * direction).astype(int)
        result += weight * shifted[np.arange(len(images)), down, across]
    return result


def mean_of_zooms(images: np.ndarray, factors: tuple[float, ...]) -> np.ndarray:
    """The mean of bilinear enlargements of the centre, each cut to the image's size."""
    count, height, width, channels = images.shape
    columns = np.moveaxis(images, 0, 2).reshape(height * width, -1)
    zoomed = _zoom_matrix(height, width, factors) @ columns
    return np.moveaxis(zoomed.reshape(height, width, count, channels), 2, 0)


@lru_cache(maxsize=1)
def _zoom_matrix(height: int, width: int, factors: tuple[float, ...]) -> sparse.csr_array:
    # Zooming is linear, so any number of zooms costs one sparse product.
    total = sum(sparse.kron(_zoom_axis(height, f), _zoom_axis(width, f), "csr") for f in factors)
    return sparse.csr_array(total / len(factors), dtype=np.float32)


def _zoom_axis(size: int, factor: float) -> sparse.csr_array:
    kept = int(np.ceil(size / factor))
    enlarged = round(kept * factor)
    positions = (size - kept) // 2 + np.linspace(0, kept - 1, enlarged)
    positions = positions[(enlarged - size) // 2 :][:size]
    return sparse.csr_array(np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(size))))


def sample(images: np.ndarray, y: np.ndarray, x: np.ndarray, *, repeat_edge: bool) -> np.ndarray:
    """Reads each image bilinearly at its positions [batch, height, width].

    Outside, the image is mirrored: about its border with `repeat_edge`, else about its last pixel.
    """
    count, height, width, channels = images.shape
    pixels = images.reshape(-1, channels)
    first_pixel = height * width * np.arange(count)[:, None, None]
    columns = _neighbours(x, width, repeat_edge)
    result = np.zeros_like(images)
    for row, row_weight in _neighbours(y, height, repeat_edge):
        for column, column_weight in columns:
            values = pixels.take(first_pixel + row * width + column, axis=0)
            result += (row_weight * column_weight)[..., None] * values
    return result


def _neighbours(
    position: np.ndarray, size: int, repeat_edge: bool
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The pixels on either side of a position, with their weights."""
    floor = np.floor(position)
    weight = (position - floor).astype(np.float32)
    margin = int(np.abs(floor).max()) + 1
    mirrored = np.pad(np.arange(size), margin, mode="symmetric" if repeat_edge else "reflect")
    index = floor.astype(int) + margin
    return [(mirrored[index], 1 - weight), (mirrored[index + 1], weight)]
