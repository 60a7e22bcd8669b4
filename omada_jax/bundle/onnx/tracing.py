"""Turns a JAX function into ONNX nodes, by walking its jaxpr.

Whatever does not depend on the batch is computed on the spot: batch norm's factors and the masks
of MC-dropout become constants. The rest goes through `RULES`, after a rewrite if it has one.

jax2onnx does this for far more operations, but it holds Orbax to old releases.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from omada_jax.bundle.onnx.fusing import LAYER_NORM, fused, whole_layer_norms
from omada_jax.bundle.onnx.graph import Graph, Port
from omada_jax.bundle.onnx.rewrites import rewrite_of
from omada_jax.bundle.onnx.rules import RULES
from omada_jax.bundle.onnx.shapes import TRACED_BATCH, Unsupported, has_batch, reshaped, shape_of
from omada_jax.bundle.portable import portable
from omada_jax.errors import UserError

# Primitives that only call another jaxpr, and the parameter that holds it.
_CALLS = {
    **dict.fromkeys(("jit", "pjit", "remat2", "checkpoint"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}


class MissingRule(UserError):
    """An operation that has no ONNX form here."""


def trace(
    graph: Graph, function: Callable[..., Any], example: Any, more: Sequence[Port] = ()
) -> Callable[[Any], str]:
    """Traces `function(constants, batch)` once, on the graph's input and constants like `example`.

    The result adds the function to the graph for the constants given, and names its output. The
    function also takes the `more` tensors of the graph, whose first axis is the batch.
    """
    ports: list[Any] = [graph.source, *more]
    batches = [jax.ShapeDtypeStruct((TRACED_BATCH, *port.shape[1:]), port.dtype) for port in ports]
    with portable(), nn.intercept_methods(whole_layer_norms):
        # A new function, or JAX might reuse a trace that was made for this platform.
        jaxpr = jax.make_jaxpr(lambda *arguments: function(*arguments))(example, *batches)

    def add(constants: Any) -> str:
        (result,) = _walk(graph, jaxpr, [*jax.tree.leaves(constants), *(p.name for p in ports)])
        return result

    return add


def _walk(graph: Graph, closed: ClosedJaxpr, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(variable: Any) -> Any:
        if isinstance(variable, Literal):
            kind: Any = variable.aval
            return np.asarray(variable.val, kind.dtype)
        return values[variable]

    for eqn in _needed(closed):
        results = _apply(graph, eqn, [read(variable) for variable in eqn.invars])
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _needed(closed: ClosedJaxpr) -> list[JaxprEqn]:
    """The equations that the outputs depend on, in order."""
    wanted, kept = set(map(id, closed.jaxpr.outvars)), []
    for eqn in reversed(fused(closed.jaxpr.eqns)):
        if wanted.intersection(map(id, eqn.outvars)):
            wanted.update(map(id, eqn.invars))
            kept.append(eqn)
    return kept[::-1]


def _apply(graph: Graph, eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
    name, varies = eqn.primitive.name, _depends(inputs) or _grows_with_batch(eqn)
    # Under `nn.vmap` the scale has a further axis, or the features are no longer the last.
    is_norm = eqn.params.get("name") == LAYER_NORM and _depends(inputs[:1])
    if is_norm and shape_of(eqn.invars[1]) == shape_of(eqn.invars[0])[-1:]:
        name = "layer_norm"
    if name in _CALLS and (varies or name not in ("jit", "pjit")):
        inner = eqn.params[_CALLS[name]]
        closed = inner if isinstance(inner, ClosedJaxpr) else ClosedJaxpr(inner, ())
        return _walk(graph, closed, inputs)
    if varies and (rewrite := rewrite_of(eqn)):
        kinds: list[Any] = [variable.aval for variable in eqn.invars]
        arguments = [jax.ShapeDtypeStruct(kind.shape, kind.dtype) for kind in kinds]
        rewritten = jax.make_jaxpr(functools.partial(rewrite, **eqn.params))(*arguments)
        return _walk(graph, rewritten, inputs)
    try:
        if not varies:
            results = eqn.primitive.bind(*inputs, **eqn.params)
        elif name in RULES:
            held = [x if isinstance(x, str) else np.asarray(x) for x in inputs]
            operands = [x if isinstance(x, str) else reshaped(graph, x, x.shape) for x in held]
            results = RULES[name](graph, eqn, *operands)
        else:
            raise Unsupported
    except Unsupported:
        raise MissingRule(
            f"The network uses JAX's `{name}` in a way that has no ONNX form here."
        ) from None
    return results if eqn.primitive.multiple_results else [results]


def _depends(inputs: Sequence[Any]) -> bool:
    return any(isinstance(value, str) for value in inputs)


def _grows_with_batch(eqn: Any) -> bool:
    return any(has_batch(size) for variable in eqn.outvars for size in shape_of(variable))
