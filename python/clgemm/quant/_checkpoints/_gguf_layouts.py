"""Where the blocks of GGUF's quantized types keep each bit, for reading and for writing."""

from typing import Any, NamedTuple

import numpy as np

from clgemm.quant._arguments import Array


class _BitField(NamedTuple):
    """`width` bits from `shift` up, in `bytes` of a block's `field`, are those of `items` from `place` up."""

    field: str
    bytes: slice
    shift: int
    width: int
    items: slice
    place: int = 0


def _whole_rows(matrix: Array) -> Array:
    """View each row of bytes as one element, which NumPy copies several times sooner than a short row."""
    return matrix.view(f"V{matrix.shape[1]}") if matrix.strides[1] == 1 else matrix


def _moved(matrix: Array, width: int, start: int, end: int) -> Array:
    """Return `width` bits of each byte alone, moved from bit `start` to bit `end`."""
    bits: Array = _whole_rows(matrix).copy().view(np.uint8)
    bits &= (1 << width) - 1 << start
    if end > start:
        bits <<= end - start
    elif end < start:
        bits >>= start - end
    return bits


def _add_bits(matrix: Array, bits: Array) -> None:
    if matrix.strides[1] == 1:
        bits |= _whole_rows(matrix).copy().view(np.uint8)
        _whole_rows(matrix)[...] = _whole_rows(bits)
    else:
        matrix |= bits


class Integers(NamedTuple):
    """`length` numbers in each block, which are stored with `bias` added."""

    length: int
    bit_fields: list[_BitField]
    bias: int = 0

    def read(self, blocks: Array) -> Array:
        """Return them as uint8, in two's complement."""
        numbers = np.zeros((len(blocks), self.length), np.uint8)
        for part in _batches(len(blocks), self.length):
            for field, source, shift, width, items, place in self.bit_fields:
                _add_bits(numbers[part, items], _moved(blocks[field][part, source], width, shift, place))
            numbers[part] -= self.bias
        return numbers

    def write(self, blocks: Array, numbers: Array) -> None:
        """The blocks start as zeros."""
        numbers = numbers.view(np.uint8).reshape(len(blocks), self.length)
        for part in _batches(len(blocks), self.length):
            codes = numbers[part] + self.bias
            for field, target, shift, width, items, place in self.bit_fields:
                _add_bits(blocks[field][part, target], _moved(codes[:, items], width, place, shift))


def _batches(blocks: int, length: int) -> list[slice]:
    """Cut the blocks into batches that stay in the cache."""
    step = (1 << 18) // length
    return [np.s_[start : start + step] for start in range(0, blocks, step)]


class Layout(NamedTuple):
    """The field d is a block's scale. m is its offset, and dmin is minus that."""

    block: np.dtype[Any]
    codes: Integers
    sub_scales: Integers | None = None
    sub_offsets: Integers | None = None


def _planes(field: str, size: int, width: int, run: int, place: int = 0) -> list[_BitField]:
    """Each `run` bytes give their lowest `width` bits, then their next, and so on."""
    count = 8 // width
    if run == 1:
        return [_BitField(field, np.s_[:], i * width, width, np.s_[i::count], place) for i in range(count)]
    return [
        _BitField(field, np.s_[start : start + run], i * width, width, np.s_[first : first + run], place)
        for start in range(0, size, run)
        for i, first in enumerate(range(start * count, (start + run) * count, run))
    ]


def _six_bits(start: int, shift: int) -> Integers:
    """The eight scales or minima of Q4_K and Q5_K. The last four lend the spare bits of the first four."""
    own = np.s_[start : start + 4]
    first = _BitField("scales", own, 0, 6, np.s_[:4])
    low = _BitField("scales", np.s_[8:], shift, 4, np.s_[4:])
    return Integers(8, [first, low, _BitField("scales", own, 6, 2, np.s_[4:], 4)])


def _block(**fields: int | str) -> np.dtype[Any]:
    """A field is a dtype, or a number of bytes."""
    return np.dtype(
        [(name, kind if isinstance(kind, str) else ("u1", kind)) for name, kind in fields.items()]
    )


_NIBBLES = _planes("qs", 16, 4, 16)
_FIVE_BITS = _NIBBLES + _planes("qh", 4, 1, 1, place=4)
_K_PAIRS, _K_NIBBLES = _planes("qs", 64, 2, 32), _planes("qs", 128, 4, 32)
_K_SCALES = _six_bits(0, 0), _six_bits(4, 4)
# The names are those of quant.formats(), in capitals.
LAYOUTS = {
    "Q8_0": Layout(_block(d="f2", qs=32), Integers(32, _planes("qs", 32, 8, 32))),
    "Q4_0": Layout(_block(d="f2", qs=16), Integers(32, _NIBBLES, 8)),
    "Q4_1": Layout(_block(d="f2", m="f2", qs=16), Integers(32, _NIBBLES)),
    "Q5_0": Layout(_block(d="f2", qh=4, qs=16), Integers(32, _FIVE_BITS, 16)),
    "Q5_1": Layout(_block(d="f2", m="f2", qh=4, qs=16), Integers(32, _FIVE_BITS)),
    "IQ4_NL": Layout(_block(d="f2", qs=16), Integers(32, _NIBBLES)),
    "MXFP4": Layout(_block(d="u1", qs=16), Integers(32, _NIBBLES)),
    "Q2_K": Layout(
        _block(scales=16, qs=64, d="f2", dmin="f2"),
        Integers(256, _K_PAIRS),
        *(Integers(16, [_BitField("scales", np.s_[:], shift, 4, np.s_[:])]) for shift in (0, 4)),
    ),
    "Q3_K": Layout(
        _block(qh=32, qs=64, low=8, high=4, d="f2"),
        Integers(256, _K_PAIRS + _planes("qh", 32, 1, 32, place=2), 4),
        Integers(16, _planes("low", 8, 4, 8) + _planes("high", 4, 2, 4, place=4), 32),
    ),
    "Q4_K": Layout(_block(d="f2", dmin="f2", scales=12, qs=128), Integers(256, _K_NIBBLES), *_K_SCALES),
    "Q5_K": Layout(
        _block(d="f2", dmin="f2", scales=12, qh=32, qs=128),
        Integers(256, _K_NIBBLES + _planes("qh", 32, 1, 32, place=4)),
        *_K_SCALES,
    ),
    "Q6_K": Layout(
        _block(qs=128, qh=64, scales=16, d="f2"),
        Integers(256, _planes("qs", 128, 4, 64) + _planes("qh", 64, 2, 32, place=4), 32),
        Integers(16, _planes("scales", 16, 8, 16)),
    ),
    "IQ4_XS": Layout(
        _block(d="f2", high=2, low=4, qs=128),
        Integers(256, _planes("qs", 128, 4, 16)),
        Integers(8, _planes("low", 4, 4, 1) + _planes("high", 2, 2, 1, place=4), 32),
    ),
}
