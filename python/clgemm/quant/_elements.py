"""What one quantized value is: an integer, a small float, or an index into a codebook."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from clgemm.quant._arguments import Array, boolean, float32, host_array, integer, read_only
from clgemm.typing import AnyArray

# The dtype that holds each type of integer, and its width.
INTEGERS = {
    "int8": ("int8", 8),
    "uint8": ("uint8", 8),
    "int16": ("int16", 16),
    "uint16": ("uint16", 16),
    "int4": ("int8", 4),
    "uint4": ("uint8", 4),
    "int2": ("int8", 2),
    "uint2": ("uint8", 2),
}
SMALL_FLOATS = ("float8_e4m3fn", "float8_e5m2", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")
float_info: Callable[[DTypeLike], Any] = ml_dtypes.finfo


def holds_integers(array: Array) -> bool:
    return array.dtype.kind in "iu" or array.dtype.name in INTEGERS


@dataclass(frozen=True, eq=False)
class Element:
    """Values run from `qmin` to `qmax`. A value's level is itself, or its entry in the codebook."""

    dtype: np.dtype[Any]
    bits: int
    qmin: Any
    qmax: Any
    codebook: Array | None = None

    @cached_property
    def is_float(self) -> bool:
        return self.dtype.name in SMALL_FLOATS

    @property
    def is_integer(self) -> bool:
        return self.codebook is None and not self.is_float

    @property
    def is_narrow(self) -> bool:
        return self.is_integer and bool(self.qmin == -self.qmax)

    @property
    def name(self) -> str:
        if self.codebook is not None:
            return f"codebook of {self.codebook.size}"
        return self.dtype.name if self.is_float else f"{'u' * (self.qmin == 0)}int{self.bits}"

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of QParams that describe it."""
        return {
            "dtype": self.dtype.name,
            "bits": self.bits,
            "codebook": self.codebook,
            "narrow": self.is_narrow,
        }

    @cached_property
    def all_levels(self) -> Array:
        """Every finite level once, ascending, in float32."""
        if self.is_integer:
            return np.arange(self.qmin, self.qmax + 1, dtype=np.float32)
        return np.unique(self._table[np.isfinite(self._table)])

    @cached_property
    def _table(self) -> Array:
        if self.codebook is not None:
            return self.codebook
        return float32(np.arange(2**self.bits, dtype=np.uint8).view(self.dtype))

    def levels(self, values: Array) -> Array:
        """Return the levels of values of `dtype`, as a new float32 array."""
        if self.is_integer:
            return values.astype(np.float32)
        return np.asarray(self._table[values.view(np.uint8)])


def _checked_codebook(codebook: AnyArray, caller: str) -> Array:
    entries = np.array(float32(host_array(codebook, f"{caller}: codebook")))
    if entries.ndim != 1 or not 2 <= entries.size <= 256:
        raise ValueError(f"{caller}: codebook has shape {entries.shape}, but must be 2 to 256 numbers")
    # Beyond that, the sum of two neighbours overflows.
    is_bad = ~(np.abs(entries) <= 1e38)
    if is_bad.any():
        raise ValueError(f"{caller}: codebook holds {entries[is_bad][0]}, but must be finite, within 1e38")
    if not entries.any():
        raise ValueError(f"{caller}: codebook holds only zeros")
    return read_only(entries)


def dtype_name(dtype: DTypeLike) -> str:
    try:
        return np.dtype(dtype).name
    except TypeError:
        return repr(dtype)


def element_of(
    dtype: DTypeLike, bits: int | None, codebook: AnyArray | None, narrow: bool, caller: str
) -> Element:
    """Check the arguments that describe an element."""
    name = dtype_name(dtype)
    bits = None if bits is None else integer(bits, f"{caller}: bits")
    if codebook is not None:
        if name not in ("int8", "uint8"):
            raise TypeError(f"{caller}: dtype is {name}, but a codebook is indexed by uint8; leave dtype out")
        entries = _checked_codebook(codebook, caller)
        last = entries.size - 1
        element = Element(np.dtype(np.uint8), max(2, last.bit_length()), 0, last, entries)
    elif name in SMALL_FLOATS:
        info = float_info(name)
        largest = float(info.max)
        qmax = int(largest) if largest.is_integer() else largest
        element = Element(np.dtype(name), info.bits, -qmax, qmax)
    elif name in INTEGERS:
        holder, width = INTEGERS[name]
        bits = width if bits is None else bits
        if not 2 <= bits <= width:
            raise ValueError(f"{caller}: bits is {bits}, but must be from 2 to {width} for {name}")
        qmin = 0 if name.startswith("u") else -(1 << (bits - 1))
        element = Element(np.dtype(holder), bits, qmin, qmin + (1 << bits) - 1)
    else:
        raise TypeError(
            f"{caller}: dtype is {name}, but must be one of {', '.join([*INTEGERS, *SMALL_FLOATS])}; "
            'other widths are written like dtype="int8", bits=3, and formats like format="mxfp4"'
        )
    if bits not in (None, element.bits):
        raise ValueError(f"{caller}: bits is {bits}, but a {element.name} takes {element.bits}; leave it out")
    if not boolean(narrow, f"{caller}: narrow"):
        return element
    if not element.is_integer or element.qmin == 0:
        raise ValueError(f"{caller}: narrow=True is for signed integers, not {element.name}")
    return Element(element.dtype, element.bits, -element.qmax, element.qmax)
