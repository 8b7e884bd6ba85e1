"""The mapping between quantized values and real numbers."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from clgemm import _pickling
from clgemm._option import Option
from clgemm.quant._arguments import Array, axis_index, float32, host_array, integer, read_only
from clgemm.quant._elements import INTEGERS, SMALL_FLOATS, Element, element_of, holds_integers
from clgemm.quant._formats import CoreFormat, formats
from clgemm.quant._operands import Described, describe
from clgemm.quant._packing import pack, unpack
from clgemm.typing import AnyArray, FormatName

_SCALE_DTYPES = ("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e8m0fnu")


class _Default(str):
    """A default that can be told from the same text given by the caller."""


DEFAULT_DTYPE = _Default("int8")


def granularity(axis: int | None, block: int | None, caller: str) -> tuple[int | None, int | None]:
    """ONNX writes "no blocks" as 0."""
    axis = None if axis is None else integer(axis, f"{caller}: axis")
    block = None if block is None else integer(block, f"{caller}: block") or None
    if block is not None and not 0 < block <= sys.maxsize:
        raise ValueError(f"{caller}: block is {block}, but must be from 1 to {sys.maxsize}, or 0 for none")
    if block is not None and axis is None:
        raise ValueError(
            f"{caller}: block={block} needs the axis that the blocks run along (axis=0 for (K, N) weights)"
        )
    return axis, block


def scale_shape(shape: tuple[int, ...], axis: int | None, block: int | None, name: str) -> tuple[int, ...]:
    """Return the shape of the scales of an array of `shape`."""
    if axis is None:
        return ()
    axis = axis_index(axis, shape, name)
    if block is None:
        return (shape[axis],)
    return (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])


def _finite_float32(given: Array, name: str) -> Array:
    checked = np.array(float32(given), order="C")
    is_bad = ~np.isfinite(checked)
    if is_bad.any():
        raise ValueError(f"QParams: {name} holds {given[is_bad][0]}, but must be finite in float32")
    return checked


def _checked_scale(given: Array, axis: int | None, block: int | None) -> Array:
    checked = _finite_float32(given, "scale")
    if given.dtype.itemsize > 4 and (is_lost := (checked == 0) & (given != 0)).any():
        raise ValueError(f"QParams: scale holds {given[is_lost][0]}, which is too small for float32")
    if axis is None:
        if checked.size != 1:
            raise ValueError(f"QParams: scale has shape {checked.shape}; several scales need an axis")
        return checked.reshape(()).copy()
    if block is None and checked.ndim != 1:
        raise ValueError(
            f"QParams: scale has shape {checked.shape}, but axis={axis} needs a 1-D scale, one per index"
        )
    if block is not None and not -checked.ndim <= axis < checked.ndim:
        raise ValueError(
            f"QParams: scale has shape {checked.shape}, but blocks along axis {axis} need a scale "
            "with as many dimensions as the array"
        )
    return checked


def _like_scale(given: Array, shape: tuple[int, ...], name: str) -> Array:
    if given.size != 1 and given.shape != shape:
        raise ValueError(
            f"QParams: {name} has shape {given.shape}, but must be one value or like scale, {shape}"
        )
    return np.broadcast_to(given.reshape(()) if given.size == 1 else given, shape)


def _checked_zero_point(given: Array, shape: tuple[int, ...], element: Element) -> Array:
    zero_points = _like_scale(given, shape, "zero_point")
    if not element.is_integer:
        if float32(given).any():
            raise ValueError(f"QParams: zero_point must be 0 for a {element.name}; use offset to shift it")
        return np.zeros(shape, element.dtype)
    if not holds_integers(given) and given.size:
        raise TypeError(f"QParams: zero_point is {given.dtype}, but must be integers")
    for extreme in (int(given.min()), int(given.max())) if given.size else ():
        if not element.qmin <= extreme <= element.qmax:
            raise ValueError(
                f"QParams: zero_point holds {extreme}, "
                f"but this dtype and bits allow {element.qmin} to {element.qmax}"
            )
    return zero_points.astype(element.dtype, order="C")


def _implied_dtype(zero_point: Array) -> str:
    """ONNX takes the type from the zero point. Programs rely on int8 beside NumPy's own integers."""
    name = zero_point.dtype.name
    if name in ("uint8", "int16", "uint16"):
        warnings.warn(
            f'QParams: zero_point is {name}, but the values are int8; pass dtype="{name}" or dtype="int8"',
            stacklevel=3,
        )
        return "int8"
    return name if name in INTEGERS or name in SMALL_FLOATS else "int8"


