"""Layers with quantized weights."""

# A DeviceArray is array-like too, so an overload for resident arrays overlaps the next.
# mypy: disable-error-code=overload-overlap

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict, overload

import numpy as np
from numpy.typing import NDArray

from clgemm import _core
from clgemm._activation import Activation
from clgemm._core import DeviceArray
from clgemm._kernels import Kernel
from clgemm.quant._arguments import host_array
from clgemm.quant._params import QParams
from clgemm.quant._quantize import quantize
from clgemm.quant._quantized import QuantizedArray
from clgemm.typing import (
    ActivationFormat,
    ActivationName,
    AnyArray,
    DeviceLike,
    DLPackArray,
    OnHost,
    Resident,
    Rounding,
    _Out,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Resident = Resident | QuantizedArray[DeviceArray]
_OnHost = OnHost | QuantizedArray[NDArray[Any]]


class _Options(TypedDict, total=False):
    experts: AnyArray | None
    activation: ActivationName | Activation | None
    rounding: Rounding
    quantize_x: ActivationFormat | QParams | None
    kernel: Kernel | str | None
    device: DeviceLike | None


def _one_scale(params: Any, name: str, advice: str) -> QParams:
    if not isinstance(params, QParams):
        raise TypeError(f"{name} must be a QParams, as from calibrate(), not {params!r}")
    if (per_tensor := params._per_tensor()) is None:
        raise ValueError(f"{name} has scales {params._granularity()}, but must have one; {advice}")
    return per_tensor


@overload
def linear(
    x: _Resident | _OnHost,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    output: None = None,
    out: _Out,
    **options: Unpack[_Options],
) -> _Out: ...
@overload
def linear(
    x: _Resident,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    output: None = None,
    out: None = None,
    **options: Unpack[_Options],
) -> DeviceArray: ...
@overload
def linear(
    x: _OnHost,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    output: None = None,
    out: None = None,
    **options: Unpack[_Options],
) -> NDArray[Any]: ...
@overload
def linear(
    x: _Resident,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    output: QParams,
    out: None = None,
    **options: Unpack[_Options],
) -> QuantizedArray[DeviceArray]: ...
@overload
def linear(
    x: _OnHost,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    output: QParams,
    out: None = None,
    **options: Unpack[_Options],
) -> QuantizedArray[NDArray[Any]]: ...
def linear(
    x: QuantizedArray | AnyArray,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    experts: AnyArray | None = None,
    activation: ActivationName | Activation | None = None,
    output: QParams | None = None,
    rounding: Rounding = "even",
    quantize_x: ActivationFormat | QParams | None = None,
    out: NDArray[Any] | Resident | DLPackArray | None = None,
    kernel: Kernel | str | None = None,
    device: DeviceLike | None = None,
) -> NDArray[Any] | Resident | DLPackArray | QuantizedArray:
    """Compute activation(x @ w + bias) for a quantized w of shape (K, N), in any format.

    x is floats or a QuantizedArray. `quantize_x` quantizes a float x inside the call: "int8", "int4",
    "fp8_e4m3", "nvfp4" and the MX formats with scales made from each row, or a QParams with its own. 8-bit
    integers whose scales do not vary along K are multiplied as integers.

    The result has a float x's dtype, or is float32; with `output` it is a QuantizedArray. It is on the device
    if x is. With `output`, a per-tensor x and no activation but relu, relu6 or clip, the layer is
    integer-only, `rounding` is that of Requantize, and `bias` may be int32 already.

    With `experts`, integers of shape (..., T), w is a stack of shape (E, K, N) and `bias` is (E, N). x is
    (..., K), for a row that its T experts share, or (..., T, K). The result is (..., T, N). An id outside the
    stack is a ValueError on the host. Resident ids are not downloaded, and there it gives a row of NaN.

    >>> linear(np.float32([1, 2]), quantize([[1.0], [-8.0]], format="q4_0", axis=0))
    array([-15.], dtype=float32)
    """
    if not isinstance(w, QuantizedArray):
        raise TypeError(
            f"linear: w must be a QuantizedArray, not a {type(w).__name__}; "
            "pass quantize(w, symmetric=True, axis=1), or use clgemm.gemm for float weights"
        )
    # The usual call is spared a tenth of the host's time.
    if (
        output is None
        and bias is None
        and not isinstance(x, QuantizedArray)
        and (quantize_x is None or type(quantize_x) is str)
    ):
        return _core.linear(
            x, w._tensor, None, activation, rounding, quantize_x, None, out, kernel, device, experts
        )
    return run_layer(
        "linear",
        _core.linear,
        x,
        w._tensor,
        bias,
        activation,
        output,
        rounding,
        quantize_x,
        out,
        kernel,
        device,
        experts,
    )


def run_layer(
    name: str,
    function: Callable[..., Any],
    x: Any,
    w: _core.QTensor,
    bias: Any,
    activation: Any,
    output: Any,
    rounding: str,
    quantize_x: Any,
    out: Any,
    kernel: Any,
    device: Any,
    experts: Any = None,
) -> NDArray[Any] | DeviceArray | QuantizedArray:
    """Take linear()'s arguments to a `function` that has those of _core.linear()."""
    options: dict[str, Any] = {}
    if isinstance(x, QuantizedArray):
        x, options = (x.dequantize(), {}) if x._transform else (x.values, x._as_activations)
    if bias is not None and (not hasattr(bias, "dtype") or bias.dtype == np.longdouble):
        bias = host_array(bias, f"{name}: bias").astype(np.float64)
    if quantize_x is not None and not isinstance(quantize_x, str):
        quantize_x = _one_scale(
            quantize_x, f"{name}: quantize_x", 'use "int8" for one per row'
        )._described.format
    format = None
    if output is not None:
        output = _one_scale(output, f"{name}: output", "leave it out and quantize() the float result")
        format = output._described.format
        if out is not None:
            raise TypeError(f"{name}: out cannot go with output, whose result is an immutable QuantizedArray")
    result: NDArray[Any] | DeviceArray = function(
        x, w, bias, activation, rounding, quantize_x, format, out, kernel, device, experts, **options
    )
    if output is None:
        return result
    return (
        QuantizedArray._of_result(result, output)
        if result.dtype == output.dtype
        else quantize(result, output)
    )
