"""The values that share a scale, and their extremes."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from clgemm import _core
from clgemm._core import DeviceArray
from clgemm.quant._arguments import Array, float32

FLOAT32_MAX = np.finfo(np.float32).max


class Range(NamedTuple):
    """Each group's least and greatest value, and the one of those with the greater magnitude, in float32.

    Of two opposite extremes in a block, `peak` is the one that comes first, as GGUF's encoders need.
    """

    low: Array
    high: Array
    peak: Array

    @property
    def magnitude(self) -> Array:
        return np.asarray(np.abs(self.peak))

    def union(self, later: "Range") -> "Range":
        peak = np.where(later.magnitude > self.magnitude, later.peak, self.peak)
        return Range(np.minimum(self.low, later.low), np.maximum(self.high, later.high), peak)

    def scaled(self, low_share: Array, high_share: Array) -> "Range":
        low = np.clip(self.low * low_share, -FLOAT32_MAX, FLOAT32_MAX)
        high = np.clip(self.high * high_share, -FLOAT32_MAX, FLOAT32_MAX)
        return Range(low, high, np.copysign(np.maximum(np.abs(low), np.abs(high)), self.peak))


def groups(x: Array, axis: int | None, block: int | None) -> list[Array]:
    """Return x with the values of each scale along a last axis; a short last block is a second array."""
    if axis is None:
        return [x.ravel("K")]
    axis %= x.ndim
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if block is None:
        return [np.moveaxis(x, axis, 0).reshape(length, math.prod(before + after))]
    block = max(min(block, length), 1)
    whole, rest = np.split(x, [length - length % block], axis)
    parts = [whole.reshape(*before, length // block, block, *after)]
    if length % block:
        parts.append(np.expand_dims(rest, axis))
    return [np.moveaxis(part, axis + 1, -1) for part in parts]


def join(parts: Sequence[Array], axis: int | None) -> Array:
    """Put together what was computed for each array of groups()."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def _reduce_on_device(x: DeviceArray, axes: tuple[int, ...], largest: bool) -> DeviceArray:
    for axis in axes:
        if x.shape[axis] > 1:
            x = _core.topk(x, 1, axis, largest=largest).values
    return x


def _grouped(
    x: DeviceArray, axis: int | None, block: int | None
) -> tuple[DeviceArray, tuple[int, ...], list[int]]:
    """Return a view of x, the axes of it that a group runs along, and the shape of the scales."""
    if axis is None:
        return x.reshape(-1), (0,), []
    axis %= x.ndim
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if block is None:
        return x.reshape(math.prod(before), length, -1), (2, 0), [length]
    return x.reshape(-1, min(block, length), math.prod(after)), (1,), [*before, -1, *after]


def device_extremes(x: DeviceArray, axis: int | None = None, block: int | None = None) -> list[Array]:
    """Return each group's least and greatest value. x is not empty, and has no short block."""
    x, reduced, shape = _grouped(x, axis, block)
    enqueued = [_reduce_on_device(x, reduced, largest) for largest in (False, True)]
    return [extremes.numpy().reshape(shape) for extremes in enqueued]


def _device_range(x: DeviceArray, axis: int | None, block: int | None) -> Range:
    low, high = map(float32, device_extremes(x, axis, block))
    is_low_peak = -low > high
    if block is not None and (is_tie := -low == high).any():
        x, (along,), shape = _grouped(x, axis, block)
        low_at, high_at = (
            _core.topk(x, 1, along, largest=largest).indices.numpy().reshape(shape)
            for largest in (False, True)
        )
        is_low_peak |= is_tie & (low_at < high_at)
    return Range(low, high, np.where(is_low_peak, low, high))


def range_of(values: Array) -> Range:
    """Return the range along the last axis, which is 0 if that is empty."""
    if not values.shape[-1]:
        zeros = np.zeros(values.shape[:-1], np.float32)
        return Range(zeros, zeros, zeros)
    with np.errstate(invalid="ignore"):
        low, high = values.min(-1), values.max(-1)
    peak = np.where(-low > high, low, high)
    if (is_tie := -low == high).any():
        tied = values[is_tie]
        peak[is_tie] = tied[np.arange(len(tied)), np.abs(tied).argmax(-1)]
    return Range(low, high, peak)


def join_ranges(parts: Iterable[Range], axis: int | None) -> Range:
    return Range(*(join(ends, axis) for ends in zip(*parts, strict=True)))


def ranges(x: Array | DeviceArray, axis: int | None, block: int | None) -> Range:
    """Return each group's range. `high` is NaN for a group with NaN."""
    if isinstance(x, DeviceArray):
        length = 0 if axis is None else x.shape[axis]
        has_short_block = block is not None and length > block and length % block
        if x.nbytes and not has_short_block:
            return _device_range(x, axis, block)
        x = float32(x.numpy())
    return join_ranges(map(range_of, groups(x, axis, block)), axis)


def finite_ranges(x: Array | DeviceArray, axis: int | None, block: int | None, name: str) -> Range:
    found = ranges(x, axis, block)
    if np.isnan(found.high).any():
        raise ValueError(f"{name} holds NaN, which no integer stands for; replace it, as with np.nan_to_num")
    if np.isinf(found.peak).any():
        raise ValueError(f"{name} holds a value that is infinite in float32, so no scale fits; clip it first")
    return found
