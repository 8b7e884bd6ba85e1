"""Building a Graph out of another's nodes and new ones."""

import hashlib
import pickle
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper

from clgemm.onnx._graph import MICROSOFT, Graph, all_nodes, reads, set_items, take_name
from clgemm.onnx._loading import at_opset

# The first opsets that have these operators as they are written here.
_OPSETS = {"DynamicQuantizeLinear": 11} | dict.fromkeys(
    ("QuantizeLinear", "DequantizeLinear", "QLinearConv", "QLinearMatMul", "Slice"), 10
)


class Writer:
    """Equal constants, and equal nodes, are written once, so what layers shared stays shared."""

    def __init__(self, source: Graph) -> None:
        self._source, self._opset = source, source.opset
        self._constants: dict[str, Any] = {}
        self._replacements: dict[str, list[NodeProto]] = {}
        self._nodes: list[NodeProto] = []
        self._written: dict[bytes, list[str]] = {}
        self._taken = {*source.constants, *source.inputs}
        self._taken.update(name for node in all_nodes(source.nodes) for name in (node.name, *node.output))
        self._stem = ""

    def _new_name(self, role: str) -> str:
        return take_name(f"{self._stem}/{role}", self._taken)

    def require_opset(self, version: int) -> None:
        self._opset = max(self._opset, version)

    def begin(self, replaced: NodeProto) -> None:
        self._stem, self._nodes = replaced.name, []

    def end(self, replaced: NodeProto) -> None:
        """The last node that was added takes over the output."""
        self._nodes[-1].output[0] = replaced.output[0]
        self._replacements[replaced.output[0]] = self._nodes

    def constant(self, value: Any, role: str) -> str:
        if isinstance(value, (np.ndarray, np.generic)):
            value = np.array(value, order="C")
        key = hashlib.sha256(pickle.dumps(value)).digest()
        if key not in self._written:
            self._written[key] = [self._new_name(role)]
            self._constants[self._written[key][0]] = value
        return self._written[key][0]

    def add_several(self, op_type: str, inputs: list[str], count: int, **options: Any) -> list[str]:
        """Add a node with `count` outputs, and return their names. `options` are those of make_node()."""
        node = helper.make_node(op_type, inputs, [], **options)
        self.require_opset(_OPSETS.get(op_type, 0))
        key = node.SerializeToString()
        if key not in self._written:
            self._written[key] = [self._new_name(op_type) for _ in range(count)]
            node.output.extend(self._written[key])
            node.name = node.name or node.output[0]
            self._nodes.append(node)
        return self._written[key]

    def add(self, op_type: str, *inputs: str, **options: Any) -> str:
        return self.add_several(op_type, list(inputs), 1, **options)[0]

    def graph(self) -> Graph:
        """Constants that only the replaced nodes needed are left out, with the nodes that led from them."""
        source = self._source if self._opset == self._source.opset else at_opset(self._source, self._opset)
        needed, nodes = set(source.outputs), []
        for old in reversed(source.nodes):
            for node in reversed(self._replacements.get(next(iter(old.output), ""), [old])):
                if not (source.is_constant(*node.output) and needed.isdisjoint(node.output)):
                    needed.update(reads(node))
                    nodes.append(node)
        proto = ModelProto()
        proto.CopyFrom(source.proto)
        set_items(proto.graph.node, nodes[::-1])
        set_items(proto.graph.value_info, [value for value in proto.graph.value_info if value.name in needed])
        if MICROSOFT not in source.opsets and any(node.domain == MICROSOFT for node in nodes):
            proto.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
        constants = source.constants | self._constants
        return Graph(proto, {name: value for name, value in constants.items() if name in needed})
