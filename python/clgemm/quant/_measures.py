"""The arithmetic of compare(). Everything is summarized here, so that a report keeps no array alive."""

from typing import Any, NamedTuple

import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._params import QParams
from clgemm.quant._ranges import groups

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
    return Histogram(*np.histogram(values, _BINS, (low - margin, high + margin)))


def _decibels(signal: Array, noise: Array) -> Array:
    return np.where(noise == 0, np.inf, 10 * np.log10(signal / noise))


def _by_channel(x: Array, shape: tuple[int, ...], axis: int | None) -> Array:
    return groups(np.broadcast_to(x, shape), axis, None)[0]


def measure(
    reference: Array, result: Array, params: QParams | None, axis: int | None
) -> tuple[dict[str, Any], Details]:
    """Return Report's figures and details, for finite float64 arrays of one shape that are not empty."""
    shape, error = reference.shape, result - reference
    # Squares are taken relative to the peak, so that they neither overflow nor vanish.
    sizes = np.abs(error)
    peak = max(-reference.min(), reference.max(), sizes.max()) or 1.0
    signal, noise = (_by_channel(np.square(x / peak), shape, axis).sum(-1) for x in (reference, error))
    figures = {
        "sqnr_db": float(_decibels(signal.sum(), noise.sum())),
        "max_error": float(sizes.max()),
        "mean_error": float(sizes.mean()),
        "clipped": None,
    }
    shown, limits, floor, ceiling = reference, None, None, None
    if params is not None:
        scale, zero_point = (part.astype(np.float64) for part in params._spread(shape))
        unrounded = reference / scale + zero_point
        is_clipped = (unrounded < params.qmin - _CLIPPED_STEPS) | (unrounded > params.qmax + _CLIPPED_STEPS)
        figures["clipped"] = float(is_clipped.mean())
        error = error / scale
        floor, ceiling = ((bound - zero_point) * scale for bound in (params.qmin, params.qmax))
        if params.axis is None:
            limits = float(floor), float(ceiling)
        else:
            shown, limits = unrounded, (params.qmin, params.qmax)

    channels = None
    if axis is not None:
        values = _by_channel(reference, shape, axis)
        channels = Channels(
            axis,
            _decibels(signal, noise),
            values.min(-1),
            values.max(-1),
            None if floor is None else _by_channel(floor, shape, axis).min(-1),
            None if ceiling is None else _by_channel(ceiling, shape, axis).max(-1),
        )
    errors = _histogram(error, None if params is None else (-0.5, 0.5))
    return figures, Details(_histogram(shown, limits), shown is reference, limits, errors, channels)
