"""Ranges that leave out some values. Callers silence floating-point warnings."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._choosing import Range, choose, ranges, wider_clip_ratios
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
    """Search the ranges inside min-max along the last axis, coarsely and then finely, and keep the best."""
    rows, format = _by_rows(values, format)
    full = ranges(rows, format)
    # In this unit, an error's square neither overflows nor vanishes.
    unit = np.where(full.peak == 0, np.float32(1), full.magnitude)[:, None]
    wider = wider_clip_ratios(format)

    def squared_error(kept: Range) -> Array:
        error = choose(rows.shape, format, kept, full, is_trial=True).fake_quantize(rows)
        error -= rows
        error /= unit
        # A range that has shrunk to nothing is no candidate.
        return np.where(kept.peak == 0, np.inf, np.square(error, out=error).sum(-1, dtype=np.float64))

    best, least_error = np.ones((2, len(rows)), np.float32), squared_error(full)

    def consider(moves: Iterable[float], ends: tuple[int, int]) -> None:
        nonlocal best, least_error
        start, direction = best, np.reshape(ends, (2, 1))
        for move in moves:
            ratios = np.clip(start + move * direction, 0.01, max(wider, default=1)).astype(np.float32)
            error = squared_error(full.clipped(*ratios))
            best = np.where(error < least_error, ratios, best)
            least_error = np.fmin(error, least_error)

    consider([*(np.arange(1, 16) / -16), *(ratio - 1 for ratio in wider)], (1, 1))
    if not format.symmetric:
        for end in ((1, 0), (0, 1)):
            consider((-0.4, -0.2, -0.1, -0.05, 0.05, 0.1, 0.2, 0.4, 0.8), end)
    for step in (1 / 64, 1 / 512):
        consider(np.array([-3, -2, -1, 1, 2, 3]) * step, (1, 1))
    return Range(*(end.reshape(values.shape[:-1]) for end in full.clipped(*best)))
