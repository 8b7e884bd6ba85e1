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
from clgemm.quant._expert_methods import by_method_for_each
from clgemm.quant._formats import CoreFormat
from clgemm.quant._methods import METHODS, by_method, steps_of
from clgemm.quant._params import QParams
from clgemm.quant._quantized import InputTransform, QuantizedArray, checked_rotation, require_params
from clgemm.quant._statistics import Statistics
from clgemm.typing import AnyArray, OnHost, Resident

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A layer's samples or batches, or those of each expert. A second iterable here would defeat mypy's inference.
Inputs = AnyArray | Statistics | Iterable[AnyArray | Statistics | Iterable[AnyArray] | None]


def _by_chooser(
    x: Array | DeviceArray, format: CoreFormat, transform: InputTransform, clips: bool
) -> QuantizedArray:
    if format.axis is not None:
        axis_index(format.axis, x.shape, "quantize: x")
    tensor = in_stored_order(
        is_column_major(x),
        lambda: _core.quantize(
            x.T, format.transposed(x.ndim), None, transform.transposed(x.ndim), clips
        ).transposed(),
        lambda: _core.quantize(x, format, None, transform, clips),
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
    inputs: Inputs | None = None,
    alpha: float | None = None,
    rotate: int | None = None,
    **calibrate_options: Unpack[CalibrateOptions],
) -> QuantizedArray[DeviceArray]: ...
@overload
def quantize(
    x: OnHost,
    params: QParams | None = None,
    *,
    inputs: Inputs | None = None,
    alpha: float | None = None,
    rotate: int | None = None,
    **calibrate_options: Unpack[CalibrateOptions],
) -> QuantizedArray[Array]: ...
def quantize(
    x: AnyArray,
    params: QParams | None = None,
    *,
    inputs: Inputs | None = None,
    alpha: float | None = None,
    rotate: int | None = None,
    **calibrate_options: Any,
) -> QuantizedArray:
    """Round x to the nearest values of `params`, or of calibrate(x, **calibrate_options).

    Integers are saturate(rint(x / scale) + zero_point), dividing in float32 as ONNX's QuantizeLinear does. A
    named format rounds as its own encoder does. A DeviceArray is quantized on its device.

    For a (K, N) weight, `method` may also be "gptq", "awq" or "smoothquant". These look at `inputs`, which
    is (..., K), batches of that, or a Statistics, and the last two take `alpha`. A sequence such as
    ("awq", "gptq") scales the inputs and then rounds. `rotate=n` multiplies each n rows by a Hadamard matrix
    before they are rounded, which spreads outliers over them; linear() rotates its x likewise. For an
    (E, K, N) stack, `inputs` lists those of each expert, and one with None or no samples is rounded plainly.

    >>> quantize([0.0, 1.0, 3.0, -6.0], format="mxfp4", axis=0).dequantize()
    array([ 0.,  1.,  3., -6.], dtype=float32)
    """
    real = float_operand(x, "quantize: x")
    transform = InputTransform.of_weights(
        real.ndim, None, checked_rotation(rotate, real.shape, "quantize: rotate")
    )
    steps = steps_of(calibrate_options.get("method", "minmax"))
    if (inputs is not None or alpha is not None) and (params is not None or not steps.needs_inputs):
        raise ValueError(
            f"quantize: {'alpha' if inputs is None else 'inputs'} needs a method among {', '.join(METHODS)}, "
            "and no params"
        )
    if params is not None:
        require_params(params, "quantize")
        if calibrate_options:
            raise TypeError(
                f"quantize: params is already calibrated; drop it, or drop {', '.join(calibrate_options)}"
            )
        return _with_params(real, params._fitted(real.shape, "quantize: x"), transform)

    calibrate_options.pop("method", None)
    percentile = calibrate_options.pop("percentile", None)
    if percentile is not None and steps.rounding != "percentile":
        raise ValueError(f'quantize: percentile needs method="percentile", not {steps.rounding!r}')
    format = format_of("quantize", **calibrate_options)
    if steps.needs_inputs:
        method = by_method_for_each if real.ndim == 3 else by_method
        quantized = method(real, format, steps, inputs, alpha, transform.rotation)
        if steps.rounding != "percentile":
            return quantized
        transform = quantized._transform
    elif steps.rounding != "percentile":
        return _by_chooser(real, format, transform, steps.rounding == "mse")
    seen = _core.transform(float32(np.asarray(real)), transform) if transform else real
    return _with_params(
        real, calibrate(seen, method="percentile", percentile=percentile, **calibrate_options), transform
    )
