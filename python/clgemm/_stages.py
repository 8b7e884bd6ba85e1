"""The output stages of gemmlowp() and requantize(). The C core checks them when they are made."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from clgemm import _core
from clgemm._activation import Activation
from clgemm._option import Option


def _snapshot(value: Any) -> Any:
    """Return a Python number or a read-only copy, so that the caller's later changes have no effect."""
    if value is None or isinstance(value, (str, Activation)):
        return value
    array = np.array(value)
    array.flags.writeable = False
    return array if array.ndim else array.item()


class _Stage(Option):
    dtype: np.dtype[Any]

    def _set(self, kind: str, **arguments: Any) -> None:
        stage = _core.Stage(kind, **arguments)
        dtype = np.dtype(arguments["dtype"])
        arguments["dtype"] = dtype.name
        self._freeze(
            {name: _snapshot(value) for name, value in arguments.items()}, dtype=dtype, _clgemm_stage=stage
        )


class _IntegerStage(_Stage):
    rounding: str
    min: int | None
    max: int | None


class Requantize(_IntegerStage):
    """Multiply the sums by a real scale, round, and add the zero point.

    `scale` is one value or one per column, in [0, 2**30). `rounding` is "even" (as ONNX Runtime), "away"
    (Arm's float stage), "double" (gemmlowp, TFLite), "single" (ruy) or "float64" (LiteRT's reference
    FULLY_CONNECTED). The result saturates to `dtype`, which is uint8, int8, int16 or int32, and is clamped to
    `min` and `max`.
    """

    scale: float | NDArray[Any]
    zero_point: int

    def __init__(
        self,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        dtype: DTypeLike = "int8",
        *,
        rounding: str = "even",
        min: int | None = None,
        max: int | None = None,
    ) -> None:
        self._set(
            "Requantize", scale=scale, zero_point=zero_point, dtype=dtype, rounding=rounding, min=min, max=max
        )


class FixedPoint(_IntegerStage):
    """Multiply the sums by multiplier * 2**-31 * 2**-shift in integers, and add the zero point.

    `multiplier` lies in [0, 2**31) and `shift` in [-30, 31]; each is one value or one per column.
    `rounding` is "double" (as gemmlowp, Arm and TFLite) or "single" (ruy).
    """

    multiplier: int | NDArray[Any]
    shift: int | NDArray[Any]
    zero_point: int

    def __init__(
        self,
        multiplier: ArrayLike,
        shift: ArrayLike,
        zero_point: ArrayLike = 0,
        dtype: DTypeLike = "int8",
        *,
        rounding: str = "double",
        min: int | None = None,
        max: int | None = None,
    ) -> None:
        self._set(
            "FixedPoint",
            multiplier=multiplier,
            shift=shift,
            zero_point=zero_point,
            dtype=dtype,
            rounding=rounding,
            min=min,
            max=max,
        )


class IntegerScale(_IntegerStage):
    """Compute (sum + offset) * multiplier >> shift in 64 bits.

    Each of the three is one value or one per column. `rounding` is "floor" (as Arm) or "nearest" (gemmlowp).
    """

    offset: int | NDArray[Any]
    multiplier: int | NDArray[Any]
    shift: int | NDArray[Any]

    def __init__(
        self,
        offset: ArrayLike,
        multiplier: ArrayLike,
        shift: ArrayLike,
        dtype: DTypeLike = "uint8",
        *,
        rounding: str = "floor",
        min: int | None = None,
        max: int | None = None,
    ) -> None:
        self._set(
            "IntegerScale",
            offset=offset,
            multiplier=multiplier,
            shift=shift,
            dtype=dtype,
            rounding=rounding,
            min=min,
            max=max,
        )


class Dequantize(_Stage):
    """Compute activation(float32(sum) * (row_scale * scale) + bias), as float32, float16 or bfloat16.

    `scale` and `bias` are one value or one per column, and `row_scale` one value or one per row.
    """

    scale: float | NDArray[Any]
    row_scale: float | NDArray[Any]
    bias: float | NDArray[Any] | None
    activation: str | Activation | None

    def __init__(
        self,
        scale: ArrayLike = 1.0,
        dtype: DTypeLike = "float32",
        *,
        row_scale: ArrayLike = 1.0,
        bias: ArrayLike | None = None,
        activation: str | Activation | None = None,
    ) -> None:
        self._set(
            "Dequantize", scale=scale, dtype=dtype, row_scale=row_scale, bias=bias, activation=activation
        )
