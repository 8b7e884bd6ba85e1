"""Quantized arrays, and the way to them and back."""

# A DeviceArray is array-like too, so an overload for resident arrays overlaps the next.
# mypy: disable-error-code=overload-overlap

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, cast, overload

import numpy as np

from clgemm import _core, _pickling
from clgemm._core import DeviceArray
from clgemm._foreign import adopt
from clgemm.quant import _device, _host, _operands
from clgemm.quant._arguments import Array, float32, float_operand, host_array, read_only
from clgemm.quant._calibration import CalibrateOptions, calibrate
from clgemm.quant._elements import holds_integers
from clgemm.quant._formats import rounding_of
from clgemm.quant._methods import METHODS, adjust
from clgemm.quant._packing import pack, packed_bytes, unpack
from clgemm.quant._params import QParams, holds_exactly
from clgemm.quant._ranges import device_extremes
from clgemm.typing import (
    AnyArray,
    OnHost,
    Resident,
)

# The kind of array that holds the values. Python before 3.13 has no default to give it.
if TYPE_CHECKING:
    import typing_extensions
    from typing_extensions import Unpack

    Values = typing_extensions.TypeVar("Values", bound=Array | DeviceArray, covariant=True, default=Any)
else:
    Values = TypeVar("Values", covariant=True)

Batches = AnyArray | Iterable[AnyArray]


def _require_params(params: Any, caller: str) -> None:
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
            _check_range(device_extremes(values), params)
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


def _checked_input_scale(input_scale: AnyArray, shape: tuple[int, ...], axis: int) -> Array:
    scales = np.array(float32(host_array(input_scale, "QuantizedArray: input_scale")))
    if len(shape) != 2 or scales.shape != (shape[axis],):
        raise ValueError(
            f"QuantizedArray: input_scale has shape {scales.shape}, but values of shape {shape} must be "
            f"a matrix with one index of axis {axis} for each"
        )
    is_bad = ~(np.isfinite(scales) & (scales >= np.finfo(np.float32).tiny))
    if is_bad.any():
        raise ValueError(
            f"QuantizedArray: input_scale holds {scales[is_bad][0]}, but must be positive and finite"
        )
    return read_only(scales)


def _checked_input_order(input_order: Array, shape: tuple[int, ...], axis: int) -> Array:
    if len(shape) != 2 or not np.array_equal(np.sort(input_order), np.arange(shape[axis])):
        raise ValueError(
            f"QuantizedArray: the order of the inputs is no permutation of axis {axis} of shape {shape}"
        )
    return read_only(np.array(input_order, np.int32))


