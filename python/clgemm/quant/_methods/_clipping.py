"""The error that quantized weights cause in a layer's output, and the clipping that makes it least.

Weights are (K, N). An error e in a column costs e @ hessian @ e. Callers silence floating-point warnings.
"""

from collections.abc import Iterator

import numpy as np

from clgemm import _core
from clgemm.quant._arguments import Array
from clgemm.quant._choosing import Choice, Range, choose, ranges, searches, wider_clip_ratios
from clgemm.quant._formats import CoreFormat
from clgemm.quant._observers import join, join_ranges, scale_groups

_CLIP_RATIOS = tuple(1 - step / 20 for step in range(10))
# The values in a strip, all of whose candidates are tried while it is in the cache.
_STRIP_VALUES = 1 << 18


def unit_of(full: Range) -> np.float32:
    """Return a size in which errors can be squared without overflow or underflow."""
    return np.float32(full.magnitude.max(initial=0) or 1)


def _rows_per_scale(format: CoreFormat, rows: int) -> int:
    if format.axis is None:
        return rows
    if format.axis % 2 == 0:
        return min(format.block or 1, rows)
    return 1 if format.block else rows


def _strips(shape: tuple[int, ...], height: int) -> Iterator[tuple[slice, int]]:
    """Yield runs of rows that share no scale with others, each with the height of its blocks."""
    rows, columns = shape
    whole, step = rows - rows % height, height * max(_STRIP_VALUES // (height * columns), 1)
    for start in range(0, whole, step):
        yield slice(start, min(start + step, whole)), height
    if whole < rows:
        yield slice(whole, rows), rows - whole


def _clip_strip(w: Array, format: CoreFormat, hessian: Array, height: int, unit: np.float32) -> Range:
    count = len(w) // height
    blocks = hessian.reshape(count, height, count, height).diagonal(0, 0, 2).transpose(2, 0, 1)
    full = ranges(w, format)
    ratios = np.array([*_CLIP_RATIOS, *wider_clip_ratios(format)], np.float32)
    costs = []
    for ratio in ratios:
        error = choose(w.shape, format, full.clipped(ratio, ratio), full, is_trial=True).fake_quantize(w)
        error -= w
        error /= unit
        stacked = error.reshape(count, height, -1)
        cost = blocks * stacked if height == 1 else _core.gemm(blocks, stacked)
        cost *= stacked
        costs.append(
            join([part.sum(-1) for part in scale_groups(cost.reshape(w.shape), format)], format.axis)
        )
    best = ratios[np.argmin(np.nan_to_num(costs, nan=np.inf), 0)]
    return full.clipped(best, best)


def best_qparams(w: Array, format: CoreFormat, hessian: Array, full: Range, bounds: Range) -> Choice:
    """Return for each scale the one that costs least, were all other weights exact."""
    if searches(format):
        energy = hessian.diagonal() / np.median(hessian.diagonal())
        importance = np.clip(energy, 1e-6, 1e6) if format.axis in (0, -2) else None
        return choose(w, format, full, bounds, importance=importance)
    settled, unit = choose(w.shape, format, full, full).format, unit_of(full)
    strips = _strips(w.shape, _rows_per_scale(format, len(w)))
    kept = join_ranges((_clip_strip(w[rows], settled, hessian[rows, rows], n, unit) for rows, n in strips), 0)
    return choose(w.shape, format, kept, bounds)


def with_best_clipping(w: Array, format: CoreFormat, hessian: Array) -> tuple[Array, Choice]:
    full = ranges(w, format)
    return w, best_qparams(w, format, hessian, full, full)
