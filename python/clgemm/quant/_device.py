"""From QParams to the core's formats and kernels. Callers have checked them against the shapes."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from clgemm import _core
from clgemm._core import DeviceArray
from clgemm.quant._arguments import Array
from clgemm.quant._grid import collapsed

if TYPE_CHECKING:
    from clgemm.quant import QParams


class Format(NamedTuple):
    """The fields of clg_format. Without a `scale_dtype`, no array of scales goes with it."""

    dtype: np.dtype[Any]
    bits: int
    is_narrow: bool
    codebook: bytes | None
    axis: int | None
    block: int
    scale_dtype: np.dtype[Any] | None
    has_zero_points: bool
    has_offsets: bool
    scale: float
    zero_point: int
    offset: float
    scale_spread: float = 0
    largest_scale: float = 0


class Described(NamedTuple):
    """A format, and the arrays that it asks of a run."""

    format: Format
    scales: Any
    zero_points: Any
    offsets: Any


def describe(params: "QParams", scales: Array, offsets: Array | None, factor: float = 1.0) -> Described:
    """Describe `params` with these scales, times `factor`, and these offsets in place of its own."""
    is_uniform = params.axis is None
    zero_points = collapsed(params.zero_point if params._element.is_integer else np.zeros((), int))
    format = Format(
        params.dtype,
        params.bits,
        params.narrow,
        None if params.codebook is None else params.codebook.tobytes(),
        params.axis,
        params.block or 0,
        None if is_uniform else scales.dtype,
        has_zero_points=zero_points.ndim > 0,
        has_offsets=offsets is not None and not is_uniform,
        scale=float(scales) * factor if is_uniform else factor,
        zero_point=0 if zero_points.ndim else int(zero_points),
        offset=float(offsets) if offsets is not None and is_uniform else 0,
    )
    return Described(
        format,
        None if is_uniform else scales,
        zero_points if format.has_zero_points else None,
        offsets.astype(scales.dtype, copy=False) if offsets is not None and not is_uniform else None,
    )


def encode(
    x: DeviceArray,
    params: "QParams",
    *,
    multiplier: Array | None = None,
    offset: Array | None = None,
    rounding: str = "even",
) -> DeviceArray:
    """Return what _host.encode() does."""
    described = describe(
        params,
        params.scale if multiplier is None else multiplier,
        params.offset if offset is None else offset,
    )
    return _core.convert(x.reshape(x.shape), *described, rounding, multiplier is not None)


def dequantize(values: DeviceArray, params: "QParams") -> DeviceArray:
    return _core.convert(values.reshape(values.shape), *params._described, "decode", False)


def require_no_nan(x: DeviceArray) -> None:
    """Waits for x. NaN ranks above every other value."""
    if x.nbytes and np.isnan(_core.topk(x.reshape(-1), 1).values.numpy()[0]):
        raise ValueError(
            "quantize: x holds NaN, which no integer stands for; replace it, as with np.nan_to_num"
        )
