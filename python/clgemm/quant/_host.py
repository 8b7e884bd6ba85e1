"""Quantizing and dequantizing NumPy arrays. _device.py does the same, to the bit, for resident ones."""

import numpy as np

from clgemm.quant._arguments import Array, first_index
from clgemm.quant._params import QParams


def require_no_nan(x: Array) -> None:
    if np.isnan(x).any():
        raise ValueError(
            f"quantize: x holds NaN at {first_index(np.isnan(x))}, which no integer stands for; "
            "replace it, as with np.nan_to_num"
        )


def encode(
    x: Array,
    params: QParams,
    *,
    multiplier: Array | None = None,
    offset: Array | None = None,
    rounding: str = "even",
) -> Array:
    """Quantize float32 that fits `params` and holds no NaN.

    `multiplier` replaces the division by the scale, and `offset` that of `params`. Integers round ties to
    "even", "away" from zero, or "up".
    """
    grid = params._spread(x.shape, multiplier, offset)
    return params._element.encode(grid.steps(x), grid.zero_point, rounding)


def dequantize(values: Array, params: QParams) -> Array:
    grid = params._spread(values.shape)
    steps = params._element.levels(values)
    steps -= grid.zero_point
    return grid.reals(steps)
