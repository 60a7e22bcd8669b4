"""Tracing a network in a form that does not depend on the machine that exports it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax

from omada_jax.networks.convolution import Conv, plain_convolve, scale_members


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Plain convolutions instead of the CPU's rewrites, and full float32 on accelerators."""
    with (
        nn.intercept_methods(_plain_convolutions),
        jax.default_matmul_precision("highest"),
        # By default each operation records the files that traced it, with the user's folders.
        jax_option("jax_traceback_in_locations_limit", 0),
    ):
        yield


@contextlib.contextmanager
def jax_option(name: str, value: object) -> Iterator[None]:
    before = jax.config.values[name]
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)


def _plain_convolutions(
    method: Callable[..., Any], args: Any, kwargs: Any, context: nn.module.InterceptorContext
) -> Any:
    layer = context.module
    if not isinstance(layer, Conv) or context.method_name != "__call__":
        return method(*args, **kwargs)
    x, scales = args[0], args[1] if len(args) > 1 else None
    x = scale_members(x, scales[0]) if scales else x
    y = plain_convolve(x, layer.get_variable("params", "kernel"), layer.stride, layer.groups)
    y = scale_members(y, scales[1]) if scales else y
    return y + layer.get_variable("params", "bias") if layer.use_bias else y
