"""A network together with its kind of ensemble. A single model is an ensemble of one.

| Kind | Copies of the weights | Views of each batch | Members at prediction |
|---|---|---|---|
| none | 1 | 1 | 1 |
| deep | size | 1 | size |
| batch | 1 | size | size |
| dropout | 1 | 1 | passes |
| distilled | 1 | 1 | 1 |

Its `Uncertainty` may add members to each copy: MIMO's are views, and SWAG's are drawn networks.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from omada_jax.classifier.uncertainty import POSTERIOR, Uncertainty, uncertainty_for
from omada_jax.data.images.lazy import LazyImages, Pixels
from omada_jax.networks import build_network
from omada_jax.networks.layers import Layers
from omada_jax.networks.own import OwnNetwork
from omada_jax.runtime import devices
from omada_jax.settings import Settings
from omada_jax.storage import files

ENSEMBLES = ("none", "deep", "batch", "dropout", "distilled")
_IMAGES_FOR_STATISTICS = 5000
_LAZY_IMAGES_FOR_STATISTICS = 250
# An accelerator takes 64 images of 224×224, and 15 of 518×518.
_PIXELS_ON_CPU, _PIXELS_ON_ACCELERATOR = 1 << 20, 1 << 22


def images_at_once(image_shape: Sequence[int], most: int) -> int:
    """Fewer where they are large, since attention's memory grows with the square of the pixels."""
    pixels = _PIXELS_ON_CPU if devices.on_cpu() else _PIXELS_ON_ACCELERATOR
    return max(1, min(most, pixels // (image_shape[0] * image_shape[1])))


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The images and classes that a model is built for. Mean and deviation are on [0, 1]."""

    image_shape: Sequence[int]
    num_classes: int
    mean: Sequence[float]
    std: Sequence[float]

    @classmethod
    def of(cls, images: Pixels, num_classes: int) -> "Inputs":
        is_lazy = isinstance(images, LazyImages)
        most = _LAZY_IMAGES_FOR_STATISTICS if is_lazy else _IMAGES_FOR_STATISTICS
        sample = images[:: -(-len(images) // most)]
        channels = [sample[..., channel] for channel in range(sample.shape[-1])]
        # Counting values needs no float copy of the images.
        shares = np.array([np.bincount(c.ravel(), minlength=256) / c.size for c in channels])
        levels = np.arange(256) / 255
        mean = shares @ levels
        std = np.sqrt(np.maximum(shares @ levels**2 - mean**2, 1e-4))
        return cls(list(images.shape[1:]), num_classes, mean.tolist(), std.tolist())


@dataclasses.dataclass(frozen=True)
class Model:
    network: nn.Module | OwnNetwork
    inputs: Inputs
    copies: int = 1
    views: int = 1
    dropout_rate: float = 0.0
    passes: int = 0
    uncertainty: Uncertainty = dataclasses.field(default_factory=Uncertainty, kw_only=True)

    @classmethod
    def from_config(
        cls, config: Settings, inputs: Inputs, own: nn.Module | OwnNetwork | None = None
    ) -> "Model":
        model, ensemble = config.model, config.ensemble
        network = own or build_network(model.net, inputs.num_classes, model.depth, model.width)
        sizes: dict[str, dict[str, Any]] = {
            "none": {},
            "distilled": {},
            "deep": {"copies": ensemble.size},
            "batch": {"views": ensemble.size},
            "dropout": {"dropout_rate": ensemble.dropout_rate, "passes": ensemble.passes},
        }
        uncertainty = uncertainty_for(config)
        given = {"views": uncertainty.heads} | sizes[ensemble.kind]
        return cls(network, inputs, uncertainty=uncertainty, **given)

    def plain(self) -> "Model":
        """The same network and ensemble, without its `uncertainty`."""
        return dataclasses.replace(self, views=self.layers().members, uncertainty=Uncertainty())

    def init(self, key: jax.Array) -> Any:
        """The variables with which one copy starts to train."""
        images = jnp.zeros((self.views, *self.inputs.image_shape))
        return self.uncertainty.init(self.network, key, images, self.layers())

    def template(self) -> Any:
        """The shapes of one trained copy's variables."""
        variables = jax.eval_shape(self.init, jax.random.key(0))
        if not self.has_posterior:
            return variables
        return {**variables, POSTERIOR: self.uncertainty.posterior_like(self, variables)}

    @property
    def has_posterior(self) -> bool:
        return type(self.uncertainty).fit is not Uncertainty.fit

    def templates(self) -> list[Any]:
        return [self.template()] * self.copies

    def restore(self, copies: Sequence[Mapping[str, np.ndarray]]) -> list[Any]:
        """Each copy's variables, from their dotted names. A layer's own name may hold a dot."""
        template = self.template()
        return [files.unflatten_like(template, arrays) for arrays in copies]

    def count_parameters(self) -> int:
        return self.copies * sum(leaf.size for leaf in jax.tree.leaves(self.template()["params"]))

    def count_members(self) -> int:
        return self.count_passes() * self.views

    def count_passes(self) -> int:
        """The calls of `logits` in a prediction."""
        return self.copies * (self.passes or 1) * self.uncertainty.networks

    def collections(self, variables: Any) -> list[str]:
        """Those that a training step lets the network change."""
        return [name for name in variables if name != "params"]

    def with_classes(self, count: int) -> "Model":
        network = self.network.clone(num_classes=count)
        inputs = dataclasses.replace(self.inputs, num_classes=count)
        return dataclasses.replace(self, network=network, inputs=inputs)

    def members(self, copies: Sequence[Any]) -> list[tuple[Any, Any]]:
        """The variables and the `mask` for each call of `logits` in a prediction."""
        masks: list[Any] = [np.int32(number) for number in range(self.passes)] or [None]
        networks = [own for variables in copies for own in self.uncertainty.members(variables)]
        return [(variables, mask) for variables in networks for mask in masks]

    def layers(self, **choices: Any) -> Layers:
        members = self.views // self.uncertainty.heads
        return Layers(members=members, dropout_rate=self.dropout_rate, **choices)

    def normalise(self, images: jax.Array) -> jax.Array:
        return (images - jnp.array(self.inputs.mean)) / jnp.array(self.inputs.std)

    def logits(self, variables: Any, images: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """One copy's float32 logits [views, images, classes] for uint8 images.

        `mask` numbers a pass of MC-dropout. All images share that pass's mask, so a prediction
        does not depend on the image's place in a batch.
        """
        keys = None if mask is None else jax.random.fold_in(jax.random.key(0), mask)[None]
        tiled = jnp.concatenate([self.normalise(images / 255)] * self.views)
        layers = self.layers(dropout_keys=keys)
        logits = self.uncertainty.apply(self.network, variables, tiled, layers)
        chex.assert_shape(logits, (tiled.shape[0], self.inputs.num_classes))
        return logits.astype(jnp.float32).reshape(self.views, -1, self.inputs.num_classes)


class Predictor:
    """Computes logits [members, images, classes] on all devices."""

    def __init__(self, model: Model, batch_size: int, shrinks: bool = False):
        def by_image(shared: tuple[Any, jax.Array | None], images: jax.Array) -> jax.Array:
            # Accelerators round matrix products by default; metrics and exports should agree.
            with jax.default_matmul_precision("highest"):
                return model.logits(shared[0], images, shared[1]).swapaxes(0, 1)

        self._model = model
        self._map = devices.RowMap(by_image, batch_size, shrinks=shrinks)

    def __call__(self, copies: Sequence[Any], images: Any, one_pass: bool = False) -> np.ndarray:
        """`copies` are replicated variables. `one_pass` switches MC-dropout off."""
        return _by_member([self._map(each, images) for each in self._passes(copies, one_pass)])

    def queue(self, copies: Sequence[Any], images: Any) -> Callable[[], np.ndarray]:
        """Starts the work without waiting. The function returned fetches the logits."""
        parts = [self._map.queue(each, images) for each in self._passes(copies, one_pass=False)]
        return lambda: _by_member([fetch() for fetch in parts])

    def program(self, variables: Any, images: np.ndarray) -> devices.Program:
        return self._map.program(self._model.members([variables])[0], images)

    def _passes(self, copies: Sequence[Any], one_pass: bool) -> list[tuple[Any, Any]]:
        if one_pass:
            return [(copy, None) for copy in copies]
        return [(copy, devices.broadcast(mask)) for copy, mask in self._model.members(copies)]


def _by_member(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([part.swapaxes(0, 1) for part in parts])
