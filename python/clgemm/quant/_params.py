"""The mapping between integers and real numbers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from clgemm import _pickling
from clgemm._option import Option
from clgemm.quant._arguments import Array, axis_index, float32, host_array, integer, read_only


def integer_format(dtype: DTypeLike, bits: int | None, caller: str) -> tuple[np.dtype[Any], int, int, int]:
    """Check a dtype and a width, and return them with the least and the greatest value."""
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in ("int8", "uint8", "int16", "uint16"):
        raise TypeError(
            f"{caller}: dtype is {name}, but must be int8, uint8, int16 or uint16; "
            'narrower integers are written like dtype="int8", bits=4'
        )
    checked = np.dtype(name)
    width = 8 * checked.itemsize
    bits = width if bits is None else integer(bits, f"{caller}: bits")
    if not 2 <= bits <= width:
        raise ValueError(f"{caller}: bits is {bits}, but must be from 2 to {width} for {name}")
    qmin = -(1 << (bits - 1)) if checked.kind == "i" else 0
    return checked, bits, qmin, qmin + (1 << bits) - 1


def granularity(axis: int | None, block: int | None, caller: str) -> tuple[int | None, int | None]:
    axis = None if axis is None else integer(axis, f"{caller}: axis")
    block = None if block is None else integer(block, f"{caller}: block")
    if block is not None and block < 1:
        raise ValueError(f"{caller}: block is {block}, but must be at least 1")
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


def _checked_scale(scale: ArrayLike, axis: int | None, block: int | None) -> Array:
    given = host_array(scale, "QParams: scale")
    checked = np.array(float32(given), order="C")
    is_bad = ~(np.isfinite(checked) & (checked > 0))
    if is_bad.any():
        raise ValueError(
            f"QParams: scale holds {given[is_bad][0]}, but must be positive and finite in float32"
        )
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


def _checked_zero_point(zero_point: ArrayLike, shape: tuple[int, ...], qmin: int, qmax: int) -> Array:
    given = host_array(zero_point, "QParams: zero_point")
    if given.dtype.kind not in "iu" and given.size:
        raise TypeError(f"QParams: zero_point is {given.dtype}, but must be integers")
    if given.size != 1 and given.shape != shape:
        raise ValueError(
            f"QParams: zero_point has shape {given.shape}, but must be one value or like scale, {shape}"
        )
    for extreme in (int(given.min()), int(given.max())) if given.size else ():
        if not qmin <= extreme <= qmax:
            raise ValueError(
                f"QParams: zero_point holds {extreme}, but this dtype and bits allow {qmin} to {qmax}"
            )
    return np.broadcast_to(given.reshape(()) if given.size == 1 else given, shape)


def _span(values: Array, spec: str) -> str:
    if not values.size:
        return "none"
    low, high = values.min(), values.max()
    return f"{low:{spec}}" if low == high else f"{low:{spec}} to {high:{spec}}"


class QParams(Option):
    """How integers stand for real numbers: real = scale * (value - zero_point).

    There is one scale for the whole array; with `axis`, one per index of that axis; with `block` too, one per
    `block` indices along it, as in ONNX's QuantizeLinear. `zero_point` is one value or shaped like `scale`.
    `dtype` is int8, uint8, int16 or uint16, and `bits` narrows its range to `qmin` .. `qmax`.
    """

    scale: Array
    zero_point: Array
    dtype: np.dtype[Any]
    bits: int
    axis: int | None
    block: int | None
    qmin: int
    qmax: int

    def __init__(
        self,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        dtype: DTypeLike = "int8",
        *,
        bits: int | None = None,
        axis: int | None = None,
        block: int | None = None,
    ) -> None:
        dtype, bits, qmin, qmax = integer_format(dtype, bits, "QParams")
        axis, block = granularity(axis, block, "QParams")
        scales = _checked_scale(scale, axis, block)
        zero_points = _checked_zero_point(zero_point, scales.shape, qmin, qmax).astype(dtype, order="C")
        arguments = {
            "scale": read_only(scales),
            "zero_point": read_only(zero_points),
            "dtype": dtype.name,
            "bits": bits,
            "axis": axis,
            "block": block,
        }
        self._freeze(arguments, dtype=dtype, qmin=qmin, qmax=qmax)

    def _key(self) -> tuple[Any, ...]:
        numbers = self.scale.shape, self.scale.tobytes(), self.zero_point.tobytes()
        return (*numbers, self.dtype, self.bits, self.axis, self.block)

    def _check_fits(self, shape: tuple[int, ...], name: str) -> None:
        needed = scale_shape(shape, self.axis, self.block, name)
        if needed != self.scale.shape:
            raise ValueError(
                f"{name} has shape {shape}, so scales {self._granularity()} must have shape {needed}, "
                f"but params.scale has shape {self.scale.shape}"
            )

    def _spread(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return the scales and the zero points in float32, to broadcast against an array that they fit."""
        scale, zero_point = self.scale, self.zero_point.astype(np.float32)
        if self.axis is None:
            return scale, zero_point
        axis = self.axis % len(shape)
        if self.block is None:
            aligned = (shape[axis],) + (1,) * (len(shape) - 1 - axis)
            return scale.reshape(aligned), zero_point.reshape(aligned)
        if self.block >= shape[axis]:
            return scale, zero_point
        block_of = np.arange(shape[axis]) // self.block
        return scale.take(block_of, axis), zero_point.take(block_of, axis)

    def _granularity(self) -> str:
        if self.axis is None:
            return "per tensor"
        if self.block is None:
            return f"per index of axis {self.axis}"
        return f"per block of {self.block} along axis {self.axis}"

    def _scheme(self) -> str:
        return f"{'u' * (self.qmin == 0)}int{self.bits} {self._granularity()}"

    def _summary(self) -> str:
        return f"{self._scheme()}, scale {_span(self.scale, '.4g')}, zero point {_span(self.zero_point, 'd')}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.reduce("quant.QParams", self._arguments)

    def __repr__(self) -> str:
        return f"<QParams {self._summary()}>"
