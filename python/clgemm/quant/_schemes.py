"""From the options of calibrate() and quantize() to a Scheme."""

from dataclasses import replace

from numpy.typing import DTypeLike

from clgemm.quant import _rules
from clgemm.quant._arguments import boolean, number_within
from clgemm.quant._elements import dtype_name, element_of
from clgemm.quant._formats import Format, format_named
from clgemm.quant._params import DEFAULT_DTYPE, granularity
from clgemm.quant._ranges import FLOAT32_MAX
from clgemm.quant._rules import Rule, Scheme
from clgemm.typing import AnyArray


def _of_format(row: Format, axis: int | None, block: int | None, caller: str) -> Scheme:
    if row.block and axis is None:
        raise ValueError(
            f"{caller}: format={row.name!r} needs the axis that its blocks run along "
            "(axis=0 for (K, N) weights)"
        )
    if row.block and block not in (None, row.block) and not row._rule.takes_any_block:
        raise ValueError(
            f"{caller}: block is {block}, but {row.name} has blocks of {row.block}; leave it out"
        )
    return Scheme(
        row._element,
        row._rule,
        axis,
        block or row.block,
        symmetric=not row.has_offsets,
        format=row.name,
        scale_dtype=row.scale_dtype,
    )


def scheme_of(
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
    **unknown: object,
) -> Scheme:
    """Check the options. Beside a format, those that only repeat what it says are allowed."""
    if unknown:
        raise TypeError(f"{caller}: got an unexpected keyword argument {next(iter(unknown))!r}")
    symmetric, narrow = boolean(symmetric, f"{caller}: symmetric"), boolean(narrow, f"{caller}: narrow")
    min_scale = number_within(min_scale, 0, float(FLOAT32_MAX), f"{caller}: min_scale")
    if format is None:
        element = element_of(dtype, bits, codebook, narrow, caller)
        rule = Rule(_rules.affine if element.is_integer else _rules.absmax)
        axis, block = granularity(axis, block, caller)
        return Scheme(element, rule, axis, block, symmetric or not element.is_integer, min_scale)

    row = format_named(format, caller)
    if axis is not None or not row.block:
        axis, block = granularity(axis, block, caller)
    scheme = _of_format(row, axis, block, caller)
    element = scheme.element
    can_be_narrow = element.is_narrow or scheme.rule.fit is _rules.gguf_absmax
    conflicts = {
        "dtype": dtype is not DEFAULT_DTYPE and dtype_name(dtype) not in (element.dtype.name, element.name),
        "bits": bits not in (None, element.bits),
        "codebook": codebook is not None,
        "symmetric": symmetric and not scheme.symmetric,
        "narrow": narrow and not can_be_narrow,
        "min_scale": min_scale > 0 and scheme.rule.fit is not _rules.absmax,
    }
    if given := [name for name, is_conflict in conflicts.items() if is_conflict]:
        raise ValueError(
            f"{caller}: format={row.name!r} settles {' and '.join(given)}; leave out one of them"
        )
    if narrow:
        element = replace(element, qmin=-element.qmax)
    return replace(scheme, element=element, min_scale=min_scale)
