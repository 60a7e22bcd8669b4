"""A graph's weights in 8 bits, by ONNX Runtime's dynamic quantisation."""

import logging
import math
import os

import onnx
from etils import epath

from omada_jax.errors import UserError

# Smaller weights would save nothing, and the first and last layers lose most by rounding.
_FEWEST_WEIGHTS = 10_000


def quantise(path: epath.Path, classes: int) -> None:
    """In place."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    if path.with_name(f"{path.name}.data").exists():
        raise UserError("A model of more than 2 GB cannot be quantised. Leave out --int8.")
    graph = onnx.load(os.fspath(path)).graph
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    chosen = [
        node.name
        for node in graph.node
        if node.op_type in ("MatMul", "Conv")
        and math.prod(shape := shapes.get(node.input[1], [0])) >= _FEWEST_WEIGHTS
        # A kernel head's coefficients are large, and cancel one another.
        and not (node.op_type == "MatMul" and shape[-1] == classes)
    ]
    del graph
    if not chosen:
        return
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # It advises a step that only transformer fusions need.
    try:
        quantize_dynamic(
            os.fspath(path),
            os.fspath(path),
            ["MatMul", "Conv"],
            per_channel=True,
            # With all 8 bits, processors without VNNI overflow, and would give other answers.
            reduce_range=True,
            weight_type=QuantType.QInt8,
            nodes_to_quantize=chosen,
        )
    finally:
        logging.disable(disabled)
