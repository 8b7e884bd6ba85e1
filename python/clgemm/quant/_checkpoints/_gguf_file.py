"""Reading GGUF files, whole or split, through the gguf package."""

import functools
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from clgemm.quant._arguments import Array, read_only
from clgemm.quant._bits import as_array
from clgemm.quant._checkpoints import _gguf_blocks
from clgemm.quant._checkpoints._contents import Contents, Entry, Tensor
from clgemm.quant._checkpoints._errors import about, cut_short
from clgemm.quant._checkpoints._gguf_layouts import LAYOUTS
from clgemm.quant._checkpoints._known_settings import require_none_in_header
from clgemm.quant._checkpoints._packages import package

PLAIN_TYPES = {
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
}
SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf", re.DOTALL)
_OF_A_BLOCK = re.compile(r"(blk\.\d+\.\w+)\.(\w+)")
_HARMLESS_SIBLINGS = {"weight", "bias", "input_scale"}


class Stored(NamedTuple):
    """A tensor's bytes."""

    data: Array
    type_name: str
    shape: tuple[int, ...]

    def read(self) -> Tensor:
        if self.type_name in PLAIN_TYPES:
            return as_array(self.data, PLAIN_TYPES[self.type_name], self.shape)
        if self.type_name in LAYOUTS:
            return _gguf_blocks.decode(*self)
        return read_only(_gguf_blocks.dequantize(*self))

    def first_rows(self, most: int) -> Array:
        """Decode them alone, to float32."""
        rows = self.data.reshape(math.prod(self.shape[:-1]), -1)[:most]
        tensor = Stored(rows.reshape(-1), self.type_name, (len(rows), self.shape[-1])).read()
        return (
            tensor.astype(np.float32) if isinstance(tensor, np.ndarray) else np.asarray(tensor.dequantize())
        )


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
            stored = Stored(data[start:previous_end], type_name, shape)
            entries[name] = Entry(path, stored.read, gguf=stored)
    return entries, fields


def number(fields: dict[str, Any], key: str, default: int) -> int:
    value = fields[key].parts[-1] if key in fields else np.array([default])
    if value.size != 1 or value.dtype.kind not in "iu":
        raise ValueError(f"its {key} is not a number")
    return int(value[0])


def _refuse(reason: str) -> Tensor:
    raise ValueError(reason)


def _objections(entries: dict[str, Entry], fields: dict[str, Any]) -> dict[str, str]:
    """Return why tensors may stand for other numbers than their types say."""
    stored = {name: entry.gguf for name, entry in entries.items() if entry.gguf}
    try:
        require_none_in_header(fields, "gguf")
    except ValueError as error:
        return {name: str(error) for name in stored if len(stored[name].shape) > 1}
    found = {}
    if (version := number(fields, "general.quantization_version", 2)) != 2:
        reason = f"its general.quantization_version is {version}, but only 2 is supported"
        found = {name: reason for name in stored if stored[name].type_name not in PLAIN_TYPES}
    architecture = fields.get("general.architecture")
    kind = architecture.parts[-1].tobytes() if architecture else b"unknown"
    # Gemma 4 has scales as parameters in their own right. Elsewhere one is a factor of the weight.
    harmless = _HARMLESS_SIBLINGS | ({"scale"} if kind.startswith(b"gemma4") else set())
    for match in map(_OF_A_BLOCK.fullmatch, stored if kind != b"unknown" else ()):
        if match and match[2] not in harmless and (weight := f"{match[1]}.weight") in stored:
            found[weight] = f"beside it is {match[0]!r}, which is not supported and may change its values"
    return found


def _contents(path: Path, entries: dict[str, Entry], fields: dict[str, Any]) -> Contents:
    with about(path):
        for name, reason in _objections(entries, fields).items():
            entries[name] = entries[name]._replace(read=functools.partial(_refuse, reason))
    return Contents(path, "gguf", entries, fields)


def read(path: Path) -> Contents:
    """Any one file of a split model stands for them all."""
    entries, fields = _read_file(path)
    with about(path):
        count = number(fields, "split.count", 1)
    if count <= 1:
        return _contents(path, entries, fields)
    with about(path):
        total = number(fields, "split.tensors.count", -1)
        match = SPLIT_NAME.fullmatch(path.name)
        if not match or int(match[2]) != count:
            raise ValueError(
                f"it is one of {count} files, which must be named like x-00001-of-{count:05}.gguf"
            )
    whole: dict[str, Entry] = {}
    metadata: dict[str, Any] = {}
    for part in range(1, count + 1):
        shard = path.with_name(f"{match[1]}-{part:05}-of-{count:05}.gguf")
        if not shard.is_file():
            raise ValueError(f"{path}: it is one of {count} files, of which {shard.name} is missing")
        own_entries, own_fields = (entries, fields) if shard == path else _read_file(shard)
        if repeated := whole.keys() & own_entries.keys():
            raise ValueError(f"{shard}: tensor {min(repeated)!r} is also in {whole[min(repeated)].file.name}")
        whole |= own_entries
        metadata = metadata or own_fields
    if total not in (-1, len(whole)):
        raise ValueError(f"{path}: its {count} files should hold {total} tensors, but hold {len(whole)}")
    return _contents(path, whole, metadata)
