"""From real numbers to a QuantizedArray."""

# A DeviceArray is array-like too, so an overload for resident arrays overlaps the next.
# mypy: disable-error-code=overload-overlap

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from clgemm import _core
from clgemm._core import DeviceArray
from clgemm.quant._arguments import (
    Array,
    axis_index,
    float32,
    float_operand,
    in_stored_order,
    is_column_major,
)
from clgemm.quant._calibration import CalibrateOptions, calibrate
from clgemm.quant._config import format_of
from clgemm.quant._formats import CoreFormat
from clgemm.quant._methods import METHODS, adjust
from clgemm.quant._methods._statistics import Statistics
from clgemm.quant._params import QParams
from clgemm.quant._quantized import InputTransform, QuantizedArray, checked_rotation, require_params
from clgemm.typing import AnyArray, OnHost, Resident

if TYPE_CHECKING:
    from typing_extensions import Unpack

Batches = AnyArray | Iterable[AnyArray] | Statistics


def _by_chooser(x: Array | DeviceArray, format: CoreFormat, transform: InputTransform) -> QuantizedArray:
    if format.axis is not None:
        axis_index(format.axis, x.shape, "quantize: x")
    tensor = in_stored_order(
        is_column_major(x),
        lambda: _core.quantize(
            x.T, format.transposed(x.ndim), None, transform.transposed(x.ndim)
        ).transposed(),
        lambda: _core.quantize(x, format, None, transform),
    )
    return QuantizedArray._of_tensor(tensor, format.axis)


def _with_params(x: Array | DeviceArray, params: QParams, transform: InputTransform) -> QuantizedArray:
    tensor = _core.quantize(x, params._format, params._qparams, transform)
    return QuantizedArray._of_tensor(tensor, params.axis)._remembering(params)


@overload
def quantize(
    x: Resident,
    params: QParams | None = None,
    *,
    inputs: Batches | None = None,
    alpha: float | None = None,
    rotate: int | None = None,
    **calibrate_options: Unpack[CalibrateOptions],
) -> QuantizedArray[DeviceArray]: ...
@overload
def quantize(
    x: OnHost,
    params: QParams | None = None,
    *,
    inputs: Batches | None = None,
    alpha: float | None = None,
    rotate: int | None = None,
    **calibrate_options: Unpack[CalibrateOptions],
) -> QuantizedArray[Array]: ...
def quantize(
    x: AnyArray,
    params: QParams | None = None,
    *,
    inputs: Batches | None = None,
    alpha: float | None = None,
    rotate: int | None = None,
    **calibrate_options: Any,
) -> QuantizedArray:
    """Round x to the nearest values of `params`, or of calibrate(x, **calibrate_options).

    Integers are saturate(rint(x / scale) + zero_point), dividing in float32 as ONNX's QuantizeLinear does. A
    named format rounds as its own encoder does. A DeviceArray is quantized on its device.

    For a (K, N) weight, `method` may also be "gptq", "awq" or "smoothquant". These look at `inputs`, which
    is (..., K) or batches of that, and the last two take `alpha`. `rotate=n` first multiplies each n rows
    by a Hadamard matrix, which spreads outliers over them; linear() rotates its x likewise.

    >>> quantize([0.0, 1.0, 3.0, -6.0], format="mxfp4", axis=0).dequantize()
    array([ 0.,  1.,  3., -6.], dtype=float32)
    """
    real = float_operand(x, "quantize: x")
    transform = InputTransform(rotation=checked_rotation(rotate, real.shape, "quantize: rotate"))
    method = calibrate_options.get("method", "minmax")
    if params is None and method in METHODS:
        weights, params, transform = adjust(real, transform, inputs=inputs, alpha=alpha, **calibrate_options)
        values = _with_params(weights, params, InputTransform()).values
        if isinstance(real, DeviceArray):
            values = _core.to_device(values, real.device)
        return QuantizedArray._of_codes(values, params, transform)
    if inputs is not None or alpha is not None:
        raise ValueError(
            f"quantize: {'alpha' if inputs is None else 'inputs'} needs a method among {', '.join(METHODS)}, "
            "and no params"
        )
    if params is None and method == "minmax" and calibrate_options.get("percentile") is None:
        options = {
            name: value for name, value in calibrate_options.items() if name not in ("method", "percentile")
        }
        return _by_chooser(real, format_of("quantize", **options), transform)
    if params is None:
        rotated = _core.transform(float32(np.asarray(real)), transform) if transform else real
        return _with_params(real, calibrate(rotated, **calibrate_options), transform)
    require_params(params, "quantize")
    if calibrate_options:
        raise TypeError(
            f"quantize: params is already calibrated; drop it, or drop {', '.join(calibrate_options)}"
        )
    return _with_params(real, params._fitted(real.shape, "quantize: x"), transform)
