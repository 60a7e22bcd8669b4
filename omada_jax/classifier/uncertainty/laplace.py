"""Last-layer Laplace (Daxberger and others, 2021): a Gaussian over the last layer's weights.

Its precision is A ⊗ B + τI, where A sums the outer products of the layer's inputs and B is the mean
Hessian of the loss in the logits. In the two factors' eigenvectors that is diagonal, so nothing
larger than a factor is ever built.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special

from omada_jax.classifier.uncertainty.base import (
    POSTERIOR,
    Uncertainty,
    floats,
    mapper,
    with_dense_layers,
)
from omada_jax.errors import UserError
from omada_jax.networks.layers import Layers

if TYPE_CHECKING:
    from omada_jax.classifier.model import Model
    from omada_jax.classifier.step import TrainState
    from omada_jax.classifier.task import ClassifierTask
    from omada_jax.settings import Settings

_PRIORS = (1e-6, 1e8)


@dataclasses.dataclass(frozen=True)
class Laplace(Uncertainty):
    """`prior` is the precision τ, or 0 for the one with the highest marginal likelihood."""

    prior: float = 0.0

    name = "laplace"

    @classmethod
    def of(cls, config: Settings) -> Laplace:
        return cls(config.evaluation.laplace_prior)

    def apply(
        self, network: Any, variables: Any, images: jax.Array, layers: Layers, mutable: Any = False
    ) -> Any:
        if POSTERIOR not in variables:
            return network.apply(variables, images, layers, mutable=mutable)
        inputs, logits, _ = _last_layer(network, variables, images, layers)
        # The probit approximation of the softmax's mean.
        return logits / jnp.sqrt(1 + math.pi / 8 * variances(variables[POSTERIOR], inputs))

    def posterior_like(self, model: Model, variables: Any) -> Any:
        inputs, logits, _ = jax.eval_shape(
            lambda given, images: _last_layer(model.network, given, images, model.layers()),
            variables,
            floats(1, *model.inputs.image_shape),
        )
        size = inputs.shape[1]
        return {"basis": floats(size, size), "spread": floats(size, logits.shape[1])}

    def fit(self, task: ClassifierTask, state: TrainState, record: Any) -> Any:
        def last_layer(variables: Any, images: jax.Array) -> Any:
            return _last_layer(task.model.network, variables, images, task.model.layers())

        parts = mapper(task, state.variables, last_layer)
        train = task.dataset.train.images
        squared_norm = next(parts(train[:1]))[2][0]
        return fit_posterior((part[:2] for part in parts(train)), squared_norm, self.prior)


def fit_posterior(
    parts: Iterable[tuple[np.ndarray, np.ndarray]], squared_norm: float, prior: float = 0.0
) -> dict[str, np.ndarray]:
    """From the training images' inputs and logits, and the squared norm of the layer's weights."""
    outer: Any = 0.0
    hessian: Any = 0.0
    count = 0
    for inputs, logits in parts:
        probs = special.softmax(logits, axis=1)
        outer += inputs.T @ inputs
        hessian += np.diag(probs.sum(axis=0)) - probs.T @ probs
        count += len(inputs)
    (a, basis), (b, classes) = np.linalg.eigh(outer), np.linalg.eigh(hessian / count)
    curvature = np.outer(a.clip(0), b.clip(0))

    def cost(log_prior: float) -> float:
        """Twice the negative log marginal likelihood, without its constants."""
        return np.exp(log_prior) * squared_norm + np.log1p(curvature / np.exp(log_prior)).sum()

    prior = prior or np.exp(optimize.minimize_scalar(cost, bounds=np.log(_PRIORS)).x)
    spread = 1 / (curvature + prior) @ np.square(classes.T)
    return {"basis": basis.astype(np.float32), "spread": spread.astype(np.float32)}


def variances(posterior: Any, inputs: Any) -> Any:
    """Of each logit, [images, classes]."""
    return (inputs @ posterior["basis"]) ** 2 @ posterior["spread"]


def _last_layer(network: Any, variables: Any, images: jax.Array, layers: Layers) -> Any:
    """For each image: the layer's input with a 1 for any bias, its output, and its squared norm."""
    logits, dense = with_dense_layers(lambda: network.apply(variables, images, layers))
    if not dense or dense[-1][2] is not logits:
        raise UserError(
            "Laplace needs a network that returns the output of a dense layer (`nn.Dense` or "
            "`layers.dense`) unchanged. Any network can use SWAG or SNGP."
        )
    layer, inputs, _ = dense[-1]
    params = variables["params"]
    for name in layer.path:
        params = params[name]
    ones = jnp.ones_like(logits[:, :1])
    squared_norm = sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(params))
    inputs = jnp.concatenate([inputs, ones], axis=1) if layer.use_bias else inputs
    return inputs, logits, squared_norm * ones[:, 0]
