"""The corruptions of tone, geometry and encoding."""

import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from omada_jax.shift.resampling import sample

__all__ = ["brightness", "contrast", "elastic", "jpeg", "pixelate"]


def brightness(images: np.ndarray, rng: Generator, amount: float) -> np.ndarray:
    """Adds to the HSV value. With hue and saturation fixed, that scales all channels alike."""
    value = np.maximum.reduce(list(np.moveaxis(images, -1, 0)))[..., None]
    shares = np.where(value > 0, images / np.maximum(value, 1), 1)
    return shares * np.minimum(value + 255 * amount, 255)


def contrast(images: np.ndarray, rng: Generator, factor: float) -> np.ndarray:
    means = images.mean(axis=(1, 2), keepdims=True, dtype=np.float64).astype(np.float32)
    return means + factor * (images - means)


def elastic(
    images: np.ndarray, rng: Generator, alpha: float, sigma: float, jitter: float
) -> np.ndarray:
    """A random affine map, then a smooth random displacement of every pixel."""
    count, height, width, _ = images.shape
    side = min(height, width)
    corners = np.array([[1, 1], [-1, 1], [-1, -1]])
    anchors = np.array([height // 2, width // 2]) + max(side // 3, 1) * corners
    # The jitter is stated for 32 pixels. Unscaled, it would fold a small image over.
    moved = anchors + jitter * side / 32 * rng.uniform(-1, 1, (count, 3, 2))
    backwards = np.linalg.solve(np.dstack([moved, np.ones((count, 3))]), anchors[None])
    y, x = np.indices((height, width))
    per_y, per_x, offset = backwards.transpose(1, 2, 0)[..., None, None]
    images = sample(images, *(per_y * y + per_x * x + offset), repeat_edge=False)
    if alpha == 0:
        return images
    field = rng.uniform(-alpha, alpha, (2, count, height, width))
    down, across = ndimage.gaussian_filter(field, sigma, truncate=3, axes=(2, 3))
    return sample(images, y + down, x + across, repeat_edge=True)


def pixelate(images: np.ndarray, rng: Generator, scale: float) -> np.ndarray:
    height, width = images.shape[1:3]
    small = max(int(width * scale), 1), max(int(height * scale), 1)
    box = Image.Resampling.BOX
    return _with_pillow(images, lambda image: image.resize(small, box).resize(image.size, box))


def jpeg(images: np.ndarray, rng: Generator, quality: int) -> np.ndarray:
    def encode_and_decode(image: Image.Image) -> Image.Image:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=quality)
        return Image.open(file, formats=["JPEG"])

    return _with_pillow(images, encode_and_decode)


def _with_pillow(images: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    pixels = (images[..., 0] if images.shape[-1] == 1 else images).astype(np.uint8)
    changed = [np.asarray(change(Image.fromarray(image))) for image in pixels]
    return np.array(changed, np.float32).reshape(images.shape)
