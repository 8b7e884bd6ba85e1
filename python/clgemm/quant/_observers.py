"""Ranges that leave out some values. Callers silence floating-point warnings."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from clgemm import _core
from clgemm.quant._arguments import Array
from clgemm.quant._choosing import Range, ranges
from clgemm.quant._formats import CoreFormat


def scale_groups(x: Array, format: CoreFormat) -> list[Array]:
    """Return x with the values of each scale along a last axis; a short last block is a second array."""
    if format.axis is None:
        return [x.ravel("K")]
    axis = format.axis % x.ndim
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not format.block:
        return [np.moveaxis(x, axis, 0).reshape(length, math.prod(before + after))]
    block = max(min(format.block, length), 1)
    whole, rest = np.split(x, [length - length % block], axis)
    parts = [whole.reshape(*before, length // block, block, *after)]
    if length % block:
        parts.append(np.expand_dims(rest, axis))
    return [np.moveaxis(part, axis + 1, -1) for part in parts]


def join(parts: Sequence[Array], axis: int | None) -> Array:
    """Put together what was computed for each array of scale_groups()."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def join_ranges(parts: Iterable[Range], axis: int | None) -> Range:
    return Range(*(join(ends, axis) for ends in zip(*parts, strict=True)))


def _by_rows(values: Array, format: CoreFormat) -> tuple[Array, CoreFormat]:
    """Return a matrix with a scale group in each row, and its format."""
    rows = np.ascontiguousarray(values).reshape(math.prod(values.shape[:-1]), values.shape[-1])
    return rows, format._replace(axis=0, block=0)


def percentile_range(values: Array, percentile: float, format: CoreFormat) -> Range:
    """Return the range along the last axis."""
    rows, by_rows = _by_rows(values, format._replace(name=None))
    full = ranges(rows, by_rows)
    if rows.size:
        # In float64, because interpolation subtracts neighbours, which may overflow.
        rows = rows.astype(np.float64)
        if format.symmetric:
            high = np.percentile(np.abs(rows), percentile, -1)
            low = -high
        else:
            low, high = np.percentile(rows, [100 - percentile, percentile], -1)
        peak = np.copysign(np.maximum(np.abs(low), np.abs(high)), full.peak)
        # Sparse data can have nothing but zeros within the percentiles, which says nothing about its scale.
        full = Range(*np.where(peak == 0, full, (low, high, peak)).astype(np.float32))
    return Range(*(end.reshape(values.shape[:-1]) for end in full))


def least_squares_range(values: Array, format: CoreFormat) -> Range:
    """Return the range along the last axis, for a format whose `scale` is settled."""
    kept = _core.ranges(*_by_rows(values, format), "calibrate: x", True)
    return Range(*(end.reshape(values.shape[:-1]) for end in kept))
