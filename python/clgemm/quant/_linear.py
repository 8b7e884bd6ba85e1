"""Layers with quantized weights."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from clgemm import _core
from clgemm._activation import Activation
from clgemm._core import Device, DeviceArray
from clgemm._operators import GemmLowp
from clgemm._packed import Packed, prepare
from clgemm._stages import Dequantize, Requantize
from clgemm._tensor_info import TensorInfo
from clgemm.quant import _device, _integer_layer
from clgemm.quant._arguments import Array, float32, host_array
from clgemm.quant._integer_layer import collapsed
from clgemm.quant._params import QParams
from clgemm.quant._quantized import QuantizedArray, quantize

_CALLS_KEPT = 8


class _IntegerCall(NamedTuple):
    """All that an integer product depends on besides w and the values of x. It compares by value."""

    x_shape: tuple[int, ...]
    x_params: QParams
    bias: bytes | None
    activation: Activation | None
    output: QParams | None
    rounding: str


def _configure(w: Packed, w_params: QParams, call: _IntegerCall) -> Callable[[Any], Any]:
    x_scale, w_scale = call.x_params.scale, w_params.scale
    if w_params.block is not None:
        w_scale = w_scale[0]
    bias = None if call.bias is None else np.frombuffer(call.bias, np.float32)
    clamp, sum_bias = _integer_layer.clamp_of(call.activation), None
    stage: Dequantize | Requantize
    if call.output is None or clamp is None:
        stage = Dequantize(w_scale, row_scale=x_scale, bias=bias, activation=call.activation)
    else:
        stage = _integer_layer.requantization(x_scale, w_scale, call.output, clamp, call.rounding)
        if bias is not None:
            sum_bias = _core.to_device(_integer_layer.integer_bias(bias, x_scale, w_scale), w.device)
    options: dict[str, Any] = {
        "a_zero_point": collapsed(call.x_params.zero_point),
        "b_zero_point": collapsed(w_params.zero_point.ravel()),
        "output": stage,
    }
    try:
        operator = GemmLowp(TensorInfo(call.x_shape, call.x_params.dtype), w, sum_bias, **options)
    except MemoryError:
        # Unlike an operator, the function can work in pieces.
        return lambda x: _core.gemmlowp(x, w, sum_bias, **options)
    return lambda x: operator(x, w, sum_bias)


def _upload_bias(device: Device, bias: bytes) -> DeviceArray:
    return _core.to_device(np.frombuffer(bias, np.float32), device)


class _Derived:
    """What is made of one w on one device, each part on its first use.

    Nothing here refers to w or to this object, so the device's memory is freed as soon as w is.
    """

    def __init__(self, values: Array | DeviceArray, params: QParams, device: Device) -> None:
        prepared = cache(partial(prepare, values, device=device))
        self.integer_product = lru_cache(_CALLS_KEPT)(lambda call: _configure(prepared(), params, call))
        self.packed = cache(partial(_device.PackedWeights, values, params, device))
        self.bias = lru_cache(_CALLS_KEPT)(partial(_upload_bias, device))
        w = QuantizedArray._holding(values, params)
        self.float64 = cache(lambda: prepare(np.asarray(w.dequantize(), np.float64), device=device))


_named_activation = cache(Activation)


def _derived_from(w: QuantizedArray, x: Any, bias: Any) -> _Derived:
    device, chooser = None, ""
    for name, array in (("w", w.values), ("x", x), ("bias", bias)):
        if type(array) is not DeviceArray:
            continue
        if device not in (None, array.device):
            raise ValueError(
                f"linear: {chooser} is on {device!r} and {name} is on {array.device!r}; "
                "move them to one device with to_device()"
            )
        device, chooser = array.device, name
    device = device or _core.default_device()
    if device not in w._derived:
        w._derived[device] = _Derived(w.values, w.params, device)
    derived: _Derived = w._derived[device]
    return derived


def _checked_floats(x: Any) -> Array | DeviceArray:
    array = x if isinstance(x, DeviceArray) else host_array(x, "linear: x")
    if array.dtype.kind != "f" or array.dtype.itemsize > 8:
        raise TypeError(
            f"linear: x is {array.dtype}, but must be float16, float32, float64 or a QuantizedArray; "
            "QuantizedArray(x, params) gives integers their scale"
        )
    return array


def _checked_bias(bias: Any, columns: int) -> Array | DeviceArray:
    array = bias if isinstance(bias, DeviceArray) else host_array(bias, "linear: bias")
    # An array of integers is most likely a bias that was quantized already.
    if array.dtype.kind in "iu" and hasattr(bias, "dtype"):
        raise TypeError(f"linear: bias is {array.dtype}, but must be the float bias; linear quantizes it")
    if array.shape != (columns,):
        raise ValueError(
            f"linear: bias has shape {array.shape}, but must have one value per column of w, ({columns},)"
        )
    return array


def _check_shapes(x: tuple[int, ...], w: tuple[int, ...]) -> None:
    if len(w) != 2:
        raise ValueError(f"linear: w has shape {w}, but must be a matrix, (K, N)")
    if not x:
        raise ValueError(f"linear: x has no dimensions, but must have shape (..., {w[0]})")
    if x[-1] != w[0]:
        hint = " (did you mean to quantize w.T?)" if x[-1] == w[1] else ""
        raise ValueError(f"linear: x has {x[-1]} columns but w has {w[0]} rows{hint}")


def _check_options(activation: Any, output: Any, rounding: Any) -> None:
    if activation is not None and not isinstance(activation, Activation):
        raise TypeError(f"linear: activation must be a name or an Activation, not {activation!r}")
    if output is not None and not isinstance(output, QParams):
        raise TypeError(f"linear: output must be a QParams, as from calibrate(), not {output!r}")
    if output is not None and output.axis is not None:
        raise ValueError(
            f"linear: output has scales {output._granularity()}, but must have one; "
            "leave it out and quantize() the float result"
        )
    if not isinstance(rounding, str) or rounding not in _integer_layer.MULTIPLIER_DTYPES:
        choices = ", ".join(_integer_layer.MULTIPLIER_DTYPES)
        raise ValueError(f"linear: rounding is {rounding!r}, but must be one of {choices}")


def _bias_bytes(bias: Array | DeviceArray) -> bytes:
    return float32(np.asarray(bias)).tobytes()


def _weight_only(
    x: Array | DeviceArray, w: QuantizedArray, bias: Array | DeviceArray | None, activation: Activation | None
) -> Any:
    derived = _derived_from(w, x, bias)
    if x.dtype.itemsize == 8:
        return _core.gemm(x, derived.float64(), bias, activation=activation)
    if isinstance(bias, np.ndarray):
        bias = derived.bias(_bias_bytes(bias))
    return derived.packed().multiply(x, bias, activation)


def _resident_kind(x: Any, bias: Any, activation: Any, rounding: Any) -> tuple[Any, ...] | None:
    """All that the checks of a resident weight-only call look at. Only a few such kinds can pass them."""
    if (
        type(x) is not DeviceArray
        or type(rounding) is not str
        or not (activation is None or type(activation) is str)
    ):
        return None
    if bias is None:
        return x.device, x.dtype, x.shape[-1:], activation, rounding
    if type(bias) is not DeviceArray:
        return None
    return x.device, x.dtype, x.shape[-1:], activation, rounding, bias.device, bias.dtype, bias.shape


def _narrow_to_uint16(values: Array | DeviceArray) -> Array | DeviceArray:
    if isinstance(values, DeviceArray):
        return _device.quantize(_core.requantize(values, Dequantize()), QParams(1, 0, "uint16"))
    return values.astype(np.uint16)


def linear(
    x: QuantizedArray | ArrayLike | DeviceArray,
    w: QuantizedArray,
    bias: ArrayLike | DeviceArray | None = None,
    *,
    activation: str | Activation | None = None,
    output: QParams | None = None,
    rounding: str = "even",
) -> Any:
    """Compute activation(x @ w + bias) for a quantized w of shape (K, N) and a float bias.

    A quantized x, per tensor or per row, is multiplied in integers by a w that is per tensor or per column.
    A float x is multiplied by any w, which is dequantized inside the product.

    The result is float32, or of a float x's dtype; with `output` it is a QuantizedArray. It is on the device
    if x is. With `output`, a per-tensor x and no activation but relu, relu6 or clip, the layer is
    integer-only, and `rounding` is that of Requantize.
    """
    if not isinstance(w, QuantizedArray):
        raise TypeError(
            f"linear: w must be a QuantizedArray, not a {type(w).__name__}; "
            "pass quantize(w, symmetric=True, axis=1), or use clgemm.gemm for float weights"
        )
    # The checks take longer than a GPU needs for one row, so resident calls of a kind that passed skip them.
    kind = None if output is not None else _resident_kind(x, bias, activation, rounding)
    if packed := w._checked_kinds.get(kind):
        return packed.multiply(x, bias, activation)
    operand = x if isinstance(x, QuantizedArray) else _checked_floats(x)
    _check_shapes(operand.shape, w.shape)
    offsets = None if bias is None else _checked_bias(bias, w.shape[1])
    function = _named_activation(activation) if isinstance(activation, str) else activation
    _check_options(function, output, rounding)

    if isinstance(operand, QuantizedArray):
        _integer_layer.check_operands(operand, w)
        is_integer_only = operand.params.axis is None and _integer_layer.clamp_of(function) is not None
        call = _IntegerCall(
            operand.shape,
            operand.params,
            None if offsets is None else _bias_bytes(offsets),
            function,
            output if is_integer_only else None,
            rounding,
        )
        result = _derived_from(w, operand.values, offsets).integer_product(call)(operand.values)
        if output is not None and is_integer_only:
            values = _narrow_to_uint16(result) if output.dtype == np.uint16 else result
            return QuantizedArray._holding(values, output)
    else:
        result = _weight_only(operand, w, offsets, function)
        if kind and operand.dtype.itemsize < 8:
            w._checked_kinds[kind] = _derived_from(w, operand, offsets).packed()
    return result if output is None else quantize(result, output)
