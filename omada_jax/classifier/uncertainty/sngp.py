"""SNGP (Liu and others, 2020): spectrally bounded layers under a Gaussian process.

The network's last layer gives the process its input, and random Fourier features approximate its
kernel. As in the authors' code for CIFAR, all classes share the covariance of a squared loss.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import linalg, special

from omada_jax.classifier.uncertainty.base import (
    POSTERIOR,
    Uncertainty,
    floats,
    mapper,
    num_classes,
)
from omada_jax.networks.layers import Layers
from omada_jax.networks.spectral_bound import spectrally_bounded

if TYPE_CHECKING:
    from omada_jax.classifier.model import Model
    from omada_jax.classifier.step import TrainState
    from omada_jax.classifier.task import ClassifierTask
    from omada_jax.settings import Settings

_PROCESS, _FIXED = "gaussian_process", "random_features"
_INPUTS = 128
_LENGTH_SCALE = 20.0  # Of the kernel, on inputs that have a variance of 1.
_MEAN_FIELD_FACTORS = np.array([0, *np.geomspace(0.1, 1000, 41)])


@dataclasses.dataclass(frozen=True)
class Sngp(Uncertainty):
    """The features' `amplitude` sets how fast the last layer learns. At 1, short runs diverge."""

    bound: float = 6.0
    features: int = 1024
    amplitude: float = 0.25

    name = "sngp"

    @classmethod
    def of(cls, config: Settings) -> Sngp:
        own = config.uncertainty
        return cls(own.sngp_bound, own.sngp_features, own.sngp_amplitude)

    def init(self, network: Any, key: jax.Array, images: jax.Array, layers: Layers) -> Any:
        own, directions, phases, output = jax.random.split(key, 4)
        variables = network.clone(num_classes=_INPUTS).init(own, images, layers)
        fixed = {
            "directions": jax.random.normal(directions, (_INPUTS, self.features)) / _LENGTH_SCALE,
            "phases": jax.random.uniform(phases, (self.features,), maxval=2 * jnp.pi),
        }
        weights = 0.01 * jax.random.normal(output, (self.features, num_classes(network)))
        params = {**variables["params"], _PROCESS: {"weights": weights}}
        return {**variables, "params": params, _FIXED: fixed}

    def apply(
        self, network: Any, variables: Any, images: jax.Array, layers: Layers, mutable: Any = False
    ) -> Any:
        found = network.clone(num_classes=_INPUTS).apply(variables, images, layers, mutable=mutable)
        hidden, state = (found, None) if mutable is False else found
        features, logits = self._process(variables, hidden)
        if POSTERIOR in variables:
            posterior = variables[POSTERIOR]
            logits /= jnp.sqrt(1 + posterior["factor"] * variances(posterior["root"], features))
        return logits if mutable is False else (logits, state)

    def optimiser(self, usual: optax.GradientTransformation) -> optax.GradientTransformation:
        return optax.chain(usual, spectrally_bounded(self.bound))

    def posterior_like(self, model: Model, variables: Any) -> Any:
        return {"root": floats(self.features, self.features), "factor": floats()}

    def fit(self, task: ClassifierTask, state: TrainState, record: Any) -> Any:
        """One pass over the training images. The validation images choose the mean-field factor."""
        network: Any = task.model.network.clone(num_classes=_INPUTS)
        data = task.dataset

        def process(variables: Any, images: jax.Array) -> Any:
            return self._process(variables, network.apply(variables, images, task.model.layers()))

        parts = mapper(task, state.variables, process)
        precision = np.eye(self.features) + sum(f.T @ f for f, _ in parts(data.train.images))
        root = linalg.inv(linalg.cholesky(precision))
        pairs = [(variances(root, f), logits) for f, logits in parts(data.validation.images)]
        spread, logits = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))

        def loss(factor: float) -> float:
            logs = special.log_softmax(logits / np.sqrt(1 + factor * spread), axis=1)
            return -logs[np.arange(len(logs)), data.validation.labels].mean()

        factor = min(_MEAN_FIELD_FACTORS, key=loss)
        return {"root": root.astype(np.float32), "factor": np.array(factor, np.float32)}

    def _process(self, variables: Any, hidden: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The random features, and the mean of the logits."""
        inputs = jax.nn.standardize(hidden.astype(jnp.float32), epsilon=1e-3)
        fixed = variables[_FIXED]
        features = self.amplitude * jnp.cos(inputs @ fixed["directions"] + fixed["phases"])
        return features, features @ variables["params"][_PROCESS]["weights"]


def variances(root: Any, features: Any) -> Any:
    """[images, 1], where root · rootᵀ is the covariance of the weights."""
    return ((features @ root) ** 2).sum(axis=1, keepdims=True)