def holds_exactly(dtype: DTypeLike, x: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool((x.astype(dtype).astype(np.float32) == x).all())


def _collapsed(values: Array) -> Array:
    """Return one value in place of many equal ones."""
    return np.asarray(values.flat[0]) if values.size and values.min() == values.max() else values


def _of_each_block(of_super_blocks: Array, name: FormatName, axis: int, blocks: int) -> Array:
    row = formats()[name]
    together = row.super_block // row.block if row.super_block and row.block else max(blocks, 1)
    return of_super_blocks.take(np.arange(blocks) // together, axis)


def _span(values: Array, spec: str) -> str:
    if not values.size:
        return "none"
    low, high = values.min(), values.max()
    return f"{low:{spec}}" if low == high else f"{low:{spec}} to {high:{spec}}"


class QParams(Option):
    """How values stand for real numbers: real = scale * (level - zero_point) + offset, in float32.

    There is one scale for the whole array; with `axis`, one per index of that axis; with `block` too, one per
    `block` indices along it, as in ONNX's QuantizeLinear. `zero_point` and `offset` are one value or shaped
    like `scale`. `dtype` is an integer type, whose range `bits` and `narrow` reduce to `qmin` .. `qmax`, or a
    small float of ml_dtypes. A level is the value itself, or with a `codebook` the entry that it indexes.
    `format` is the name of the format that the parameters were made for, or None.

    >>> QParams([0.5, 2.0], axis=1, bits=4)
    <QParams int4 per index of axis 1, scale 0.5 to 2, zero point 0>
    """

    scale: Array
    zero_point: Array
    offset: Array | None
    codebook: Array | None
    dtype: np.dtype[Any]
    bits: int
    axis: int | None
    block: int | None
    narrow: bool
    qmin: Any
    qmax: Any
    format: FormatName | None
    _element: Element
    _stored_scale: tuple[Array, np.float32]
    """Scales in the dtype that they are kept in, and a factor: their float32 product is exactly `scale`."""
    _multiplier: Array | None
    _unrounded_offset: Array | None
    """What the format's encoder multiplies by and subtracts. Calibration sets them, and `==` ignores them."""
    _super_scale: Array | None
    _super_offset: Array | None
    """Those of the super-blocks, in float32, of which `scale` and `offset` are integer multiples."""

    def __init__(
        self,
        scale: AnyArray,
        zero_point: AnyArray = 0,
        dtype: DTypeLike = DEFAULT_DTYPE,
        *,
        bits: int | None = None,
        axis: int | None = None,
        block: int | None = None,
        offset: AnyArray | None = None,
        codebook: AnyArray | None = None,
        narrow: bool = False,
    ) -> None:
        zero_points = host_array(zero_point, "QParams: zero_point")
        if dtype is DEFAULT_DTYPE and codebook is None:
            dtype = _implied_dtype(zero_points)
        element = element_of(dtype, bits, codebook, narrow, "QParams")
        axis, block = granularity(axis, block, "QParams")
        given = host_array(scale, "QParams: scale")
        if not given.ndim and block is None:
            axis = None
        scales = read_only(_checked_scale(given, axis, block))
        offsets = None
        if offset is not None:
            offsets = _like_scale(host_array(offset, "QParams: offset"), scales.shape, "offset")
            offsets = read_only(_finite_float32(offsets, "offset"))
        stored = scales
        if given.dtype.name in _SCALE_DTYPES[1:] and (offsets is None or holds_exactly(given.dtype, offsets)):
            stored = read_only(scales.astype(given.dtype.name))
        arguments = {
            "scale": scales,
            "zero_point": read_only(_checked_zero_point(zero_points, scales.shape, element)),
            "axis": axis,
            "block": block,
            "offset": offsets,
            **element.arguments,
        }
        self._freeze(
            arguments,
            dtype=element.dtype,
            qmin=element.qmin,
            qmax=element.qmax,
            format=None,
            _element=element,
            _stored_scale=(stored, np.float32(1)),
            _multiplier=None,
            _unrounded_offset=None,
            _super_scale=None,
            _super_offset=None,
        )

    @classmethod
    def _from_stored(
        cls,
        stored_scale: Array,
        factor: float | np.float32 = 1.0,
        *,
        format: str | None = None,
        multiplier: Array | None = None,
        unrounded_offset: Array | None = None,
        super_scale: Array | None = None,
        super_offset: Array | None = None,
        **arguments: Any,
    ) -> QParams:
        """Make parameters whose scale is float32(stored_scale) * float32(factor), kept in those two parts.

        `arguments` are those of QParams. `format` only labels the result. A factor other than 1 does not go
        with offsets.
        """
        factor = np.float32(factor)
        if factor == 1:
            made = cls(stored_scale, **arguments)
        else:
            with np.errstate(all="ignore"):
                made = cls(float32(stored_scale) * factor, **arguments)
            if stored_scale.dtype.name in _SCALE_DTYPES and made.offset is None:
                stored = np.array(stored_scale.reshape(made.scale.shape), order="C")
                vars(made)["_stored_scale"] = read_only(stored), factor
        vars(made).update(format=format, _multiplier=multiplier, _unrounded_offset=unrounded_offset)
        vars(made).update(_super_scale=super_scale, _super_offset=super_offset)
        return made

    @classmethod
    def _from_sub_scales(
        cls,
        name: FormatName,
        axis: int,
        sub_scale: Array,
        super_scale: Array,
        sub_offset: Array | None = None,
        super_offset: Array | None = None,
    ) -> QParams:
        """Make the parameters of a format with super-blocks, from its integers and their factors."""
        row = formats()[name]._row.format

        def level(integers: Array | None, factors: Array | None) -> tuple[Any, Any]:
            if integers is None or factors is None:
                return None, None
            factors = float32(factors)
            with np.errstate(all="ignore"):
                return integers.astype(np.float32) * _of_each_block(
                    factors, name, axis, integers.shape[axis]
                ), factors

        scale, super_scale = level(sub_scale, super_scale)
        offset, super_offset = level(sub_offset, super_offset)
        return cls._from_core(row._replace(axis=axis), (scale, None, offset, super_scale, super_offset))

    def _sub_scales(self) -> list[Array]:
        """Return the arrays that _from_sub_scales() takes."""
        assert self.format and self.axis is not None
        row, arrays = formats()[self.format], []
        for whole, factors in ((self.scale, self._super_scale), (self.offset, self._super_offset)):
            if whole is not None and factors is not None:
                each = _of_each_block(factors, self.format, self.axis, whole.shape[self.axis])
                integers = np.rint(np.divide(whole, each, out=np.zeros_like(whole), where=each != 0))
                arrays += [integers.astype("i1" if row._row.are_sub_scales_signed else "u1")]
                arrays += [factors.astype(row.scale_dtype)]
        return arrays

    @classmethod
    def _from_core(cls, format: CoreFormat, arrays: Sequence[Array | None]) -> QParams:
        """Make the parameters that a format and its arrays of clg_qparam describe."""
        padded = [None if array is None else np.array(array, order="C") for array in (*arrays, None, None)]
        scale, zero_point, offset, super_scale, super_offset, multiplier, unrounded_offset = padded[:7]
        factor = np.float32(1 if scale is None else format.scale)
        if scale is None:
            scale, offset = np.array(format.scale, np.float32), np.array(format.offset, np.float32)
        with np.errstate(all="ignore"):
            stored = (scale / factor).astype(np.float32 if super_scale is not None else format.scale_dtype)
            if not np.array_equal(float32(stored) * factor, scale):
                stored, factor = scale, np.float32(1)
        return cls._from_stored(
            stored,
            factor,
            format=format.name,
            multiplier=multiplier,
            unrounded_offset=unrounded_offset,
            super_scale=super_scale,
            super_offset=super_offset,
            zero_point=format.zero_point if zero_point is None else zero_point.astype(format.dtype),
            offset=offset if format.has_offsets else None,
            axis=format.axis,
            block=format.block or None,
            **format.element.arguments,
        )

    @cached_property
    def _format(self) -> CoreFormat:
        zero_point = (
            _collapsed(self.zero_point) if self._element.is_integer and self.scale.size else np.zeros((), int)
        )
        stored, factor = self._stored_scale
        is_uniform = self.axis is None
        return CoreFormat.of(
            self._element,
            self.format,
            axis=self.axis,
            block=self.block or 0,
            scale_dtype=formats()[self.format].scale_dtype
            if self.format and self._super_scale is not None
            else stored.dtype,
            has_zero_points=zero_point.ndim > 0,
            has_offsets=self.offset is not None,
            scale=float(self.scale if is_uniform else factor),
            zero_point=0 if zero_point.ndim else int(zero_point),
            offset=float(self.offset) if is_uniform and self.offset is not None else 0,
        )

    @property
    def _qparams(self) -> tuple[Array | None, ...]:
        """The arrays of clg_qparam."""
        zero_point = self.zero_point if self._format.has_zero_points else None
        supers = self._super_scale, self._super_offset
        return self.scale, zero_point, self.offset, *supers, self._multiplier, self._unrounded_offset

    def _parts(self) -> dict[str, Any]:
        """Return the arguments of _from_stored() that make a copy."""
        parts = {name: value for name, value in self._arguments.items() if name != "scale"}
        return parts | {
            "stored_scale": self._stored_scale[0],
            "factor": float(self._stored_scale[1]),
            "format": self.format,
            "multiplier": self._multiplier,
            "unrounded_offset": self._unrounded_offset,
            "super_scale": self._super_scale,
            "super_offset": self._super_offset,
        }

    def _transposed(self, ndim: int) -> QParams:
        """Return the parameters of the transpose of an array of `ndim` dimensions."""
        if self.axis is None:
            return self
        parts = {name: getattr(value, "T", value) for name, value in self._parts().items()}
        parts["axis"] = ndim - 1 - self.axis % ndim
        return self._from_stored(**parts)

    @cached_property
    def _described(self) -> Described:
        return describe(self, self.scale)

    def _key(self) -> tuple[Any, ...]:
        reals = self.scale, self.offset, self.codebook
        # Adding 0 turns -0 into 0.
        numbers = (None if array is None else (array + np.float32(0)).tobytes() for array in reals)
        kind = self.dtype, self.bits, self.narrow, self.format
        return (self.scale.shape, *numbers, self.zero_point.tobytes(), *kind, self.axis, self.block)

    def _per_tensor(self) -> QParams | None:
        """Return these parameters without an axis if they have one scale, which ONNX lets serve any array."""
        if self.axis is None:
            return self
        if self.block or self.scale.size != 1:
            return None
        parts: dict[str, Any] = {
            name: part.reshape(()) if isinstance(part, np.ndarray) and name != "codebook" else part
            for name, part in self._parts().items()
        }
        parts["axis"] = None
        return self._from_stored(**parts)

    def _fitted(self, shape: tuple[int, ...], name: str) -> QParams:
        """Return the parameters for an array of `shape`, or say why they do not fit it."""
        has_one_index = (
            self.axis is not None and -len(shape) <= self.axis < len(shape) and shape[self.axis] == 1
        )
        if not has_one_index and (per_tensor := self._per_tensor()):
            return per_tensor
        needed = scale_shape(shape, self.axis, self.block, name)
        if needed != self.scale.shape:
            raise ValueError(
                f"{name} has shape {shape}, so scales {self._granularity()} must have shape {needed}, "
                f"but params.scale has shape {self.scale.shape}"
            )
        return self

    def _granularity(self) -> str:
        if self.axis is None:
            return "per tensor"
        if self.block is None:
            return f"per index of axis {self.axis}"
        return f"per block of {self.block} along axis {self.axis}"

    def _scheme(self) -> str:
        return f"{self.format or 'narrow ' * self.narrow + self._element.name} {self._granularity()}"

    def _summary(self) -> str:
        parts = [self._scheme(), f"scale {_span(self.scale, '.4g')}"]
        if self._element.is_integer:
            parts.append(f"zero point {_span(self.zero_point, 'd')}")
        if self.offset is not None:
            parts.append(f"offset {_span(self.offset, '.4g')}")
        return ", ".join(parts)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.format and self._super_scale is not None:
            bits = formats()[self.format].sub_scale_bits
            arrays = [pack(array, bits if array.itemsize == 1 else None) for array in self._sub_scales()]
            return _pickling.reduce(
                "quant.QParams", {"format": self.format, "axis": self.axis, "levels": arrays}
            )
        parts = self._parts()
        del parts["super_scale"], parts["super_offset"]
        if self.offset is not None:
            parts["offset"] = self.offset.astype(parts["stored_scale"].dtype)
        state = {name: pack(part) if isinstance(part, np.ndarray) else part for name, part in parts.items()}
        state["zero_point"] = pack(_collapsed(self.zero_point), self.bits)
        return _pickling.reduce("quant.QParams", state)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> QParams:
        if "levels" in state:
            return cls._from_sub_scales(state["format"], state["axis"], *map(unpack, state["levels"]))
        parts: dict[str, Any] = {
            name: unpack(part) if isinstance(part, tuple) else part for name, part in state.items()
        }
        return cls._from_stored(**parts)

    def __repr__(self) -> str:
        return f"<QParams {self._summary()}>"
