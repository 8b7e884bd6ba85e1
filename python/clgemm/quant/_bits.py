"""Bytes as numbers. Codes of 1 to 16 bits form a stream along the last axis, lowest bits first."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from clgemm import _core
from clgemm.quant._arguments import Array


def as_array(data: Array, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """Return a view of the bytes, or a copy where they are not aligned."""
    array = data.view(dtype).reshape(shape)
    return array if array.flags.aligned else array.copy()


def _padded(rows: Array, length: int) -> Array:
    """Return row-major rows of `length`, cut or filled with zeros."""
    if length <= rows.shape[-1]:
        return np.ascontiguousarray(rows[..., :length])
    longer = np.zeros((*rows.shape[:-1], length), rows.dtype)
    longer[..., : rows.shape[-1]] = rows
    return longer


def _filling_bytes(count: int, bits: int) -> int:
    """Return the fewest codes, from `count` on, that end with a byte."""
    return count + -count % (8 // math.gcd(bits, 8))


def word_count(codes: int, bits: int) -> int:
    return -(-codes * bits // 32)


def unpack(packed: Array, bits: int, count: int, dtype: DTypeLike = np.uint8) -> Array:
    """Return the first `count` codes of each row as a new array. `packed` has any little-endian dtype."""
    codes = np.empty((*packed.shape[:-1], _filling_bytes(count, bits)), dtype)
    stream = _padded(np.ascontiguousarray(packed).view(np.uint8), codes.shape[-1] * bits // 8)
    return _padded(_core.copy_codes(codes, bits, stream, False), count)


def pack(codes: Array, bits: int, dtype: type[np.integer] = np.uint8) -> Array:
    """Pack the lowest `bits` of integers into words of `dtype`, padding each row with zeros."""
    size = np.dtype(dtype).itemsize
    whole = _padded(codes, _filling_bytes(codes.shape[-1], bits))
    stream = np.empty((*whole.shape[:-1], whole.shape[-1] * bits // 8), np.uint8)
    words = -(-codes.shape[-1] * bits // (8 * size))
    return _padded(_core.copy_codes(whole, bits, stream, True), words * size).view(dtype)


def signed(codes: Array, bits: int) -> Array:
    """Turn codes that carry an offset of half their range into int8, in place."""
    codes -= 1 << (bits - 1)
    return codes.view(np.int8)
