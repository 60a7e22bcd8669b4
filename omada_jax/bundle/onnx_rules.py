"""The ONNX form of each JAX primitive that networks use. A new one is an entry in `RULES`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from omada_jax.bundle.onnx_graph import Graph, Value, element_type

# Networks are traced, never run, with this many rows. It is prime and far above any layer's size,
# so a dimension depends on the batch exactly if it is a multiple. A symbolic size would turn
# slices into gathers.
TRACED_BATCH = 1_000_003


class Unsupported(Exception):
    """An operation, or a form of one, that has no rule."""


def has_batch(size: int) -> bool:
    return size > 0 and size % TRACED_BATCH == 0


def _require(condition: object) -> None:
    if not condition:
        raise Unsupported


def _ints(values: Iterable[int]) -> np.ndarray:
    return np.array(list(values), np.int64)


def _shape(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def _reshaped(graph: Graph, x: Value, shape: Iterable[int]) -> str:
    sizes = [-1 if has_batch(size) else size for size in shape]
    _require(sizes.count(-1) <= 1)
    return graph.add("Reshape", x, _ints(sizes))


def _transposed(graph: Graph, x: Value, order: Iterable[int]) -> Value:
    axes = [int(axis) for axis in order]
    return graph.add("Transpose", x, perm=axes) if isinstance(x, str) else x.transpose(axes)


def _same(operator: str, graph: Graph, _eqn: JaxprEqn, *inputs: Value) -> str:
    return graph.add(operator, *inputs)


def _max(graph: Graph, _eqn: JaxprEqn, x: Value, y: Value) -> str:
    # Runtimes fuse Relu with the convolution before it, but not Max.
    if not isinstance(y, str) and y.ndim == 0 and y == 0:
        return graph.add("Relu", x)
    return graph.add("Max", x, y)


def _round(graph: Graph, eqn: JaxprEqn, x: Value) -> str:
    _require(eqn.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN)
    return graph.add("Round", x)


def _cast(graph: Graph, eqn: JaxprEqn, x: Value) -> str:
    return graph.add("Cast", x, to=element_type(eqn.params["new_dtype"]))


def _reshape(graph: Graph, eqn: JaxprEqn, x: Value) -> str:
    _require(eqn.primitive.name != "reshape" or eqn.params["dimensions"] is None)
    return _reshaped(graph, x, _shape(eqn.outvars[0]))


def _transpose(graph: Graph, eqn: JaxprEqn, x: Value) -> Value:
    return _transposed(graph, x, eqn.params["permutation"])


def _broadcast(graph: Graph, eqn: JaxprEqn, x: Value) -> str:
    shape = eqn.params["shape"]
    given = dict(zip(eqn.params["broadcast_dimensions"], _shape(eqn.invars[0]), strict=True))
    aligned = [given.get(axis, 1) for axis in range(len(shape))]
    repeats = [size // before for size, before in zip(shape, aligned, strict=True)]
    _require(not any(map(has_batch, repeats)))
    result = _reshaped(graph, x, aligned)
    return graph.add("Expand", result, _ints(repeats)) if max(repeats) > 1 else result


def _concatenate(graph: Graph, eqn: JaxprEqn, *parts: Value) -> str:
    return graph.add("Concat", *parts, axis=int(eqn.params["dimension"]))


def _slice(graph: Graph, eqn: JaxprEqn, x: Value) -> Value:
    shape, params = _shape(eqn.invars[0]), eqn.params
    steps = params["strides"] or [1] * len(shape)
    for axis, span in enumerate(
        zip(params["start_indices"], params["limit_indices"], steps, strict=True)
    ):
        if span != (0, shape[axis], 1):
            _require(not has_batch(shape[axis]))
            x = _sliced(graph, x, axis, *span)
    return x


def _split(graph: Graph, eqn: JaxprEqn, x: Value) -> list[str]:
    axis, sizes = eqn.params["axis"], eqn.params["sizes"]
    _require(not has_batch(sum(sizes)))
    ends = np.cumsum(sizes)
    return [_sliced(graph, x, axis, end - n, end, 1) for n, end in zip(sizes, ends, strict=True)]


def _sliced(graph: Graph, x: Value, axis: int, start: int, end: int, step: int) -> str:
    return graph.add("Slice", x, *(_ints([number]) for number in (start, end, axis, step)))


def _pad(graph: Graph, eqn: JaxprEqn, x: Value, filler: Value) -> str:
    before, after, between = zip(*eqn.params["padding_config"], strict=True)
    _require(not any(between))
    return graph.add("Pad", x, _ints(before + after), filler)


def _reduce_sum(graph: Graph, eqn: JaxprEqn, x: Value) -> str:
    _require(not any(has_batch(_shape(eqn.invars[0])[axis]) for axis in eqn.params["axes"]))
    return graph.add("ReduceSum", x, _ints(eqn.params["axes"]), keepdims=0, noop_with_empty_axes=1)


def _reduce_max(graph: Graph, eqn: JaxprEqn, x: Value) -> str:
    return graph.add("ReduceMax", x, axes=[int(axis) for axis in eqn.params["axes"]], keepdims=0)


def _dense(graph: Graph, eqn: JaxprEqn, x: Value, kernel: Value) -> str:
    rank, kernel_rank = (len(_shape(variable)) for variable in eqn.invars)
    _require(
        kernel_rank == 2 and eqn.params["dimension_numbers"] == (((rank - 1,), (0,)), ((), ()))
    )
    return graph.add("MatMul", x, kernel)


def _convolve(graph: Graph, eqn: JaxprEqn, x: Value, kernel: Value) -> Value:
    params = eqn.params
    _require(set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1)
    # ONNX convolves channels first. Runtimes cancel the transposes between layers.
    x_order, kernel_order, result_order = params["dimension_numbers"]
    before, after = zip(*params["padding"], strict=True)
    result = graph.add(
        "Conv",
        _transposed(graph, x, x_order),
        _transposed(graph, kernel, kernel_order),
        strides=list(params["window_strides"]),
        dilations=list(params["rhs_dilation"]),
        pads=[int(size) for size in before + after],
        group=params["feature_group_count"],
    )
    return _transposed(graph, result, np.argsort(result_order))


_ELEMENTWISE = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "tanh": "Tanh",
    "logistic": "Sigmoid",
}

# A rule takes the graph, the equation and its inputs, and returns the result or a list of them.
RULES: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_same, operator) for name, operator in _ELEMENTWISE.items()},
    "max": _max,
    "round": _round,
    "convert_element_type": _cast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "slice": _slice,
    "split": _split,
    "pad": _pad,
    "reduce_sum": _reduce_sum,
    "reduce_max": _reduce_max,
    "dot_general": _dense,
    "conv_general_dilated": _convolve,
}
