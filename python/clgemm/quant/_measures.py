"""The figures of compare(). Everything is summarized here, so that a report keeps no array alive."""

from typing import Any, NamedTuple

import numpy as np

from clgemm import _core
from clgemm.quant._arguments import Array
from clgemm.quant._params import QParams
from clgemm.quant._quantized import InputTransform

_BINS = 100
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


class _Totals(NamedTuple):
    """What the extension's first pass finds. The first four are the ends of what the histograms count."""

    low: float = np.inf
    high: float = -np.inf
    error_low: float = np.inf
    error_high: float = -np.inf
    max_error: float = 0
    mean_error: float = 0
    clipped: float = 0
    zeroed: float = 0
    non_zero: float = 0
    peak: float = 1
    """The second pass squares relative to this, so that nothing overflows or vanishes."""


class Quantization(NamedTuple):
    """How a result was quantized. It has no rotation."""

    params: QParams
    transform: InputTransform

    @property
    def has_one_scale(self) -> bool:
        return self.params.axis is None and self.transform.scales is None

    def described(self, ndim: int) -> tuple[Any, ...]:
        """Return what csrc/python/compare.c takes."""
        params, (inputs_axis, input_scales, _, order) = self
        scales, zero_points, offsets, input_scales = (
            None if part is None else np.ascontiguousarray(part, np.float32)
            for part in (params.scale, params.zero_point, params.offset, input_scales)
        )
        axis = -1 if params.axis is None else params.axis % ndim
        strides = (
            np.cumprod([1, *params.scale.shape[:0:-1]])[::-1] if params.block else np.arange(ndim) == axis
        )
        element, stored_at = params._element, None if order is None else np.argsort(order).astype(np.int64)
        return (
            *(scales, zero_points, offsets, strides.astype(np.int64), axis, params.block or 1),
            *(element.all_levels.astype(np.float64), element.is_integer, self.has_one_scale),
            *(inputs_axis, input_scales, stored_at),
        )


def _as_floats(x: Array) -> Array:
    dtype = np.float32 if np.can_cast(x.dtype, np.float32) else np.float64
    return np.require(np.atleast_1d(x), dtype, "A")


def _histogram_ends(*ends: float) -> tuple[float, float]:
    low, high = min(ends), max(ends)
    # The bins of nearly constant data must still be wider than its precision.
    margin = max(abs(low), abs(high)) * 1e-9 or 0.5
    return low - margin, high + margin


def _decibels(signal: Array, noise: Array) -> Array:
    return np.where(noise == 0, np.inf, 10 * np.log10(signal / noise))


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


def measure(
    reference: Array, result: Array, quantized: Quantization | None, axis: int | None
) -> tuple[dict[str, Any], Details]:
    """Return Report's figures and details. The arrays are finite reals of one shape, and not empty."""
    reference, result = _as_floats(reference), _as_floats(result)
    operands = (
        reference,
        result,
        -1 if axis is None else axis,
        quantized and quantized.described(reference.ndim),
    )
    starts = np.array([[0], [0], [np.inf], [np.inf], [-np.inf], [-np.inf]])
    signal, noise, low, floor, high, ceiling = of_channels = starts.repeat(
        1 if axis is None else reference.shape[axis], 1
    )
    found = np.array(_Totals())
    _core.measure(*operands, found, of_channels)
    totals = _Totals(*found.tolist())

    limits, are_values_real = None, quantized is None or quantized.has_one_scale
    if quantized is not None:
        levels = quantized.params._element.all_levels
        ends = (floor.min(), ceiling.max()) if are_values_real else (levels[0], levels[-1])
        limits = float(ends[0]), float(ends[1])
    value_ends = _histogram_ends(totals.low, totals.high, *limits or ())
    error_ends = _histogram_ends(totals.error_low, totals.error_high, *(-0.5, 0.5) if limits else ())
    peak = max(-low.min(), high.max(), totals.max_error) or 1.0
    of_rows, counts = np.zeros((2, reference.size // reference.shape[-1])), np.zeros((2, _BINS), np.int64)
    _core.measure(
        *operands, np.array(_Totals(*value_ends, *error_ends, peak=peak)), of_channels, of_rows, counts
    )

    figures = {
        "sqnr_db": float(_decibels(signal.sum(), noise.sum())),
        "max_error": totals.max_error,
        "mean_error": totals.mean_error,
        "clipped": None if quantized is None else totals.clipped / reference.size,
        "zeroed": totals.zeroed / max(totals.non_zero, 1),
        **_row_figures(*of_rows),
    }
    channels = None
    if axis is not None:
        bounds = (None, None) if quantized is None else (floor, ceiling)
        channels = Channels(axis, _decibels(signal, noise), low, high, *bounds)
    values, errors = (
        Histogram(each, np.linspace(*ends, _BINS + 1))
        for each, ends in zip(counts, (value_ends, error_ends), strict=True)
    )
    return figures, Details(values, are_values_real, limits, errors, channels)
