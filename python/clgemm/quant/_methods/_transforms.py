"""SmoothQuant (Xiao et al., 2022) and AWQ (Lin et al., 2023): x @ w is (x / s) @ (s[:, None] * w).

Both choose that s, one number per input. Callers silence floating-point warnings.
"""

import numpy as np

from clgemm import _core
from clgemm.quant._arguments import FLOAT32_MAX, Array
from clgemm.quant._choosing import Range, choose, ranges
from clgemm.quant._formats import CoreFormat
from clgemm.quant._methods._statistics import InputStatistics, revived
from clgemm.quant._quantized import InputTransform

_ALPHAS = tuple(step / 20 for step in range(20))
# One alpha serves all columns, so this many tell which is best.
_SEARCHED_COLUMNS = 512
_WIDEST = 2.0**30


def transformed_hessian(hessian: Array, transform: InputTransform) -> Array:
    """Return that of the inputs as the transformed weights meet them. It may overwrite `hessian`."""
    if transform.scales is not None:
        hessian /= transform.scales
        hessian /= transform.scales[:, None]
    for axis in (0, 1) if transform.rotation else ():
        hessian = _core.transform(hessian, InputTransform(axis, rotation=transform.rotation))
    return hessian


def _row_ranges(w: Array, format: CoreFormat) -> Range:
    return ranges(w, format._replace(name=None, axis=0, block=0))


def _usable(scale: Array, row_peaks: Array, format: CoreFormat) -> Array:
    """Return float32 scales with which the weights stay finite, there and back."""
    scale = np.clip(scale, 1 / _WIDEST, _WIDEST)
    if format.scale_dtype == np.float16:
        scale = np.minimum(scale, np.maximum(float(np.finfo(np.float16).max) / row_peaks, 1))
    if (row_peaks * scale).max() / min(scale.min(), 1) > FLOAT32_MAX / 4:
        scale = np.maximum(np.minimum(scale, FLOAT32_MAX / 2 / row_peaks), 1)
    return scale.astype(np.float32)


def _centre(scale: Array) -> float:
    return float(np.sqrt(scale.max()) * np.sqrt(scale.min()))


def smoothquant_scales(
    w: Array, format: CoreFormat, inputs: InputStatistics, rotation: int | None, alpha: float | None
) -> Array:
    row_peaks, alpha = _row_ranges(w, format).magnitude, 0.5 if alpha is None else alpha
    scale = revived(inputs.peak) ** alpha / revived(row_peaks) ** (1 - alpha)
    # A common factor changes nothing, except that a large one pushes float16 scales out of their range.
    if not 2**-8 < _centre(scale) < 2**8:
        scale /= _centre(scale)
    return _usable(scale, row_peaks, format)


def _searched_columns(w: Array, format: CoreFormat) -> Array:
    """Return evenly spaced columns, in whole blocks and super-blocks if those run along the rows."""
    together = max(format.block, 256 * bool(format.name)) if format.block and format.axis in (1, -1) else 1
    stride = -(-w.shape[1] // _SEARCHED_COLUMNS)
    return w.take(np.flatnonzero(np.arange(w.shape[1]) // together % stride == 0), 1)


def awq_scales(
    w: Array, format: CoreFormat, inputs: InputStatistics, rotation: int | None, alpha: float | None
) -> Array:
    """Without `alpha`, return the scales whose rounded weights cost least."""
    rows, sizes = _row_ranges(w, format), revived(inputs.mean)
    sizes /= _centre(sizes)
    powers = _ALPHAS if alpha is None else [alpha]
    scales = [_usable(sizes**power, rows.magnitude, format) for power in powers]
    if len(scales) == 1:
        return scales[0]
    sample, unit = _searched_columns(w, format), rows.magnitude.max() or np.float32(1)
    counted = sample.shape[1]
    if format.axis is None or (format.axis % 2 == 0 and not format.block):
        # These scales are shared with the columns that were left out.
        sample = np.column_stack([sample, rows.low, rows.high])
    assert inputs.hessian is not None
    resident_hessian = _core.to_device(inputs.hessian)

    def cost(scale: Array) -> float:
        transformed = _core.transform(sample, InputTransform(0, scale, rotation))
        try:
            full = ranges(transformed, format)
            error = choose(transformed, format, full, full).fake_quantize(transformed)
        except ValueError:
            # The format cannot express the weights with these scales.
            return np.inf
        error -= transformed
        error /= unit
        if rotation:
            error = _core.transform(error, InputTransform(rotation=rotation))
        error = error[:, :counted] / scale[:, None]
        total = np.sum(np.asarray(_core.gemm(resident_hessian, error)) * error, dtype=np.float64)
        return float(np.nan_to_num(total, nan=np.inf))

    return min(scales, key=cost)
