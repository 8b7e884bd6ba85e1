"""From a model as people have it to a Graph: named, sorted, checked and typed."""

import heapq
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, checker, helper, inliner, numpy_helper
from onnx.external_data_helper import uses_external_data

from clgemm.onnx import _opsets
from clgemm.onnx._graph import (
    PRIVATE,
    Graph,
    all_nodes,
    described,
    reads,
    schema_of,
    set_items,
    subgraphs,
    take_name,
)
from clgemm.onnx._reading import read

# ONNX Runtime lacks most operators of earlier ones.
_FIRST_OPSET = 7
# Shape inference reads small constants. The rest stay out of its messages, which hold at most 2 GiB.
_SMALL = 64


def _check_element_type(number: int, name: str) -> None:
    if number not in helper.get_all_tensor_dtypes():
        raise ValueError(
            f"Model: {name!r} has the element type {number}, which onnx {onnx.__version__} lacks"
        )


def _array(tensor: TensorProto, name: str) -> Any:
    _check_element_type(tensor.data_type, name)
    if uses_external_data(tensor):
        raise ValueError(f"Model: the external data of {name!r} was not loaded; pass the model's path")
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise ValueError(f"Model: the constant {name!r} is damaged: {error}") from error


def _holds_tensor(node: NodeProto) -> bool:
    return node.op_type == "Constant" and [field.name for field in node.attribute] == ["value"]


def _take_constants(graph: GraphProto) -> dict[str, Any]:
    """Remove the initializers and Constant nodes. Old files list their initializers as inputs too."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if _holds_tensor(node)}
    constants = {name: _array(tensor, name) for name, tensor in tensors.items()}
    del graph.initializer[:]
    set_items(graph.node, [node for node in graph.node if not _holds_tensor(node)])
    set_items(graph.input, [value for value in graph.input if value.name not in constants])
    return constants


def _name_nodes(graph: GraphProto) -> None:
    """A node goes by its first output if it has no name, or one that an earlier node has."""
    taken, seen = {node.name for node in graph.node}, {""}
    for node in graph.node:
        if node.name in seen:
            node.name = take_name(next(filter(None, node.output), node.op_type), taken)
        seen.add(node.name)


def _sort_nodes(graph: GraphProto, constants: dict[str, Any]) -> None:
    """Nodes that are in order stay so."""
    nodes = list(graph.node)
    given = {*constants, *(value.name for value in graph.input)}
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, index) != index or name in given:
                raise ValueError(f"Model: {described(node)} writes {name!r}, which already has a value")
    needs = [(described(node), reads(node)) for node in nodes]
    for reader, names in [*needs, ("the list of outputs", [value.name for value in graph.output])]:
        if absent := [name for name in names if name not in makers and name not in given]:
            raise ValueError(f"Model: {reader} needs {absent[0]!r}, which nothing makes")
    sorter = TopologicalSorter(
        {index: [makers[name] for name in names if name in makers] for index, (_, names) in enumerate(needs)}
    )
    try:
        sorter.prepare()
    except CycleError as error:
        raise ValueError(f"Model: {described(nodes[error.args[1][0]])} depends on its own output") from None
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    set_items(graph.node, [nodes[index] for index in order])


def _check_nodes(proto: ModelProto) -> None:
    context = checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {opset.domain: opset.version for opset in proto.opset_import}
    for node in all_nodes(proto.graph.node):
        try:
            if node.domain == PRIVATE:
                raise checker.ValidationError("its domain is reserved")
            if schema_of(node, context.opset_imports) and not any(subgraphs(node)):
                checker.check_node(node, context)
        except checker.ValidationError as error:
            raise ValueError(f"Model: {described(node)} cannot run: {error}") from error


def at_opset(source: Graph, least: int) -> Graph:
    """Return the graph with inferred types, at its own opset or `least`, whichever is later."""
    proto = ModelProto()
    proto.CopyFrom(source.proto)
    for name, value in source.constants.items():
        if not isinstance(value, np.ndarray):
            proto.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, value.shape))
        elif value.size <= _SMALL:
            proto.graph.initializer.append(numpy_helper.from_array(value, name))
        else:
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            proto.graph.input.append(helper.make_tensor_value_info(name, element, value.shape))
    # Before this version, every initializer had to be an input.
    proto.ir_version = max(proto.ir_version, 4)
    if source.opset < least and source.nodes:
        _opsets.convert(proto, source.opset, least)
    try:
        proto = onnx.shape_inference.infer_shapes(proto)
    except onnx.shape_inference.InferenceError as error:
        raise ValueError(f"Model: the types of its tensors do not agree: {error}") from error
    constants = _take_constants(proto.graph) | source.constants
    set_items(proto.graph.input, [value for value in proto.graph.input if value.name not in constants])
    _name_nodes(proto.graph)
    return Graph(proto, constants)


def load(source: Any) -> Graph:
    proto = read(source)
    for named in (*proto.opset_import, *all_nodes(proto.graph.node)):
        if named.domain == "ai.onnx":
            named.domain = ""
    constants = _take_constants(proto.graph)
    if proto.functions:
        proto = inliner.inline_local_functions(proto, convert_version=True)
    _name_nodes(proto.graph)
    _sort_nodes(proto.graph, constants)
    _check_nodes(proto)
    for value in (*proto.graph.input, *proto.graph.output):
        _check_element_type(value.type.tensor_type.elem_type or TensorProto.FLOAT, value.name)
    return at_opset(Graph(proto, constants), _FIRST_OPSET)
