"""From a float graph to a quantized one."""

from collections.abc import Iterable, Mapping
from typing import Any

from onnx import NodeProto

from clgemm import Requantize
from clgemm.onnx._float_layers import FloatLayer, float_layer
from clgemm.onnx._graph import Graph
from clgemm.onnx._lowering import Lowering
from clgemm.onnx._observing import Observed, observe
from clgemm.onnx._schedule import Schedule
from clgemm.onnx._writer import Writer
from clgemm.quant import QuantizedArray, quantize

_DEFAULT_WEIGHTS = {"symmetric": True, "axis": 1}
_SCALING_METHODS = ("awq", "smoothquant")
_METHODS = ("gptq", *_SCALING_METHODS)
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
# ONNX Runtime removes these, or moves a DequantizeLinear across them.
_REARRANGING = (
    "Cast",
    "Dropout",
    "Identity",
    "MaxPool",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)


def _checked_options(weights: Any, activations: Any, rounding: Any) -> dict[str, Any]:
    if weights is not None and not isinstance(weights, Mapping):
        raise TypeError(f"quantize: weights must be a dict of quant.quantize's options, not {weights!r}")
    if activations not in ("static", "dynamic", None):
        raise ValueError(f'quantize: activations is {activations!r}, but must be "static", "dynamic" or None')
    Requantize(1.0, rounding=rounding)
    options = dict(_DEFAULT_WEIGHTS if weights is None else weights)
    if "inputs" in options:
        raise ValueError("quantize: weights has inputs, but each layer's come from samples; leave them out")
    if isinstance(options.get("axis"), int) and options["axis"] in (-2, -1):
        options["axis"] += 2
    return options


def _checked_skip(skip: Any, layers: list[NodeProto]) -> set[str]:
    names = {skip} if isinstance(skip, str) else set(skip)
    if unknown := names - {node.name for node in layers}:
        raise ValueError(
            f"quantize: skip has {sorted(unknown, key=str)}, which are not among the model's layers"
        )
    return names


def _quantized_weights(layer: FloatLayer, options: dict[str, Any], seen: Observed | None) -> QuantizedArray:
    if seen and seen.inputs:
        options = options | {"inputs": map(layer.rows, seen.inputs)}
    try:
        return quantize(layer.weights(), **options)
    except ValueError as error:
        raise ValueError(f"{error} (the weights of layer {layer.node.name!r})") from error


def _inputs_of_float_layers(graph: Graph, chosen: Mapping[str, FloatLayer]) -> set[str]:
    """Return the tensors that reach a product with float weights unchanged."""
    names = set()
    for node in reversed(graph.nodes):
        stays_float = (
            node.op_type in _PRODUCTS and node.name not in chosen and graph.is_constant(node.input[1])
        )
        if stays_float or (node.op_type in _REARRANGING and node.output[0] in names):
            names.add(node.input[0])
    return names


def quantized_graph(
    graph: Graph,
    schedule: Schedule,
    layers: list[NodeProto],
    samples: Iterable[Any],
    weights: Any,
    activations: str | None,
    skip: Any,
    rounding: str,
) -> Graph:
    options, skipped = _checked_options(weights, activations, rounding), _checked_skip(skip, layers)
    found = (float_layer(graph, schedule, node) for node in layers if node.name not in skipped)
    chosen = {layer.node.name: layer for layer in found if layer}
    method = options.get("method")
    if method in _SCALING_METHODS and (names := [name for name in chosen if chosen[name].is_convolution]):
        raise ValueError(
            f"quantize: {method} scales each of a product's inputs, which a convolution's windows share; "
            f'use "gptq", or skip {names}'
        )
    seen = {}
    if activations == "static" or method in _METHODS:
        seen = observe(graph, schedule, list(chosen.values()), samples, method in _METHODS)
    writer, before_floats = Writer(graph), _inputs_of_float_layers(graph, chosen)
    for node in graph.nodes:
        if layer := chosen.pop(node.name, None):
            observed = seen.pop(node.name, None)
            extremes = (
                (observed.x_extremes, observed.y_extremes) if observed and activations == "static" else None
            )
            lowering = Lowering(writer, layer, rounding, node.output[0] in before_floats)
            lowering.replace(_quantized_weights(layer, options, observed), activations, extremes)
        else:
            writer.keep(node)
    return writer.graph()
