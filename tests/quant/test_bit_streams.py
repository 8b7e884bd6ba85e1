"""Streams of codes, against Python's long integers."""

import numpy as np
import pytest

from clgemm.quant._bits import pack, unpack


@pytest.mark.parametrize("bits", range(1, 17))
@pytest.mark.parametrize("count", [0, 5, 64, 203])
def test_each_row_is_a_little_endian_number(rng, bits, count):
    size = (bits + 7) // 8
    codes = rng.integers(-(1 << bits - 1), 1 << bits - 1, (3, count)).astype(f"i{size}")
    unsigned = (codes.astype(int) % (1 << bits)).astype(f"u{size}")
    packed = pack(np.asfortranarray(codes), bits, np.int32)
    assert packed.shape == (3, -(-count * bits // 32))
    for words, row in zip(packed, unsigned.tolist(), strict=True):
        assert int.from_bytes(words.tobytes(), "little") == sum(c << i * bits for i, c in enumerate(row))
    for expected in (codes, unsigned):
        np.testing.assert_array_equal(unpack(packed, bits, count, expected.dtype), expected, strict=True)


@pytest.mark.parametrize("bits", [0, 9])
def test_codes_must_fit_their_elements(bits):
    with pytest.raises(ValueError, match="must be from 1 to 8"):
        pack(np.zeros(8, np.uint8), bits)
