"""Choosing scales and zero points from data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict, get_args

import numpy as np
from numpy.typing import DTypeLike

from clgemm._core import DeviceArray
from clgemm._foreign import is_array
from clgemm.quant._arguments import Array, float32, float_operand, number_within
from clgemm.quant._choosing import Range, choose, ranges, searches
from clgemm.quant._config import format_of
from clgemm.quant._formats import CoreFormat
from clgemm.quant._observers import join, join_ranges, least_squares_range, percentile_range, scale_groups
from clgemm.quant._params import DEFAULT_DTYPE, QParams, scale_shape
from clgemm.typing import AnyArray, CalibrationMethod, FormatName, InputMethod

_METHODS = get_args(CalibrationMethod)


class CalibrateOptions(TypedDict, total=False):
    """The options of calibrate(), as quantize() takes them."""

    dtype: DTypeLike
    bits: int | None
    symmetric: bool
    axis: int | None
    block: int | None
    method: CalibrationMethod | InputMethod | Sequence[CalibrationMethod | InputMethod]
    percentile: float | None
    min_scale: float
    format: FormatName | None
    codebook: AnyArray | None
    narrow: bool
    scale_dtype: DTypeLike | None


def holds_batches(x: Any) -> bool:
    """A nested list of numbers is one array. A list of arrays is batches, and so is any other iterable."""
    if isinstance(x, (list, tuple)):
        return any(getattr(item, "shape", is_array(item)) for item in x)
    is_single = (
        hasattr(x, "__array__") or is_array(x) or isinstance(x, (str, bytes, Mapping, range, memoryview))
    )
    return isinstance(x, Iterable) and not is_single


def batches_of(x: Any, caller: str, argument: str) -> Iterator[tuple[Array | DeviceArray, str]]:
    """Yield the one array or each batch, with its name for messages."""
    if not holds_batches(x):
        yield float_operand(x, f"{caller}: {argument}"), f"{caller}: {argument}"
        return
    name = None
    for number, given in enumerate(x):
        name = f"{caller}: batch {number} of {argument}"
        yield float_operand(given, name), name
    if name is None:
        raise ValueError(f"{caller}: {argument} yields no batches; is it an iterator that was already used?")


def _checked_batches(x: Any, format: CoreFormat) -> Iterator[tuple[Array | DeviceArray, Range]]:
    """Yield each batch with its ranges."""
    axis, block, first_shape = format.axis, format.block or None, None
    for batch, name in batches_of(x, "calibrate", "x"):
        scales = scale_shape(batch.shape, axis, block, name)
        first_shape = batch.shape if first_shape is None else first_shape
        if scales != scale_shape(first_shape, axis, block, name) or (block and batch.shape != first_shape):
            raise ValueError(
                f"{name} has shape {batch.shape}, but batch 0 has shape {first_shape}; "
                + ("blocks need equal shapes" if block else f"they must agree along axis {axis}")
            )
        yield batch, ranges(batch, format, name)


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
    scale_dtype: DTypeLike | None = None,
) -> QParams:
    """Choose the QParams for an array, or for a list or an iterator of batches.

    `dtype`, `bits`, `axis`, `block`, `codebook` and `narrow` are those of QParams, or `format` is a name from
    formats(). `symmetric` centres the range on 0. `method` is "minmax", which clips nothing; "percentile",
    which clips what lies beyond `percentile` (99.99 by default) at each end; or "mse", which searches for the
    least squared error. No scale is below `min_scale`. `scale_dtype` is "float16" or "bfloat16", for smaller
    scales than float32.

    >>> calibrate([-1.0, 2.0], "uint8", bits=2)
    <QParams uint2 per tensor, scale 1, zero point 1>
    """
    config = format_of(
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
        scale_dtype=scale_dtype,
    )
    if method not in _METHODS:
        raise ValueError(
            f"calibrate: method is {method!r}, but must be one of {', '.join(_METHODS)}; "
            "quantize() also takes gptq, awq and smoothquant, with inputs"
        )
    if percentile is not None and method != "percentile":
        raise ValueError(f'calibrate: percentile={percentile} needs method="percentile", not {method!r}')
    percentile = number_within(99.99 if percentile is None else percentile, 50, 100, "calibrate: percentile")

    # A format that searches finds the least squared error by itself.
    observes = method == "percentile" or (method == "mse" and not searches(config))
    full, values, batches = None, None, []
    for batch, span in _checked_batches(x, config):
        full = span if full is None else full.union(span)
        if observes or searches(config):
            # A copy, since an iterator may refill one buffer.
            own = float32(np.array(batch))
            batches += [scale_groups(own, config)] * observes
            values = own if values is None or not searches(config) else _farther(values, own)
    assert full is not None
    kept = full
    with np.errstate(all="ignore"):
        if observes:
            groups = (join(parts, -1) for parts in zip(*batches, strict=True))
            if method == "percentile":
                kept = join_ranges(
                    (percentile_range(group, percentile, config) for group in groups), config.axis
                )
            else:
                settled = config._replace(scale=choose(batch.shape, config, full, full)._format.scale)
                kept = join_ranges((least_squares_range(group, settled) for group in groups), config.axis)
    if values is None or not searches(config):
        return choose(batch.shape, config, kept, full)
    if observes:
        blocks = np.arange(values.shape[config.axis or 0]) // config.block
        values = np.clip(values, kept.low.take(blocks, config.axis), kept.high.take(blocks, config.axis))
    return choose(values, config, kept, full)


def _farther(a: Array, b: Array) -> Array:
    """A search sees the batches as one array, with the value of the greatest magnitude in each place."""
    return np.where(np.abs(b) > np.abs(a), b, a)
