"""Writing GGUF files. The gguf package's writer drops empty arrays, and the error of a short write."""

import math
import struct
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from clgemm._staging import Writer
from clgemm.quant._arguments import Array
from clgemm.quant._checkpoints import _gguf_blocks
from clgemm.quant._checkpoints._contents import Contents, Tensor
from clgemm.quant._checkpoints._errors import about
from clgemm.quant._checkpoints._gguf_file import PLAIN_TYPES, SPLIT_NAME, Stored, number
from clgemm.quant._checkpoints._known_settings import require_none_in_header
from clgemm.quant._checkpoints._packages import package

# llama.cpp names some kinds of model otherwise than their commonest tensors.
_FILE_TYPES = {"Q3_K": "Q3_K_S", "Q4_K": "Q4_K_S", "Q5_K": "Q5_K_S", "MXFP4": "MXFP4_MOE"}
# ggml's own limits.
_MOST_DIMENSIONS, _LONGEST_NAME = 4, 63
# llama.cpp's converter reorders rows within an attention head, or among the first heads.
_ROWS_COMPARED, _ROWS_SOUGHT = 512, 32


def _encoded(name: str, tensor: Tensor) -> Stored:
    if len(name.encode()) > _LONGEST_NAME:
        raise ValueError(
            f"GGUF's names have at most {_LONGEST_NAME} bytes; rename it, or save as .safetensors"
        )
    if len(tensor.shape) > _MOST_DIMENSIONS:
        raise ValueError(
            f"it has shape {tensor.shape}, but GGUF has at most {_MOST_DIMENSIONS} dimensions; reshape it"
        )
    if not isinstance(tensor, np.ndarray):
        type_name, data = _gguf_blocks.encode(tensor)
        return Stored(data, type_name, tensor.shape)
    for type_name, dtype in PLAIN_TYPES.items():
        if tensor.dtype.newbyteorder("=") == dtype:
            return Stored(np.require(tensor, dtype, "C").reshape(-1).view(np.uint8), type_name, tensor.shape)
    raise ValueError(
        f"GGUF has no type for {tensor.dtype}; convert it with astype(), or save as .safetensors"
    )


def _has_moved_rows(new: Array, old: Array) -> bool:
    """Compare signs, which outlast rounding, fine-tuning, and the scales that AWQ folds in."""
    new, old = (np.sign(np.nan_to_num(x)) for x in (new, old))
    new, old = (x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1) for x in (new, old))
    rows = np.linspace(0, len(new) - 1, min(_ROWS_SOUGHT, len(new))).astype(np.intp)
    cosines = new[rows] @ old.T
    best, own = cosines.max(axis=1), cosines[np.arange(len(rows)), rows]
    beyond_chance = max(0.5, 5 / math.sqrt(new.shape[1]))
    return bool(((best > beyond_chance) & (own < best - 0.4)).mean() >= 0.25)


def _require_converted(new: Stored, old: Stored) -> None:
    """Refuse a tensor that is like's as it was before llama.cpp's converter changed it."""
    if new.shape != old.shape or len(new.shape) not in (1, 2) or 0 in new.shape:
        return
    try:
        x, y = new.first_rows(_ROWS_COMPARED), old.first_rows(_ROWS_COMPARED)
    except ValueError:
        # What like holds cannot be read, so it tells nothing.
        return
    with np.errstate(all="ignore"):
        if len(new.shape) == 2 and _has_moved_rows(x, y):
            change = "its rows in another order"
        elif np.ptp(x) > 0 and np.allclose(x + 1, y, 1e-2, 1e-3) and not np.allclose(x, y, 1e-2):
            change = "its values plus 1"
        elif np.ptp(x) > 0 and np.allclose(-np.exp(x), y, 1e-2, 0):
            change = "-exp() of its values"
        else:
            return
    raise ValueError(
        f"like holds {change}, as llama.cpp needs; quantize the tensors of load(like), not PyTorch's"
    )


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _metadata(tensors: Iterable[Stored], like: Contents | None) -> list[bytes]:
    """Label the model by the type that holds most of its values, unless it has the types of `like`."""
    gguf = package("gguf")
    kinds, key = gguf.GGUFValueType, "general.architecture"
    fields = {key: _string(key) + struct.pack("<I", kinds.STRING) + _string("unknown")}
    if like:
        fields = {
            key: b"".join(part.tobytes() for part in field.parts)
            for key, field in like.metadata.items()
            if not key.startswith(("GGUF.", "split."))
        }
    sizes: Counter[str] = Counter()
    for tensor in tensors:
        sizes[tensor.type_name] += math.prod(tensor.shape)
    numbers = {}
    if not like or sizes.keys() != {entry.gguf.type_name for entry in like.entries.values() if entry.gguf}:
        labels = {label.name.partition("_")[2]: label for label in gguf.LlamaFileType}
        commonest = max(sizes, key=sizes.__getitem__, default="F32")
        fields.pop("general.file_type", None)
        if (label := labels.get(_FILE_TYPES.get(commonest, commonest))) is not None:
            numbers["general.file_type"] = label
    if sizes.keys() - PLAIN_TYPES.keys():
        numbers["general.quantization_version"] = gguf.GGML_QUANT_VERSION
    fields |= {key: _string(key) + struct.pack("<II", kinds.UINT32, value) for key, value in numbers.items()}
    return list(fields.values())


def writers(path: Path, tensors: Iterable[tuple[str, Tensor]], like: Contents | None) -> dict[str, Writer]:
    gguf = package("gguf")
    if (split := SPLIT_NAME.fullmatch(path.name)) and int(split[2]) > 1 and path.exists():
        raise ValueError("it would spoil the model that this file is a part of; give it another name")
    with about("like"):
        require_none_in_header(like.metadata if like else (), "gguf")
    stored = {}
    for name, tensor in tensors:
        with about(f"tensor {name!r}"):
            stored[name] = _encoded(name, tensor)
            if like and name in like.entries and (old := like.entries[name].gguf):
                _require_converted(stored[name], old)
    alignment = number(like.metadata if like else {}, "general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
    fields, offset = _metadata(stored.values(), like), 0
    header = [struct.pack("<IIQQ", gguf.GGUF_MAGIC, gguf.GGUF_VERSION, len(stored), len(fields)), *fields]
    for name, (data, type_name, shape) in stored.items():
        kind = gguf.GGMLQuantizationType[type_name]
        header += [_string(name), struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, offset)]
        offset += data.size + -data.size % alignment

    def write(draft: Path) -> None:
        with draft.open("wb") as file:
            file.writelines(header)
            for tensor in stored.values():
                file.write(bytes(-file.tell() % alignment))
                file.write(tensor.data.data)
            file.write(bytes(-file.tell() % alignment))

    return {path.name: write}
