"""The arithmetic of compare(). Everything is summarized here, so that a report keeps no array alive."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._params import QParams
from clgemm.quant._quantized import InputTransform

_BINS = 100
# The arithmetic is in float64 and has a dozen temporaries, so it takes this many values at a time.
_TILE_VALUES = 1 << 16
# Half a step is only rounding. The rest allows for the float32 scale.
_CLIPPED_STEPS = 0.51
# A row is lost if its error has half the power of the row itself.
_LOST_DB = 3.0


class Histogram(NamedTuple):
    counts: Array
    edges: Array


class Channels(NamedTuple):
    """Each array has a value per channel. `floor` and `ceiling` bound what the levels can stand for."""

    axis: int
    sqnr_db: Array
    low: Array
    high: Array
    floor: Array | None
    ceiling: Array | None


class Details(NamedTuple):
    """What the plots show. With several scales, `values` counts unrounded levels rather than reals."""

    values: Histogram
    are_values_real: bool
    limits: tuple[float, float] | None
    errors: Histogram
    channels: Channels | None


Tile = tuple[slice, ...]


def tiles(shape: tuple[int, ...]) -> Iterator[Tile]:
    """Yield indices that cover an array in C order."""
    steps = [max(_TILE_VALUES // math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
    return itertools.product(
        *(
            [slice(i, min(i + step, n)) for i in range(0, n, step)]
            for n, step in zip(shape, steps, strict=True)
        )
    )


def _empty_histogram(ends: list[float]) -> Histogram:
    low, high = min(ends), max(ends)
    # The bins of nearly constant data must still be wider than its precision.
    margin = max(abs(low), abs(high)) * 1e-9 or 0.5
    return Histogram(*np.histogram([], _BINS, (low - margin, high + margin)))


def _count(histogram: Histogram, values: Array) -> None:
    histogram.counts[:] += np.histogram(values, _BINS, (histogram.edges[0], histogram.edges[-1]))[0]


def _decibels(signal: Array, noise: Array) -> Array:
    return np.where(noise == 0, np.inf, 10 * np.log10(signal / noise))


class _PerChannel:
    """A reduction over every axis but the channels', a tile at a time."""

    def __init__(self, reduction: np.ufunc, start: float, shape: tuple[int, ...], axis: int | None) -> None:
        self._reduction, self._axis = reduction, axis
        self.values = np.full(1 if axis is None else shape[axis], start, np.float64)

    def add(self, tile: Tile, x: Array) -> None:
        """x broadcasts to the tile."""
        x = np.reshape(x, (1,) * (len(tile) - x.ndim) + x.shape)
        reduced = self._reduction.reduce(x, tuple(other for other in range(x.ndim) if other != self._axis))
        channels = self.values if self._axis is None else self.values[tile[self._axis]]
        self._reduction(channels, reduced, out=channels)


class Quantization(NamedTuple):
    """How a result was quantized. It has no rotation."""

    params: QParams
    transform: InputTransform

    def of_tile(self, tile: Tile) -> tuple[Array, Array, Array]:
        """Return scales, zero points and offsets in float64, with the input scales and order undone."""
        params, (axis, input_scales, _, order) = self
        indices = [np.arange(part.start, part.stop) for part in tile]
        if order is not None:
            indices[axis] = np.argsort(order)[tile[axis]]
        of_values = np.ix_(*indices)
        of_scales = list(of_values)
        if params.axis is None:
            of_scales = []
        elif params.block is None:
            of_scales = [of_scales[params.axis]]
        else:
            of_scales[params.axis] = of_scales[params.axis] // params.block
        scale, zero_point, offset = (
            np.zeros(()) if part is None else np.asarray(part[tuple(of_scales)], np.float64)
            for part in (params.scale, params.zero_point, params.offset)
        )
        if input_scales is None:
            return scale, zero_point, offset
        divisor = input_scales[tile[axis]].reshape(of_values[axis].shape)
        return scale / divisor, zero_point, offset / divisor


def _step_at(unrounded: Array, quantized: Quantization) -> Array | float:
    """Return the distance between the two levels around each value, or the two nearest to it."""
    element = quantized.params._element
    levels = element.all_levels.astype(np.float64)
    if element.is_integer or levels.size == 1:
        return 1.0
    return np.asarray(np.diff(levels)[np.searchsorted(levels[1:-1], unrounded)])


def _row_figures(signal: Array, noise: Array) -> dict[str, Any]:
    """Rows of zeros that stayed so, such as padding, say nothing either way."""
    is_counted = (signal > 0) | (noise > 0)
    ratios = _decibels(signal[is_counted], noise[is_counted])
    median = np.median(ratios) if ratios.size else np.inf
    return {
        # It is NaN halfway between an exact row and one with no signal.
        "median_row_sqnr_db": -np.inf if np.isnan(median) else float(median),
        "_lost_rows": (int(np.count_nonzero(ratios < _LOST_DB)), ratios.size),
    }


