"""The steps of 2-D convolutions. Those of other ranks are no layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto

import clgemm
from clgemm import Device, PackedFilters, quant
from clgemm.onnx._graph import Array, attributes, inputs
from clgemm.onnx._operands import Operands, layer_step
from clgemm.onnx._patterns import constant_weights, steps_with_quantized_weights
from clgemm.onnx._quantized import codes_or_floats, has_channels_along, params_of, quantized_array
from clgemm.onnx._schedule import Step
from clgemm.onnx._windows import geometry
from clgemm.quant import QuantizedArray

_ONE = np.ones((), np.float32)


def _is_2d(operands: Operands, node: NodeProto, weights: str) -> bool:
    if kernel := attributes(node).get("kernel_shape"):
        return len(kernel) == 2
    if operands.graph.is_constant(weights):
        return bool(operands.constant(weights).ndim == 4)
    return all(operands.graph.rank(name) in (None, 4) for name in (node.input[0], weights))


def _convolver(operands: Operands, node: NodeProto, conv2d: Callable[..., Any]) -> Callable[..., Any]:
    """Bind the node's attributes. Its padding may depend on the size of x."""
    options, device = attributes(node), operands.device

    def convolve(x: Any, w: Any, bias: Array | None = None, **more: Any) -> Any:
        window = geometry(options, x.shape[2:], w.shape[2:])
        moves = {
            "stride": window.strides,
            "padding": window.before + window.after,
            "dilation": window.dilations,
        }
        return codes_or_floats(
            conv2d(x, w, bias, groups=options.get("group", 1), device=device, **moves, **more)
        )

    return convolve


def _packed(w: Array, groups: int, device: Device) -> PackedFilters:
    return PackedFilters(w, groups=groups, device=device)


def float_convolution(operands: Operands, node: NodeProto) -> list[Step]:
    x, w, bias = inputs(node, 3)
    if not _is_2d(operands, node, w):
        return []
    quantized = constant_weights(operands, w)
    if quantized is not None and has_channels_along(quantized.params, 0):
        return steps_with_quantized_weights(
            operands, node, _convolver(operands, node, quant.conv2d), quantized, 0
        )
    if operands.graph.is_constant(w):
        filters = operands.made(_packed, [w], attributes(node).get("group", 1), operands.device)
    else:
        filters = operands.tensor(w)
    run = _convolver(operands, node, clgemm.conv2d)
    return [layer_step(node, node.output[0], run, operands.tensor(x), filters, operands.tensor(bias))]


def _unscaled(values: Array, zero_point: Array | None, axis: int | None) -> QuantizedArray:
    return quantized_array(values, _ONE, zero_point, axis)


def conv_integer(operands: Operands, node: NodeProto) -> list[Step]:
    x, w, x_zero_point, w_zero_point = inputs(node, 4)
    if not _is_2d(operands, node, w):
        return []
    run = partial(_convolver(operands, node, quant.conv2d), output="int32")
    sides = operands.made(_unscaled, [x, x_zero_point], None), operands.made(_unscaled, [w, w_zero_point], 0)
    return [layer_step(node, node.output[0], run, *sides)]


def qlinear_conv(operands: Operands, node: NodeProto) -> list[Step]:
    names = inputs(node, 9)
    if not _is_2d(operands, node, names[3]):
        return []
    convolve, rounding = _convolver(operands, node, quant.conv2d), attributes(node).get("rounding", "even")
    return [
        layer_step(
            node,
            node.output[0],
            lambda x, w, bias, output: convolve(x, w, bias, output=output, rounding=rounding),
            operands.made(quantized_array, names[:3]),
            operands.made(quantized_array, names[3:6], 0),
            operands.tensor(names[8]),
            operands.made(params_of, names[6:8]),
        )
    ]
