"""The error that quantized weights cause in a layer's output, and the clipping that makes it least.

Weights are (K, N). An error e in a column costs e @ hessian @ e. Callers silence floating-point warnings.
"""

from collections.abc import Iterator

import numpy as np

from clgemm import _core
from clgemm.quant._arguments import Array
from clgemm.quant._clipping import wider_shares
from clgemm.quant._grid import Grid, spread
from clgemm.quant._ranges import Range, groups, join, join_ranges, ranges
from clgemm.quant._rules import Scheme

_SHARES = tuple(1 - step / 20 for step in range(10))
# The values in a strip, all of whose candidates are tried while it is in the cache.
_STRIP_VALUES = 1 << 18


def unit_of(full: Range) -> np.float32:
    """Return a size in which errors can be squared without overflow or underflow."""
    return np.float32(full.magnitude.max(initial=0) or 1)


def rounding_error(w: Array, scheme: Scheme, grid: Grid, unit: np.float32) -> Array:
    grid = grid.map(lambda part: spread(part, w.shape, scheme.axis, scheme.block))
    error = grid.reals(scheme.round(w, grid))
    error -= w
    error /= unit
    return error


def _rows_per_scale(scheme: Scheme, rows: int) -> int:
    if scheme.axis is None:
        return rows
    if scheme.axis % 2 == 0:
        return min(scheme.block or 1, rows)
    return 1 if scheme.block else rows


def _strips(shape: tuple[int, ...], height: int) -> Iterator[tuple[slice, int]]:
    """Yield runs of rows that share no scale with others, each with the height of its blocks."""
    rows, columns = shape
    whole, step = rows - rows % height, height * max(_STRIP_VALUES // (height * columns), 1)
    for start in range(0, whole, step):
        yield slice(start, min(start + step, whole)), height
    if whole < rows:
        yield slice(whole, rows), rows - whole


def _clip_strip(w: Array, scheme: Scheme, hessian: Array, height: int, unit: np.float32) -> Range:
    count = len(w) // height
    blocks = hessian.reshape(count, height, count, height).diagonal(0, 0, 2).transpose(2, 0, 1)
    full = ranges(w, scheme.axis, scheme.block)
    shares = np.array([*_SHARES, *wider_shares(scheme)], np.float32)
    costs = []
    for share in shares:
        error = rounding_error(w, scheme, scheme.fit(full.scaled(share, share), full), unit)
        stacked = error.reshape(count, height, -1)
        cost = blocks * stacked if height == 1 else _core.gemm(blocks, stacked)
        cost *= stacked
        parts = groups(cost.reshape(w.shape), scheme.axis, scheme.block)
        costs.append(join([part.sum(-1) for part in parts], scheme.axis))
    best = shares[np.argmin(np.nan_to_num(costs, nan=np.inf), 0)]
    return full.scaled(best, best)


def best_clipping(w: Array, scheme: Scheme, hessian: Array, unit: np.float32) -> Range:
    """Return for each scale the share of its range that costs least, were all other weights exact."""
    strips = _strips(w.shape, _rows_per_scale(scheme, len(w)))
    return join_ranges(
        (_clip_strip(w[rows], scheme, hessian[rows, rows], height, unit) for rows, height in strips), 0
    )
