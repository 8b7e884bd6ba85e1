"""A model's nodes and constants, and who makes and reads each tensor."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, defs, helper

Array = NDArray[Any]

MICROSOFT = "com.microsoft"
# The domain of one operator, Dequantize, whose input is a QuantizedArray that ONNX has no type for.
PRIVATE = "clgemm"
# The key of a model's metadata that says what its opset was before it had to be raised.
ORIGINAL_OPSET = "clgemm.original_opset"


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {field.name: helper.get_attribute_value(field) for field in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def inputs(node: NodeProto, count: int) -> list[str]:
    """Return the names of the first `count` inputs. That of an absent one is empty."""
    return [*node.input, *[""] * count][:count]


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> Any:
    """Return None for an operator that the onnx package does not know, such as ONNX Runtime's own."""
    try:
        return defs.get_schema(node.op_type, opsets.get(node.domain, 0), node.domain)
    except defs.SchemaError:
        return None


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def transposed(a: Array) -> Array:
    """Gemm's transA. Since opset 29, A may have any rank."""
    return a.swapaxes(-1, -2) if a.ndim > 1 else a


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (field.g for field in node.attribute if field.HasField("g"))


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield the nodes, and those in their branches and loop bodies."""
    for node in nodes:
        yield node
        for body in subgraphs(node):
            yield from all_nodes(body.node)


def reads(node: NodeProto) -> list[str]:
    """Return a node's inputs, and the outer tensors that its branches or its loop body use."""
    names = list(node.input)
    for body in subgraphs(node):
        local = {value.name for value in (*body.input, *body.initializer)}
        local.update(name for inner in body.node for name in inner.output)
        used = [name for inner in body.node for name in reads(inner)] + [value.name for value in body.output]
        names += [name for name in used if name not in local]
    return [name for name in dict.fromkeys(names) if name]


def set_items(field: Any, items: list[Any]) -> None:
    """Assign to a repeated field."""
    del field[:]
    field.extend(items)


def take_name(wanted: str, taken: set[str]) -> str:
    """Return a name that was not taken, and now is."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name


def described(node: NodeProto) -> str:
    return f"node {node.name!r} ({node.domain + '.' * bool(node.domain)}{node.op_type})"


def first_failing(nodes: Sequence[NodeProto], attempt: Callable[[Sequence[NodeProto]], object]) -> NodeProto:
    """Find the node that a tool fails on, by giving it the graph up to a node. Not all its errors say."""

    def fails_up_to(last: int) -> bool:
        try:
            attempt(nodes[: last + 1])
        except Exception:
            return True
        return False

    return nodes[bisect.bisect_left(range(len(nodes) - 1), True, key=fails_up_to)]


class Graph:
    """`proto` has named nodes in the order of execution, and no initializers: those are `constants`."""

    def __init__(self, proto: ModelProto, constants: dict[str, Any]) -> None:
        self.proto, self.constants = proto, constants
        self.nodes = list(proto.graph.node)
        self.inputs = {value.name: value.type for value in proto.graph.input}
        self.outputs = [value.name for value in proto.graph.output]
        self.opsets = {opset.domain: opset.version for opset in proto.opset_import}
        self.opset = self.opsets.get("", 21)
        self.types = {
            value.name: value.type
            for value in (*proto.graph.input, *proto.graph.value_info, *proto.graph.output)
        }
        self.makers = {name: node for node in self.nodes for name in node.output if name}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        self._fixed = {"", *constants}
        for node in self.nodes:
            names = reads(node)
            for name in names:
                self.readers[name].append(node)
            if self.is_constant(*names) and not any(map(_is_random, all_nodes([node]))):
                self._fixed.update(node.output)
        for value in constants.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __contains__(self, name: str) -> bool:
        return name in self.makers or name in self.constants or name in self.inputs

    def is_constant(self, *names: str) -> bool:
        """Whether no feed changes these tensors. Exporters often transpose, cast or alias a weight."""
        return self._fixed.issuperset(names)

    def rank(self, name: str) -> int | None:
        if name in self.constants:
            return len(self.constants[name].shape)
        tensor = self.types[name].tensor_type if name in self.types else None
        return len(tensor.shape.dim) if tensor is not None and tensor.HasField("shape") else None

    def made_by(self, name: str, op_type: str) -> NodeProto | None:
        node = self.makers.get(name)
        return node if node is not None and _is(node, op_type) else None

    def only_read_by(self, name: str, op_type: str) -> NodeProto | None:
        readers = self.readers.get(name, [])
        if len(readers) != 1 or name in self.outputs:
            return None
        (node,) = readers
        return node if _is(node, op_type) and node.input[0] == name else None


def _is(node: NodeProto, op_type: str) -> bool:
    """ONNX Runtime has its own QuantizeLinear and DequantizeLinear, for opsets that lack 4 or 16 bits."""
    return bool(node.op_type == op_type and node.domain in ("", MICROSOFT, PRIVATE))


def _is_random(node: NodeProto) -> bool:
    return node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Dropout", "Multinomial")
