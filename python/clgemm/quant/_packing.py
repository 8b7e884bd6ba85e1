"""Arrays as pickles hold them: plain bytes, each value in its own number of bits."""

import math
from typing import Any

import numpy as np

from clgemm.quant import _bits
from clgemm.quant._arguments import Array

# The dtype's name, the shape, the bits of a value, and a stream of them in C order, lowest bit first.
PackedArray = tuple[str, tuple[int, ...], int, bytes]


def pack(array: Array, bits: int | None = None) -> PackedArray:
    """Keep the lowest `bits` of each value, by default all."""
    size = array.dtype.itemsize
    words, bits = array.ravel().view(f"u{size}"), bits or 8 * size
    stream = words.astype(f"<u{size}", copy=False) if bits == 8 * size else _bits.pack(words, bits)
    return array.dtype.name, array.shape, bits, stream.tobytes()


def unpack(packed: PackedArray) -> Array:
    name, shape, bits, data = packed
    dtype: np.dtype[Any] = np.dtype(name)
    count, size = math.prod(shape), dtype.itemsize
    if len(data) != -(-count * bits // 8):
        raise ValueError(f"this pickle is damaged: {len(data)} bytes hold {count} values of {bits} bits")
    if bits == 8 * size:
        words = np.frombuffer(data, f"<u{size}").astype(f"u{size}")
    else:
        words = _bits.unpack(
            np.frombuffer(data, np.uint8), bits, count, dtype if dtype.kind == "i" else f"u{size}"
        )
    return words.view(dtype).reshape(shape)
