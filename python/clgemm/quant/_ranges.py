"""The values that share a scale, and their extremes."""

import math
from collections.abc import Sequence

import numpy as np

from clgemm import _core
from clgemm._core import DeviceArray
from clgemm.quant._arguments import Array, float32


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


def device_extremes(x: DeviceArray, axis: int | None = None, block: int | None = None) -> list[Array]:
    """Return each group's least and greatest value. x is not empty, and has no short block."""
    reduced: tuple[int, ...]
    if axis is None:
        x, reduced, shape = x.reshape(-1), (0,), list[int]()
    else:
        axis %= x.ndim
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if block is None:
            x, reduced, shape = x.reshape(math.prod(before), length, -1), (2, 0), [length]
        else:
            x, reduced = x.reshape(-1, min(block, length), math.prod(after)), (1,)
            shape = [*before, -1, *after]
    enqueued = [_reduce_on_device(x, reduced, largest) for largest in (False, True)]
    return [extremes.numpy().reshape(shape) for extremes in enqueued]


def min_max(values: Array) -> tuple[Array, Array]:
    """Return the bounds of 0 and the values along the last axis."""
    with np.errstate(invalid="ignore"):
        return values.min(-1, initial=0), values.max(-1, initial=0)


def ranges(x: Array | DeviceArray, axis: int | None, block: int | None) -> tuple[Array, Array]:
    """Return float32 bounds that hold each group and 0. The upper one is NaN for a group with NaN."""
    if isinstance(x, DeviceArray):
        length = 0 if axis is None else x.shape[axis]
        has_short_block = block is not None and length > block and length % block
        if x.nbytes and not has_short_block:
            return min_max(float32(np.stack(device_extremes(x, axis, block), -1)))
        x = float32(x.numpy())
    lows, highs = zip(*map(min_max, groups(x, axis, block)), strict=True)
    return join(lows, axis), join(highs, axis)
