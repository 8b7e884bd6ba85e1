"""The output stages of gemmlowp() and requantize(). The C core checks them when they are made."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clgemm import _core
from clgemm._activation import Activation
from clgemm._foreign import adopt
from clgemm._option import Option
from clgemm.typing import (
    ActivationName,
    AnyArray,
    Rounding,
)


def _snapshot(value: Any) -> Any:
    """Return a Python number or a read-only copy, so that the caller's later changes have no effect."""
    if value is None or isinstance(value, (str, Activation)):
        return value
    array = np.array(adopt(value, "the value"))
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
    min: int | None
    max: int | None


class Requantize(_IntegerStage):
    """Multiply the sums by a real scale, round, and add the zero point.

    `scale` is one value or one per column, in [0, 2**30). `rounding` is "even" (as ONNX Runtime), "away"
    (Arm's float stage), "double" (gemmlowp, TFLite), "single" (ruy) or "float64" (LiteRT's reference
    FULLY_CONNECTED). The result saturates to `dtype`, which is uint8, int8, int16 or int32, and is clamped to
    `min` and `max`.

    >>> requantize([5, 7], Requantize(0.5, zero_point=10))
    array([12, 14], dtype=int8)
    """

    scale: float | NDArray[Any]
    zero_point: int
    rounding: Rounding

    def __init__(
        self,
        scale: AnyArray,
        zero_point: AnyArray = 0,
        dtype: DTypeLike = "int8",
        *,
        rounding: Rounding = "even",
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

    >>> FixedPoint(*quantize_multiplier(0.25)).shift
    1
    """

    multiplier: int | NDArray[Any]
    shift: int | NDArray[Any]
    zero_point: int
    rounding: Literal["double", "single"]

    def __init__(
        self,
        multiplier: AnyArray,
        shift: AnyArray,
        zero_point: AnyArray = 0,
        dtype: DTypeLike = "int8",
        *,
        rounding: Literal["double", "single"] = "double",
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

    >>> stage = IntegerScale(offset=1, multiplier=3, shift=2)  # (sum + 1) * 3 >> 2
    """

    offset: int | NDArray[Any]
    multiplier: int | NDArray[Any]
    shift: int | NDArray[Any]
    rounding: Literal["floor", "nearest"]

    def __init__(
        self,
        offset: AnyArray,
        multiplier: AnyArray,
        shift: AnyArray,
        dtype: DTypeLike = "uint8",
        *,
        rounding: Literal["floor", "nearest"] = "floor",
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

    >>> stage = Dequantize([0.5, 0.25], "float16", bias=[1, 0], activation="relu")
    """

    scale: float | NDArray[Any]
    row_scale: float | NDArray[Any]
    bias: float | NDArray[Any] | None
    activation: ActivationName | Activation | None

    def __init__(
        self,
        scale: AnyArray = 1.0,
        dtype: DTypeLike = "float32",
        *,
        row_scale: AnyArray = 1.0,
        bias: AnyArray | None = None,
        activation: ActivationName | Activation | None = None,
    ) -> None:
        self._set(
            "Dequantize", scale=scale, dtype=dtype, row_scale=row_scale, bias=bias, activation=activation
        )
