"""GPTQ (Frantar et al., 2022): round one input's weights at a time, and let the rest make up for the error.

With hessian = L @ L.T, the cost of the errors E is the sum of squares of L.T @ E, whose row k holds only rows
k and later of E. So going from the last row up, each row is rounded to what cancels those below it. That is
the paper's result, without the inverse of the Hessian.

The busiest inputs go first, when most others can still help. The scales are fixed beforehand, so that this
order leaves no trace in the result.
"""

from operator import itemgetter

import numpy as np

from clgemm import _core
from clgemm.quant._arguments import Array
from clgemm.quant._grid import Grid, spread
from clgemm.quant._output_error import best_clipping, unit_of
from clgemm.quant._params import QParams
from clgemm.quant._ranges import Range
from clgemm.quant._rules import Scheme

_PANEL = 128


def _cholesky(matrix: Array) -> Array:
    """Overwrite a positive definite matrix with its factor L. Above the diagonal it is left meaningless."""
    for start in range(0, len(matrix), _PANEL):
        stop = min(start + _PANEL, len(matrix))
        panel = matrix[start:, start:stop]
        if start:
            panel -= _core.gemm(matrix[start:, :start], matrix[start:stop, :start].T)
        corner = np.linalg.cholesky(panel[: stop - start].astype(np.float64))
        panel[:] = _core.gemm(panel, np.linalg.inv(corner).T.astype(np.float32))
    return matrix


def _feedback(hessian: Array, order: Array) -> Array:
    """Return how much of row j's error is taken from row k, at [j, k] for j > k, with rows in `order`."""
    size = np.sqrt(hessian.diagonal()[order])
    extra_damping = 0.0
    while True:
        # With a unit diagonal, float32 is enough however much the inputs differ in size.
        correlation = hessian.take(order, 0).take(order, 1)
        correlation /= size
        correlation /= size[:, None]
        np.fill_diagonal(correlation, 1 + extra_damping)
        try:
            factor = _cholesky(correlation)
        except np.linalg.LinAlgError:
            extra_damping = 10 * extra_damping or 0.1
            continue
        factor *= size[:, None]
        factor /= factor.diagonal().copy()
        return factor


def _targets(w: Array, scheme: Scheme, grid: Grid, hessian: Array, unit: np.float32) -> Array:
    """Return the weights as each stood when its turn came, kept within `unit` of 0."""
    order = np.argsort(hessian.diagonal(), kind="stable")
    feedback = _feedback(hessian, order)
    grid = grid.map(lambda part: np.broadcast_to(spread(part, w.shape, scheme.axis, scheme.block), w.shape))
    targets, errors = np.empty_like(w), np.empty_like(w)
    for stop in range(len(w), 0, -_PANEL):
        start = max(stop - _PANEL, 0)
        owed = np.zeros_like(w[start:stop])
        if stop < len(w):
            _core.gemm(feedback[stop:, start:stop].T, errors[stop:], out=owed)
        for k in reversed(range(start, stop)):
            row = order[k]
            shift = owed[k - start] + np.einsum("j,jn->n", feedback[k + 1 : stop, k], errors[k + 1 : stop])
            np.clip(w[row] - shift * unit, -unit, unit, out=targets[row])
            of_row = grid.map(itemgetter(row))
            errors[k] = of_row.reals(scheme.round(targets[row], of_row)) / unit - w[row] / unit
    return targets


def gptq(w: Array, scheme: Scheme, full: Range, hessian: Array) -> tuple[Array, QParams]:
    """Return the numbers to round in place of w, and their parameters."""
    scheme, unit = scheme.for_tensor(full), unit_of(full)
    bound = np.full_like(full.peak, unit)
    grid = scheme.fit(best_clipping(w, scheme, hessian, unit), Range(-bound, bound, bound))
    return _targets(w, scheme, grid, hessian, unit), scheme.params(grid)
