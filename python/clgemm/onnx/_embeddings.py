"""The steps of embeddings: lookups of rows in a constant table, which stay on the host."""

from typing import Any

import numpy as np
from onnx import NodeProto

from clgemm.onnx._graph import Array, attributes, is_float
from clgemm.onnx._operands import Operands, layer_step
from clgemm.onnx._schedule import Step
from clgemm.onnx._sessions import Session


def gather(operands: Operands, node: NodeProto) -> list[Step]:
    graph, (table, ids) = operands.graph, node.input
    if not graph.is_constant(table) or graph.rank(table) not in (None, 2):
        return []
    rows = operands.constant(table)
    if rows.ndim != 2 or not is_float(rows.dtype) or attributes(node).get("axis", 0) not in (0, -2):
        return []
    sides = operands.tensor(table), operands.tensor(ids)
    return [layer_step(node, node.output[0], lambda rows, ids: np.take(rows, ids, 0), *sides)]


def gather_block_quantized(operands: Operands, node: NodeProto) -> list[Step]:
    session, axis = Session(operands.graph, [node], node.output), attributes(node).get("gather_axis", 0)

    def look_up(*tensors: Array) -> Any:
        count, ids = tensors[0].shape[axis], tensors[1]
        # ONNX Runtime would give zeros.
        if (outside := ids[(ids < -count) | (ids >= count)]).size:
            raise ValueError(f"index {outside[0]} is out of bounds for {count} rows")
        return session(dict(zip(node.input, tensors, strict=True)))[0]

    return [layer_step(node, node.output[0], look_up, *map(operands.tensor, node.input))]
