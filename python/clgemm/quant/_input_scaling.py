"""SmoothQuant (Xiao et al., 2022) and AWQ (Lin et al., 2023): x @ w is (x / s) @ (s[:, None] * w).

Both choose that s, one number per input. Callers silence floating-point warnings.
"""

import numpy as np

from clgemm import _core
from clgemm.quant._arguments import Array
from clgemm.quant._output_error import rounding_error, unit_of
from clgemm.quant._ranges import FLOAT32_MAX, range_of, ranges
from clgemm.quant._rules import Scheme
from clgemm.quant._statistics import revived

_ALPHAS = tuple(step / 20 for step in range(20))
# One alpha serves all columns, so this many tell which is best.
_SEARCHED_COLUMNS = 512
_WIDEST = 2.0**30


def _usable(scale: Array, row_peaks: Array, scheme: Scheme) -> Array:
    """Return float32 scales with which the weights stay finite, there and back."""
    scale = np.clip(scale, 1 / _WIDEST, _WIDEST)
    if scheme.scale_dtype == np.float16:
        scale = np.minimum(scale, np.maximum(float(np.finfo(np.float16).max) / row_peaks, 1))
    if (row_peaks * scale).max() / min(scale.min(), 1) > FLOAT32_MAX / 4:
        scale = np.maximum(np.minimum(scale, FLOAT32_MAX / 2 / row_peaks), 1)
    return scale.astype(np.float32)


def _centre(scale: Array) -> float:
    return float(np.sqrt(scale.max()) * np.sqrt(scale.min()))


def smoothquant_scale(w: Array, scheme: Scheme, input_peaks: Array, alpha: float) -> Array:
    row_peaks = range_of(w).magnitude
    scale = revived(input_peaks) ** alpha / revived(row_peaks) ** (1 - alpha)
    # A common factor changes nothing, except that a large one pushes float16 scales out of their range.
    if not 2**-8 < _centre(scale) < 2**8:
        scale /= _centre(scale)
    return _usable(scale, row_peaks, scheme)


def _searched_columns(w: Array, scheme: Scheme) -> Array:
    """Return evenly spaced columns, in whole blocks if those run along the rows."""
    run = scheme.block if scheme.block and scheme.axis in (1, -1) else 1
    stride = -(-w.shape[1] // _SEARCHED_COLUMNS)
    return w.take(np.flatnonzero(np.arange(w.shape[1]) // run % stride == 0), 1)


def awq_scale(w: Array, scheme: Scheme, input_means: Array, hessian: Array, alpha: float | None) -> Array:
    """Without `alpha`, return the scale whose rounded weights cost least."""
    rows, sizes = range_of(w), revived(input_means)
    sizes /= _centre(sizes)
    powers = _ALPHAS if alpha is None else [alpha]
    scales = [_usable(sizes**power, rows.magnitude, scheme) for power in powers]
    if len(scales) == 1:
        return scales[0]
    sample, unit = _searched_columns(w, scheme), unit_of(rows)
    counted = sample.shape[1]
    if scheme.axis is None or (scheme.axis % 2 == 0 and not scheme.block):
        # These scales are shared with the columns that were left out.
        sample = np.column_stack([sample, rows.low, rows.high])
    resident_hessian = _core.to_device(hessian)

    def cost(scale: Array) -> float:
        scaled = sample * scale[:, None]
        full = ranges(scaled, scheme.axis, scheme.block)
        fitted = scheme.for_tensor(full)
        error = rounding_error(scaled, fitted, fitted.fit(full, full), unit)[:, :counted] / scale[:, None]
        total = np.sum(np.asarray(_core.gemm(resident_hessian, error)) * error, dtype=np.float64)
        return float(np.nan_to_num(total, nan=np.inf))

    return min(scales, key=cost)
