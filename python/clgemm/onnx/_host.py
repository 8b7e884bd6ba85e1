"""The nodes that are not layers. They run in NumPy, nearly all in onnx's reference evaluator."""

from functools import reduce
from typing import Any

import numpy as np
from onnx import NodeProto, helper
from onnx.reference import ReferenceEvaluator

from clgemm.onnx._graph import PRIVATE, Array, attributes, reads
from clgemm.onnx._operands import Operands
from clgemm.onnx._patterns import byte_params
from clgemm.onnx._schedule import Step, Values
from clgemm.onnx._windows import windows
from clgemm.quant import quantize


def _max_pool(x: Array, options: dict[str, Any]) -> Array:
    """The evaluator's is a Python loop over every value, which takes longer than the rest of a ResNet."""
    kernel = options["kernel_shape"]
    view = windows(x, options, kernel, np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf)
    taps = (view[(..., *index)] for index in np.ndindex(*kernel))
    return np.ascontiguousarray(reduce(np.maximum, taps))


def host_step(operands: Operands, node: NodeProto) -> Step:
    names, outputs = reads(node), list(filter(None, node.output))
    if node.domain == PRIVATE:
        return Step(node, names, outputs, lambda values: [values[names[0]].dequantize()])
    if (node.domain, node.op_type, len(outputs)) == ("", "MaxPool", 1):
        options = attributes(node)
        return Step(node, names, outputs, lambda values: [_max_pool(values[names[0]], options)])

    if (node.domain, node.op_type) == ("", "QuantizeLinear") and (params := byte_params(operands, node)):
        # The evaluator's goes through int32, so it wraps what lies far outside the range.
        return Step(node, names[:1], outputs, lambda values: [quantize(values[names[0]], params).values])

    untyped = [helper.make_empty_tensor_value_info(name) for name in outputs]
    evaluator = ReferenceEvaluator(helper.make_graph([node], "node", [], untyped), operands.graph.opsets)

    def run(values: Values) -> list[Any]:
        results = evaluator.run(None, {name: values[name] for name in names})
        return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]

    return Step(node, names, outputs, run)
