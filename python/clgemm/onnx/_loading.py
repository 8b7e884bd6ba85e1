"""From a model as people have it to a Graph: named, sorted, checked, and at an opset that can be run."""

import heapq
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, NodeProto, checker, inliner, numpy_helper
from onnx.external_data_helper import uses_external_data

from clgemm.onnx._graph import PRIVATE, Graph, all_nodes, described, reads, set_items, subgraphs, take_name
from clgemm.onnx._microsoft import expand_qlinear_operators, use_standard_quantizers
from clgemm.onnx._opsets import OPSET, upgraded
from clgemm.onnx._reading import read


def _array(tensor: onnx.TensorProto, name: str) -> Any:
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
            if not any(subgraphs(node)):
                checker.check_node(node, context)
        except checker.ValidationError as error:
            raise ValueError(f"Model: {described(node)} cannot run: {error}") from error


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
    version = next((opset.version for opset in proto.opset_import if not opset.domain), OPSET)
    expand_qlinear_operators(proto.graph, version, constants)
    proto = upgraded(proto, version, constants)
    constants |= _take_constants(proto.graph)
    set_items(proto.graph.input, [value for value in proto.graph.input if value.name not in constants])
    _name_nodes(proto.graph)
    use_standard_quantizers(proto.graph.node)
    return Graph(proto, constants)
