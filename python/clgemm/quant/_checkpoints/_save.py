"""Saving tensors as a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from clgemm._foreign import adopt
from clgemm.quant._checkpoints import _gguf_file, _safetensors_model
from clgemm.quant._checkpoints._contents import Contents, Tensor
from clgemm.quant._checkpoints._errors import about
from clgemm.quant._checkpoints._load import Checkpoint, as_path, open_contents
from clgemm.quant._quantized import QuantizedArray


def _checked(tensors: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    """Yield one tensor at a time, so that those of a Checkpoint are not all unpacked at once."""
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise TypeError(f"save: tensors has the name {name!r}, but names must be strings")
        if isinstance(tensor, np.ma.MaskedArray):
            raise TypeError(f"save: tensor {name!r} is a masked array, whose mask would be lost; fill it")
        with about(f"tensor {name!r}"):
            name.encode()
            checked = tensor if isinstance(tensor, QuantizedArray) else np.asarray(adopt(tensor, "it"))
        yield name, checked


def _template(like: Any, container: str) -> Contents | None:
    if like is None:
        return None
    with about("like"):
        contents = (
            like._contents if isinstance(like, Checkpoint) else open_contents(as_path(like, "save: like"))
        )
    if contents.container != container:
        advice = (
            "convert the model with llama.cpp's convert_hf_to_gguf.py"
            if container == "gguf"
            else "give the model's folder"
        )
        raise ValueError(
            f"like is {contents.file}, whose metadata and names are not those of a .{container} file; "
            f"{advice}, or leave like out"
        )
    return contents


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Any],
    *,
    like: str | os.PathLike[str] | Checkpoint | None = None,
) -> None:
    """Write QuantizedArrays and arrays to a .gguf file, or to a .safetensors file as compressed-tensors.

    Weights are (N, K), as load() gives them: save the .T of a (K, N) weight. Nothing is quantized again, and
    a scheme that the container cannot hold is a ValueError. `like` is a checkpoint whose metadata is copied:
    GGUF's keys, or config.json and the tokenizer's files. A failed save leaves the old files as they were.

    >>> w = quantize(np.ones((128, 8)), bits=4, symmetric=True, axis=0, block=32)
    >>> save("model.safetensors", {"up.weight": w.T})
    """
    target = as_path(path, "save: path")
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save: tensors must map names to arrays, but is a {type(tensors).__name__}")
    container = target.suffix.lower().removeprefix(".")
    with about(f"save: {target}"):
        if container not in ("gguf", "safetensors") or target.is_dir():
            raise ValueError(
                "the path must be that of a .gguf or .safetensors file, such as x/model.safetensors"
            )
        template = _template(like, container)
        if container == "gguf":
            _gguf_file.write(target, _checked(tensors), template)
        else:
            _safetensors_model.write(target, _checked(tensors), tensors, template)
