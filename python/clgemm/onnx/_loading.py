"""From a model as people have it to a Graph: named, sorted, checked, and at an opset that can be run."""

import bisect
import heapq
import math
import os
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, checker, helper, inliner, numpy_helper, version_converter
from onnx.external_data_helper import uses_external_data

from clgemm.onnx._graph import PRIVATE, Graph, all_nodes, described, reads, set_items, subgraphs, take_name
from clgemm.onnx._microsoft import expand_qlinear_operators, use_standard_quantizers

# The first with 4-bit types and blocks. The reference evaluator lacks some older versions of operators, and
# silently gives others, such as Softmax and BatchNormalization, the wrong meaning.
OPSET = 21
# Shape inference reads small constants. The rest stay out of its messages, which hold at most 2 GiB.
_SMALL = 64
_CONVERSION_ERRORS = (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError)


def _read(source: Any) -> ModelProto:
    if isinstance(source, ModelProto):
        proto = ModelProto()
        proto.CopyFrom(source)
        name = "the ModelProto"
    elif isinstance(source, (str, os.PathLike)):
        name = repr(os.fspath(source))
        try:
            proto = onnx.load(source, format="protobuf")
        except DecodeError as error:
            raise ValueError(f"Model: {name} is not an ONNX model, or is cut short: {error}") from error
        except (checker.ValidationError, ValueError) as error:
            raise ValueError(f"Model: the external data of {name} cannot be read: {error}") from error
    else:
        raise TypeError(f"Model: expected a path or an onnx.ModelProto, not a {type(source).__name__}")
    if not proto.graph.output:
        raise ValueError(f"Model: {name} holds no graph with an output")
    if proto.graph.sparse_initializer:
        raise ValueError(f"Model: {name} has sparse initializers, which are not supported")
    return proto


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


def _first_unconvertible(proto: ModelProto) -> NodeProto:
    """The converter does not say where it failed."""

    def fails_up_to(last: int) -> bool:
        start = ModelProto()
        start.CopyFrom(proto)
        del start.graph.node[last + 1 :], start.graph.output[:]
        try:
            version_converter.convert_version(start, OPSET)
        except _CONVERSION_ERRORS:
            return True
        return False

    return proto.graph.node[bisect.bisect_left(range(len(proto.graph.node) - 1), True, key=fails_up_to)]


def _upgraded(proto: ModelProto, version: int, constants: dict[str, Any]) -> ModelProto:
    """Return the model at OPSET or later, with inferred types. Large constants come back as inputs."""
    for name, value in constants.items():
        if math.prod(value.shape) <= _SMALL:
            proto.graph.initializer.append(numpy_helper.from_array(value, name))
        else:
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            proto.graph.input.append(helper.make_tensor_value_info(name, element, value.shape))
    # Before this version, every initializer had to be an input.
    proto.ir_version = max(proto.ir_version, 4)
    if version < OPSET and proto.graph.node:
        try:
            converted = version_converter.convert_version(proto, OPSET)
        except _CONVERSION_ERRORS as error:
            subject = described(_first_unconvertible(proto))
            raise ValueError(f"Model: {subject} cannot be converted from opset {version}: {error}") from error
        for field in ("node", "initializer"):
            set_items(getattr(proto.graph, field), list(getattr(converted.graph, field)))
        set_items(proto.opset_import, list(converted.opset_import))
    try:
        return onnx.shape_inference.infer_shapes(proto)
    except onnx.shape_inference.InferenceError as error:
        raise ValueError(f"Model: the types of its tensors do not agree: {error}") from error


def load(source: Any) -> Graph:
    proto = _read(source)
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
    proto = _upgraded(proto, version, constants)
    constants |= _take_constants(proto.graph)
    set_items(proto.graph.input, [value for value in proto.graph.input if value.name not in constants])
    _name_nodes(proto.graph)
    use_standard_quantizers(proto.graph.node)
    return Graph(proto, constants)