class QuantizedArray(Generic[Values]):
    """Quantized values, and the QParams that say what they stand for. It is immutable.

    quantize() and linear() make one. QuantizedArray(values, params) copies values that were quantized
    elsewhere. `values` is a NumPy array or a DeviceArray, with one element per number whatever `bits` is.
    `input_scale` says that row k of a (K, N) weight was multiplied by input_scale[k] before it was quantized.

    >>> QuantizedArray([2, -3], QParams(0.5)).dequantize()
    array([ 1. , -1.5], dtype=float32)
    """

    _values: Array | DeviceArray
    _input_scale: Array | None = None
    _input_order: Array | None = None
    """Index i of the values and of their scales, along `_input_axis`, belongs to input _input_order[i]."""
    _input_axis = 0

    @overload
    def __init__(
        self: QuantizedArray[DeviceArray],
        values: Resident,
        params: QParams,
        *,
        input_scale: AnyArray | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: QuantizedArray[Array], values: OnHost, params: QParams, *, input_scale: AnyArray | None = None
    ) -> None: ...
    def __init__(self, values: AnyArray, params: QParams, *, input_scale: AnyArray | None = None) -> None:
        _require_params(params, "QuantizedArray")
        self._values = _snapshot(values, params)
        self._params = params._fitted(self.shape, "QuantizedArray: values")
        self._set_inputs(input_scale, None, 0)

    @classmethod
    def _holding(
        cls,
        values: Array | DeviceArray,
        params: QParams,
        input_scale: Array | None = None,
        input_order: Array | None = None,
        input_axis: int = 0,
    ) -> QuantizedArray:
        """Take over values of params.dtype that fit `params` and that nobody else writes, without a copy.

        A weight's inputs run along `input_axis`: 0 for (K, N), and 1 for a checkpoint's (N, K). Along it,
        index i of the values belongs to input input_order[i], and input k was multiplied by input_scale[k].
        Those two are checked and copied.
        """
        made = cls.__new__(cls)
        made._values = values if isinstance(values, DeviceArray) else read_only(values)
        made._params = params
        made._set_inputs(input_scale, input_order, input_axis)
        return made

    def _set_inputs(self, scale: AnyArray | None, order: Array | None, axis: int) -> None:
        self._input_axis = axis
        if scale is not None:
            self._input_scale = _checked_input_scale(scale, self.shape, axis)
        if order is not None:
            self._input_order = _checked_input_order(order, self.shape, axis)

    @property
    def values(self) -> Values:
        return cast(Values, self._values)

    @property
    def params(self) -> QParams:
        return self._params

    @property
    def shape(self) -> tuple[int, ...]:
        return self._values.shape

    @property
    def input_scale(self) -> Array | None:
        """What linear() divides a float x by, one number per input, or None. AWQ and SmoothQuant set it."""
        return self._input_scale

    @property
    def _per_input(self) -> list[Array]:
        return [array for array in (self._input_scale, self._input_order) if array is not None]

    @property
    def nbytes(self) -> int:
        """The size when packed: `bits` for each value, and the scales, zero points and offsets."""
        codes = packed_bytes(math.prod(self.shape), self._params.bits)
        return codes + self._params._nbytes + sum(array.nbytes for array in self._per_input)

    @property
    def T(self) -> QuantizedArray[Values]:
        """The same numbers with the axes reversed. It shares the values, and is the same object each time."""
        return self._transposed

    @cached_property
    def _transposed(self) -> QuantizedArray:
        params = self._params._transposed(len(self.shape))
        axis = 1 - self._input_axis if self._per_input else 0
        return self._holding(self._values.T, params, self._input_scale, self._input_order, axis)

    @overload
    def dequantize(self: QuantizedArray[DeviceArray]) -> DeviceArray: ...
    @overload
    def dequantize(self: QuantizedArray[Array]) -> Array: ...
    def dequantize(self) -> Array | DeviceArray:
        """Return the real numbers in float32, on the device if the values are. It undoes `input_scale`."""
        if isinstance(self._values, DeviceArray):
            if self._per_input:
                return _core.to_device(self._on_host().dequantize(), self._values.device)
            return _device.dequantize(self._values, self._params)
        real = _host.dequantize(self._values, self._params)
        if self._input_order is not None:
            real = real.take(np.argsort(self._input_order), self._input_axis)
        if self._input_scale is not None:
            with np.errstate(all="ignore"):
                real /= np.expand_dims(self._input_scale, 1 - self._input_axis)
        return real

    @cached_property
    def _as_layer(self) -> _core.Layer:
        """It keeps what linear() makes of this array as w."""
        return _operands.as_layer(self)

    @cached_property
    def _as_rows(self) -> dict[str, Any]:
        return _operands.as_rows(self)

    # Type checkers would take it for an array.
    if not TYPE_CHECKING:

        def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
            """Without this, NumPy would wrap the object, and np.argmax() of it would quietly be 0."""
            raise TypeError("use the .values of a QuantizedArray for its codes, or .dequantize() for reals")

    def _on_host(self) -> QuantizedArray[Array]:
        inputs = self._input_scale, self._input_order, self._input_axis
        return self._holding(np.asarray(self._values), self._params, *inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {
            "values": pack(np.asarray(self._values), self._params.bits),
            "params": self._params._for_decoding(),
            "input_scale": None if self._input_scale is None else pack(self._input_scale),
            "input_order": None if self._input_order is None else pack(self._input_order),
            "input_axis": self._input_axis,
        }
        return _pickling.reduce("quant.QuantizedArray", state)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> QuantizedArray:
        made = cls(unpack(state["values"]), state["params"])
        scale, order = (state[name] and unpack(state[name]) for name in ("input_scale", "input_order"))
        made._set_inputs(scale, order, state["input_axis"])
        return made

    def __repr__(self) -> str:
        inputs = "" if self._input_scale is None else ", with input scales"
        place = f", on {self._values.device.name}" if isinstance(self._values, DeviceArray) else ""
        return f"<QuantizedArray {self.shape} {self._params._summary()}{inputs}{place}>"


def _encode(x: Array | DeviceArray, params: QParams) -> Array | DeviceArray:
    rule: dict[str, Any] = {
        "multiplier": params._multiplier,
        "offset": params._unrounded_offset,
        "rounding": rounding_of(params),
    }
    if isinstance(x, DeviceArray):
        return _device.encode(x, params, **rule)
    return _host.encode(x, params, **rule)


@overload
def quantize(
    x: Resident,
    params: QParams | None = None,
    *,
    inputs: Batches | None = None,
    alpha: float | None = None,
    **calibrate_options: Unpack[CalibrateOptions],
) -> QuantizedArray[DeviceArray]: ...
@overload
def quantize(
    x: OnHost,
    params: QParams | None = None,
    *,
    inputs: Batches | None = None,
    alpha: float | None = None,
    **calibrate_options: Unpack[CalibrateOptions],
) -> QuantizedArray[Array]: ...
def quantize(
    x: AnyArray,
    params: QParams | None = None,
    *,
    inputs: Batches | None = None,
    alpha: float | None = None,
    **calibrate_options: Any,
) -> QuantizedArray:
    """Round x to the nearest values of `params`, or of calibrate(x, **calibrate_options).

    Integers are saturate(rint(x / scale) + zero_point), dividing in float32 as ONNX's QuantizeLinear does. A
    named format rounds as its own encoder does. A DeviceArray is quantized on its device.

    For a (K, N) weight, `method` may also be "gptq", "awq" or "smoothquant". These look at `inputs`, which
    is (..., K) or batches of that, and the last two take `alpha`.

    >>> quantize([0.0, 1.0, 3.0, -6.0], format="mxfp4", axis=0).dequantize()
    array([ 0.,  1.,  3., -6.], dtype=float32)
    """
    real = float_operand(x, "quantize: x")
    if params is None and calibrate_options.get("method") in METHODS:
        weights, params, input_scale = adjust(real, inputs=inputs, alpha=alpha, **calibrate_options)
        values = _encode(weights, params)
        if isinstance(real, DeviceArray):
            values = _core.to_device(values, real.device)
        return QuantizedArray._holding(values, params, input_scale)
    if inputs is not None or alpha is not None:
        raise ValueError(
            f"quantize: {'alpha' if inputs is None else 'inputs'} needs a method among {', '.join(METHODS)}, "
            "and no params"
        )
    if params is None:
        params = calibrate(real, **calibrate_options)
        return QuantizedArray._holding(_encode(real, params), params)
    _require_params(params, "quantize")
    if calibrate_options:
        raise TypeError(
            f"quantize: params is already calibrated; drop it, or drop {', '.join(calibrate_options)}"
        )
    params = params._fitted(real.shape, "quantize: x")
    if isinstance(real, DeviceArray):
        _device.require_no_nan(real)
    else:
        _host.require_no_nan(real)
    return QuantizedArray._holding(_encode(real, params), params)
