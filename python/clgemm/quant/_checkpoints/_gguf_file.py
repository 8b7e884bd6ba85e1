"""GGUF files, whole or split, through the gguf package."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from clgemm._staging import replace_files
from clgemm.quant._arguments import Array
from clgemm.quant._checkpoints import _gguf_blocks
from clgemm.quant._checkpoints._bits import as_array
from clgemm.quant._checkpoints._contents import Contents, Entry, Tensor
from clgemm.quant._checkpoints._errors import about, cut_short
from clgemm.quant._checkpoints._packages import package

_PLAIN_TYPES = {
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
}
# llama.cpp names some kinds of model otherwise than their commonest tensors.
_FILE_TYPES = {"Q4_K": "Q4_K_S", "Q5_K": "Q5_K_S", "MXFP4": "MXFP4_MOE"}
SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf", re.DOTALL)
# ggml's own limits.
_MOST_DIMENSIONS, _LONGEST_NAME = 4, 63


def _tensor(data: Array, type_name: str, shape: tuple[int, ...]) -> Tensor:
    if type_name in _PLAIN_TYPES:
        return as_array(data, _PLAIN_TYPES[type_name], shape)
    if type_name in _gguf_blocks.TYPES:
        return _gguf_blocks.decode(data, type_name, shape)
    supported = ", ".join([*_gguf_blocks.TYPES, *_PLAIN_TYPES])
    raise ValueError(f"its type is {type_name}, but only these are supported: {supported}")


def _type_and_size(type_id: int, shape: tuple[int, ...]) -> tuple[str, int]:
    """A type that is newer than the package has no name, and counts as empty."""
    gguf = package("gguf")
    if type_id not in gguf.GGML_QUANT_SIZES:
        return f"number {type_id}", 0
    name = gguf.GGMLQuantizationType(type_id).name
    block, block_bytes = gguf.GGML_QUANT_SIZES[type_id]
    if math.prod(shape[-1:]) % block:
        raise ValueError(f"its shape is {shape}, but the rows of {name} are multiples of {block}")
    return name, math.prod(shape) // block * block_bytes


def _read_file(path: Path) -> tuple[dict[str, Entry], dict[str, Any]]:
    """Return a file's tensors, and its metadata as the package's fields."""
    package("gguf")
    from clgemm.quant._checkpoints._gguf_header import read_header

    entries = {}
    with about(path):
        data, fields, tensors = read_header(path)
        previous, previous_end = "", 0
        for name, type_id, shape, start in sorted(
            tensors, key=lambda tensor: (tensor.start, 0 not in tensor.shape)
        ):
            with about(f"tensor {name!r}"):
                type_name, size = _type_and_size(type_id, shape)
                if name in entries:
                    raise ValueError("it is there twice")
                if start < previous_end:
                    raise ValueError(f"it overlaps tensor {previous!r}")
            previous, previous_end = name, start + size
            if previous_end > data.size:
                raise cut_short(name, previous_end, data.size)
            read = functools.partial(_tensor, data[start:previous_end], type_name, shape)
            entries[name] = Entry(path, read, type_name)
    return entries, fields


def _count(fields: dict[str, Any], key: str, default: int) -> int:
    value = fields[key].parts[-1] if key in fields else np.array([default])
    if value.size != 1 or value.dtype.kind not in "iu":
        raise ValueError(f"its {key} is not a number")
    return int(value[0])


def read(path: Path) -> Contents:
    """Any one file of a split model stands for them all."""
    entries, fields = _read_file(path)
    with about(path):
        count = _count(fields, "split.count", 1)
        if count <= 1:
            return Contents(path, "gguf", entries, fields)
        total = _count(fields, "split.tensors.count", -1)
        match = SPLIT_NAME.fullmatch(path.name)
        if not match or int(match[2]) != count:
            raise ValueError(
                f"it is one of {count} files, which must be named like x-00001-of-{count:05}.gguf"
            )
    whole: dict[str, Entry] = {}
    metadata: dict[str, Any] = {}
    for number in range(1, count + 1):
        shard = path.with_name(f"{match[1]}-{number:05}-of-{count:05}.gguf")
        if not shard.is_file():
            raise ValueError(f"{path}: it is one of {count} files, of which {shard.name} is missing")
        own_entries, own_fields = (entries, fields) if shard == path else _read_file(shard)
        if repeated := whole.keys() & own_entries.keys():
            raise ValueError(f"{shard}: tensor {min(repeated)!r} is also in {whole[min(repeated)].file.name}")
        whole |= own_entries
        metadata = metadata or own_fields
    if total not in (-1, len(whole)):
        raise ValueError(f"{path}: its {count} files should hold {total} tensors, but hold {len(whole)}")
    return Contents(path, "gguf", whole, metadata)


def _encoded(name: str, tensor: Tensor) -> tuple[str, Array]:
    if len(name.encode()) > _LONGEST_NAME:
        raise ValueError(
            f"GGUF's names have at most {_LONGEST_NAME} bytes; rename it, or save as .safetensors"
        )
    if len(tensor.shape) > _MOST_DIMENSIONS:
        raise ValueError(
            f"it has shape {tensor.shape}, but GGUF has at most {_MOST_DIMENSIONS} dimensions; reshape it"
        )
    if not isinstance(tensor, np.ndarray):
        return _gguf_blocks.encode(tensor)
    for type_name, dtype in _PLAIN_TYPES.items():
        if tensor.dtype.newbyteorder("=") == dtype:
            return type_name, np.require(tensor, dtype, "C")
    raise ValueError(
        f"GGUF has no type for {tensor.dtype}; convert it with astype(), or save as .safetensors"
    )


def _copy_metadata(fields: Mapping[str, Any], writer: Any) -> None:
    kinds = package("gguf").GGUFValueType
    # The writer starts with an architecture, and prints a warning when a key is set again.
    writer.kv_data[0].clear()
    for key, field in fields.items():
        if key.startswith(("GGUF.", "split.")):
            continue
        # Text is copied as bytes, since not every vocabulary is valid UTF-8.
        parts = [field.parts[index] for index in field.data]
        is_text = field.types[-1] == kinds.STRING
        values = (
            [part.tobytes() for part in parts] if is_text else [x for part in parts for x in part.tolist()]
        )
        if key == "general.alignment":
            writer.add_custom_alignment(values[0])
        elif field.types[0] != kinds.ARRAY:
            writer.add_key_value(key, values[0], field.types[0])
        elif values:  # The package cannot write an empty array.
            writer.add_key_value(key, values, kinds.ARRAY, field.types[-1])


def _describe_types(writer: Any, sizes: Counter[str], like: Contents | None) -> None:
    """Label the model by the type that holds most of its values, unless it has the types of `like`."""
    gguf = package("gguf")
    if not like or sizes.keys() != {entry.gguf_type for entry in like.entries.values()}:
        labels = {label.name.partition("_")[2]: label for label in gguf.LlamaFileType}
        commonest = max(sizes, key=sizes.__getitem__, default="F32")
        writer.kv_data[0].pop("general.file_type", None)
        if (label := labels.get(_FILE_TYPES.get(commonest, commonest))) is not None:
            writer.add_file_type(label)
    if sizes.keys() & _gguf_blocks.TYPES.keys() and "general.quantization_version" not in writer.kv_data[0]:
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def write(path: Path, tensors: Iterable[tuple[str, Tensor]], like: Contents | None) -> None:
    gguf = package("gguf")
    writer = gguf.GGUFWriter(None, "unknown")
    if like:
        _copy_metadata(like.metadata, writer)
    sizes: Counter[str] = Counter()
    for name, tensor in tensors:
        with about(f"tensor {name!r}"):
            type_name, data = _encoded(name, tensor)
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[type_name])
        sizes[type_name] += math.prod(tensor.shape)
    _describe_types(writer, sizes, like)

    def write_draft(draft: Path) -> None:
        try:
            writer.write_header_to_file(draft)
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
        finally:
            writer.close()

    replace_files(path.parent, {path.name: write_draft})
