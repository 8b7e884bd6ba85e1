"""Saving tensors as a checkpoint."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from clgemm._foreign import adopt
from clgemm._staging import replace_files
from clgemm.quant._checkpoints import _gguf_writer, _safetensors_writer
from clgemm.quant._checkpoints._contents import Contents, Tensor
from clgemm.quant._checkpoints._errors import about
from clgemm.quant._checkpoints._experts import unstacked
from clgemm.quant._checkpoints._load import Checkpoint, as_path, open_contents
from clgemm.quant._quantized import QuantizedArray


def _digest(tensor: Tensor) -> tuple[Any, ...]:
    """Return what must come back from the file. GGUF's MXFP4 has no -0."""
    if isinstance(tensor, QuantizedArray):
        array, kind = np.asarray(tensor._on_host().dequantize()) + np.float32(0), "quantized"
    else:
        array, kind = tensor, tensor.dtype.name
    data = np.require(array, array.dtype.newbyteorder("="), "C").reshape(-1).view(np.uint8)
    return kind, array.shape, zlib.crc32(data.data)


def _require_read_back(draft: Path, digests: Mapping[str, tuple[Any, ...]]) -> None:
    with about("what was written does not read back, so nothing was replaced"), np.errstate(all="ignore"):
        entries = open_contents(draft).entries
        for name in entries.keys() | digests.keys():
            with about(f"tensor {name!r}"):
                if name not in entries or _digest(entries[name].read()) != digests.get(name):
                    raise ValueError("it differs")


def _checked(tensors: Mapping[str, Any], digests: dict[str, tuple[Any, ...]]) -> Iterator[tuple[str, Tensor]]:
    """Yield and digest one tensor at a time, so that those of a Checkpoint are not all unpacked at once."""
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise TypeError(f"save: tensors has the name {name!r}, but names must be strings")
        if isinstance(tensor, np.ma.MaskedArray):
            raise TypeError(f"save: tensor {name!r} is a masked array, whose mask would be lost; fill it")
        with about(f"tensor {name!r}"):
            name.encode()
            checked = tensor if isinstance(tensor, QuantizedArray) else np.asarray(adopt(tensor, "it"))
        yield name, checked
        digests[name] = _digest(checked)


def template_of(like: Any, container: str) -> Contents | None:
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


def write(
    target: Path, tensors: Mapping[str, Any], template: Contents | None, activations: Mapping[str, Any]
) -> None:
    """`activations` has the quantize_x of some weights, for compressed-tensors."""
    digests: dict[str, tuple[Any, ...]] = {}
    checked = _checked(tensors, digests)
    if target.suffix.lower() == ".gguf":
        writers = _gguf_writer.writers(target, checked, template)
    else:
        writers = _safetensors_writer.writers(target, checked, tensors, template, activations)
    replace_files(target.parent, writers, lambda drafts: _require_read_back(drafts / target.name, digests))


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Any],
    *,
    like: str | os.PathLike[str] | Checkpoint | None = None,
) -> None:
    """Write QuantizedArrays and arrays to a .gguf file, or to a .safetensors file as compressed-tensors.

    Weights are (N, K), as load() gives them: save the .T of a (K, N) weight. Nothing is quantized again, and
    a scheme that the container cannot hold is a ValueError. `like` is a checkpoint whose metadata is copied:
    GGUF's keys, or config.json and the tokenizer's files. The file is read back before it replaces another,
    and a failed save leaves the old files as they were. Stacks are (E, N, K), and in a .safetensors file one
    named "experts.up.weight" becomes "experts.0.up.weight" and so on.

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
        template = template_of(like, container)
        if container == "safetensors":
            tensors = unstacked(tensors, template.entries if template else ())
        write(target, tensors, template, {})
