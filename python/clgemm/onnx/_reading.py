"""From a path or a caller's ModelProto to one of our own, with its external data."""

import os
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, checker, external_data_helper


def _load_external_data(proto: ModelProto, path: str) -> None:
    """onnx refuses links, which could lead anywhere. Those of Hugging Face's cache end beside the model."""
    folder, real_folder = os.path.dirname(os.path.abspath(path)), os.path.dirname(os.path.realpath(path))
    for tensor in filter(external_data_helper.uses_external_data, proto.graph.initializer):
        for location in [entry for entry in tensor.external_data if entry.key == "location"][-1:]:
            found_in, name = os.path.split(os.path.realpath(os.path.join(folder, location.value)))
            if found_in == real_folder:
                location.value = name
                external_data_helper.load_external_data_for_tensor(tensor, real_folder)
    external_data_helper.load_external_data_for_model(proto, folder)


def read(source: Any) -> ModelProto:
    if isinstance(source, ModelProto):
        proto = ModelProto()
        proto.CopyFrom(source)
        name = "the ModelProto"
    elif isinstance(source, (str, os.PathLike)):
        name = repr(os.fspath(source))
        try:
            proto = onnx.load(source, format="protobuf", load_external_data=False)
            _load_external_data(proto, os.fspath(source))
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
