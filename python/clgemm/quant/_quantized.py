"""Quantized arrays, and the way to them and back."""

# A DeviceArray is array-like too, so an overload for resident arrays overlaps the next.
# mypy: disable-error-code=overload-overlap

from __future__ import annotations

import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn, TypeVar, cast, overload

import numpy as np

from clgemm import _core, _pickling
from clgemm._core import Device, DeviceArray
from clgemm._foreign import adopt
from clgemm.quant._arguments import (
    Array,
    float32,
    host_array,
    in_stored_order,
    integer,
    is_column_major,
    read_only,
)
from clgemm.quant._elements import holds_integers
from clgemm.quant._formats import CoreFormat
from clgemm.quant._indexing import Selection, selection_of
from clgemm.quant._operands import as_activations
from clgemm.quant._packing import pack, unpack
from clgemm.quant._params import QParams, holds_exactly
from clgemm.typing import AnyArray, OnHost, Resident

# The kind of array that holds the values. Python before 3.13 has no default to give it.
if TYPE_CHECKING:
    import typing_extensions

    Values = typing_extensions.TypeVar("Values", bound=Array | DeviceArray, covariant=True, default=Any)
else:
    Values = TypeVar("Values", covariant=True)


class InputTransform(NamedTuple):
    """The fields of clg_input_transform. It is true if it does anything."""

    axis: int = 0
    scales: Array | None = None
    rotation: int | None = None
    order: Array | None = None

    @classmethod
    def of_weights(cls, ndim: int, scales: Array | None, rotation: int | None) -> InputTransform:
        """Return that of a (K, N) matrix, or of an (E, K, N) stack."""
        transform = cls(0, scales, rotation)
        return transform._replace(axis=ndim - 2) if transform else transform

    def __bool__(self) -> bool:
        return self.scales is not None or self.rotation is not None or self.order is not None

    def transposed(self, ndim: int) -> InputTransform:
        return self._replace(axis=ndim - 1 - self.axis)


_NO_TRANSFORM = InputTransform()


def require_params(params: Any, caller: str) -> None:
    if not isinstance(params, QParams):
        hint = f" (did you mean dtype={params!r}?)" if isinstance(params, str) else ""
        raise TypeError(f"{caller}: params must be a QParams, not a {type(params).__name__}{hint}")


def _check_range(extremes: list[Any], params: QParams) -> None:
    low, high = map(int, extremes)
    if low < params.qmin or high > params.qmax:
        raise ValueError(
            f"QuantizedArray: values run from {low} to {high}, "
            f"but the dtype and bits of params allow {params.qmin} to {params.qmax}"
        )


def _small_floats(array: Array, params: QParams) -> Array:
    if array.dtype != params.dtype:
        if not holds_exactly(params.dtype, array):
            raise TypeError(
                f"QuantizedArray: values is {array.dtype}, and holds numbers that {params.dtype} does not; "
                "use quantize() for reals, and view() for bit patterns"
            )
    elif int(array.view(np.uint8).max(initial=0)) >> params.bits:
        raise ValueError(
            f"QuantizedArray: values has bytes that are no {params.dtype}; unpack them to one value a byte"
        )
    return array


def _snapshot(values: Any, params: QParams) -> Array | DeviceArray:
    values, is_float = adopt(values, "QuantizedArray: values"), params._element.is_float
    if isinstance(values, DeviceArray):
        if values.dtype != params.dtype:
            raise TypeError(f"QuantizedArray: values is {values.dtype}, but params.dtype is {params.dtype}")
        if values.nbytes and not is_float and params.qmax - params.qmin < 256**params.dtype.itemsize - 1:
            flat = values.reshape(-1)
            _check_range(
                [_core.topk(flat, 1, largest=largest).values[0] for largest in (False, True)], params
            )
        return values.copy()
    array = host_array(values, "QuantizedArray: values")
    if is_float:
        array = _small_floats(array, params)
    elif array.size:
        if not holds_integers(array):
            raise TypeError(
                f"QuantizedArray: values is {array.dtype}, but must be integers; use quantize() for reals"
            )
        _check_range([array.min(), array.max()], params)
    return read_only(array.astype(params.dtype))


def _checked_input_scale(input_scale: AnyArray | None, shape: tuple[int, ...]) -> Array | None:
    scales = None if input_scale is None else float32(host_array(input_scale, "QuantizedArray: input_scale"))
    if scales is not None and (len(shape) not in (2, 3) or scales.shape != shape[-2:-1]):
        raise ValueError(
            f"QuantizedArray: input_scale has shape {scales.shape}, but values of shape {shape} must be "
            "a matrix, or a stack of them, with one row for each"
        )
    return scales


