"""The tensors that .safetensors files hold, as arrays that are mapped from them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import ml_dtypes
import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._bits import as_array
from clgemm.quant._checkpoints._errors import about, cut_short
from clgemm.quant._checkpoints._packages import package
from clgemm.quant._checkpoints._settings import read_json, section

MODEL_FILE = "model.safetensors"
INDEX_FILES = "*.safetensors.index.json"
# The key of a header's own copy of the settings. With it a file stays whole, whatever happens beside it.
OWN_SETTINGS = "clgemm.quantization_config"
DTYPES = {
    "BOOL": np.dtype(bool),
    "C64": np.dtype(np.complex64),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Stored:
    """One tensor of a file. `dtype` is safetensors' name for it."""

    file: Path
    dtype: str
    shape: tuple[int, ...]
    data: Array

    def array(self) -> Array:
        if self.dtype not in DTYPES:
            raise ValueError(f"its type is {self.dtype}, which is not supported")
        return as_array(self.data, DTYPES[self.dtype], self.shape)


def _bits_per_element(dtype: str) -> int:
    width = re.search(r"\d+", dtype)
    return int(width[0]) if width else 8


def _require_whole_tensors(path: Path) -> None:
    """safetensors does not say which tensor a cut falls in. gguf's reader of its headers does."""
    size = path.stat().st_size
    tensors = package("gguf.utility").SafetensorsLocal(path).tensors
    ends = [(tensor.data_range.offset + tensor.data_range.size, name) for name, tensor in tensors.items()]
    if beyond := [(end, name) for end, name in ends if end > size]:
        end, name = min(beyond)
        raise cut_short(name, end, size)


def read_file(path: Path) -> tuple[dict[str, Stored], dict[str, str]]:
    """Return a file's tensors, and the metadata in its header."""
    safetensors = package("safetensors")
    with about(path):
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                slices = {name: file.get_slice(name) for name in file.offset_keys()}
                kinds = {name: (part.get_dtype(), tuple(part.get_shape())) for name, part in slices.items()}
        except safetensors.SafetensorError as error:
            if "not fully covered" in str(error):
                _require_whole_tensors(path)
            raise ValueError(f"it is damaged, or is not a safetensors file ({error})") from None
    # The package gives NumPy no FP8, and no offsets. But it has checked that the tensors follow one another
    # without gaps, up to the end of the file.
    sizes = [math.prod(shape) * _bits_per_element(dtype) // 8 for dtype, shape in kinds.values()]
    data = np.asarray(np.memmap(path, mode="r"))
    start = data.size - sum(sizes)
    tensors = {}
    for (name, (dtype, shape)), size in zip(kinds.items(), sizes, strict=True):
        tensors[name] = Stored(path, dtype, shape, data[start : start + size])
        start += size
    return tensors, metadata


def shard_names(index: Path) -> dict[str, str]:
    """Return the file that an index gives for each tensor."""
    document = read_json(index)
    with about(index):
        shards = section(document, "weight_map")
        if not shards:
            raise ValueError("it has no weight_map")
        for name, shard in shards.items():
            # Windows' rules know both kinds of separator, and drives.
            if (
                not isinstance(shard, str)
                or PureWindowsPath(shard).anchor
                or ".." in PureWindowsPath(shard).parts
            ):
                raise ValueError(f"tensor {name!r} is in {shard!r:.200}, which is not a file of this folder")
    return shards


def read_shards(index: Path) -> tuple[dict[str, Stored], dict[str, str]]:
    """Return the tensors of all the files that an index names, and their metadata."""
    shards = shard_names(index)
    tensors: dict[str, Stored] = {}
    metadata: dict[str, str] = {}
    for shard, example in {shard: name for name, shard in shards.items()}.items():
        path = index.parent / shard
        if not path.is_file():
            raise ValueError(f"{index}: tensor {example!r} is in {shard}, which is missing")
        held, own_metadata = read_file(path)
        metadata |= own_metadata
        for name, tensor in held.items():
            if name not in shards and name in tensors:
                raise ValueError(f"{path}: tensor {name!r} is also in {tensors[name].file.name}")
            if shards.get(name, shard) == shard:
                tensors[name] = tensor
    for name, shard in shards.items():
        if name not in tensors:
            raise ValueError(
                f"{index.parent / shard}: it lacks tensor {name!r}, which {index.name} puts there"
            )
    return tensors, metadata


def storable(array: Array) -> Array:
    """Return an array as the package needs it: it writes the bytes as they lie, whatever the strides."""
    if array.dtype.newbyteorder("=") not in DTYPES.values():
        raise ValueError(f"safetensors has no type for {array.dtype}; convert it with astype()")
    return np.require(array, array.dtype.newbyteorder("="), "C")


def write_file(path: Path, arrays: Mapping[str, Array], metadata: dict[str, str]) -> None:
    try:
        package("safetensors.numpy").save_file(arrays, path, metadata)
    except package("safetensors").SafetensorError as error:
        raise OSError(f"save: {path.name} could not be written: {error}") from None
