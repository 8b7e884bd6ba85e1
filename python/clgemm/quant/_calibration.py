"""Choosing scales and zero points from data."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from clgemm._core import DeviceArray
from clgemm.quant._arguments import Array, float32, float_operand
from clgemm.quant._elements import element_of
from clgemm.quant._params import QParams, granularity, scale_shape
from clgemm.quant._ranges import groups, join, min_max, ranges

_METHODS = ("minmax", "percentile", "mse")
_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True)
class _Grid:
    """The integers that a range of real numbers is laid onto."""

    qmin: int
    qmax: int
    symmetric: bool
    min_scale: float

    def fit(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Return the scales and the zero points, in float32, for ranges that hold 0."""
        steps = np.float32(self.qmax - self.qmin)
        if self.symmetric:
            scale = np.maximum(-low, high) / np.floor(steps / np.float32(2))
        else:
            scale = (high - low) / steps
            scale = np.where(np.isinf(scale), high / steps - low / steps, scale)
        # Some devices flush subnormal numbers to zero.
        floor = np.float32(max(self.min_scale, float(_FLOAT32.tiny)))
        scale = np.maximum(np.where(low == high, np.float32(1), scale), floor)
        if self.symmetric:
            return scale, np.full_like(scale, (self.qmin + self.qmax + 1) // 2)
        return scale, np.clip(np.rint(np.float32(self.qmin) - low / scale), self.qmin, self.qmax)

    def squared_error(self, values: Array, low: Array, high: Array) -> Array:
        scale, zero_point = (np.expand_dims(part, -1) for part in self.fit(low, high))
        exact = values / scale
        error = np.rint(exact)
        np.maximum(error, self.qmin - zero_point, out=error)
        np.minimum(error, self.qmax - zero_point, out=error)
        error -= exact
        in_steps = np.square(error, out=error).sum(-1, dtype=np.float64)
        # A range that has shrunk to nothing is no candidate.
        return np.where(low == high, np.inf, in_steps * np.square(scale[..., 0], dtype=np.float64))


def _percentile_range(values: Array, percentile: float, symmetric: bool) -> tuple[Array, Array]:
    if not values.size:
        return min_max(values)
    # In float64, because interpolation subtracts neighbours, which may overflow.
    values = values.astype(np.float64)
    if symmetric:
        high = np.percentile(np.abs(values), percentile, -1)
        low = -high
    else:
        low, high = np.percentile(values, [100 - percentile, percentile], -1)
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    # Sparse data can have nothing but zeros within the percentiles, which says nothing about its scale.
    low, high = np.where(low == high, min_max(values), (low, high)).astype(np.float32)
    return low, high


def _least_squares_range(values: Array, grid: _Grid) -> tuple[Array, Array]:
    """Search the ranges inside min-max, coarsely and then finely, and keep each group's best."""
    full = np.array(min_max(values))
    best = np.ones_like(full)
    least_error = grid.squared_error(values, *full)

    def consider(moves: Iterable[float], ends: tuple[int, int]) -> None:
        nonlocal best, least_error
        start, direction = best, np.reshape(ends, (2,) + (1,) * (full.ndim - 1))
        for move in moves:
            shares = np.clip(start + move * direction, 0.01, 1).astype(np.float32)
            error = grid.squared_error(values, *(full * shares))
            best = np.where(error < least_error, shares, best)
            least_error = np.minimum(error, least_error)

    consider(np.arange(1, 16) / -16, (1, 1))
    if not grid.symmetric:
        for end in ((1, 0), (0, 1)):
            consider((-0.4, -0.2, -0.1, -0.05, 0.05, 0.1, 0.2, 0.4, 0.8), end)
    for step in (1 / 64, 1 / 512):
        consider(np.array([-3, -2, -1, 1, 2, 3]) * step, (1, 1))
    low, high = full * best
    return low, high


def _holds_batches(x: Any) -> bool:
    """A nested list of numbers is one array. A list of arrays is batches, and so is any other iterable."""
    if isinstance(x, (list, tuple)):
        return any(getattr(item, "shape", ()) for item in x)
    is_single = hasattr(x, "__array__") or isinstance(x, (str, bytes, Mapping, range, memoryview))
    return isinstance(x, Iterable) and not is_single


def _checked_batches(
    x: Any, axis: int | None, block: int | None
) -> Iterator[tuple[Array | DeviceArray, Array, Array]]:
    """Yield each batch with its ranges."""
    is_batched, first_shape = _holds_batches(x), None
    for number, given in enumerate(x if is_batched else [x]):
        name = f"calibrate: batch {number} of x" if is_batched else "calibrate: x"
        batch = float_operand(given, name)
        scales = scale_shape(batch.shape, axis, block, name)
        first_shape = batch.shape if first_shape is None else first_shape
        if scales != scale_shape(first_shape, axis, block, name) or (block and batch.shape != first_shape):
            raise ValueError(
                f"{name} has shape {batch.shape}, but batch 0 has shape {first_shape}; "
                + ("blocks need equal shapes" if block else f"they must agree along axis {axis}")
            )
        low, high = ranges(batch, axis, block)
        if np.isnan(high).any():
            raise ValueError(
                f"{name} holds NaN, which no integer stands for; replace it, as with np.nan_to_num"
            )
        if np.isinf(low).any() or np.isinf(high).any():
            raise ValueError(
                f"{name} holds a value that is infinite in float32, so no scale fits; clip it first"
            )
        yield batch, low, high
    if first_shape is None:
        raise ValueError("calibrate: x yields no batches; is it an iterator that was already used?")


def _number_within(value: Any, low: float, high: float, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} is {value}, but must be from {low:g} to {high:g}")
    return float(value)


def calibrate(
    x: ArrayLike | DeviceArray | Iterable[ArrayLike | DeviceArray],
    dtype: DTypeLike = "int8",
    *,
    bits: int | None = None,
    symmetric: bool = False,
    axis: int | None = None,
    block: int | None = None,
    method: str = "minmax",
    percentile: float | None = None,
    min_scale: float = 0.0,
) -> QParams:
    """Choose the QParams for an array, or for a list or an iterator of batches.

    `dtype`, `bits`, `axis` and `block` are those of QParams. `symmetric` centres the range on 0. `method` is
    "minmax", which clips nothing; "percentile", which clips what lies beyond `percentile` (99.99 by default)
    at each end; or "mse", which searches for the least squared error. No scale is below `min_scale`.
    """
    element = element_of(dtype, bits, None, False, "calibrate")
    dtype, bits, qmin, qmax = element.dtype, element.bits, element.qmin, element.qmax
    axis, block = granularity(axis, block, "calibrate")
    if not isinstance(symmetric, (bool, np.bool_)):
        raise TypeError(f"calibrate: symmetric must be True or False, not {symmetric!r}")
    if method not in _METHODS:
        raise ValueError(f"calibrate: method is {method!r}, but must be one of {', '.join(_METHODS)}")
    if percentile is not None and method != "percentile":
        raise ValueError(f'calibrate: percentile={percentile} needs method="percentile", not {method!r}')
    percentile = _number_within(99.99 if percentile is None else percentile, 50, 100, "calibrate: percentile")
    min_scale = _number_within(min_scale, 0, float(_FLOAT32.max), "calibrate: min_scale")
    grid = _Grid(qmin, qmax, symmetric, min_scale)

    low = high = np.zeros((), np.float32)
    kept = []
    for batch, batch_low, batch_high in _checked_batches(x, axis, block):
        low, high = np.minimum(low, batch_low), np.maximum(high, batch_high)
        if method != "minmax":
            # A copy, since an iterator may refill one buffer.
            kept.append(groups(float32(np.array(batch)), axis, block))
    with np.errstate(all="ignore"):
        if kept:
            narrowed = [
                _percentile_range(values, percentile, symmetric)
                if method == "percentile"
                else _least_squares_range(values, grid)
                for values in (join(parts, -1) for parts in zip(*kept, strict=True))
            ]
            low, high = (join(parts, axis) for parts in zip(*narrowed, strict=True))
        scale, zero_point = grid.fit(low, high)
    return QParams(scale, zero_point.astype(dtype), dtype, bits=bits, axis=axis, block=block)
