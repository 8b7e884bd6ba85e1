"""A QuantizedArray as linear()'s x or w."""

from typing import TYPE_CHECKING, Any

import numpy as np

from clgemm import _core
from clgemm._core import Device, DeviceArray
from clgemm.quant._arguments import Array
from clgemm.quant._device import describe

if TYPE_CHECKING:
    from clgemm.quant import QParams, QuantizedArray


class _Weights(dict[tuple[Device, bool], DeviceArray]):
    """Packed weights, by their device and whether they are multiplied as bytes, each made on first use.

    It does not refer to the QuantizedArray, so the device's memory is freed as soon as that is.
    """

    def __init__(self, values: Array | DeviceArray, params: "QParams", for_groups: bool) -> None:
        self.codes, self.params, self.for_groups = values, params, for_groups
        stored, factor = params._stored_scale
        self.described = describe(params, stored, params.offset, float(factor))

    def __missing__(self, key: tuple[Device, bool]) -> DeviceArray:
        self[key] = _core.prepare_weights(self.codes, *self.described, *key, self.for_groups)
        return self[key]

    def columns(self) -> tuple[Array, Array, Array] | None:
        """Return each column's scale, zero point and whether it is dead, if each has one positive scale."""
        params, n = self.params, self.codes.shape[1]
        scale = params.scale.reshape(-1, 1) if params.axis in (0, -2) and not params.block else params.scale
        if (
            not params._element.is_integer
            or scale.shape not in ((), (n,), (1, n), (1, 1))
            or (scale <= 0).any()
        ):
            return None
        zero_points = params.zero_point.ravel()
        return scale.ravel(), zero_points, (np.asarray(self.codes) == zero_points).all(0)


def _scale_spread(params: "QParams") -> float:
    """Return the greatest ratio between the sizes of two blocks of a column that are not all zero."""
    sizes = np.abs(params.scale, dtype=np.float64)
    if params.offset is not None:
        sizes = np.maximum(sizes, np.abs(params.offset) / 2**params.bits)
    if params.axis is None or (params.axis in (1, -1) and not params.block):
        return 1
    spreads = sizes.max(0, initial=0) / sizes.min(0, initial=np.inf, where=sizes > 0)
    return min(float(spreads.max(initial=1)), 1e38)


def _largest_scale(params: "QParams") -> float:
    parts = (params.scale,) if params.offset is None else (params.scale, params.offset)
    return max(float(np.abs(part).max(initial=0)) for part in parts)


def as_layer(w: "QuantizedArray", for_groups: bool = False) -> _core.Layer:
    if len(w.shape) != 2:
        raise ValueError(f"linear: w has shape {w.shape}, but must be a matrix, (K, N)")
    if w._input_axis != 0:
        raise ValueError("linear: w's inputs run along axis 1, as in a checkpoint; pass w.T")
    weights = _Weights(w.values, w.params, for_groups)
    format = weights.described.format._replace(
        scale_spread=_scale_spread(w.params), largest_scale=_largest_scale(w.params)
    )
    return _core.Layer(weights, w.values, w.shape, format, w.input_scale, w._input_order)


def as_rows(x: "QuantizedArray") -> dict[str, Any]:
    """Return the keywords that go with x.values. Their arrays can be cut wherever x's rows are."""
    format, *arrays = x.params._described
    axis = 0 if format.axis is None else format.axis % len(x.shape)
    repeats = format.block > 1 and axis < len(x.shape) - 1

    def aligned(array: Array) -> Array | DeviceArray:
        if not format.block:
            array = array.reshape(-1, *[1] * (len(x.shape) - 1 - axis))[(np.newaxis,) * axis]
        elif repeats:
            array = array.take(np.arange(x.shape[axis]) // format.block, axis)
        return _core.to_device(array, x.values.device) if isinstance(x.values, DeviceArray) else array

    names = ("x_scales", "x_zero_points", "x_offsets")
    keywords = {name: aligned(array) for name, array in zip(names, arrays, strict=True) if array is not None}
    return keywords | {"x_format": format._replace(block=1) if repeats else format}
