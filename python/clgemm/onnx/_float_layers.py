"""The layers that can be quantized, each seen as x @ w + bias with a constant w of shape (K, N)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto

from clgemm.onnx._graph import Array, Graph, attributes, inputs, transposed
from clgemm.onnx._schedule import Schedule
from clgemm.onnx._windows import windows


@dataclass(frozen=True)
class FloatLayer:
    node: NodeProto
    options: dict[str, Any]
    stored: Array
    """The weights as the node takes them."""
    bias: Array | None
    """Of shape (N,), in float32."""
    addend: str
    """A Gemm's C, unless that is the bias of a product of matrices."""
    rank: int
    """That of a Gemm's A."""

    @property
    def is_convolution(self) -> bool:
        return bool(self.node.op_type == "Conv")

    def weights(self) -> Array:
        if self.is_convolution:
            return self.stored.reshape(len(self.stored), -1).T.astype(np.float32, copy=False)
        matrix = self.stored.T if self.options.get("transB") else self.stored
        return np.asarray(matrix.astype(np.float32) * np.float32(self.options.get("alpha", 1)))

    def rows(self, x: Array) -> Array:
        """Return what the weights multiply, as (..., K). A convolution's groups are taken together."""
        if not self.is_convolution:
            return transposed(x) if self.options.get("transA") else x
        patches = windows(x, self.options, self.stored.shape[2:], 0).transpose(0, 2, 3, 1, 4, 5)
        return patches.reshape(-1, self.stored[0].size)


def _is_dequantized(graph: Graph, name: str) -> bool:
    while (node := graph.makers.get(name)) and node.input:
        if node.op_type.startswith("Dequantize"):
            return True
        name = node.input[0]
    return False


def float_layer(graph: Graph, schedule: Schedule, node: NodeProto) -> FloatLayer | None:
    """Return None for a layer that has no constant weights, or is quantized already."""
    x, w, c = inputs(node, 3)
    if (
        node.op_type not in ("MatMul", "Gemm", "Conv")
        or not graph.is_constant(w)
        or _is_dequantized(graph, w)
    ):
        return None
    options, stored = attributes(node), schedule.evaluate({}, [w])[w]
    is_convolution = node.op_type == "Conv"
    if stored.ndim != (4 if is_convolution else 2) or not stored.size:
        return None
    columns = stored.shape[0 if is_convolution or options.get("transB") else 1]
    rank = graph.rank(x) or 2
    if c and graph.is_constant(c) and (is_convolution or rank == 2):
        value = schedule.evaluate({}, [c])[c].astype(np.float32) * np.float32(options.get("beta", 1))
        if value.shape[:-1] in ((), (1,)):
            return FloatLayer(node, options, stored, np.broadcast_to(value.ravel(), columns), "", rank)
    return None if c and is_convolution else FloatLayer(node, options, stored, None, c, rank)
