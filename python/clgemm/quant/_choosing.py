"""The core's choosers, for methods that try several ranges. Arrays are float32 on the host."""

from typing import Any, NamedTuple

import numpy as np

from clgemm import _core
from clgemm._core import DeviceArray
from clgemm.quant._arguments import FLOAT32_MAX, Array, axis_index, in_stored_order, is_column_major
from clgemm.quant._formats import CoreFormat, formats
from clgemm.quant._params import QParams


class Range(NamedTuple):
    """Each scale group's least and greatest value, and one of the greatest magnitude."""

    low: Array
    high: Array
    peak: Array

    @property
    def magnitude(self) -> Array:
        return np.asarray(np.abs(self.peak))

    def union(self, later: "Range") -> "Range":
        peak = np.where(later.magnitude > self.magnitude, later.peak, self.peak)
        return Range(np.minimum(self.low, later.low), np.maximum(self.high, later.high), peak)

    def clipped(self, low_ratio: Any, high_ratio: Any) -> "Range":
        """Callers silence the warning of an overflow."""
        low = np.clip(self.low * low_ratio, -FLOAT32_MAX, FLOAT32_MAX)
        high = np.clip(self.high * high_ratio, -FLOAT32_MAX, FLOAT32_MAX)
        return Range(low, high, np.copysign(np.maximum(np.abs(low), np.abs(high)), self.peak))


def ranges(x: Array | DeviceArray, format: CoreFormat, name: str = "quantize: x") -> Range:
    """NaN and infinity are a ValueError."""
    if format.axis is not None:
        axis_index(format.axis, x.shape, name)
    return in_stored_order(
        format.block > 0 and is_column_major(x),
        lambda: Range(*(part.T for part in _core.ranges(x.T, format.transposed(x.ndim), name))),
        lambda: Range(*_core.ranges(x, format, name)),
    )


def searches(format: CoreFormat) -> bool:
    return format.name is not None and formats()[format.name]._row.searches


def wider_clip_ratios(format: CoreFormat) -> tuple[float, ...]:
    """Small floats lie furthest apart at the top, where MX also clips, so a wider range can be better."""
    return (1.2, 1.5) if format.element.is_float else ()


class Choice(NamedTuple):
    """A format, and the arrays of clg_qparam that it has."""

    format: CoreFormat
    arrays: tuple[Array | None, ...]

    def fake_quantize(self, x: Array) -> Array:
        return _core.fake_quantize(x, *self)

    def of_row(self, row: int) -> "Choice":
        """Return the choice for one row of a matrix, as a (1, N) matrix."""
        axis, block = self.format.axis, self.format.block
        if axis is None or (axis % 2 and not block):
            return self
        index = row if axis % 2 else row // (block or 1)
        return Choice(self.format, tuple(a if a is None else a[index : index + 1] for a in self.arrays))

    def params(self) -> QParams:
        return QParams._from_core(*self)


def choose(
    x: Array | tuple[int, ...],
    format: CoreFormat,
    kept: Range,
    full: Range,
    *,
    importance: Array | None = None,
    is_trial: bool = False,
) -> Choice:
    """Return the qparams that span `kept`, and with which all of `full` comes back finite.

    Only a format that searches needs more of `x` than its shape. For a trial, `format` is that of an earlier
    choice, and no values are refused.
    """
    chosen, arrays = _core.choose(x, format, np.array(kept), np.array(full), importance, is_trial)
    return Choice(CoreFormat(*chosen)._replace(axis=format.axis), arrays)
