"""The ONNX form of each JAX primitive that networks use. A new one is an entry in `RULES`."""

import functools
from collections.abc import Callable, Iterable
from math import prod
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from omada_jax.bundle.onnx import shapes as shapes
from omada_jax.bundle.onnx.graph import Graph, Value, element_type
from omada_jax.bundle.onnx.shapes import (
    TRACED_BATCH,
    Unsupported,
    has_batch,
    ints,
    require,
    shape_of,
)

__all__ = ["RULES", "TRACED_BATCH", "Unsupported", "has_batch"]


def _elementwise(operator: str, graph: Graph, eqn: JaxprEqn, *inputs: Value) -> str:
    if len(shape := shape_of(eqn.outvars[0])) > shapes.MAX_RANK:
        inputs = tuple(
            shapes.broadcast(graph, x, own, shape) if own else x
            for x, own in zip(inputs, map(shape_of, eqn.invars), strict=True)
        )
    if operator == "Where":  # JAX gives the false case first.
        require(len(inputs) == 3)
        return graph.add(operator, inputs[0], inputs[2], inputs[1])
    return graph.add(operator, *inputs)


def _max(graph: Graph, eqn: JaxprEqn, x: Value, y: Value) -> str:
    # Runtimes fuse Relu with the convolution before it, but not Max.
    if not isinstance(y, str) and y.ndim == 0 and y == 0:
        return graph.add("Relu", x)
    return _elementwise("Max", graph, eqn, x, y)


def _round(graph: Graph, eqn: JaxprEqn, x: Value) -> str:
    require(eqn.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN)
    return graph.add("Round", x)


def _cast(graph: Graph, eqn: JaxprEqn, x: Value) -> str:
    return graph.add("Cast", x, to=element_type(eqn.params["new_dtype"]))


def _reshape(graph: Graph, eqn: JaxprEqn, x: Value) -> Value:
    require(eqn.primitive.name != "reshape" or eqn.params["dimensions"] is None)
    return shapes.reshaped(graph, x, shape_of(eqn.outvars[0]))


def _transpose(graph: Graph, eqn: JaxprEqn, x: Value) -> Value:
    return shapes.transposed(graph, x, shape_of(eqn.invars[0]), eqn.params["permutation"])


def _broadcast(graph: Graph, eqn: JaxprEqn, x: Value) -> Value:
    shape = eqn.params["shape"]
    given = dict(zip(eqn.params["broadcast_dimensions"], shape_of(eqn.invars[0]), strict=True))
    return shapes.broadcast(graph, x, [given.get(axis, 1) for axis in range(len(shape))], shape)


def _concatenate(graph: Graph, eqn: JaxprEqn, *parts: Value) -> Value:
    shape, axis = shape_of(eqn.outvars[0]), eqn.params["dimension"]
    pairs = [
        shapes.exposed(graph, x, shape_of(variable), axis)
        for x, variable in zip(parts, eqn.invars, strict=True)
    ]
    joined = graph.add("Concat", *(x for x, _ in pairs), axis=pairs[0][1])
    return shapes.settled(graph, joined, shape, shape)


def _spans(graph: Graph, eqn: JaxprEqn, x: Value, spans: Iterable[tuple[int, range]]) -> Value:
    shape = list(shape_of(eqn.invars[0]))
    for axis, span in spans:
        x, shape[axis] = shapes.sliced(graph, x, shape, axis, span), len(span)
    return x


def _slice(graph: Graph, eqn: JaxprEqn, x: Value) -> Value:
    starts, ends = eqn.params["start_indices"], eqn.params["limit_indices"]
    steps = eqn.params["strides"] or [1] * len(starts)
    return _spans(graph, eqn, x, enumerate(map(range, starts, ends, steps)))


def _dynamic_slice(graph: Graph, eqn: JaxprEqn, x: Value, *starts: Value) -> Value:
    require(not any(isinstance(start, str) for start in starts))
    sizes = ints(eqn.params["slice_sizes"])
    first = np.clip(np.array(starts), 0, shape_of(eqn.invars[0]) - sizes)
    return _spans(graph, eqn, x, enumerate(map(range, first, first + sizes)))