def checked_rotation(size: Any, shape: tuple[int, ...], name: str) -> int | None:
    """The core checks the rest."""
    if size is None:
        return None
    if len(shape) not in (2, 3):
        raise ValueError(f"{name} needs a (K, N) weight or a stack of them, not shape {shape}")
    if not 2 <= integer(size, name) < 2**31:
        raise ValueError(f"{name} is {size}, but must be a power of two from 2 on, or None")
    return int(size)


class QuantizedArray(Generic[Values]):
    """Quantized values, and the QParams that say what they stand for. It is immutable.

    quantize() and linear() make one. QuantizedArray(values, params) copies values that were quantized
    elsewhere. `input_scale` says that row k of a (K, N) weight was multiplied by input_scale[k] before it was
    quantized, and `rotation` that each so many rows were then rotated, as by quantize()'s `rotate`.

    It holds each value in its own number of bits. Indexing it with integers, slices and one array of integers
    keeps its format.

    >>> QuantizedArray([2, -3], QParams(0.5)).dequantize()
    array([ 1. , -1.5], dtype=float32)
    """

    _tensor: _core.QTensor
    _axis: int | None = None
    """That of its scales as the caller spelled it, which may count from the end."""
    # Each of these is kept only where it takes no room.
    _values: Array | DeviceArray | None = None
    _one_scale: QParams | None = None
    _recent_params: weakref.ref[QParams] | None = None

    @overload
    def __init__(
        self: QuantizedArray[DeviceArray],
        values: Resident,
        params: QParams,
        *,
        input_scale: AnyArray | None = None,
        rotation: int | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: QuantizedArray[Array],
        values: OnHost,
        params: QParams,
        *,
        input_scale: AnyArray | None = None,
        rotation: int | None = None,
    ) -> None: ...
    def __init__(
        self,
        values: AnyArray,
        params: QParams,
        *,
        input_scale: AnyArray | None = None,
        rotation: int | None = None,
    ) -> None:
        require_params(params, "QuantizedArray")
        codes = _snapshot(values, params)
        params = params._fitted(codes.shape, "QuantizedArray: values")
        rotation = checked_rotation(rotation, codes.shape, "QuantizedArray: rotation")
        transform = InputTransform.of_weights(
            codes.ndim, _checked_input_scale(input_scale, codes.shape), rotation
        )
        vars(self).update(vars(self._of_codes(codes, params, transform)))

    @classmethod
    def _of_tensor(cls, tensor: _core.QTensor, axis: int | None = None) -> QuantizedArray:
        made = cls.__new__(cls)
        made._tensor, made._axis = tensor, axis
        return made

    @classmethod
    def _of_codes(
        cls,
        values: Array | DeviceArray,
        params: QParams,
        transform: InputTransform = _NO_TRANSFORM,
    ) -> QuantizedArray:
        """Take values of params.dtype that fit `params` and that nobody else writes. It may keep them."""

        def made(codes: Array | DeviceArray, params: QParams, transform: InputTransform) -> _core.QTensor:
            return _core.from_codes(codes, params._format, params._qparams, transform)

        tensor = in_stored_order(
            is_column_major(values),
            lambda: made(
                values.T, params._transposed(values.ndim), transform.transposed(values.ndim)
            ).transposed(),
            lambda: made(values, params, transform),
        )
        return cls._of_tensor(tensor, params.axis)._remembering(params)

    @classmethod
    def _of_result(cls, values: Array | DeviceArray, params: QParams) -> QuantizedArray:
        """The same for a layer's new, row-major codes with one scale, which the next layer reads at once."""
        made = cls._of_tensor(_core.from_codes(values, params._format, params._qparams, _NO_TRANSFORM))
        made._one_scale, made._transform = params, _NO_TRANSFORM
        made._as_activations = as_activations(made)
        return made

    def _remembering(self, params: QParams) -> QuantizedArray:
        if params._multiplier is None:
            self._recent_params = weakref.ref(params)
        self._one_scale = params if params.axis is None else None
        return self

    @classmethod
    def _holding(
        cls,
        values: Array | DeviceArray,
        params: QParams,
        input_scale: Array | None = None,
        input_order: Array | None = None,
        input_axis: int = 0,
    ) -> QuantizedArray:
        return cls._of_codes(values, params, InputTransform(input_axis, input_scale, None, input_order))

    @property
    def _format(self) -> CoreFormat:
        return CoreFormat(*self._tensor.format)

    @cached_property
    def _transform(self) -> InputTransform:
        return InputTransform(*self._tensor.transform)

    @property
    def _input_order(self) -> Array | None:
        return self._transform.order

    @property
    def _input_axis(self) -> int:
        return self._transform.axis

    @property
    def _device(self) -> Device | None:
        return self._tensor.device

    @property
    def values(self) -> Values:
        """The codes, one element each whatever `bits` is. Narrower ones are unpacked on each access."""
        if self._values is not None:
            return cast(Values, self._values)
        codes, is_view = self._tensor.codes()
        codes = codes if isinstance(codes, DeviceArray) else read_only(codes)
        # A view would keep the codes beside their packed copy.
        if is_view and not (self._device and self._format.block):
            self._values = codes
        return cast(Values, codes)

    @property
    def params(self) -> QParams:
        params = self._one_scale or (self._recent_params and self._recent_params())
        if not params:
            format = self._format
            format = format if self._axis is None else format._replace(axis=self._axis)
            params = QParams._from_core(format, self._tensor.qparams())
            self._remembering(params)
        return params

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape

    @property
    def input_scale(self) -> Array | None:
        """What linear() divides a float x by, one number per input, or None. AWQ and SmoothQuant set it."""
        return self._transform.scales

    @property
    def rotation(self) -> int | None:
        """How many inputs were rotated together, or None. linear() rotates x likewise."""
        return self._transform.rotation

    @property
    def nbytes(self) -> int:
        """What it holds: `bits` for each value, and the scales, zero points and offsets."""
        return self._tensor.nbytes

    @property
    def T(self) -> QuantizedArray[Values]:
        """The same numbers with the axes reversed. It shares the memory, and is the same object each time."""
        return self._transposed

    @cached_property
    def _transposed(self) -> QuantizedArray:
        return self._of_tensor(self._tensor.transposed())

    @property
    def mT(self) -> QuantizedArray[Values]:
        """The same numbers with the last two axes swapped. For a stack it is a copy, which is made once."""
        if len(self.shape) < 2:
            raise ValueError(f"mT needs at least two dimensions, but the shape is {self.shape}")
        return self._transposed if len(self.shape) == 2 else self._swapped

    @cached_property
    def _swapped(self) -> QuantizedArray:
        *batches, down, across = [(axis, length, 1) for axis, length in enumerate(self.shape)]
        return self._of_tensor(
            self._tensor.select(*Selection([*batches, across, down], [0] * len(self.shape)))
        )

    def __getitem__(self, index: Any) -> QuantizedArray[Values]:
        selection = selection_of(index, self.shape)
        tensor = in_stored_order(
            self._tensor.is_transposed and self._transform.axis == 0,
            lambda: self._tensor.transposed().select(*selection.transposed()).transposed(),
            lambda: self._tensor.select(*selection),
        )
        return self._of_tensor(tensor)

    @overload
    def dequantize(self: QuantizedArray[DeviceArray]) -> DeviceArray: ...
    @overload
    def dequantize(self: QuantizedArray[Array]) -> Array: ...
    def dequantize(self) -> Array | DeviceArray:
        """Return the real numbers in float32, on the device if the values are.

        It undoes `input_scale` and `rotation`.
        """
        return self._tensor.dequantize()

    @cached_property
    def _as_activations(self) -> dict[str, Any]:
        return as_activations(self)

    # Type checkers would take it for an array.
    if not TYPE_CHECKING:

        def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
            """Without this, NumPy would wrap the object, and np.argmax() of it would quietly be 0."""
            raise TypeError("use the .values of a QuantizedArray for its codes, or .dequantize() for reals")

    def _on_host(self) -> QuantizedArray[Array]:
        if self._device is None:
            return cast(QuantizedArray, self)
        return self._of_codes(np.asarray(self.values), self.params, self._transform)

    def __reduce__(self) -> tuple[Any, ...]:
        params, transform = self.params, self._transform
        state = {
            "values": pack(np.asarray(self.values), params.bits),
            "params": params,
            "input_scale": None if transform.scales is None else pack(transform.scales),
            "input_order": None if transform.order is None else pack(transform.order),
            "input_axis": transform.axis,
            "rotation": transform.rotation,
        }
        return _pickling.reduce("quant.QuantizedArray", state)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> QuantizedArray:
        values = _snapshot(unpack(state["values"]), state["params"])
        scales, order = (state[name] and unpack(state[name]) for name in ("input_scale", "input_order"))
        transform = InputTransform(state["input_axis"], scales, state.get("rotation"), order)
        return cls._of_codes(values, state["params"]._fitted(values.shape, "this pickle's array"), transform)

    def __repr__(self) -> str:
        inputs = "" if self.input_scale is None else ", with input scales"
        inputs += "" if self.rotation is None else f", rotated in {self.rotation}s"
        place = "" if self._device is None else f", on {self._device.name}"
        return f"<QuantizedArray {self.shape} {self.params._summary()}{inputs}{place}>"
