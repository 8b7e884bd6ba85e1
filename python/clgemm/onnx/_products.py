"""The steps of matrix products. Each function returns those of one kind of node."""

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

import clgemm
from clgemm import Device, Packed
from clgemm.onnx import _nbits
from clgemm.onnx._graph import Array, attributes, inputs, transposed
from clgemm.onnx._operands import Operand, Operands, layer_step
from clgemm.onnx._patterns import (
    constant_weights,
    integer_ending,
    quantized_input,
    steps_with_quantized_weights,
)
from clgemm.onnx._quantized import codes_or_floats, params_of, quantized_array
from clgemm.onnx._schedule import Step
from clgemm.quant import QParams, QuantizedArray, linear

_INTEGERS = (TensorProto.INT32, TensorProto.INT64, TensorProto.UINT32, TensorProto.UINT64)


def _prepared(b: Array, is_transposed: bool, device: Device) -> Array | Packed:
    return clgemm.prepare(b.T if is_transposed else b, device=device) if b.ndim == 2 else b


def _right_operand(operands: Operands, name: str, is_transposed: bool = False) -> Operand:
    if operands.graph.is_constant(name):
        return operands.made(_prepared, [name], is_transposed, operands.device)
    return operands.made(np.transpose, [name]) if is_transposed else operands.tensor(name)


def _linear(x: Any, w: QuantizedArray, bias: Array | None, **options: Any) -> Any:
    return codes_or_floats(linear(x, w, bias, **options))


def _requantized_product(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    output: QParams,
    *,
    activation: str | None = None,
    device: Device,
) -> Any:
    """QLinearMatMul for any b. linear() takes only matrices, and would pack each anew."""
    if a_scale.size != 1:
        raise ValueError(f"a has {a_scale.size} scales, but must have one")
    multiplier = a_scale.astype(np.float32).reshape(()) * b_scale.astype(np.float32) / output.scale
    zero_point = int(output.zero_point)
    stage = clgemm.Requantize(
        _squeezed(multiplier), zero_point, output.dtype, min=zero_point if activation else None
    )
    return _integer_product(a, b, a_zero_point, b_zero_point, output=stage, device=device)


def _squeezed(parameter: Array | None) -> Any:
    """ONNX writes one value in any shape, and an absent zero point is 0."""
    return 0 if parameter is None else parameter.reshape(()) if parameter.size == 1 else parameter


def _integer_product(
    a: Array, b: Array | Packed, a_zero_point: Any, b_zero_point: Any, **options: Any
) -> Any:
    zero_points = {"a_zero_point": _squeezed(a_zero_point), "b_zero_point": _squeezed(b_zero_point)}
    return clgemm.gemmlowp(a, b, overflow="wrap", **zero_points, **options)


def _between_quantized_tensors(operands: Operands, node: NodeProto) -> list[Step]:
    """The integer-only form of a MatMul whose b is no constant matrix, as in attention."""
    a, b = (quantized_input(operands, name) for name in node.input)
    ending = a and b and integer_ending(operands, node, a[1], b[1])
    if not ending:
        return []
    names = [name for side in node.input for name in operands.graph.makers[side].input]
    run = partial(_requantized_product, device=operands.device)
    return [ending.step(node, run, *map(operands.tensor, names))]


def _is_plain_linear(operands: Operands, node: NodeProto, columns: int) -> bool:
    options, bias = attributes(node), inputs(node, 3)[2]
    if options.get("transA") or options.get("alpha", 1) != 1 or not operands.graph.is_constant(bias):
        return False
    return not bias or (options.get("beta", 1) == 1 and operands.constant(bias).shape == (columns,))


def _side_by_side(*arguments: Any) -> Array | Packed:
    *matrices, device = arguments
    return _prepared(np.concatenate(matrices, 1), False, device)


def _with_siblings(operands: Operands, node: NodeProto) -> list[Step]:
    """MatMuls of one input by matrices of their own, such as attention's Q, K and V, share one launch."""
    graph, x = operands.graph, node.input[0]
    siblings = [
        each
        for each in graph.readers[x]
        if (each.domain, each.op_type, each.input[:1]) == ("", "MatMul", [x])
        and each.input[1] in graph.constants
        and graph.rank(each.input[1]) == 2
        and len(graph.readers[each.input[1]]) == 1
    ]
    if len(siblings) < 2 or node not in siblings:
        return []
    weights, device = [each.input[1] for each in siblings], operands.device
    columns = list(pairwise(accumulate((graph.constants[name].shape[1] for name in weights), initial=0)))

    def multiply(a: Array, b: Packed) -> list[Array]:
        y = clgemm.gemm(a, b, device=device)
        return [y[..., start:end] for start, end in columns]

    sides = operands.tensor(x), operands.made(_side_by_side, weights, device)
    return [layer_step(node, [each.output[0] for each in siblings], multiply, *sides)]


