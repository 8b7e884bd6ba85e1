"""Arrays as pickles hold them: plain bytes, each value in its own number of bits."""

import math
from typing import Any

import numpy as np

from clgemm.quant._arguments import Array

# The dtype's name, the shape, the bits of a value, and a stream of them in C order, lowest bit first.
PackedArray = tuple[str, tuple[int, ...], int, bytes]
# Values at a time. Any multiple of 8 fills whole bytes.
_PIECE = 1 << 20


def packed_bytes(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def pack(array: Array, bits: int | None = None) -> PackedArray:
    """Keep the lowest `bits` of each value, by default all."""
    size = array.dtype.itemsize
    words = array.ravel().view(f"u{size}").astype(f"<u{size}", copy=False)
    if bits is None or bits == 8 * size:
        return array.dtype.name, array.shape, 8 * size, words.tobytes()
    pieces = []
    for start in range(0, words.size, _PIECE):
        digits = np.unpackbits(words[start : start + _PIECE].view(np.uint8), bitorder="little")
        pieces.append(np.packbits(digits.reshape(-1, 8 * size)[:, :bits], bitorder="little").tobytes())
    return array.dtype.name, array.shape, bits, b"".join(pieces)


def unpack(packed: PackedArray) -> Array:
    name, shape, bits, data = packed
    dtype: np.dtype[Any] = np.dtype(name)
    count, size = math.prod(shape), dtype.itemsize
    if len(data) != packed_bytes(count, bits):
        raise ValueError(f"this pickle is damaged: {len(data)} bytes hold {count} values of {bits} bits")
    if bits == 8 * size:
        return np.frombuffer(data, f"<u{size}").astype(f"u{size}").view(dtype).reshape(shape)
    stream, words = np.frombuffer(data, np.uint8), np.empty(count, f"u{size}")
    for start in range(0, count, _PIECE):
        piece = words[start : start + _PIECE]
        digits = np.zeros((piece.size, 8 * size), np.uint8)
        kept = np.unpackbits(stream[start * bits // 8 :], count=piece.size * bits, bitorder="little")
        digits[:, :bits] = kept.reshape(-1, bits)
        if dtype.kind == "i":
            digits[:, bits:] = digits[:, bits - 1 : bits]
        piece[:] = np.packbits(digits, bitorder="little").view(f"<u{size}")
    return words.view(dtype).reshape(shape)