class _Compared(NamedTuple):
    """One tile, in float64. `shown` and `shown_error` are what the histograms count."""

    reference: Array
    error: Array
    shown: Array
    shown_error: Array
    clipped: int = 0
    ends: tuple[Array, ...] = ()
    """What the lowest and the highest level stand for."""


def _compare_tile(reference: Array, result: Array, quantized: Quantization | None, tile: Tile) -> _Compared:
    expected = np.array(reference[tile], np.float64, ndmin=1)
    error = np.asarray(result[tile], np.float64) - expected
    if quantized is None:
        return _Compared(expected, error, expected, error)
    (scale, zero_point, offset), levels = quantized.of_tile(tile), quantized.params._element.all_levels
    lowest, highest = float(levels[0]), float(levels[-1])
    unrounded = np.where(scale == 0, 0, (expected - offset) / scale) + zero_point
    step = _step_at(unrounded, quantized)
    is_outside = np.maximum(lowest - unrounded, unrounded - highest) > _CLIPPED_STEPS * step
    # A zero scale has no steps, and a range of one number.
    return _Compared(
        expected,
        error,
        unrounded if scale.ndim else expected,
        np.where(scale == 0, 0, error / np.abs(scale) / step),
        int(np.count_nonzero(np.where(scale == 0, error != 0, is_outside))),
        tuple((level - zero_point) * scale + offset for level in (lowest, highest)),
    )


def measure(
    reference: Array, result: Array, quantized: Quantization | None, axis: int | None
) -> tuple[dict[str, Any], Details]:
    """Return Report's figures and details. The arrays are finite reals of one shape, and not empty."""
    shape = reference.shape
    low, floor = (_PerChannel(np.minimum, np.inf, shape, axis) for _ in range(2))
    high, ceiling = (_PerChannel(np.maximum, -np.inf, shape, axis) for _ in range(2))
    shown_ends, error_ends, max_error, mean_error = [], [], 0.0, 0.0
    clipped = zeroed = non_zero = 0
    for tile in tiles(shape):
        part = _compare_tile(reference, result, quantized, tile)
        low.add(tile, part.reference)
        high.add(tile, part.reference)
        for end in part.ends:
            floor.add(tile, end)
            ceiling.add(tile, end)
        shown_ends += [float(part.shown.min()), float(part.shown.max())]
        error_ends += [float(part.shown_error.min()), float(part.shown_error.max())]
        sizes = np.abs(part.error)
        max_error, mean_error = max(max_error, sizes.max()), mean_error + (sizes / reference.size).sum()
        clipped += part.clipped
        non_zero += int(np.count_nonzero(part.reference))
        zeroed += int(np.count_nonzero((part.reference != 0) & (result[tile] == 0)))

    limits, are_values_real = None, part.shown is part.reference
    if quantized is not None:
        levels = quantized.params._element.all_levels
        ends = (floor.values.min(), ceiling.values.max()) if are_values_real else (levels[0], levels[-1])
        limits = float(ends[0]), float(ends[1])
        shown_ends += limits
        error_ends += [-0.5, 0.5]
    values, errors = _empty_histogram(shown_ends), _empty_histogram(error_ends)

    # Squares are taken relative to the peak, so that they neither overflow nor vanish.
    peak = max(-low.values.min(), high.values.max(), max_error) or 1.0
    signal, noise = (_PerChannel(np.add, 0, shape, axis) for _ in range(2))
    row_signal, row_noise = np.zeros((2, *shape[:-1], 1))
    for tile in tiles(shape):
        part = _compare_tile(reference, result, quantized, tile)
        for x, of_channels, of_rows in ((part.reference, signal, row_signal), (part.error, noise, row_noise)):
            squares = np.square(x / peak)
            of_channels.add(tile, squares)
            of_rows[tile[:-1]] += squares.sum(-1, keepdims=True)
        _count(values, part.shown)
        _count(errors, part.shown_error)

    figures = {
        "sqnr_db": float(_decibels(signal.values.sum(), noise.values.sum())),
        "max_error": float(max_error),
        "mean_error": float(mean_error),
        "clipped": None if quantized is None else clipped / reference.size,
        "zeroed": zeroed / max(non_zero, 1),
        **_row_figures(row_signal, row_noise),
    }
    channels = None
    if axis is not None:
        bounds = (None, None) if quantized is None else (floor.values, ceiling.values)
        channels = Channels(axis, _decibels(signal.values, noise.values), low.values, high.values, *bounds)
    return figures, Details(values, are_values_real, limits, errors, channels)
