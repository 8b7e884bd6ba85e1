"""Which layers are quantized, and why the others are not."""

from collections.abc import Iterator, Mapping

import numpy as np
from onnx import NodeProto, helper

from clgemm.onnx._float_layers import FloatLayer, float_layer, is_quantized, weights_of
from clgemm.onnx._graph import Graph, all_nodes, is_float, reads, subgraphs, take_name
from clgemm.onnx._schedule import Schedule

# Parts of the names of the operators that multiply by weights, ONNX Runtime's own included.
_MULTIPLYING = ("MatMul", "Gemm", "Conv", "Einsum", "Attention", "LSTM", "GRU", "RNN", "MoE")


def _source(graph: Graph, name: str) -> str:
    """Return the constant that a tensor was transposed, cast or otherwise worked out from."""
    while graph.is_constant(name) and (maker := graph.makers.get(name)) and maker.input:
        if maker.op_type == "Gather":
            break
        name = maker.input[0]
    return name


def _has_float_weights(graph: Graph, node: NodeProto) -> bool:
    if node.op_type != "Gather":
        return any(word in node.op_type for word in _MULTIPLYING) and not is_quantized(graph, node)
    table = graph.constants.get(_source(graph, node.input[0]))
    return isinstance(table, np.ndarray) and table.ndim > 1 and is_float(table.dtype)


def _inner_layers(graph: Graph, outer: NodeProto) -> Iterator[NodeProto]:
    bodies = [body for node in all_nodes([outer]) for body in subgraphs(node)]
    tables = {
        tensor.name
        for body in bodies
        for tensor in body.initializer
        if len(tensor.dims) > 1 and is_float(helper.tensor_dtype_to_np_dtype(tensor.data_type))
    }
    for node in (node for body in bodies for node in body.node):
        if _has_float_weights(graph, node) or (node.op_type == "Gather" and node.input[0] in tables):
            yield node


def choose(
    graph: Graph, schedule: Schedule, layers: list[NodeProto], skipped: set[str]
) -> tuple[dict[str, FloatLayer], dict[str, str]]:
    """Return the layers to quantize, and a reason for each other node that has float weights."""
    chosen, left = {}, {}
    names, taken = {node.name for node in layers}, {node.name for node in graph.nodes}
    for node in graph.nodes:
        if node.name not in names:
            if _has_float_weights(graph, node):
                form = " of this rank or type" * (node.op_type in ("MatMul", "Gemm", "Conv", "Gather"))
                left[node.name] = f"{node.op_type}{form} is not a layer"
            for inner in _inner_layers(graph, node):
                left[take_name(inner.name or inner.output[0], taken)] = (
                    f"it is inside {node.op_type} {node.name!r}"
                )
        elif not is_quantized(graph, node):
            layer = "it is in skip" if node.name in skipped else float_layer(graph, schedule, node)
            if isinstance(layer, str):
                left[node.name] = layer
            else:
                chosen[node.name] = layer
    # A quantized copy beside a table that stays would only make the model larger.
    tables = {_source(graph, node.input[0]) for node in layers if node.op_type == "Gather"}
    staying = (
        node for node in graph.nodes if node.name not in chosen and not graph.is_constant(*node.output)
    )
    readers = {_source(graph, name): node.name for node in staying for name in reads(node)}
    for name, layer in list(chosen.items()):
        if (table := _source(graph, weights_of(layer.node))) in tables and table in readers:
            left[name] = f"it shares its table with {readers[table]!r}, which stays in float"
            del chosen[name]
    return chosen, left


def on_tables(chosen: Mapping[str, FloatLayer]) -> set[str]:
    """Return the embeddings, and the products tied to one, also if the exporter gave those a copy."""
    tables = [layer.matrix for layer in chosen.values() if layer.is_embedding]
    products = (layer for layer in chosen.values() if not layer.is_convolution)
    return {layer.node.name for layer in products if any(np.array_equal(layer.matrix, w) for w in tables)}


def output_heads(graph: Graph, layers: list[NodeProto]) -> set[str]:
    """Return the layers with weights that come after another such, and before none."""
    weighted = {node.name for node in layers if any(map(graph.is_constant, node.input[:4]))}
    after: set[str] = set()
    for node in graph.nodes:
        if node.name in weighted or not after.isdisjoint(reads(node)):
            after.update(node.output)
    before: set[str] = set()
    heads = set()
    for node in reversed(graph.nodes):
        is_last = before.isdisjoint(node.output)
        if node.name in weighted and is_last and node.input[0] in after:
            heads.add(node.name)
        if node.name in weighted or not is_last:
            before.update(reads(node))
    return heads
