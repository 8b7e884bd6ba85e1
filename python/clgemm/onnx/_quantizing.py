"""From a float graph to a quantized one."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from onnx import NodeProto

from clgemm import Requantize
from clgemm.onnx._choosing import choose, on_tables, output_heads
from clgemm.onnx._float_layers import FloatLayer
from clgemm.onnx._graph import Graph
from clgemm.onnx._lowering import Lowering
from clgemm.onnx._observing import Observed, observe
from clgemm.onnx._quantized import suits_integers
from clgemm.onnx._schedule import Schedule
from clgemm.onnx._writer import Writer
from clgemm.quant import QuantizedArray, quantize
from clgemm.quant._methods import steps_of

_DEFAULT_WEIGHTS = {"symmetric": True, "axis": 1}
# The most products of two bytes whose sum always fits int32.
_LARGEST_K = (2**31 - 1) // 255**2
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
# ONNX Runtime removes these, or moves a DequantizeLinear across them.
_REARRANGING = {
    "Cast", "Dropout", "Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"
}  # fmt: skip


def _checked_options(weights: Any, activations: Any, rounding: Any) -> dict[str, Any]:
    if weights is not None and not isinstance(weights, Mapping):
        raise TypeError(f"quantize: weights must be a dict of quant.quantize's options, not {weights!r}")
    if activations not in ("static", "dynamic", None):
        raise ValueError(f'quantize: activations is {activations!r}, but must be "static", "dynamic" or None')
    Requantize(1.0, rounding=rounding)
    options = dict(_DEFAULT_WEIGHTS if weights is None else weights)
    if "inputs" in options:
        raise ValueError("quantize: weights has inputs, but each layer's come from samples; leave them out")
    if options.get("rotate") is not None:
        raise ValueError("quantize: weights has rotate, but ONNX's layers do not rotate; leave it out")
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


def _table_options(layer: FloatLayer) -> dict[str, Any]:
    """Int8, in blocks that both GatherBlockQuantized and MatMulNBits take."""
    return {"symmetric": True, "axis": 0, "block": max(math.gcd(len(layer.matrix), 128), 16)}


def _inputs_of_float_layers(graph: Graph, rounding_layers: Mapping[str, Any]) -> set[str]:
    """Return the tensors that reach a product with constant weights and float inputs unchanged."""
    names = set()
    for node in reversed(graph.nodes):
        is_float = node.op_type in _PRODUCTS and node.name not in rounding_layers
        if (is_float and graph.is_constant(node.input[1])) or (
            node.op_type in _REARRANGING and node.output[0] in names
        ):
            names.add(node.input[0])
    return names


def _why_not_rounded(w: QuantizedArray, activations: str, seen: Observed | None, is_head: bool) -> str | None:
    """Say why a layer's activations stay in float."""
    if activations == "dynamic" and is_head:
        return "it is an output head"
    if seen is None or (activations == "dynamic" and w.params.block):
        return None
    if seen.x.has_outliers(w.input_scale):
        return "its input has outliers"
    if activations == "static" and suits_integers(w.params, 1) and seen.y.has_outliers():
        return "its output has outliers"
    return None


def quantized_graph(
    graph: Graph,
    schedule: Schedule,
    layers: list[NodeProto],
    samples: Iterable[Any],
    weights: Any,
    activations: str | None,
    skip: Any,
    rounding: str,
) -> tuple[Graph, dict[str, str]]:
    """Also return the reason for each node that was left in float."""
    options = _checked_options(weights, activations, rounding)
    chosen, left = choose(graph, schedule, layers, _checked_skip(skip, layers))
    tables, heads = on_tables(chosen), output_heads(graph, layers)
    steps = steps_of(options.get("method", "minmax"))
    if steps.scalings and (names := [name for name in chosen if chosen[name].is_convolution]):
        raise ValueError(
            f"quantize: {steps.scalings[0]} scales each of a product's inputs, which a convolution's "
            f'windows share; use "gptq", or skip {names}'
        )
    seen, needs_samples = None, activations == "static" or steps.needs_inputs
    if needs_samples or (activations and samples is not None):
        watched = [layer for name, layer in chosen.items() if name not in tables]
        seen = observe(graph, schedule, watched, samples, steps.needs_inputs)
    if needs_samples and seen is None:
        raise ValueError(
            "quantize: samples is empty, but this scheme needs some; was the iterator used already?"
        )

    quantized, rounded = {}, {}
    for name, layer in chosen.items():
        observed = seen.pop(name, None) if seen else None
        w = _quantized_weights(layer, _table_options(layer) if name in tables else options, observed)
        if activations and not layer.is_embedding:
            why = _why_not_rounded(w, activations, observed, name in heads)
            if why := "it is tied to an embedding" if name in tables else why:
                left[name] = f"only its activations: {why}"
            elif suits_integers(w.params, 1) and w.shape[0] > _LARGEST_K:
                left[name] = f"a sum of {w.shape[0]} products could overflow int32"
                continue
            else:
                rounded[name] = (observed.x.extremes, observed.y.extremes) if observed else None
        quantized[name] = w

    writer, before_floats = Writer(graph), _inputs_of_float_layers(graph, rounded)
    for name in list(quantized):
        layer = chosen[name]
        lowering = Lowering(writer, layer, rounding, layer.node.output[0] in before_floats)
        lowering.replace(quantized.pop(name), activations if name in rounded else None, rounded.get(name))
    order = {node.name: index for index, node in enumerate(graph.nodes)}
    return writer.graph(), dict(sorted(left.items(), key=lambda item: order.get(item[0], len(order))))
