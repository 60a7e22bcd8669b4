"""The weather corruptions: a random layer laid over each image."""

import numpy as np
from numpy.random import Generator

from omada_jax.shift.resampling import mean_of_zooms, streak

__all__ = ["fog", "frost", "snow"]

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Measured on crops of the photographs that the published frost uses, in [0, 1].
_FROST_COLOUR = np.array([0.56, 0.65, 0.69], np.float32)
_FROST_SPREAD_BETWEEN_IMAGES = 0.15
_FROST_SPREAD_IN_AN_IMAGE = 0.087


def snow(
    images: np.ndarray,
    rng: Generator,
    mean: float,
    sigma: float,
    zoom: float,
    threshold: float,
    blur_radius: int,
    blur_sigma: float,
    blend: float,
) -> np.ndarray:
    """Whitens the image, and adds falling streaks: the peaks of noise, enlarged and smeared."""
    flakes = mean_of_zooms(mean + sigma * _white_noise(images, rng), (zoom,))
    flakes = np.where(flakes < threshold, 0, 255 * np.minimum(flakes, 1))
    flakes = streak(flakes, blur_radius, blur_sigma, rng.uniform(-135, -45, len(images)))
    whitened = np.maximum(images, 1.5 * _grey(images) + 127.5)
    return blend * images + (1 - blend) * whitened + flakes + flakes[:, ::-1, ::-1]


def frost(images: np.ndarray, rng: Generator, image_weight: float, weight: float) -> np.ndarray:
    """Adds drawn ice (needles in three directions, grain and patches) in place of a photograph."""
    count, height, width, channels = images.shape
    needles = np.zeros((count, height, width, 1), np.float32)
    for degrees in 360 * rng.random((3, count)):
        needles += streak(np.maximum(_white_noise(images, rng) - 1.5, 0), 3, 3, degrees)
    texture = (
        0.55 * _standardised(needles)
        + 0.65 * _white_noise(images, rng)
        + 0.52 * _standardised(_plasma(rng, count, height, width, 1.5))
    )
    thickness = np.sqrt(3) * rng.uniform(-1, 1, (count, 1, 1, 1))
    layer = _FROST_SPREAD_BETWEEN_IMAGES * thickness + _FROST_SPREAD_IN_AN_IMAGE * texture
    colour = _FROST_COLOUR if channels == 3 else _grey(_FROST_COLOUR)
    return image_weight * images + 255 * weight * np.clip(colour + layer.astype(np.float32), 0, 1)


def fog(images: np.ndarray, rng: Generator, amount: float, decay: float) -> np.ndarray:
    """Adds a cloud, and dims the sum so that nothing is brighter than the image's peak was."""
    count, height, width, _ = images.shape
    peak = images.max(axis=(1, 2, 3), keepdims=True)
    cloud = _plasma(rng, count, height, width, decay)
    return (images + 255 * amount * cloud) * (peak / (peak + 255 * amount))


def _plasma(rng: Generator, count: int, height: int, width: int, decay: float) -> np.ndarray:
    """Diamond-square clouds [count, height, width, 1], cut from a torus that spans [0, 1]."""
    grid = np.zeros((count, 1, 1), np.float32)
    roughness = 1.0
    while grid.shape[1] < max(height, width, 2):
        jitter = roughness * rng.uniform(-1, 1, (3, *grid.shape))
        across, down = grid + np.roll(grid, -1, 2), grid + np.roll(grid, -1, 1)
        centres = (across + np.roll(across, -1, 1)) / 4 + jitter[0]
        finer = grid.repeat(2, axis=1).repeat(2, axis=2)
        finer[:, 1::2, 1::2] = centres
        finer[:, ::2, 1::2] = (across + centres + np.roll(centres, 1, 1)) / 4 + jitter[1]
        finer[:, 1::2, ::2] = (down + centres + np.roll(centres, 1, 2)) / 4 + jitter[2]
        # The published generator multiplies by its roughness twice, so the decay counts twice.
        grid, roughness = finer, roughness / decay**2
    grid -= grid.min(axis=(1, 2), keepdims=True)
    return (grid / grid.max(axis=(1, 2), keepdims=True))[:, :height, :width, None]


def _white_noise(images: np.ndarray, rng: Generator) -> np.ndarray:
    return rng.standard_normal((*images.shape[:3], 1), np.float32)


def _standardised(layers: np.ndarray) -> np.ndarray:
    centred = layers - layers.mean(axis=(1, 2), keepdims=True)
    return centred / np.maximum(centred.std(axis=(1, 2), keepdims=True), 1e-6)


def _grey(colours: np.ndarray) -> np.ndarray:
    return colours if colours.shape[-1] == 1 else (colours @ _LUMA)[..., None]
