"""The numbers by which an image's familiarity is judged.

With a backbone they are its features. A network that was trained from nothing maps anything onto
its own classes, so there they are statistics of the pixels.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.classifier.model import Model, images_at_once
from omada_jax.classifier.uncertainty.base import with_dense_layers
from omada_jax.networks.pretrained import Pretrained
from omada_jax.runtime import devices

_LAYOUT_SIDE = 4
# Keeps the logarithm finite for a blank frame: about a quarter of a grey level.
_FAINTEST = 1e-3
# Brightness, red against green, and blue against both.
_OPPONENTS = np.array([[1, 1, 1], [1.5, -1.5, 0], [-0.75, -0.75, 1.5]], np.float32).T / 3


def feature_groups(model: Model) -> list[int]:
    """Their sizes, or none without a backbone."""
    return model.network.feature_sizes if isinstance(model.network, Pretrained) else []


def describe(model: Model, variables: Any, images: jax.Array, method: str = "features") -> Any:
    """float32 [images, size] for uint8 images, as a function that can be traced."""
    if not feature_groups(model):
        return pixel_statistics(images, jnp)
    network: Any = model.network
    return network.apply(variables, model.normalise(images / 255), model.layers(), method=method)


def embedding(model: Model, variables: Any, images: jax.Array) -> jax.Array:
    """A backbone's features, or what enters another network's last dense layer.

    A network that shows no such layer, as a bundle's own program does not, gives its descriptors.
    """
    dense: list[Any] = []
    if not feature_groups(model) and type(model.network) is not nn.Module:
        first = model.uncertainty.members(variables)[0]
        _, dense = with_dense_layers(lambda: model.logits(first, images))
    if not dense:
        return describe(model, variables, images)
    by_member = dense[-1][1].reshape(model.layers().members, len(images), -1)
    return by_member.astype(jnp.float32).mean(axis=0)


class Describer:
    """As `describe`, for any number of images. `variables` are the first copy's."""

    def __init__(self, model: Model, variables: Any, method: str = "features"):
        def of_rows(shared: Any, images: jax.Array) -> jax.Array:
            with jax.default_matmul_precision("highest"):
                return describe(model, shared, images, method)

        self._model, self._variables = model, variables
        batch = images_at_once(model.inputs.image_shape, 16) * jax.device_count()
        self._map = devices.RowMap(of_rows, batch, shrinks=True)

    @functools.cached_property
    def _replicated(self) -> Any:
        return devices.replicate(self._variables)

    def __call__(self, images: Any) -> np.ndarray:
        if feature_groups(self._model):
            return self._map(self._replicated, images)
        step = images_at_once(self._model.inputs.image_shape, 512)
        starts = range(0, len(images), step)
        return np.concatenate([pixel_statistics(images[s : s + step], np) for s in starts])


def pixel_statistics(images: Any, xp: Any) -> Any:
    """Colour, contrast at each scale, and a coarse layout. `xp` is NumPy or `jax.numpy`."""

    def mean(values: Any) -> Any:
        return values.mean(axis=(2, 3))

    def strengths(values: Any) -> list[Any]:
        sizes = (xp.sqrt(mean(values * values)), mean(xp.abs(values)))
        return [xp.log(size + _FAINTEST) for size in sizes]

    x = images.astype(np.float32) / 255
    x = (x @ _OPPONENTS if x.shape[-1] == 3 else x).transpose(0, 3, 1, 2)
    parts, layout = [mean(x), *strengths(x - mean(x)[..., None, None])], None
    while min(x.shape[2:]) >= 2:
        parts += strengths(x[:, :, 1:] - x[:, :, :-1]) + strengths(x[..., 1:] - x[..., :-1])
        if layout is None and max(x.shape[2:]) <= _LAYOUT_SIDE:
            parts.append(layout := x[:, 0].reshape(x.shape[0], x.shape[2] * x.shape[3]))
        height, width = (side // 2 * 2 for side in x.shape[2:])
        x = (x[:, :, 0:height:2] + x[:, :, 1:height:2]) / 2
        x = (x[..., 0:width:2] + x[..., 1:width:2]) / 2
    return xp.concatenate(parts, axis=1)
