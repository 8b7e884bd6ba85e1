"""The arithmetic of compare(). Everything is summarized here, so that a report keeps no array alive."""

from typing import Any, NamedTuple

import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._params import QParams

_BINS = 100
# Half a step is only rounding. The rest allows for the float32 scale.
_CLIPPED_STEPS = 0.51


class Histogram(NamedTuple):
    counts: Array
    edges: Array


class Channels(NamedTuple):
    """Each array has a value per channel. `floor` and `ceiling` bound what the integers can stand for."""

    axis: int
    sqnr_db: Array
    low: Array
    high: Array
    floor: Array | None
    ceiling: Array | None


class Details(NamedTuple):
    """What the plots show. With several scales, `values` counts unrounded integers rather than reals."""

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


def _share_outside(unrounded: Array, params: QParams) -> float:
    below, above = unrounded < params.qmin - _CLIPPED_STEPS, unrounded > params.qmax + _CLIPPED_STEPS
    return int(np.count_nonzero(below | above)) / unrounded.size


def measure(
    reference: Array, result: Array, params: QParams | None, axis: int | None
) -> tuple[dict[str, Any], Details]:
    """Return Report's figures and details.

    The arrays are finite float64 of one shape, and not empty. `result` is overwritten.
    """
    shape, scratch = reference.shape, np.empty_like(reference)
    error = np.subtract(result, reference, out=result)
    sizes = np.abs(error, out=scratch)
    figures = {"max_error": float(sizes.max()), "mean_error": float(sizes.mean()), "clipped": None}
    low, high = (_per_channel(extreme, reference, shape, axis) for extreme in (np.minimum, np.maximum))
    # Squares are taken relative to the peak, so that they neither overflow nor vanish.
    peak = max(-low.min(), high.max(), sizes.max()) or 1.0
    signal, noise = (
        _per_channel(np.add, np.square(np.divide(x, peak, out=scratch), out=scratch), shape, axis)
        for x in (reference, error)
    )
    figures["sqnr_db"] = float(_decibels(signal.sum(), noise.sum()))

    shown, limits, floor, ceiling = reference, None, None, None
    if params is not None:
        scale, zero_point, *_ = params._spread(shape)
        error /= scale
        unrounded = np.add(np.divide(reference, scale, out=scratch), zero_point, out=scratch)
        figures["clipped"] = _share_outside(unrounded, params)
        floor, ceiling = (
            _per_channel(extreme, (bound - zero_point) * scale.astype(np.float64), shape, axis)
            for extreme, bound in ((np.minimum, params.qmin), (np.maximum, params.qmax))
        )
        if params.axis is None:
            limits = float(floor.min()), float(ceiling.max())
        else:
            shown, limits = unrounded, (params.qmin, params.qmax)
    channels = None if axis is None else Channels(axis, _decibels(signal, noise), low, high, floor, ceiling)
    errors = _histogram(error, None if params is None else (-0.5, 0.5))
    return figures, Details(_histogram(shown, limits), shown is reference, limits, errors, channels)
