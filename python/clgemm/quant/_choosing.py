"""The core's ranges and choosers, for calibration. Arrays are float32 on the host."""

from typing import NamedTuple

import numpy as np

from clgemm import _core
from clgemm._core import DeviceArray
from clgemm.quant._arguments import Array, axis_index, in_stored_order, is_column_major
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


def choose(x: Array | tuple[int, ...], format: CoreFormat, kept: Range, full: Range) -> QParams:
    """Return the qparams that span `kept`, and with which all of `full` comes back finite.

    Only a format that searches needs more of `x` than its shape.
    """
    chosen, arrays = _core.choose(x, format, np.array(kept), np.array(full))
    return QParams._from_core(CoreFormat(*chosen)._replace(axis=format.axis), arrays)
