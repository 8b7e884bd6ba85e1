"""From the options of calibrate() and quantize() to a format with its chooser."""

import numpy as np
from numpy.typing import DTypeLike

from clgemm.quant._arguments import FLOAT32_MAX, boolean, number_within
from clgemm.quant._elements import dtype_name, element_of
from clgemm.quant._formats import CoreFormat, format_named
from clgemm.quant._params import DEFAULT_DTYPE, granularity
from clgemm.typing import AnyArray

_SCALE_DTYPES = ("float32", "float16", "bfloat16")


def format_of(
    caller: str,
    /,
    dtype: DTypeLike = DEFAULT_DTYPE,
    *,
    bits: int | None = None,
    symmetric: bool = False,
    axis: int | None = None,
    block: int | None = None,
    min_scale: float = 0.0,
    format: str | None = None,
    codebook: AnyArray | None = None,
    narrow: bool = False,
    scale_dtype: DTypeLike | None = None,
    **unknown: object,
) -> CoreFormat:
    """Check the options. Beside a format, those that only repeat what it says are allowed."""
    if unknown:
        raise TypeError(f"{caller}: got an unexpected keyword argument {next(iter(unknown))!r}")
    symmetric, narrow = boolean(symmetric, f"{caller}: symmetric"), boolean(narrow, f"{caller}: narrow")
    min_scale = number_within(min_scale, 0, FLOAT32_MAX, f"{caller}: min_scale")
    scales = None if scale_dtype is None else dtype_name(scale_dtype)
    if format is None:
        element = element_of(dtype, bits, codebook, narrow, caller)
        axis, block = granularity(axis, block, caller)
        if scales not in (None, *_SCALE_DTYPES):
            raise TypeError(
                f"{caller}: scale_dtype is {scales}, but must be one of {', '.join(_SCALE_DTYPES)}"
            )
        return CoreFormat.of(element)._replace(
            axis=axis,
            block=block or 0,
            scale_dtype=np.dtype(scales or "float32"),
            symmetric=symmetric or not element.is_integer,
            min_scale=min_scale,
        )

    row = format_named(format, caller)
    if row.block and axis is None:
        raise ValueError(
            f"{caller}: format={row.name!r} needs the axis that its blocks run along "
            "(axis=0 for (K, N) weights)"
        )
    axis, block = granularity(axis, block, caller)
    if row.block and block not in (None, row.block) and row.name != "nf4":
        raise ValueError(
            f"{caller}: block is {block}, but {row.name} has blocks of {row.block}; leave it out"
        )
    named = row._row.format
    conflicts = {
        "dtype": dtype is not DEFAULT_DTYPE and dtype_name(dtype) not in (row.dtype.name, named.element.name),
        "bits": bits not in (None, row.bits),
        "codebook": codebook is not None,
        "symmetric": symmetric and row.has_offsets,
        "narrow": narrow and not named.is_narrow and row.name != "q8_0",
        "min_scale": min_scale > 0 and row.block is not None,
        "scale_dtype": scales not in (None, row.scale_dtype.name),
    }
    if given := [name for name, is_conflict in conflicts.items() if is_conflict]:
        raise ValueError(
            f"{caller}: format={row.name!r} settles {' and '.join(given)}; leave out one of them"
        )
    return named._replace(
        axis=axis,
        block=block or named.block,
        is_narrow=narrow or named.is_narrow,
        symmetric=not row.has_offsets,
        min_scale=min_scale,
    )
