"""The steps of convolutions in one and two dimensions. Those of other ranks are no layers."""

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


def _rank(operands: Operands, node: NodeProto, weights: str) -> int:
    """Return the number of the filters' sides, or 0 if it is unknown or too many."""
    graph = operands.graph
    ndim = operands.constant(weights).ndim if graph.is_constant(weights) else graph.rank(weights)
    rank = len(attributes(node).get("kernel_shape", ())) or (ndim or graph.rank(node.input[0]) or 2) - 2
    return rank if rank in (1, 2) else 0


def _as_images(a: Any) -> Any:
    """A signal, or a filter for one, is an image of one row."""
    if len(a.shape) != 3:
        return a
    return QuantizedArray(a.values[:, :, None], a.params) if isinstance(a, QuantizedArray) else a[:, :, None]


def _convolver(
    operands: Operands, node: NodeProto, rank: int, conv2d: Callable[..., Any]
) -> Callable[..., Any]:
    """Bind the node's attributes. Its padding may depend on the size of x."""
    options, device = attributes(node), operands.device
    ones, zeros = [1] * (2 - rank), [0] * (2 - rank)

    def convolve(x: Any, w: Any, bias: Array | None = None, **more: Any) -> Any:
        window = geometry(options, x.shape[2:], w.shape[-rank:])
        moves = {
            "stride": ones + window.strides,
            "padding": zeros + window.before + zeros + window.after,
            "dilation": ones + window.dilations,
        }
        y = conv2d(_as_images(x), w, bias, groups=options.get("group", 1), device=device, **moves, **more)
        return codes_or_floats(y) if rank == 2 else codes_or_floats(y)[:, :, 0]

    return convolve


def _packed(w: Array, groups: int, device: Device) -> PackedFilters:
    return PackedFilters(_as_images(w), groups=groups, device=device)


def _quantized_filters(values: Array, scale: Array, zero_point: Array | None) -> QuantizedArray:
    return quantized_array(_as_images(values), scale, zero_point, 0)


def float_convolution(operands: Operands, node: NodeProto) -> list[Step]:
    x, w, bias = inputs(node, 3)
    if not (rank := _rank(operands, node, w)):
        return []
    quantized = constant_weights(operands, w)
    if quantized is not None and has_channels_along(quantized.params, 0):
        run = _convolver(operands, node, rank, quant.conv2d)
        return steps_with_quantized_weights(operands, node, run, _as_images(quantized), 0)
    if operands.graph.is_constant(w):
        filters = operands.made(_packed, [w], attributes(node).get("group", 1), operands.device)
    else:
        filters = operands.made(_as_images, [w])
    run = _convolver(operands, node, rank, clgemm.conv2d)
    return [layer_step(node, node.output[0], run, operands.tensor(x), filters, operands.tensor(bias))]


def _unscaled(values: Array, zero_point: Array | None, axis: int | None) -> QuantizedArray:
    return quantized_array(values if axis is None else _as_images(values), _ONE, zero_point, axis)


def conv_integer(operands: Operands, node: NodeProto) -> list[Step]:
    x, w, x_zero_point, w_zero_point = inputs(node, 4)
    if not (rank := _rank(operands, node, w)):
        return []
    run = partial(_convolver(operands, node, rank, quant.conv2d), output="int32")
    sides = operands.made(_unscaled, [x, x_zero_point], None), operands.made(_unscaled, [w, w_zero_point], 0)
    return [layer_step(node, node.output[0], run, *sides)]


def qlinear_conv(operands: Operands, node: NodeProto) -> list[Step]:
    names = inputs(node, 9)
    if not (rank := _rank(operands, node, names[3])):
        return []
    convolve = _convolver(operands, node, rank, quant.conv2d)
    rounding = attributes(node).get("rounding", "even")
    return [
        layer_step(
            node,
            node.output[0],
            lambda x, w, bias, output: convolve(x, w, bias, output=output, rounding=rounding),
            operands.made(quantized_array, names[:3]),
            operands.made(_quantized_filters, names[3:6]),
            operands.tensor(names[8]),
            operands.made(params_of, names[6:8]),
        )
    ]
