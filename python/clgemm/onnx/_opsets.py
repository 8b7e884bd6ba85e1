"""Bringing a model to an opset that the reference evaluator runs as it was meant."""

import bisect
import math
from typing import Any

import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper, version_converter

from clgemm.onnx._graph import all_nodes, described, set_items

# The first with 4-bit types and blocks. The reference evaluator lacks some older versions of operators, and
# silently gives others, such as Softmax and BatchNormalization, the wrong meaning.
OPSET = 21
# Shape inference reads small constants. The rest stay out of its messages, which hold at most 2 GiB.
_SMALL = 64
_CONVERSION_ERRORS = (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError)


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


def upgraded(proto: ModelProto, version: int, constants: dict[str, Any]) -> ModelProto:
    """Return the model at OPSET or later, with inferred types. Large constants come back as inputs."""
    # The converter drops the batch axis that Scan once had, and so changes the model's inputs.
    if version < 9 and (scans := [node for node in all_nodes(proto.graph.node) if node.op_type == "Scan"]):
        raise ValueError(f"Model: {described(scans[0])} cannot be converted from opset {version}")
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
