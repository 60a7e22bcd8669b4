"""A user's Linen module, behind the interface of our own networks."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from omada_jax.networks.layers import Layers


@dataclasses.dataclass(frozen=True)
class OwnNetwork:
    """The variables are the module's own, so `module.apply` takes them as they are.

    Flax's batch norm and dropout are made to span the global batch, as ours do.
    """

    module: nn.Module
    takes_layers: bool

    def init(self, key: jax.Array, images: jax.Array, layers: Layers) -> Any:
        variables = nn.meta.unbox(self.module.init(key, images, **self._choice(layers)))
        # Checkpoints and exports hold NumPy's types.
        return jax.tree.map(
            lambda x: x.astype(jnp.float32) if jnp.issubdtype(x.dtype, jnp.floating) else x,
            dict(variables),
        )

    def apply(self, variables: Any, images: jax.Array, layers: Layers, mutable: Any = False) -> Any:
        # Flax draws from "params" for any stream that it was not given.
        rngs = {"params": jax.random.key(0) if layers.key is None else layers.key}
        with nn.intercept_methods(functools.partial(_over_the_global_batch, layers)):
            outputs = self.module.apply(
                variables, images, **self._choice(layers), rngs=rngs, mutable=mutable
            )
        if mutable is False or not layers.axis_name:
            return outputs
        logits, state = outputs
        # Statistics that the module keeps by itself would drift apart on the devices.
        return logits, jax.tree.map(functools.partial(_agreed, layers.axis_name), state)

    def clone(self, **fields: Any) -> "OwnNetwork":
        return OwnNetwork(self.module.clone(**fields), self.takes_layers)

    def _choice(self, layers: Layers) -> dict[str, Any]:
        return {"layers": layers} if self.takes_layers else {"train": layers.training}


def _agreed(axis_name: str, value: jax.Array) -> jax.Array:
    is_float = jnp.issubdtype(value.dtype, jnp.floating)
    return jax.lax.pmean(value, axis_name) if is_float else value


def _over_the_global_batch(
    layers: Layers,
    method: Callable[..., Any],
    args: Any,
    kwargs: Any,
    context: nn.module.InterceptorContext,
) -> Any:
    module = context.module
    if context.method_name == "__call__" and isinstance(module, nn.BatchNorm):
        object.__setattr__(module, "axis_name", layers.axis_name)  # A copy, made for this call.
    elif context.method_name == "__call__" and type(module) is nn.Dropout:
        return _dropout(layers, module, method, *args, **kwargs)
    return method(*args, **kwargs)


def _dropout(
    layers: Layers,
    module: nn.Dropout,
    method: Callable[..., Any],
    inputs: jax.Array,
    deterministic: bool | None = None,
    rng: jax.Array | None = None,
) -> jax.Array:
    """In training, each row's mask comes from that row's key. MC-dropout keeps the layer on."""
    keys = layers.dropout_keys
    if keys is None or not 0 < module.rate < 1:
        return method(inputs, deterministic, rng)
    if layers.training:
        is_off = nn.merge_param("deterministic", module.deterministic, deterministic)
        if is_off or len(keys) != inputs.shape[0] or 0 in module.broadcast_dims:
            return method(inputs, deterministic, rng)
    shared = {axis % inputs.ndim for axis in module.broadcast_dims}
    shape = [1 if axis in shared else inputs.shape[axis] for axis in range(1, inputs.ndim)]
    # The layers of a scan are traced as one, and only Flax's key tells them apart.
    offset = jax.random.bits(module.make_rng(module.rng_collection) if rng is None else rng)
    return inputs * layers.mask(module.rate, shape, offset).astype(inputs.dtype)
