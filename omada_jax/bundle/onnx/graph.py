"""An ONNX graph under construction, and saving it at any size."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from etils import epath
from onnx import helper, numpy_helper

# Old enough for runtimes since 2022, and all that these networks need.
_OPSET, _IR_VERSION = 17, 8
# One protocol buffer holds less than 2 GiB. This leaves room for the nodes.
INLINE_LIMIT = 2_000_000_000
# Shapes and axes must stay in the graph, where shape inference can read them.
_ALWAYS_INLINE = 1024
_WORTH_HALVING = 100_000

# The name of a tensor in the graph, or an array that is known at export.
Value = str | np.ndarray


class Port(NamedTuple):
    """An input or output. The free dimension of its shape is "batch"."""

    name: str
    dtype: type
    shape: tuple[int | str, ...]


class Graph:
    """Equal constants and equal nodes are kept once, so passes of MC-dropout share weights."""

    def __init__(self, source: Port, compact: bool = False):
        """If it is `compact`, weights that lose nothing in 16 bits are stored in 16 bits."""
        self.source, self._compact = source, compact
        self._outputs: list[Port] = []
        self._nodes: dict[str, onnx.NodeProto] = {}
        self._constants: dict[tuple[Any, ...], tuple[str, np.ndarray]] = {}

    def add(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        """Adds a node, and returns the name of its result."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        key = repr((operator, names, attributes))
        if key not in self._nodes:
            name = f"{operator}_{len(self._nodes)}"
            self._nodes[key] = helper.make_node(operator, names, [name], name, **attributes)
        return self._nodes[key].output[0]

    def output(self, port: Port, value: str) -> None:
        self._nodes[port.name] = helper.make_node("Identity", [value], [port.name], port.name)
        self._outputs.append(port)

    def save(self, path: epath.Path, metadata: Mapping[str, str]) -> None:
        """Weights that do not fit in the file go beside it, into `NAME.onnx.data`."""
        graph = helper.make_graph(
            list(self._nodes.values()), path.stem, _infos([self.source]), _infos(self._outputs)
        )
        model = helper.make_model(
            graph,
            producer_name="omada-jax",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
        )
        helper.set_model_props(model, dict(metadata))
        fits = sum(array.nbytes for _, array in self._constants.values()) <= INLINE_LIMIT
        for name, array in self._constants.values():
            tensor = numpy_helper.from_array(array, name)
            if not fits and array.nbytes > _ALWAYS_INLINE:
                _move_out(tensor, path.with_name(f"{path.name}.data"))
            model.graph.initializer.append(tensor)
        path.write_bytes(model.SerializeToString())

    def _constant(self, array: np.ndarray) -> str:
        array = np.asarray(array, order="C")
        if self._compact and array.dtype == np.float32 and array.size > _WORTH_HALVING:
            with np.errstate(over="ignore"):
                half = array.astype(np.float16)
            if np.array_equal(half, array):  # As the points for familiarity are.
                return self.add("Cast", half, to=element_type(np.float32))
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        return self._constants.setdefault(key, (f"constant_{len(self._constants)}", array))[0]


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _infos(ports: Sequence[Port]) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(p.name, element_type(p.dtype), p.shape) for p in ports]


def _move_out(tensor: onnx.TensorProto, path: epath.Path) -> None:
    with open(path, "ab") as file:
        offset = file.tell()
        length = file.write(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, path.name, offset, length)
    tensor.ClearField("raw_data")
