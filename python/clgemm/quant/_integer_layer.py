"""From the scales of a layer to the zero points, the bias and the output stage of gemmlowp()."""

import numpy as np

from clgemm._activation import Activation
from clgemm._stages import Requantize
from clgemm.quant._arguments import Array
from clgemm.quant._params import QParams
from clgemm.quant._quantized import QuantizedArray, round_to_grid

# The type in which each rounding's framework forms the multiplier.
MULTIPLIER_DTYPES = {
    "even": np.float32,
    "away": np.float32,
    "double": np.float64,
    "single": np.float64,
    "float64": np.float64,
}
_CLAMPS = {"identity": (-np.inf, np.inf), "relu": (0.0, np.inf), "relu6": (0.0, 6.0)}
_INT32 = np.iinfo(np.int32)


def _is_constant_along(params: QParams, axis: int, ndim: int) -> bool:
    if params.axis is None:
        return True
    if params.block is None:
        return ndim == 2 and params.axis % ndim != axis
    return params.axis % ndim == axis and params.scale.shape[axis] == 1


def check_operands(x: QuantizedArray, w: QuantizedArray) -> None:
    """A scale can be taken out of an integer sum only if it is the same for every term."""
    for name, operand in (("x", x), ("w", w)):
        if operand.params.dtype.itemsize != 1:
            raise TypeError(
                f"linear: {name} is {operand.params.dtype}, but the integer product takes int8 and uint8; "
                "pass x.dequantize() to multiply in float"
            )
    if not _is_constant_along(x.params, len(x.shape) - 1, len(x.shape)):
        raise ValueError(
            f"linear: x of shape {x.shape} has scales {x.params._granularity()}, but must have one scale, "
            f"or one per row; quantize it with axis=-1, block={x.shape[-1]}"
        )
    if not _is_constant_along(w.params, 0, 2):
        raise ValueError(
            f"linear: w of shape {w.shape} has scales {w.params._granularity()}, but with a quantized x it "
            "must have one scale, or one per column; quantize it with axis=1, or pass x as floats"
        )


def collapsed(values: Array) -> Array:
    """Return one value in place of many equal ones, which gemmlowp() would otherwise look up."""
    return np.asarray(values.flat[0]) if values.size and values.min() == values.max() else values


def clamp_of(activation: Activation | None) -> tuple[float, float] | None:
    """Return the bounds of an activation that only clamps, else None."""
    if activation is not None and activation.name == "clip":
        return activation.parameters["min"], activation.parameters["max"]
    return _CLAMPS.get("identity" if activation is None else activation.name)


def integer_bias(bias: Array, x_scale: Array, w_scale: Array) -> Array:
    """The scale of the sums is float32, as model files store it, but int32 needs a float64 quotient."""
    if not np.isfinite(bias).all():
        column = np.isfinite(bias).argmin()
        raise ValueError(f"linear: bias is {bias[column]} in column {column}, but must be finite")
    with np.errstate(all="ignore"):
        sum_scale = np.broadcast_to(x_scale * w_scale, bias.shape)
        steps = np.where(bias == 0, 0, np.rint(bias.astype(np.float64) / sum_scale))
    (beyond,) = np.nonzero((steps < _INT32.min) | (steps > _INT32.max))
    if beyond.size:
        column = beyond[0]
        # Half of int32 is left for the products.
        enough = 10 ** np.ceil(np.log10(float(np.abs(bias).max()) / float(x_scale) / 2**30))
        others = f", as are those of {beyond.size - 1} more columns" if beyond.size > 1 else ""
        raise ValueError(
            f"linear: the bias of column {column}, {bias[column]:.3g}, is beyond int32 in steps of "
            f"x's scale times w's, {sum_scale[column]:.3g}{others}; "
            f"quantize w with min_scale={enough:.0e}, or leave out output for a float result"
        )
    return steps.astype(np.int32)


def requantization(
    x_scale: Array, w_scale: Array, output: QParams, clamp: tuple[float, float], rounding: str
) -> Requantize:
    """No stage writes uint16, so that output gets a stage with the right values in int32."""
    dtype = MULTIPLIER_DTYPES[rounding]
    with np.errstate(all="ignore"):
        multiplier = x_scale.astype(dtype) * w_scale.astype(dtype) / output.scale.astype(dtype)
        bounds = np.array(clamp, np.float32)
    if (multiplier >= 2**30).any():
        raise ValueError(
            f"linear: output's scale, {output.scale:.3g}, is over 2**30 times finer than the sums of column "
            f"{multiplier.argmax()}; calibrate output on the layer's float result"
        )
    low, high = round_to_grid(bounds, output).tolist()
    limits = np.iinfo(np.int32 if output.dtype == np.uint16 else output.dtype)
    return Requantize(
        multiplier,
        output.zero_point,
        limits.dtype,
        rounding=rounding,
        min=None if low == limits.min else low,
        max=None if high == limits.max else high,
    )
