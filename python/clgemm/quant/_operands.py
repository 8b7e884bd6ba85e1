"""Quantized values that the core takes as plain arrays: a layer's activations, and an index's vectors."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from clgemm import _core
from clgemm._core import DeviceArray
from clgemm.quant._arguments import Array
from clgemm.quant._formats import CoreFormat

if TYPE_CHECKING:
    from clgemm.quant import QParams, QuantizedArray


class Described(NamedTuple):
    """A format of one level, and the arrays that it asks of a run."""

    format: CoreFormat
    scales: Any
    zero_points: Any
    offsets: Any


def describe(params: "QParams", scales: Array, factor: float = 1.0) -> Described:
    """Describe `params` with these scales, times `factor`, in place of its own."""
    format = params._format._replace(name=None)
    if params.axis is None:
        return Described(format._replace(scale_dtype=None, has_offsets=False), None, None, None)
    return Described(
        format._replace(scale_dtype=scales.dtype, scale=factor),
        scales,
        params.zero_point if format.has_zero_points else None,
        None if params.offset is None else params.offset.astype(scales.dtype, copy=False),
    )


def as_activations(x: "QuantizedArray") -> dict[str, Any]:
    """Return the keywords that go with x.values. Their arrays can be cut wherever x's rows are."""
    format, *arrays = x.params._described
    if format.axis is None:
        return {"x_format": format}
    axis = format.axis % len(x.shape)
    repeats = format.block > 1 and axis < len(x.shape) - 1

    def aligned(array: Array) -> Array | DeviceArray:
        if not format.block:
            array = array.reshape(-1, *[1] * (len(x.shape) - 1 - axis))[(np.newaxis,) * axis]
        elif repeats:
            array = array.take(np.arange(x.shape[axis]) // format.block, axis)
        return array if x._device is None else _core.to_device(array, x._device)

    names = ("x_scales", "x_zero_points", "x_offsets")
    keywords = {name: aligned(array) for name, array in zip(names, arrays, strict=True) if array is not None}
    return keywords | {"x_format": format._replace(block=1) if repeats else format}
