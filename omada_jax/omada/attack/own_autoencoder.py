"""A user's autoencoder as OMADA's generator. It runs on the host, so it may use any library."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.errors import UserError
from omada_jax.networks.layers import Layers
from omada_jax.networks.pretrained import FROZEN, MlpHead
from omada_jax.omada.attack.feature_space import FeatureSpace

_IMAGES_AT_ONCE, _LONGEST_CODE = 256, 65_536
# What a decoder's floats may mean by black and white. Only the first is accepted.
_RANGES = ((0, 1), (-1, 1), (0, 255))
# As a share of the values' spread. It is well above what another machine or precision changes.
_SAME_WITHIN = 0.05


class OwnAutoencoder:
    """Calls `part` in batches, and checks what it returns. `blamed` reports its exceptions."""

    def __init__(
        self,
        part: Any,
        image_shape: tuple[int, ...],
        blamed: Callable[[], contextlib.AbstractContextManager[None]],
    ):
        self._part, self.image_shape, self._blamed = part, tuple(image_shape), blamed

    def encode(self, images: Any) -> np.ndarray:
        """float32 [images, size], whatever shape the part gives a code."""
        return self._in_batches(self._encoded, images).reshape(len(images), -1)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        shaped = codes.astype(np.float32).reshape(len(codes), *self._code_shape)
        return self._in_batches(lambda some: _as_pixels(self._decoded(some)), shaped)

    def check(self, images: np.ndarray) -> None:
        """Refuses what only real images can show: a wrong range, and codes drawn at random."""
        with self._blamed():
            codes = self._encoded(images)
            if _differ(codes, self._encoded(images)):
                raise UserError("encode gives other codes each time. Return the mean code.")
            decoded = self._decoded(codes)
            black, white = _likeliest_range(decoded, images)
            low, high = np.percentile(decoded, (1, 99))
            is_uint8 = decoded.dtype == np.uint8
            is_right = (black, white) == ((0, 255) if is_uint8 else (0, 1))
            if not is_right or (not is_uint8 and (low < -0.5 or high > 1.5)):
                raise UserError(
                    f"decode returns {decoded.dtype} values from {decoded.min():.3g} to "
                    f"{decoded.max():.3g}, which do not match the range of the real images. Return "
                    "uint8 from 0 to 255, or floats from 0 to 1. encode is given uint8."
                )

    def probe(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """What it makes of a few images. Its source cannot show that its weights have changed."""
        codes = self.encode(images)
        return {"images": images, "codes": codes, "decoded": self.decode(codes)}

    def check_unchanged(self, probe: Mapping[str, np.ndarray]) -> None:
        now = self.probe(probe["images"])
        with self._blamed():
            if any(_differ(probe[name], now[name]) for name in probe):
                raise UserError(
                    "It has changed since its latent classifier was fitted. Put its weights back; "
                    "or give the new ones another file name, in its source or in an own.* key, and "
                    "use a new workdir."
                )

    @functools.cached_property
    def _code_shape(self) -> tuple[int, ...]:
        return self._in_batches(self._encoded, np.zeros((2, *self.image_shape), np.uint8)).shape[1:]

    def _in_batches(self, function: Callable[[Any], np.ndarray], rows: Any) -> np.ndarray:
        starts = range(0, len(rows), _IMAGES_AT_ONCE)
        with self._blamed():
            return np.concatenate([function(rows[at : at + _IMAGES_AT_ONCE]) for at in starts])

    def _encoded(self, images: np.ndarray) -> np.ndarray:
        codes = _numbers("encode", self._part.encode(np.array(images)))  # It may edit its copy.
        if codes.ndim < 2 or len(codes) != len(images) or not codes.size:
            raise UserError(
                f"encode returns the shape {codes.shape} for {len(images)} images. Return one "
                f"array with a code for each image, such as ({len(images)}, 64)."
            )
        if (size := math.prod(codes.shape[1:])) > _LONGEST_CODE:
            raise UserError(f"A code has {size:,} numbers. The limit is {_LONGEST_CODE:,}.")
        return codes.astype(np.float32)

    def _decoded(self, codes: np.ndarray) -> np.ndarray:
        images = _numbers("decode", self._part.decode(codes.copy()))
        if images.shape != (wanted := (len(codes), *self.image_shape)):
            raise UserError(
                f"decode returns the shape {images.shape}, where {wanted} is needed: images, "
                "height, width and channels."
            )
        if images.dtype != np.uint8 and images.dtype.kind != "f":
            raise UserError(f"decode returns {images.dtype}. Return uint8, or floats from 0 to 1.")
        return images


def _numbers(method: str, returned: Any) -> np.ndarray:
    if isinstance(returned, tuple | Mapping) or returned is None:
        raise UserError(f"{method} returns a {type(returned).__name__}. Return one array.")
    values = np.asarray(returned)
    values = values.astype(np.float32) if values.dtype == jnp.bfloat16 else values
    if values.dtype.kind not in "uif":
        raise UserError(
            f"{method} returns a {type(returned).__name__}. Return an array of numbers."
        )
    if not np.isfinite(values).all():
        raise UserError(f"{method} returns NaN or infinity.")
    return values


def _as_pixels(images: np.ndarray) -> np.ndarray:
    return images if images.dtype == np.uint8 else np.rint(images.clip(0, 1) * 255).astype(np.uint8)


def _likeliest_range(decoded: np.ndarray, real: np.ndarray) -> tuple[int, int]:
    """The one in which the real images have nearly the mean of their reconstructions."""
    mean, real_mean = decoded.mean(dtype=np.float64), real.mean() / 255
    if decoded.dtype == np.uint8:
        return (0, 1) if decoded.max() <= 1 < real.max() else (0, 255)
    if decoded.min() >= -0.05 and decoded.max() <= 1.05:
        return 0, 1
    return min(_RANGES, key=lambda ends: abs((mean - ends[0]) / (ends[1] - ends[0]) - real_mean))


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return True
    return bool(np.abs(first.astype(np.float64) - second).mean() > _SAME_WITHIN * first.std())


class CodeClassifier(nn.Module):
    """The latent classifier on codes [1, 1, size]. It keeps their mean and their scale."""

    num_classes: int
    width: int

    @nn.compact
    def __call__(self, codes: jax.Array, layers: Layers) -> jax.Array:
        mean = self.variable(FROZEN, "mean", jnp.zeros, codes.shape[-1]).value
        scale = self.variable(FROZEN, "scale", jnp.ones, codes.shape[-1]).value
        head = MlpHead(self.num_classes, self.width, name="head")
        return head((codes[:, 0, 0] - mean) / scale, layers)


class OwnGenerator(FeatureSpace):
    """Its codes are the autoencoder's, standardised, so that a step has the size it has in ours.

    `variables` are those of a `CodeClassifier`.
    """

    def __init__(self, autoencoder: OwnAutoencoder, variables: Any):
        super().__init__(variables)
        self._autoencoder = autoencoder
        self.architecture = self.architecture._replace(image_shape=autoencoder.image_shape)

    def encode(self, images: np.ndarray) -> np.ndarray:
        return super().encode(self._autoencoder.encode(images)[:, None, None])

    def decode(self, z: np.ndarray) -> np.ndarray:
        return self._autoencoder.decode(super().decode(z))

    def programs(self) -> dict[str, Any]:
        return {}
