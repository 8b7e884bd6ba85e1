"""Choosing scales and zero points from data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypedDict, get_args

import numpy as np
from numpy.typing import DTypeLike

from clgemm._core import DeviceArray
from clgemm._foreign import is_array
from clgemm.quant._arguments import Array, float32, float_operand, number_within
from clgemm.quant._clipping import least_squares_range, percentile_range
from clgemm.quant._params import DEFAULT_DTYPE, QParams, scale_shape
from clgemm.quant._ranges import Range, finite_ranges, groups, join, join_ranges
from clgemm.quant._schemes import scheme_of
from clgemm.typing import (
    AnyArray,
    CalibrationMethod,
    FormatName,
    InputMethod,
)

_METHODS = get_args(CalibrationMethod)


class CalibrateOptions(TypedDict, total=False):
    """The options of calibrate(), as quantize() takes them."""

    dtype: DTypeLike
    bits: int | None
    symmetric: bool
    axis: int | None
    block: int | None
    method: CalibrationMethod | InputMethod
    percentile: float | None
    min_scale: float
    format: FormatName | None
    codebook: AnyArray | None
    narrow: bool


def _holds_batches(x: Any) -> bool:
    """A nested list of numbers is one array. A list of arrays is batches, and so is any other iterable."""
    if isinstance(x, (list, tuple)):
        return any(getattr(item, "shape", is_array(item)) for item in x)
    is_single = (
        hasattr(x, "__array__") or is_array(x) or isinstance(x, (str, bytes, Mapping, range, memoryview))
    )
    return isinstance(x, Iterable) and not is_single


def batches_of(x: Any, caller: str, argument: str) -> Iterator[tuple[Array | DeviceArray, str]]:
    """Yield the one array or each batch, with its name for messages."""
    if not _holds_batches(x):
        yield float_operand(x, f"{caller}: {argument}"), f"{caller}: {argument}"
        return
    name = None
    for number, given in enumerate(x):
        name = f"{caller}: batch {number} of {argument}"
        yield float_operand(given, name), name
    if name is None:
        raise ValueError(f"{caller}: {argument} yields no batches; is it an iterator that was already used?")


def _checked_batches(
    x: Any, axis: int | None, block: int | None
) -> Iterator[tuple[Array | DeviceArray, Range]]:
    """Yield each batch with its ranges."""
    first_shape = None
    for batch, name in batches_of(x, "calibrate", "x"):
        scales = scale_shape(batch.shape, axis, block, name)
        first_shape = batch.shape if first_shape is None else first_shape
        if scales != scale_shape(first_shape, axis, block, name) or (block and batch.shape != first_shape):
            raise ValueError(
                f"{name} has shape {batch.shape}, but batch 0 has shape {first_shape}; "
                + ("blocks need equal shapes" if block else f"they must agree along axis {axis}")
            )
        yield batch, finite_ranges(batch, axis, block, name)


def calibrate(
    x: AnyArray | Iterable[AnyArray],
    dtype: DTypeLike = DEFAULT_DTYPE,
    *,
    bits: int | None = None,
    symmetric: bool = False,
    axis: int | None = None,
    block: int | None = None,
    method: CalibrationMethod = "minmax",
    percentile: float | None = None,
    min_scale: float = 0.0,
    format: FormatName | None = None,
    codebook: AnyArray | None = None,
    narrow: bool = False,
) -> QParams:
    """Choose the QParams for an array, or for a list or an iterator of batches.

    `dtype`, `bits`, `axis`, `block`, `codebook` and `narrow` are those of QParams, or `format` is a name from
    formats(). `symmetric` centres the range on 0. `method` is "minmax", which clips nothing; "percentile",
    which clips what lies beyond `percentile` (99.99 by default) at each end; or "mse", which searches for the
    least squared error. No scale is below `min_scale`.

    >>> calibrate([-1.0, 2.0], "uint8", bits=2)
    <QParams uint2 per tensor, scale 1, zero point 1>
    """
    scheme = scheme_of(
        "calibrate",
        dtype,
        bits=bits,
        symmetric=symmetric,
        axis=axis,
        block=block,
        min_scale=min_scale,
        format=format,
        codebook=codebook,
        narrow=narrow,
    )
    if method not in _METHODS:
        raise ValueError(
            f"calibrate: method is {method!r}, but must be one of {', '.join(_METHODS)}; "
            "quantize() also takes gptq, awq and smoothquant, with inputs"
        )
    if percentile is not None and method != "percentile":
        raise ValueError(f'calibrate: percentile={percentile} needs method="percentile", not {method!r}')
    percentile = number_within(99.99 if percentile is None else percentile, 50, 100, "calibrate: percentile")

    full, batches = None, []
    for batch, span in _checked_batches(x, scheme.axis, scheme.block):
        full = span if full is None else full.union(span)
        if method != "minmax":
            # A copy, since an iterator may refill one buffer.
            batches.append(groups(float32(np.array(batch)), scheme.axis, scheme.block))
    assert full is not None
    with np.errstate(all="ignore"):
        scheme, kept = scheme.for_tensor(full), full
        if batches:
            parts = (
                percentile_range(values, percentile, scheme.symmetric)
                if method == "percentile"
                else least_squares_range(values, scheme)
                for values in (join(parts, -1) for parts in zip(*batches, strict=True))
            )
            kept = join_ranges(parts, scheme.axis)
        scheme.require_in_range(kept if method == "percentile" else full, "calibrate: x")
        return scheme.params(scheme.fit(kept, full))
