"""The bytes of GGUF's quantized types."""

import math

import ml_dtypes
import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._checkpoints._bits import pack, signed
from clgemm.quant._checkpoints._rows import Rows, grouped, rows_of
from clgemm.quant._checkpoints._super_scales import factored
from clgemm.quant._params import QParams, holds_exactly
from clgemm.quant._quantized import QuantizedArray

_D, _M = ("d", "f2"), ("m", "f2")
# The fields of each type's blocks.
TYPES = {
    "Q8_0": np.dtype([_D, ("qs", "i1", 32)]),
    "Q4_0": np.dtype([_D, ("qs", "u1", 16)]),
    "Q4_1": np.dtype([_D, _M, ("qs", "u1", 16)]),
    "Q5_0": np.dtype([_D, ("qh", "u1", 4), ("qs", "u1", 16)]),
    "IQ4_NL": np.dtype([_D, ("qs", "u1", 16)]),
    "MXFP4": np.dtype([("e", "u1"), ("qs", "u1", 16)]),
    "Q4_K": np.dtype([_D, _M, ("scales", "u1", 12), ("qs", "u1", 128)]),
    "Q5_K": np.dtype([_D, _M, ("scales", "u1", 12), ("qh", "u1", 32), ("qs", "u1", 128)]),
    "Q6_K": np.dtype([("qs", "u1", 128), ("qh", "u1", 64), ("scales", "i1", 16), _D]),
}
_BITS = {name: 4 if name in ("IQ4_NL", "MXFP4") else int(name[1]) for name in TYPES}
# The bytes in a run of low nibbles, which the same bytes' high nibbles follow.
_NIBBLE_RUN = {name: {"Q4_K": 32, "Q5_K": 32, "Q6_K": 64}.get(name, 16) for name in TYPES}
# The same for the bits above the nibble. Q5_0's are in plain order.
_HIGH_RUN = {"Q5_0": 1, "Q5_K": 32, "Q6_K": 32}
_SIGNED = ("Q4_0", "Q5_0", "Q6_K")
_NAMED_FORMATS = ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "MXFP4")
_IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32)
_MINUS_ZERO = 8


def _group_size(name: str) -> int:
    return 16 if name == "Q6_K" else 32


