"""Ranges that leave out some of the values along a last axis. Callers silence floating-point warnings."""

from collections.abc import Iterable

import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._ranges import Range, range_of
from clgemm.quant._rules import Scheme


def percentile_range(values: Array, percentile: float, symmetric: bool) -> Range:
    full = range_of(values)
    if not values.size:
        return full
    # In float64, because interpolation subtracts neighbours, which may overflow.
    values = values.astype(np.float64)
    if symmetric:
        high = np.percentile(np.abs(values), percentile, -1)
        low = -high
    else:
        low, high = np.percentile(values, [100 - percentile, percentile], -1)
    peak = np.copysign(np.maximum(np.abs(low), np.abs(high)), full.peak)
    # Sparse data can have nothing but zeros within the percentiles, which says nothing about its scale.
    return Range(*np.where(peak == 0, full, (low, high, peak)).astype(np.float32))


def _squared_error(values: Array, scheme: Scheme, kept: Range, full: Range) -> Array:
    grid = scheme.fit(kept, full).map(lambda part: np.expand_dims(part, -1))
    # The error is taken in steps, in which its square neither overflows nor vanishes.
    error, step = scheme.round(values, grid), grid.scale
    if not step.all():
        error *= step != 0
        step = np.where(step == 0, np.float32(1), step)
    error -= (values if grid.offset is None else values - grid.offset) / step
    in_steps = np.square(error, out=error).sum(-1, dtype=np.float64)
    # A range that has shrunk to nothing is no candidate.
    return np.where(kept.peak == 0, np.inf, in_steps * np.square(step[..., 0], dtype=np.float64))


def least_squares_range(values: Array, scheme: Scheme) -> Range:
    """Search the ranges inside min-max, coarsely and then finely, and keep each group's best."""
    full = range_of(values)
    best = np.ones((2, *values.shape[:-1]), np.float32)
    least_error = _squared_error(values, scheme, full, full)

    def consider(moves: Iterable[float], ends: tuple[int, int]) -> None:
        nonlocal best, least_error
        start, direction = best, np.reshape(ends, (2,) + (1,) * (values.ndim - 1))
        for move in moves:
            shares = np.clip(start + move * direction, 0.01, max(wider_shares(scheme), default=1))
            shares = shares.astype(np.float32)
            error = _squared_error(values, scheme, full.scaled(*shares), full)
            best = np.where(error < least_error, shares, best)
            least_error = np.minimum(error, least_error)

    consider([*(np.arange(1, 16) / -16), *(share - 1 for share in wider_shares(scheme))], (1, 1))
    if not scheme.symmetric:
        for end in ((1, 0), (0, 1)):
            consider((-0.4, -0.2, -0.1, -0.05, 0.05, 0.1, 0.2, 0.4, 0.8), end)
    for step in (1 / 64, 1 / 512):
        consider(np.array([-3, -2, -1, 1, 2, 3]) * step, (1, 1))
    return full.scaled(*best)


def wider_shares(scheme: Scheme) -> tuple[float, ...]:
    """Small floats lie furthest apart at the top, where MX also clips, so a wider range can be better."""
    return (1.2, 1.5) if scheme.element.is_float else ()