def _split(graph: Graph, eqn: JaxprEqn, x: Value) -> list[Value]:
    ends = np.cumsum([0, *eqn.params["sizes"]])
    return [_spans(graph, eqn, x, [(eqn.params["axis"], s)]) for s in map(range, ends, ends[1:])]


def _reverse(graph: Graph, eqn: JaxprEqn, x: Value) -> Value:
    shape = shape_of(eqn.invars[0])
    return _spans(graph, eqn, x, [(a, range(shape[a])[::-1]) for a in eqn.params["dimensions"]])


def _gather(graph: Graph, eqn: JaxprEqn, x: Value, indices: Value) -> Value:
    """Fixed entries of each row. Gathering from the positions in one row shows which."""
    (rows, *row), result = shape_of(eqn.invars[0]), shape_of(eqn.outvars[0])
    require(not isinstance(indices, str) and has_batch(rows) and result[:1] == (rows,))
    params = eqn.params | {"slice_sizes": (1, *eqn.params["slice_sizes"][1:]), "fill_value": -1}
    positions = np.arange(prod(row), dtype=np.int32).reshape(1, *row)
    taken = np.ravel(eqn.primitive.bind(positions, indices, **params))
    require(taken.min() >= 0)
    x = graph.add("Gather", shapes.reshaped(graph, x, [rows, prod(row)]), taken, axis=1)
    return shapes.reshaped(graph, x, result)


def _pad(graph: Graph, eqn: JaxprEqn, x: Value, filler: Value) -> str:
    before, after, between = zip(*eqn.params["padding_config"], strict=True)
    require(not any(between) and len(before) <= shapes.MAX_RANK)
    return graph.add("Pad", x, ints(before + after), filler)


def _reduce(operator: str, graph: Graph, eqn: JaxprEqn, x: Value) -> Value:
    def over(x: Value, axes: list[int]) -> str:
        if operator == "ReduceSum":  # In this opset, it alone takes its axes as an input.
            return graph.add(operator, x, ints(axes), keepdims=0)
        return graph.add(operator, x, axes=axes, keepdims=0)

    shape, axes = list(shape_of(eqn.invars[0])), sorted(map(int, eqn.params["axes"]))
    require(not any(has_batch(shape[axis]) for axis in axes))
    while axes and len(shape) > shapes.MAX_RANK:
        x, place = shapes.exposed(graph, x, shape, axes[-1])
        del shape[axes.pop()]
        x = shapes.reshaped(graph, over(x, [place]), shape)
    return over(x, axes) if axes else x


def _mean(graph: Graph, eqn: JaxprEqn, x: Value, divisor: Value) -> Value:
    mean = shapes.reshaped(graph, _reduce("ReduceMean", graph, eqn, x), eqn.params["shape"])
    count = prod(shape_of(eqn.invars[0])[axis] for axis in eqn.params["axes"])
    assert not isinstance(divisor, str)
    factor = np.asarray(count / divisor, divisor.dtype)
    return mean if factor == 1 else graph.add("Mul", mean, factor)


def _softmax(graph: Graph, eqn: JaxprEqn, x: Value) -> Value:
    shape, axis = shape_of(eqn.invars[0]), eqn.params["axis"]
    require(not has_batch(shape[axis]))
    x, place = shapes.exposed(graph, x, shape, axis)
    return shapes.settled(graph, graph.add("Softmax", x, axis=place), shape, shape)


def _layer_norm(
    graph: Graph, eqn: JaxprEqn, x: Value, scale: Value, bias: Value, epsilon: Value
) -> list[Value]:
    if len(shape := shape_of(eqn.invars[0])) > shapes.MAX_RANK:
        x = shapes.reshaped(graph, x, [prod(shape[:-1]), shape[-1]])
    normal = graph.add("LayerNormalization", x, scale, bias, axis=-1, epsilon=float(epsilon))
    return [shapes.settled(graph, normal, shape, shape)]


