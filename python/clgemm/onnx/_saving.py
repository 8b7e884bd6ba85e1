"""Writing a Graph as a file that ONNX Runtime runs."""

import itertools
import mmap
import os
from pathlib import Path

import onnx
from onnx import ModelProto, StringStringEntryProto, helper, numpy_helper

from clgemm._staging import Writer, replace_files
from clgemm.onnx._graph import ORIGINAL_OPSET, PRIVATE, Graph, attributes
from clgemm.onnx._sessions import open_session

# A protobuf message holds under 2 GiB. Beyond this, constants go into a file beside the model.
MOST_INLINE_BYTES = 2**31 - 2**27
_LEAST_EXTERNAL_BYTES = 1024
_IR_VERSION = 10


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


def _holds(path: Path, text: bytes) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0


def _data_name(target: Path) -> str:
    """Return a name that is free, or that of the data of the model being replaced, if no other reads that."""
    others = [path for path in target.parent.glob("*.onnx*") if path != target and path.suffix != ".data"]

    def is_ours(name: str) -> bool:
        entry = StringStringEntryProto(key="location", value=name).SerializeToString()
        return _holds(target, entry) and not any(_holds(path, name.encode()) for path in others)

    names = (f"{target.name}{f'.{number}' * (number > 1)}.data" for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(target.parent / name) or is_ours(name))


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    _refuse_what_onnx_lacks(graph)
    target = Path(path)
    if target.is_dir():
        raise IsADirectoryError(f"save: {str(target)!r} is a folder, but must name the model's file")
    proto = ModelProto()
    proto.CopyFrom(graph.proto)
    # ONNX Runtime lags behind the newest version, which is what onnx.helper writes.
    least = helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    proto.ir_version = max(least, min(proto.ir_version, _IR_VERSION))
    is_large = sum(value.nbytes for value in graph.constants.values()) > MOST_INLINE_BYTES
    location, external, offset = _data_name(target) if is_large else "", [], 0
    for name, value in graph.constants.items():
        tensor = numpy_helper.from_array(value, name)
        if is_large and (length := len(tensor.raw_data)) >= _LEAST_EXTERNAL_BYTES:
            onnx.external_data_helper.set_external_data(tensor, location, offset, length)
            tensor.ClearField("raw_data")
            external.append(value)
            offset += length
        proto.graph.initializer.append(tensor)

    def write_data(draft: Path) -> None:
        with draft.open("wb") as file:
            file.writelines(numpy_helper.from_array(value).raw_data for value in external)

    def check(drafts: Path) -> None:
        """ONNX Runtime's optimizer fails on some graphs at one opset, and not at another."""
        for old in (entry.value for entry in proto.metadata_props if entry.key == ORIGINAL_OPSET):
            try:
                open_session(str(drafts / target.name))
            except Exception as error:
                raise ValueError(
                    f"save: the model had to go from opset {old} to {graph.opset}, at which ONNX Runtime "
                    f"refuses it; 8-bit weights per column need at most 13. {error}"
                ) from error

    writers: dict[str, Writer] = {target.name: proto.SerializeToString()}
    replace_files(target.parent, writers | ({location: write_data} if external else {}), check)