def float_product(operands: Operands, node: NodeProto) -> list[Step]:
    """MatMul and Gemm. Those of 32-bit and 64-bit integers are no layers."""
    a, b, c = inputs(node, 3)
    types = (operands.graph.types.get(name) for name in (a, b, node.output[0]))
    if any(known and known.tensor_type.elem_type in _INTEGERS for known in types):
        return []
    if steps := _with_siblings(operands, node):
        return steps
    options = attributes(node)
    is_transposed = bool(options.get("transB"))
    w = constant_weights(operands, b)
    if w is not None and len(w.shape) == 2:
        w = w.T if is_transposed else w
        if _is_plain_linear(operands, node, w.shape[1]):
            multiply = partial(_linear, device=operands.device)
            return steps_with_quantized_weights(operands, node, multiply, w, channel_axis=1)
    run = partial(
        clgemm.gemm, alpha=options.get("alpha", 1.0), beta=options.get("beta", 1.0), device=operands.device
    )
    left = operands.made(transposed, [a]) if options.get("transA") else operands.tensor(a)
    right = _right_operand(operands, b, is_transposed)
    step = layer_step(node, node.output[0], run, left, right, operands.tensor(c))
    return [step, *(_between_quantized_tensors(operands, node) if node.op_type == "MatMul" else [])]


def matmul_integer(operands: Operands, node: NodeProto) -> list[Step]:
    a, b, *zero_points = inputs(node, 4)
    run = partial(_integer_product, device=operands.device)
    arguments = operands.tensor(a), _right_operand(operands, b), *map(operands.tensor, zero_points)
    return [layer_step(node, node.output[0], run, *arguments)]


def qlinear_matmul(operands: Operands, node: NodeProto) -> list[Step]:
    a, b, y = node.input[:3], node.input[3:6], node.input[6:]
    output, device = operands.made(params_of, y), operands.device
    if not operands.graph.is_constant(*b) or operands.constant(b[0]).ndim != 2:
        run = partial(_requantized_product, device=device)
        return [layer_step(node, node.output[0], run, *map(operands.tensor, a + b), output)]
    rounding = attributes(node).get("rounding", "even")

    def multiply(x: QuantizedArray, w: QuantizedArray, output: QParams) -> Any:
        return linear(x, w, output=output, rounding=rounding, device=device).values

    x, w = operands.made(quantized_array, a, -2), operands.made(quantized_array, b, 1)
    return [layer_step(node, node.output[0], multiply, x, w, output)]


def qgemm(operands: Operands, node: NodeProto) -> list[Step]:
    """ONNX Runtime's QLinear form of Gemm. Without y_scale its result is float32."""
    names, options = inputs(node, 9), attributes(node)
    alpha, is_transposed = np.float32(options.get("alpha", 1)), bool(options.get("transB"))
    # gemmlowp() has no bias for each row.
    if names[6] and (
        not operands.graph.is_constant(names[6]) or operands.constant(names[6]).shape[:-1] > (1,)
    ):
        return []

    def multiply(a: Array, b: Array | Packed, *parameters: Any) -> Any:
        a_scale, a_zero_point, b_scale, b_zero_point, bias, y_scale, y_zero_point = parameters
        scale = _squeezed(alpha * a_scale * b_scale)
        stage: Any = (
            clgemm.Dequantize(scale)
            if y_scale is None
            else clgemm.Requantize(scale / _squeezed(y_scale), _squeezed(y_zero_point), y_zero_point.dtype)
        )
        a = a.T if options.get("transA") else a
        bias = None if bias is None else np.broadcast_to(bias.ravel(), b.shape[1])
        return _integer_product(
            a, b, a_zero_point, b_zero_point, bias=bias, output=stage, device=operands.device
        )

    a, b = operands.tensor(names[0]), _right_operand(operands, names[3], is_transposed)
    return [layer_step(node, node.output[0], multiply, a, b, *map(operands.tensor, names[1:3] + names[4:]))]


def matmul_nbits(operands: Operands, node: NodeProto) -> list[Step]:
    x, *weights, bias = inputs(node, 6)
    options = {"bits": 4} | attributes(node)
    if options.get("weight_prepacked"):
        raise ValueError("its weights are prepacked for CUDA")
    if absent := [name for name in ("K", "N", "block_size") if options.get(name, 0) <= 0]:
        raise ValueError(f"it needs a positive attribute {absent[0]}")
    w = operands.made(
        _nbits.read_weights, weights, *(options[name] for name in ("K", "N", "bits", "block_size"))
    )
    # ONNX Runtime's level 4 rounds each block of a row to int8, where it has a kernel for that.
    rounds_x = options.get("accuracy_level") == 4 and not weights[3]
    run = partial(linear, quantize_x="int8" if rounds_x else None, device=operands.device)
    return [layer_step(node, node.output[0], run, operands.tensor(x), w, operands.tensor(bias))]
