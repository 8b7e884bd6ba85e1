"""ONNX's quantized tensors as QuantizedArray."""

from typing import Any

import numpy as np

from clgemm.onnx._graph import Array
from clgemm.quant import QParams, QuantizedArray

BYTES = ("int8", "uint8")


def params_of(
    scale: Array, zero_point: Array | None, dtype: Any = None, axis: int | None = None, block: int = 0
) -> QParams:
    """Without a `dtype`, it is the zero point's, or uint8. ONNX ignores the axis of a single scale."""
    if dtype is None:
        dtype = "uint8" if zero_point is None else zero_point.dtype
    zero_points = np.zeros((), int) if zero_point is None else zero_point
    if scale.size == zero_points.size == 1:
        return QParams(scale, zero_points, dtype)
    if not block:
        scale, zero_points = np.broadcast_arrays(scale.ravel(), zero_points.ravel())
    return QParams(scale, zero_points, dtype, axis=axis, block=block)


def quantized_array(
    values: Array, scale: Array, zero_point: Array | None, axis: int | None = None, block: int = 0
) -> QuantizedArray:
    return QuantizedArray(values, params_of(scale, zero_point, values.dtype, axis, block))


def has_channels_along(params: QParams, axis: int) -> bool:
    """Whether there is one scale, or one for each index of `axis`."""
    return params.axis in (None, axis) and not params.block


def suits_integers(params: QParams, axis: int) -> bool:
    """Whether a layer can be integer-only with weights whose output channels run along `axis`."""
    is_affine = params.dtype.name in BYTES and params.codebook is None and params.offset is None
    return is_affine and has_channels_along(params, axis) and bool((params.scale > 0).all())


def codes_or_floats(result: Any) -> Any:
    return result.values if isinstance(result, QuantizedArray) else result
