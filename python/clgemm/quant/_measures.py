"""The arithmetic of compare(). Everything is summarized here, so that a report keeps no array alive."""

from typing import Any, NamedTuple

import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._grid import Grid
from clgemm.quant._quantized import QuantizedArray

_BINS = 100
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


def _histogram(values: Array, also_covering: tuple[float, float] | None) -> Histogram:
    ends = [values.min(), values.max(), *(also_covering or ())]
    low, high = float(min(ends)), float(max(ends))
    # The bins of nearly constant data must still be wider than its precision.
    margin = max(abs(low), abs(high)) * 1e-9 or 0.5
    return Histogram(*np.histogram(values.ravel("K"), _BINS, (low - margin, high + margin)))


def _decibels(signal: Array, noise: Array) -> Array:
    return np.where(noise == 0, np.inf, 10 * np.log10(signal / noise))


def _per_channel(reduction: np.ufunc, x: Array, shape: tuple[int, ...], axis: int | None) -> Array:
    """Reduce x, which broadcasts to `shape`, over every axis but the channels'."""
    x = np.reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
    reduced = reduction.reduce(x, tuple(other for other in range(len(shape)) if other != axis))
    return np.broadcast_to(reduced, () if axis is None else shape[axis])


def _grid_of(quantized: QuantizedArray) -> Grid:
    """Return the grid in float64 as the dequantized array has it: input scales and order undone."""
    shape, axis = quantized.shape, quantized._input_axis
    grid = quantized.params._spread(shape).map(lambda part: part.astype(np.float64))
    if quantized._input_order is not None:
        position = np.argsort(quantized._input_order)
        grid = grid.map(lambda part: np.broadcast_to(part, shape).take(position, axis))
    if quantized.input_scale is not None:
        divisor = np.expand_dims(quantized.input_scale, 1 - axis)
        offset = None if grid.offset is None else grid.offset / divisor
        grid = grid._replace(scale=grid.scale / divisor, offset=offset)
    return grid


def _step_at(unrounded: Array, quantized: QuantizedArray) -> Array | float:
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


def _zeroed(reference: Array, result: Array) -> float:
    is_signal = reference != 0
    return int(np.count_nonzero(is_signal & (result == 0))) / max(int(np.count_nonzero(is_signal)), 1)


def measure(
    reference: Array, result: Array, quantized: QuantizedArray | None, axis: int | None
) -> tuple[dict[str, Any], Details]:
    """Return Report's figures and details.

    The arrays are finite float64 of one shape, and not empty. `result` is overwritten.
    """
    shape, scratch = reference.shape, np.empty_like(reference)
    figures: dict[str, Any] = {"zeroed": _zeroed(reference, result), "clipped": None}
    error = np.subtract(result, reference, out=result)
    sizes = np.abs(error, out=scratch)
    figures |= {"max_error": float(sizes.max()), "mean_error": float(sizes.mean())}
    low, high = (_per_channel(extreme, reference, shape, axis) for extreme in (np.minimum, np.maximum))
    # Squares are taken relative to the peak, so that they neither overflow nor vanish.
    peak = max(-low.min(), high.max(), sizes.max()) or 1.0

    def powers(x: Array) -> tuple[Array, Array]:
        squares = np.square(np.divide(x, peak, out=scratch), out=scratch)
        return _per_channel(np.add, squares, shape, axis), np.atleast_2d(squares).sum(-1)

    (signal, row_signal), (noise, row_noise) = powers(reference), powers(error)
    figures["sqnr_db"] = float(_decibels(signal.sum(), noise.sum()))
    figures |= _row_figures(row_signal, row_noise)

    shown, limits, floor, ceiling = reference, None, None, None
    if quantized is not None:
        grid, levels = _grid_of(quantized), quantized.params._element.all_levels
        lowest, highest = float(levels[0]), float(levels[-1])
        unrounded = grid.steps(reference)
        unrounded += grid.zero_point
        step = _step_at(unrounded, quantized)
        is_outside = np.maximum(lowest - unrounded, unrounded - highest) > _CLIPPED_STEPS * step
        # A zero scale has no steps, and a range of one number.
        figures["clipped"] = float(np.mean(np.where(grid.scale == 0, error != 0, is_outside)))
        error = np.where(grid.scale == 0, 0, error / np.abs(grid.scale) / step)
        offset = 0 if grid.offset is None else grid.offset
        ends = [(level - grid.zero_point) * grid.scale + offset for level in (lowest, highest)]
        floor, ceiling = (_per_channel(end, end(*ends), shape, axis) for end in (np.minimum, np.maximum))
        if grid.scale.ndim:
            shown, limits = unrounded, (lowest, highest)
        else:
            limits = float(floor.min()), float(ceiling.max())
    channels = None if axis is None else Channels(axis, _decibels(signal, noise), low, high, floor, ceiling)
    errors = _histogram(error, None if quantized is None else (-0.5, 0.5))
    return figures, Details(_histogram(shown, limits), shown is reference, limits, errors, channels)