def _planes(field: Array, bits: int, run: int) -> Array:
    """Unpack (blocks, bytes), where each `run` bytes give their lowest `bits`, then their next, and so on."""
    runs = field.reshape(len(field), field.shape[1] // run, 1, run)
    codes = runs >> np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    codes &= (1 << bits) - 1
    return codes.reshape(len(field), field.shape[1] * 8 // bits)


def _from_planes(codes: Array, bits: int, run: int) -> Array:
    by_byte = codes.reshape(len(codes), -1, 8 // bits, run).swapaxes(2, 3)
    return pack(by_byte, bits).reshape(len(codes), -1)


def _six_bit_fields(packed: Array) -> tuple[Array, Array]:
    """Return the eight scales and the eight minima of each block of Q4_K or Q5_K."""
    scales, minima, rest = packed[:, :4], packed[:, 4:8], packed[:, 8:]
    return (
        np.hstack([scales & 63, rest & 15 | scales >> 6 << 4]),
        np.hstack([minima & 63, rest >> 4 | minima >> 6 << 4]),
    )


def _from_six_bit_fields(scales: Array, minima: Array) -> Array:
    heads = [field[:, :4] | field[:, 4:] >> 4 << 6 for field in (scales, minima)]
    return np.hstack([*heads, scales[:, 4:] & 15 | (minima[:, 4:] & 15) << 4])


def _values(blocks: Array, name: str) -> Array:
    if name == "Q8_0":
        return np.array(blocks["qs"])
    codes = _planes(blocks["qs"], 4, _NIBBLE_RUN[name])
    if name in _HIGH_RUN:
        high = _planes(blocks["qh"], _BITS[name] - 4, _HIGH_RUN[name])
        high <<= 4
        codes |= high
    if name == "MXFP4":
        # GGUF has no negative zero.
        codes *= codes != _MINUS_ZERO
        codes = codes.view(ml_dtypes.float4_e2m1fn)
    return signed(codes, _BITS[name]) if name in _SIGNED else codes


def _scales_and_offsets(blocks: Array, name: str) -> tuple[Array, Array | None]:
    if name == "MXFP4":
        return blocks["e"].view(ml_dtypes.float8_e8m0fnu), None
    if not name.endswith("_K"):
        return blocks["d"], blocks["m"] if name == "Q4_1" else None
    d = blocks["d"].astype(np.float32)[:, None]
    if name == "Q6_K":
        return d * blocks["scales"], None
    scales, minima = _six_bit_fields(blocks["scales"])
    return d * scales, -blocks["m"].astype(np.float32)[:, None] * minima


def decode(data: Array, name: str, shape: tuple[int, ...]) -> QuantizedArray:
    blocks, size = data.view(TYPES[name]), _group_size(name)
    grid = *shape[:-1], shape[-1] // size
    scale, offset = _scales_and_offsets(blocks, name)
    return grouped(
        _values(blocks, name).reshape(shape),
        scale.reshape(grid),
        size,
        offset=None if offset is None else offset.reshape(grid),
        bits=_BITS[name],
        codebook=_IQ4_LEVELS if name == "IQ4_NL" else None,
        format=name.lower() if name in _NAMED_FORMATS else None,
    )


def _candidates(params: QParams, rows: Rows) -> list[str]:
    """Return the types whose values stand for the same levels."""
    if params.codebook is not None:
        return ["IQ4_NL"] if rows.offset is None and np.array_equal(params.codebook, _IQ4_LEVELS) else []
    if params.dtype.kind not in "iu":
        return ["MXFP4"] if rows.offset is None and params.dtype == ml_dtypes.float4_e2m1fn else []
    lowest = -(1 << params.bits - 1) if params.dtype.kind == "i" else 0
    if rows.offset is None and (rows.zero_point == lowest + (1 << params.bits - 1)).all():
        return {4: ["Q4_0"], 5: ["Q5_0"], 6: ["Q6_K"], 8: ["Q8_0"]}.get(params.bits, [])
    if (rows.zero_point == lowest).all():
        return {4: ["Q4_1", "Q4_K"], 5: ["Q5_K"]}.get(params.bits, [])
    return []


def _scale_fields(rows: Rows, name: str) -> dict[str, Array] | None:
    """Return None unless the type holds the scales and offsets exactly."""
    scale = rows.scale.reshape(-1)
    offset = np.zeros_like(scale) if rows.offset is None else rows.offset.reshape(-1)
    if name == "MXFP4":
        e8m0 = ml_dtypes.float8_e8m0fnu
        return {"e": scale.astype(e8m0).view(np.uint8)} if holds_exactly(e8m0, scale) else None
    if not name.endswith("_K"):
        fields = {"d": scale, "m": offset} if name == "Q4_1" else {"d": scale}
        return fields if all(holds_exactly(np.float16, field) for field in fields.values()) else None
    if name == "Q6_K":
        both = factored(scale.reshape(-1, 16), -128, 127)
        return both and {"d": both[0], "scales": both[1]}
    scales, minima = factored(scale.reshape(-1, 8), 0, 63), factored(-offset.reshape(-1, 8), 0, 63)
    if scales is None or minima is None:
        return None
    return {"d": scales[0], "m": minima[0], "scales": _from_six_bit_fields(scales[1], minima[1])}


def _value_fields(rows: Rows, name: str, count: int) -> dict[str, Array]:
    codes = rows.values.reshape(count, -1)
    if codes.dtype.kind in "iu":
        half = 1 << _BITS[name] - 1
        codes = codes.astype(np.uint8) + np.uint8(half * (codes.dtype.kind == "i"))
    codes = codes.view(np.uint8)
    if name == "Q8_0":
        return {"qs": signed(codes, 8)}
    fields = {"qs": _from_planes(codes & 15, 4, _NIBBLE_RUN[name])}
    if name in _HIGH_RUN:
        fields["qh"] = _from_planes(codes >> 4, _BITS[name] - 4, _HIGH_RUN[name])
    return fields


def encode(q: QuantizedArray) -> tuple[str, Array]:
    """Return the type that holds `q` exactly, and the bytes of each row."""
    rows, length = rows_of(q), q.shape[-1]
    reason = "" if q._input_order is None else " with its inputs in another order"
    for name in [] if reason else _candidates(q.params, rows):
        size, block_size = _group_size(name), 256 if name.endswith("_K") else 32
        if length % block_size or rows.block % size:
            reason = (
                reason or f" in rows of {length}: {name} needs multiples of {block_size}, in blocks of {size}"
            )
        elif (scales := _scale_fields(rows.regrouped(size), name)) is None:
            reason = reason or f" with these scales, which {name} would round"
        else:
            blocks = np.empty(math.prod(q.shape) // block_size, TYPES[name])
            for field, content in (scales | _value_fields(rows, name, len(blocks))).items():
                blocks[field] = content
            return name, blocks.view(np.uint8).reshape(*q.shape[:-1], -1)
    raise ValueError(
        f"GGUF has no type for {q.params._scheme()}{reason}; quantize it with "
        'format="q8_0", "q5_0", "q4_0", "q4_1" or "mxfp4", keep it in float, or try .safetensors'
    )
