"""The layers that can be quantized, each seen as x @ w + bias with a constant w of shape (K, N)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto

from clgemm.onnx._graph import Array, Graph, attributes, inputs, transposed
from clgemm.onnx._schedule import Schedule
from clgemm.onnx._windows import patches

# Shorter rows hold such things as coordinates, and their scales would take much of what was saved.
_SHORTEST_EMBEDDING = 16


@dataclass(frozen=True)
class FloatLayer:
    node: NodeProto
    options: dict[str, Any]
    stored: Array
    """The weights as the node takes them."""
    bias: Array | None = None
    """Of shape (N,), in float32."""
    addend: str = ""
    """A Gemm's C, unless that is the bias of a product of matrices."""
    rank: int = 2
    """That of a Gemm's A."""

    @property
    def is_convolution(self) -> bool:
        return bool(self.node.op_type == "Conv")

    @property
    def is_embedding(self) -> bool:
        return bool(self.node.op_type == "Gather")

    @property
    def matrix(self) -> Array:
        """The stored weights as (K, N). An embedding's are those of an output head that is tied to it."""
        if self.is_convolution or self.is_embedding or self.options.get("transB"):
            return self.stored.reshape(len(self.stored), -1).T
        return self.stored

    def weights(self) -> Array:
        return np.asarray(self.matrix.astype(np.float32) * np.float32(self.options.get("alpha", 1)))

    def rows(self, x: Array) -> Array:
        """Return what the weights multiply, as (..., K). A convolution's groups are taken together."""
        if not self.is_convolution:
            return transposed(x) if self.options.get("transA") else x
        return patches(x, self.options, self.stored.shape[2:]).reshape(-1, self.stored[0].size)


def weights_of(node: NodeProto) -> str:
    return str(node.input[node.op_type != "Gather"])


def is_quantized(graph: Graph, node: NodeProto) -> bool:
    if node.op_type.startswith("Q") or any(word in node.op_type for word in ("Integer", "NBits", "Quantize")):
        return True
    name = weights_of(node) if len(node.input) > 1 else ""
    while graph.is_constant(name) and (maker := graph.makers.get(name)) and maker.input:
        if maker.op_type.startswith("Dequantize"):
            return True
        name = maker.input[0]
    return False


def float_layer(graph: Graph, schedule: Schedule, node: NodeProto) -> FloatLayer | str:
    """Describe a layer that is not quantized yet, or say why it cannot be."""
    (x, _, c), w = inputs(node, 3), weights_of(node)
    if not graph.is_constant(w):
        return "it has no constant weights"
    options, stored = attributes(node), schedule.evaluate({}, [w])[w]
    is_convolution = node.op_type == "Conv"
    if not stored.size or (stored.ndim != 2 and not is_convolution):
        return f"its weights, of shape {stored.shape}, are no matrix"
    if node.op_type == "Gather":
        if stored.shape[1] < _SHORTEST_EMBEDDING:
            return f"its table's rows have under {_SHORTEST_EMBEDDING} values"
        return FloatLayer(node, options, stored) if np.isfinite(stored).all() else "its table is not finite"
    columns = stored.shape[0 if is_convolution or options.get("transB") else 1]
    rank = graph.rank(x) or 2
    if c and graph.is_constant(c) and (is_convolution or rank == 2):
        value = schedule.evaluate({}, [c])[c].astype(np.float32) * np.float32(options.get("beta", 1))
        if value.shape[:-1] in ((), (1,)):
            return FloatLayer(node, options, stored, np.broadcast_to(value.ravel(), columns), "", rank)
    return (
        "its bias is not constant"
        if c and is_convolution
        else FloatLayer(node, options, stored, None, c, rank)
    )
