"""The table of corruptions, with CIFAR-C's constants (Hendrycks and Dietterich, 2019).

A corruption is a function `(images, rng, *constants)` of float32 images [batch, height, width,
channels] in [0, 255]. Its result may leave that range: `corrupt` clips it.
"""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from omada_jax.errors import UserError, unknown_choice
from omada_jax.shift import blur, digital, noise, weather

__all__ = ["CORRUPTIONS", "SEVERITIES", "check_images", "corrupt"]

_TABLE: dict[str, tuple[Callable[..., np.ndarray], Sequence[Any]]] = {
    "gaussian_noise": (noise.gaussian, [0.04, 0.06, 0.08, 0.09, 0.10]),
    "shot_noise": (noise.shot, [500, 250, 100, 75, 50]),
    "impulse_noise": (noise.impulse, [0.01, 0.02, 0.03, 0.05, 0.07]),
    "defocus_blur": (blur.defocus, [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)]),
    "glass_blur": (blur.glass, [(0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)]),
    "motion_blur": (blur.motion, [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)]),
    "zoom_blur": (blur.zoom, [1.06, 1.11, 1.15, 1.20, 1.25]),
    "snow": (
        weather.snow,
        [
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ],
    ),
    "frost": (weather.frost, [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)]),
    "fog": (weather.fog, [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)]),
    "brightness": (digital.brightness, [0.05, 0.1, 0.15, 0.2, 0.3]),
    "contrast": (digital.contrast, [0.75, 0.5, 0.4, 0.3, 0.15]),
    "elastic_transform": (
        digital.elastic,
        [(0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96)],
    ),
    "pixelate": (digital.pixelate, [0.95, 0.9, 0.85, 0.75, 0.65]),
    "jpeg_compression": (digital.jpeg, [80, 65, 58, 50, 40]),
}
CORRUPTIONS = tuple(_TABLE)
SEVERITIES = (1, 2, 3, 4, 5)

# Small enough for the intermediate arrays to stay in the processor's cache.
_PIXELS_PER_CHUNK = 2**16
# The published sets truncate to 8 bits. This keeps 199.99998 from becoming 199.
_ROUNDING_SLACK = 1e-3


def corrupt(images: np.ndarray, name: str, severity: int, seed: int = 0) -> np.ndarray:
    """A corrupted copy of uint8 images [batch, height, width, 1 or 3 channels].

    The same arguments give the same result. Every name and severity has its own random numbers.
    """
    if name not in _TABLE:
        raise unknown_choice("corruption", name, CORRUPTIONS)
    if not isinstance(severity, Integral) or severity not in SEVERITIES:
        raise UserError(f"There is no severity {severity!r}. Give a whole number from 1 to 5.")
    if not isinstance(seed, Integral) or seed < 0:
        raise UserError(f"The seed {seed!r} cannot be used. Give a whole number, 0 or more.")
    images = np.asarray(images)
    check_images(images)

    function, levels = _TABLE[name]
    level = levels[severity - 1]
    constants = level if isinstance(level, tuple) else (level,)
    rng = np.random.default_rng([seed, CORRUPTIONS.index(name), severity])
    result = np.empty(images.shape, np.uint8)
    chunk = max(1, _PIXELS_PER_CHUNK // (images.shape[1] * images.shape[2]))
    for start in range(0, len(images), chunk):
        changed = function(images[start : start + chunk].astype(np.float32), rng, *constants)
        result[start : start + chunk] = np.clip(changed + _ROUNDING_SLACK, 0, 255)
    return result


def check_images(images: np.ndarray) -> None:
    """Refuses images that cannot be corrupted."""
    if images.ndim != 4 or images.shape[-1] not in (1, 3) or 0 in images.shape[1:]:
        raise UserError(
            "Corruptions need images of shape [batch, height, width, 1 or 3 channels], "
            f"not {images.shape}. Convert them to grey or RGB, with the channels last."
        )
    if images.dtype != np.uint8:
        raise UserError(
            f"Corruptions need uint8 images, not {images.dtype}. Scale them to 0..255 and convert."
        )
