"""The hooks through which SWAG, Laplace, SNGP and MIMO change a network and its training."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import flax.linen as nn
import jax
import numpy as np
import optax

from omada_jax.networks.layers import Layers
from omada_jax.runtime import devices

if TYPE_CHECKING:
    from omada_jax.classifier.model import Model
    from omada_jax.classifier.step import TrainState
    from omada_jax.classifier.task import ClassifierTask
    from omada_jax.methods import Augmentation
    from omada_jax.settings import Settings

# The collection that `fit` adds to a network's variables. Training never sees it.
POSTERIOR = "posterior"
BATCHES_FOR_STATISTICS = 32
_IMAGES_AT_ONCE = 2048


@dataclasses.dataclass(frozen=True)
class Uncertainty:
    """A plain network. A subclass overrides what it changes, and a bundle stores its fields."""

    name: ClassVar[str] = "none"
    # Whether the posterior belongs to one set of weights, so that the best and the last differ.
    follows_weights: ClassVar[bool] = True

    @classmethod
    def of(cls, config: Settings) -> Uncertainty:
        """Raises `UserError` for settings that it cannot work with."""
        return cls()

    @property
    def heads(self) -> int:
        """The members that one pass through the network gives."""
        return 1

    @property
    def networks(self) -> int:
        """The passes that a prediction takes."""
        return 1

    def init(self, network: Any, key: jax.Array, images: jax.Array, layers: Layers) -> Any:
        return network.init(key, images, layers)

    def apply(
        self, network: Any, variables: Any, images: jax.Array, layers: Layers, mutable: Any = False
    ) -> Any:
        """As Flax's `apply`. The variables hold a `POSTERIOR` only once training has ended."""
        return network.apply(variables, images, layers, mutable=mutable)

    def members(self, variables: Any) -> list[Any]:
        """The variables for each pass of a prediction."""
        return [variables]

    def stages(self) -> Sequence[Augmentation]:
        """They follow those of the method."""
        return ()

    def schedule(self, steps: int) -> optax.Schedule | None:
        """The learning rate as a share of its peak, if not that of `train.schedule`."""
        return None

    def optimiser(self, usual: optax.GradientTransformation) -> optax.GradientTransformation:
        return usual

    def empty_record(self, params: Any) -> Any:
        """Arrays that the host keeps about the course of training. They go into checkpoints."""
        return None

    def recorded(self, record: Any, params: Callable[[], Any], progress: float) -> Any:
        """Called at each validation. `progress` is the share of the steps that are done."""
        return record

    def images_to_fit(self, train_examples: int, batch_size: int) -> int:
        """How many `fit` sends through the network, for estimates."""
        return train_examples

    def posterior_like(self, model: Model, variables: Any) -> Any:
        """The shapes of what `fit` returns, from those of the variables."""
        raise NotImplementedError

    def fit(self, task: ClassifierTask, state: TrainState, record: Any) -> Any:
        """The posterior of one trained copy. A kind without one leaves this as it is."""
        raise NotImplementedError


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)


def num_classes(network: Any) -> int:
    return getattr(network, "module", network).num_classes


def with_dense_layers(call: Callable[[], Any]) -> tuple[Any, list[tuple[nn.Dense, Any, Any]]]:
    """What `call` returns, and each dense layer that it ran, with that layer's input and output."""
    seen = []

    def watch(method: Any, args: Any, kwargs: Any, context: nn.module.InterceptorContext) -> Any:
        result = method(*args, **kwargs)
        if isinstance(context.module, nn.Dense) and context.method_name == "__call__":
            seen.append((context.module, args[0], result))
        return result

    with nn.intercept_methods(watch):
        return call(), seen


def mapper(
    task: ClassifierTask, variables: Any, function: Callable[[Any, jax.Array], Any]
) -> Callable[[Any], Iterator[Any]]:
    """Applies `function(variables, normalised images)` to any number of images, part by part."""

    def of_rows(shared: Any, images: jax.Array) -> Any:
        return function(shared, task.model.normalise(images / 255))

    compiled, shared = devices.RowMap(of_rows, task.batch_size), devices.replicate(variables)
    size = max(1, _IMAGES_AT_ONCE // task.batch_size) * task.batch_size

    def parts(images: Any) -> Iterator[Any]:
        for start in range(0, len(images), size):
            found = compiled(shared, images[start : start + size])
            yield jax.tree.map(lambda array: array.astype(np.float64), found)

    return parts
