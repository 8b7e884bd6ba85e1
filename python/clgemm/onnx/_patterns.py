"""The QuantizeLinear and DequantizeLinear nodes around a layer, which it takes in."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from clgemm.onnx._graph import Array, attributes, inputs
from clgemm.onnx._operands import Operand, Operands, fixed, layer_step
from clgemm.onnx._quantized import BYTES, params_of, quantized_array, suits_integers
from clgemm.onnx._schedule import Step
from clgemm.quant import QParams, QuantizedArray

_WEIGHT_TYPES = (*BYTES, "int2", "uint2", "int4", "uint4", "int16", "uint16", "float8_e4m3fn", "float8_e5m2")


def _weights(
    values: Array, scale: Array, zero_point: Array | None, axis: int, block: int
) -> QuantizedArray | None:
    if values.dtype.name not in _WEIGHT_TYPES:
        return None
    return quantized_array(values, scale, zero_point, axis % max(values.ndim, 1), block)


def constant_weights(operands: Operands, name: str) -> QuantizedArray | None:
    """Return what a constant was dequantized from, if clgemm has that type."""
    graph = operands.graph
    if not graph.is_constant(name):
        return None
    if node := graph.made_by(name, "Dequantize"):
        weights: QuantizedArray | None = graph.constants[node.input[0]]
    elif node := graph.made_by(name, "DequantizeLinear"):
        options = attributes(node)
        layout = options.get("axis", 1), options.get("block_size", 0)
        weights = operands.made(_weights, inputs(node, 3), *layout).get({})
    elif (node := graph.made_by(name, "Transpose")) and attributes(node).get("perm", [1, 0]) == [1, 0]:
        weights = constant_weights(operands, node.input[0])
        weights = weights and weights.T
    else:
        weights = None
    return weights


def byte_params(operands: Operands, node: NodeProto | None) -> QParams | None:
    """Return a QuantizeLinear's or DequantizeLinear's parameters, if constant, 8-bit and per tensor."""
    if node is None or not operands.graph.is_constant(*node.input[1:]):
        return None
    scale, zero_point = map(operands.constant, inputs(node, 3)[1:])
    if zero_point is None or zero_point.dtype.name not in BYTES or scale.dtype != np.float32:
        return None
    is_plain = scale.size == 1 and 0 < scale.item() < np.inf
    has_own_precision = any(attributes(node).get(name) for name in ("precision", "output_dtype"))
    return params_of(scale, zero_point) if is_plain and not has_own_precision else None


def quantized_input(operands: Operands, name: str) -> tuple[Operand, QParams] | None:
    """Return the 8-bit QuantizedArray that a tensor is dequantized from."""
    node = operands.graph.made_by(name, "DequantizeLinear")
    params = byte_params(operands, node)
    if node is None or params is None:
        return None
    return operands.made(QuantizedArray, node.input[:1], params), params


class Ending(NamedTuple):
    """The tensor that an integer-only layer makes in place of its float result, and how."""

    name: str
    output: QParams
    activation: str | None
    bias: Operand
    bypassed: list[str]

    def step(self, node: NodeProto, run: Callable[..., Any], *operands: Operand) -> Step:
        ended = partial(run, output=self.output, activation=self.activation)
        return layer_step(node, self.name, ended, *operands)._replace(bypassed=self.bypassed)


def integer_ending(
    operands: Operands, node: NodeProto, x: QParams, w: QParams, bias_name: str = ""
) -> Ending | None:
    """Find the QuantizeLinear that alone reads the node's result. A bias must be in the units of the sums."""
    graph, name = operands.graph, node.output[0]
    relu = graph.only_read_by(name, "Relu")
    quantizer = graph.only_read_by(relu.output[0] if relu else name, "QuantizeLinear")
    # A later node may make the parameters, and the steps that would work them out do not exist yet.
    if quantizer is None or not all(name in graph.constants for name in quantizer.input[1:]):
        return None
    output, bias = byte_params(operands, quantizer), None
    if output is None:
        return None
    if bias_name:
        source = graph.made_by(bias_name, "DequantizeLinear")
        if source is None or not graph.is_constant(bias_name):
            return None
        bias, scale, zero_point = map(operands.constant, inputs(source, 3))
        if bias.dtype != np.int32 or np.any(zero_point) or not np.allclose(scale, x.scale * w.scale, 1e-6, 0):
            return None
    return Ending(
        quantizer.output[0], output, "relu" if relu else None, fixed(bias), [name, quantizer.input[0]]
    )


def steps_with_quantized_weights(
    operands: Operands, node: NodeProto, run: Callable[..., Any], w: QuantizedArray, channel_axis: int
) -> list[Step]:
    """Return the steps of a MatMul, Gemm or Conv of dequantized weights. `run` takes linear()'s arguments."""
    x_name, _, bias_name = inputs(node, 3)
    source = quantized_input(operands, x_name) if suits_integers(w.params, channel_axis) else None
    x = source[0] if source else operands.tensor(x_name)
    steps = [layer_step(node, node.output[0], run, x, fixed(w), operands.tensor(bias_name))]
    if source and (ending := integer_ending(operands, node, source[1], w.params, bias_name)):
        steps.append(ending.step(node, run, x, fixed(w), ending.bias))
    return steps