def _product(graph: Graph, eqn: JaxprEqn, x: Value, y: Value) -> Value:
    """Any `dot_general`, as [stack, rows, sum] times [stack, sum, columns]."""
    summed, stacked = eqn.params["dimension_numbers"]
    rank, y_rank = (len(shape_of(variable)) for variable in eqn.invars)
    is_dense = y_rank == 2 and (summed, stacked) == (((rank - 1,), (0,)), ((), ()))
    if is_dense and rank <= shapes.MAX_RANK:
        return graph.add("MatMul", x, y)
    sides = []
    for side, (value, shape) in enumerate(zip((x, y), map(shape_of, eqn.invars), strict=True)):
        require(not any(has_batch(shape[axis]) for axis in summed[side]))
        free = [axis for axis in range(len(shape)) if axis not in (*summed[side], *stacked[side])]
        groups = [stacked[side], *((summed[side], free) if side else (free, summed[side]))]
        value = shapes.transposed(graph, value, shape, [axis for g in groups for axis in g])
        sides.append(shapes.reshaped(graph, value, [prod(shape[a] for a in g) for g in groups]))
    return shapes.reshaped(graph, graph.add("MatMul", *sides), shape_of(eqn.outvars[0]))


def _convolve(graph: Graph, eqn: JaxprEqn, x: Value, kernel: Value) -> Value:
    params, (x_shape, kernel_shape) = eqn.params, map(shape_of, eqn.invars)
    require(set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1)
    # ONNX convolves channels first. Runtimes cancel the transposes between layers.
    x_order, kernel_order, result_order = params["dimension_numbers"]
    result = graph.add(
        "Conv",
        shapes.transposed(graph, x, x_shape, x_order),
        shapes.transposed(graph, kernel, kernel_shape, kernel_order),
        strides=list(params["window_strides"]),
        dilations=list(params["rhs_dilation"]),
        pads=_pads(params["padding"]),
        group=params["feature_group_count"],
    )
    return shapes.transposed(graph, result, x_shape, np.argsort(result_order))


def _pool(operator: str, graph: Graph, eqn: JaxprEqn, x: Value) -> Value:
    params, shape = eqn.params, shape_of(eqn.invars[0])
    window, strides, padding = (
        params[k] for k in ("window_dimensions", "window_strides", "padding")
    )
    require(3 <= len(shape) <= shapes.MAX_RANK)
    require({*params["base_dilation"], *params["window_dilation"]} == {1})
    whole = [a for a in range(len(shape)) if (window[a], strides[a], *padding[a]) == (1, 1, 0, 0)]
    require(len(whole) >= 2 and whole[0] == 0)
    pooled = [axis for axis in range(1, len(shape)) if axis != whole[-1]]
    order = [0, whole[-1], *pooled]
    result = graph.add(
        operator,
        shapes.transposed(graph, x, shape, order),
        kernel_shape=[window[axis] for axis in pooled],
        strides=[strides[axis] for axis in pooled],
        pads=_pads([padding[axis] for axis in pooled]),
        **({"count_include_pad": 1} if operator == "AveragePool" else {}),
    )
    if operator == "AveragePool":  # JAX asks for the sum.
        result = graph.add("Mul", result, np.array(prod(window), np.float32))
    return shapes.transposed(graph, result, shape, np.argsort(order))


def _pads(pairs: Iterable[tuple[int, int]]) -> list[int]:
    return [int(size) for side in zip(*pairs, strict=True) for size in side]


_SAME_NAME = "abs add and ceil cos div erf exp floor log min mul neg not or pow sign sqrt sub tanh"
_ELEMENTWISE = {
    **{name: name.title() for name in _SAME_NAME.split()},
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "select_n": "Where",
}

# A rule takes the graph, the equation and its inputs, and returns the result or a list of them.
RULES: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_elementwise, operator) for name, operator in _ELEMENTWISE.items()},
    "max": _max,
    "round": _round,
    "convert_element_type": _cast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "split": _split,
    "rev": _reverse,
    "gather": _gather,
    "pad": _pad,
    "mean": _mean,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "reduce_sum": functools.partial(_reduce, "ReduceSum"),
    "reduce_max": functools.partial(_reduce, "ReduceMax"),
    "reduce_min": functools.partial(_reduce, "ReduceMin"),
    "reduce_window_sum": functools.partial(_pool, "AveragePool"),
    "reduce_window_max": functools.partial(_pool, "MaxPool"),
    "dot_general": _product,
    "conv_general_dilated": _convolve,
}
