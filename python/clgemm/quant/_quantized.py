"""Quantized arrays, and the way to them and back."""

from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from clgemm import _core, _pickling
from clgemm._core import Device, DeviceArray
from clgemm.quant import _device
from clgemm.quant._arguments import Array, first_index, float_operand, host_array, read_only
from clgemm.quant._calibration import calibrate
from clgemm.quant._params import QParams
from clgemm.quant._ranges import device_extremes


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


def _snapshot(values: Any, params: QParams) -> Array | DeviceArray:
    if isinstance(values, DeviceArray):
        if values.dtype != params.dtype:
            raise TypeError(f"QuantizedArray: values is {values.dtype}, but params.dtype is {params.dtype}")
        if values.nbytes and params.bits < 8 * params.dtype.itemsize:
            _check_range(device_extremes(values), params)
        return _core.pack(values, None)
    array = host_array(values, "QuantizedArray: values")
    if array.size:
        if array.dtype.kind not in "iu":
            raise TypeError(
                f"QuantizedArray: values is {array.dtype}, but must be integers; use quantize() for reals"
            )
        _check_range([array.min(), array.max()], params)
    return read_only(array.astype(params.dtype))


class QuantizedArray:
    """Integers, and the QParams that say what they stand for. It is immutable.

    quantize() and linear() make one. QuantizedArray(values, params) copies integers that were quantized
    elsewhere. `values` is a NumPy array or a DeviceArray, with one element per number whatever `bits` is.
    """

    def __init__(self, values: ArrayLike | DeviceArray, params: QParams) -> None:
        _require_params(params, "QuantizedArray")
        self._values, self._params = _snapshot(values, params), params
        params._check_fits(self.shape, "QuantizedArray: values")

    @classmethod
    def _holding(cls, values: Array | DeviceArray, params: QParams) -> "QuantizedArray":
        """Take over values that fit `params` and that nobody else holds."""
        made = cls.__new__(cls)
        made._values = values if isinstance(values, DeviceArray) else read_only(values)
        made._params = params
        return made

    @property
    def values(self) -> Any:
        return self._values

    @property
    def params(self) -> QParams:
        return self._params

    @property
    def shape(self) -> tuple[int, ...]:
        return self._values.shape

    def dequantize(self) -> Any:
        """Return (values - zero_point) * scale in float32, on the device if the values are."""
        if isinstance(self._values, DeviceArray):
            return _device.dequantize(self._values, self._params)
        scale, zero_point = self._params._spread(self.shape)
        real = self._values.astype(np.float32)
        with np.errstate(all="ignore"):
            real -= zero_point
            real *= scale
        return real

    @cached_property
    def _derived(self) -> dict[Device, Any]:
        """What linear() has made of this array on each device."""
        return {}

    @cached_property
    def _checked_kinds(self) -> dict[Any, Any]:
        """The packed weights for each kind of call that linear() need not check again."""
        return {}

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        """Without this, NumPy would wrap the object, and np.argmax() of it would quietly be 0."""
        raise TypeError("use the .values of a QuantizedArray for integers, or .dequantize() for reals")

    def _on_host(self) -> "QuantizedArray":
        return self._holding(np.asarray(self._values), self._params)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"values": np.asarray(self._values), "params": self._params}
        return _pickling.reduce("quant.QuantizedArray", state)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "QuantizedArray":
        return cls(**state)

    def __repr__(self) -> str:
        place = f", on {self._values.device.name}" if isinstance(self._values, DeviceArray) else ""
        return f"<QuantizedArray {self.shape} {self._params._summary()}{place}>"


def round_to_grid(x: Array, params: QParams) -> Array:
    """Quantize float32 on the host. x fits `params` and holds no NaN."""
    scale, zero_point = params._spread(x.shape)
    with np.errstate(all="ignore"):
        steps = np.divide(x, scale, out=np.empty_like(x))
    np.rint(steps, out=steps)
    steps += zero_point
    np.clip(steps, params.qmin, params.qmax, out=steps)
    return steps.astype(params.dtype)


def quantize(
    x: ArrayLike | DeviceArray, params: QParams | None = None, **calibrate_options: Any
) -> QuantizedArray:
    """Return saturate(rint(x / scale) + zero_point), dividing in float32 as ONNX's QuantizeLinear does.

    Without `params`, they are calibrate(x, **calibrate_options). A DeviceArray is quantized on its device.
    """
    real = float_operand(x, "quantize: x")
    if params is None:
        params = calibrate(real, **calibrate_options)
    else:
        _require_params(params, "quantize")
        if calibrate_options:
            raise TypeError(
                f"quantize: params is already calibrated; drop it, or drop {', '.join(calibrate_options)}"
            )
        params._check_fits(real.shape, "quantize: x")
        if isinstance(real, np.ndarray) and np.isnan(real).any():
            raise ValueError(
                f"quantize: x holds NaN at {first_index(np.isnan(real))}, which no integer stands for; "
                "replace it, as with np.nan_to_num"
            )
    values = _device.quantize(real, params) if isinstance(real, DeviceArray) else round_to_grid(real, params)
    return QuantizedArray._holding(values, params)
