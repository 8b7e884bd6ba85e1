"""bitsandbytes' NF4."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._bits import unpack
from clgemm.quant._checkpoints._errors import about
from clgemm.quant._checkpoints._parts import FLOATS, Parts, Weight, stems
from clgemm.quant._checkpoints._rows import grouped
from clgemm.quant._checkpoints._safetensors_file import Stored
from clgemm.quant._checkpoints._settings import Settings, json_object, whole_number
from clgemm.quant._quantized import QuantizedArray

_NF4_STATE, _FP4_STATE = ".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4"
_SUFFIXES = ("", ".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map", _NF4_STATE, _FP4_STATE)
_STATE_KEYS = {
    "quant_type",
    "blocksize",
    "dtype",
    "shape",
    "nested_blocksize",
    "nested_dtype",
    "nested_offset",
}
_LARGEST_STATE = 1 << 16


def find(tensors: Mapping[str, Stored]) -> Iterator[Weight]:
    for name in stems(tensors, _NF4_STATE, _FP4_STATE, ".quant_map"):
        yield Weight(name, name, _SUFFIXES, _read)


def _absmax(parts: Parts, state: Settings, blocks: int) -> Array:
    if "nested_blocksize" not in state and ".nested_absmax" not in parts:
        return parts.get(".absmax", FLOATS, (blocks,))
    size = whole_number(state.get("nested_blocksize"), "nested_blocksize")
    offset = state.get("nested_offset")
    if not isinstance(offset, int | float) or not abs(offset) <= float(np.finfo(np.float32).max):
        raise ValueError(f"its nested_offset is {offset!r:.80}, but must be a finite number")
    codes = parts.get(".absmax", ["U8"], (blocks,))
    table = parts.get(".nested_quant_map", ["F32"], (256,))
    scales = parts.get(".nested_absmax", ["F32"], (-(-blocks // size),))
    absmax: Array = table[codes] * scales[np.arange(blocks) // size] + np.float32(offset)
    return absmax


def _read(parts: Parts, settings: Settings) -> QuantizedArray:
    if _FP4_STATE in parts:
        raise ValueError("its type is bitsandbytes' FP4, but only NF4 is supported")
    text = parts.get(_NF4_STATE, ["U8"], (None,))[:_LARGEST_STATE].tobytes()
    with about("its quant_state"):
        state = json_object(text)
        if unknown := state.keys() - _STATE_KEYS:
            raise ValueError(f"the setting {min(unknown):.80} is not supported")
        shape = state.get("shape")
        if not isinstance(shape, list) or not shape:
            raise ValueError(f"shape is {shape!r:.80}, but must be a list of lengths")
        shape = [whole_number(length, "shape") for length in shape]
        size = whole_number(state.get("blocksize"), "blocksize")
    count = math.prod(shape)
    # For sharded training, the same bytes are stored under a float type.
    packed = parts.get("", ["U8", *FLOATS]).reshape(-1).view(np.uint8)
    if packed.size != (count + 1) // 2:
        raise ValueError(f"it has {packed.size} bytes, but its quant_state gives the shape {tuple(shape)}")
    codebook = parts.get(".quant_map", FLOATS, (16,))
    absmax = _absmax(parts, state, -(-count // size))
    # Blocks run on from one row into the next. Their pieces of this length never do.
    piece = math.gcd(size, shape[-1])
    scale = absmax if piece == size else absmax[np.arange(0, count, piece) // size]
    values = unpack(packed >> 4 | packed << 4, 4, count).reshape(shape)
    return grouped(values, scale.reshape(*shape[:-1], -1), piece, codebook=codebook, format="nf4")
