"""Bytes as numbers. Codes of 1 to 8 bits form a stream along the last axis, lowest bits first."""

import math
from typing import Any

import numpy as np

from clgemm.quant._arguments import Array


def as_array(data: Array, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """Return a view of the bytes, or a copy where they are not aligned."""
    array = data.view(dtype).reshape(shape)
    return array if array.flags.aligned else array.copy()


def _period(bits: int) -> tuple[int, int]:
    """Return the fewest codes that fill whole bytes, and the number of those bytes."""
    common = math.gcd(bits, 8)
    return 8 // common, bits // common


def word_count(codes: int, bits: int) -> int:
    return -(-codes * bits // 32)


def unpack(packed: Array, bits: int, count: int) -> Array:
    """Return the first `count` codes of each row as new uint8. `packed` has any little-endian dtype."""
    stream = np.ascontiguousarray(packed).view(np.uint8)
    codes = np.empty((*stream.shape[:-1], count), np.uint8)
    period, stride = _period(bits)
    for place in range(period):
        byte, shift = divmod(place * bits, 8)
        target = codes[..., place::period]
        length = target.shape[-1]
        np.right_shift(stream[..., byte::stride][..., :length], shift, out=target)
        if shift + bits > 8:
            target |= stream[..., byte + 1 :: stride][..., :length] << (8 - shift)
    codes &= (1 << bits) - 1
    return codes


def pack(codes: Array, bits: int, dtype: type[np.integer] = np.uint8) -> Array:
    """Pack uint8 codes into words of `dtype`, padding each row with zeros."""
    size = np.dtype(dtype).itemsize
    words = -(-codes.shape[-1] * bits // (8 * size))
    stream = np.zeros((*codes.shape[:-1], words * size), np.uint8)
    period, stride = _period(bits)
    for place in range(period):
        byte, shift = divmod(place * bits, 8)
        source = codes[..., place::period]
        length = source.shape[-1]
        stream[..., byte::stride][..., :length] |= source << shift
        if shift + bits > 8:
            stream[..., byte + 1 :: stride][..., :length] |= source >> (8 - shift)
    return stream.view(dtype)


def signed(codes: Array, bits: int) -> Array:
    """Turn codes that carry an offset of half their range into int8, in place."""
    codes -= 1 << (bits - 1)
    return codes.view(np.int8)
