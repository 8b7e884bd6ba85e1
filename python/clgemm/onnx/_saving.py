"""Writing a Graph as a file that ONNX Runtime runs."""

import os
from pathlib import Path

import onnx
from onnx import ModelProto, helper, numpy_helper

from clgemm._staging import replace_files
from clgemm.onnx._graph import PRIVATE, Graph, attributes

# A protobuf message holds under 2 GiB. Beyond this, constants go into a file beside the model.
MOST_INLINE_BYTES = 2**31 - 2**27
_LEAST_EXTERNAL_BYTES = 1024


def _refuse_what_onnx_lacks(graph: Graph) -> None:
    for node in graph.nodes:
        if node.domain == PRIVATE:
            raise ValueError(
                f"save: layer {attributes(node)['layer']!r} has weights {graph.constants[node.input[0]]}, "
                "which ONNX has no operator for; use integers without offsets or FP8, or skip the layer"
            )
        if node.op_type.startswith("QLinear") and "rounding" in attributes(node):
            raise ValueError(
                f"save: layer {node.name!r} has rounding={attributes(node)['rounding']!r}, "
                'but ONNX Runtime only has "even"'
            )


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    _refuse_what_onnx_lacks(graph)
    target = Path(path)
    if target.is_dir():
        raise IsADirectoryError(f"save: {str(target)!r} is a folder, but must name the model's file")
    proto = ModelProto()
    proto.CopyFrom(graph.proto)
    # ONNX Runtime lags behind the newest version, which is what onnx.helper writes.
    proto.ir_version = helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    is_large = sum(value.nbytes for value in graph.constants.values()) > MOST_INLINE_BYTES
    location, external, offset = f"{target.name}.data", [], 0
    for name, value in graph.constants.items():
        tensor = numpy_helper.from_array(value, name)
        if is_large and (length := len(tensor.raw_data)) >= _LEAST_EXTERNAL_BYTES:
            onnx.external_data_helper.set_external_data(tensor, location, offset, length)
            tensor.ClearField("raw_data")
            external.append(value)
            offset += length
        proto.graph.initializer.append(tensor)

    def write_model(draft: Path) -> None:
        draft.write_bytes(proto.SerializeToString())

    def write_data(draft: Path) -> None:
        with draft.open("wb") as file:
            file.writelines(numpy_helper.from_array(value).raw_data for value in external)

    replace_files(target.parent, {target.name: write_model} | ({location: write_data} if external else {}))
