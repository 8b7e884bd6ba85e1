"""GPTQ (Frantar et al., 2022): round one input's weights at a time, and let the rest make up for the error.

With hessian = L @ L.T, the cost of the errors E is the sum of squares of L.T @ E, whose row k holds only rows
k and later of E. So going from the last row up, each row is rounded to what cancels those below it. That is
the paper's result, without the inverse of the Hessian.

The busiest inputs go first, when most others can still help. The scales are fixed beforehand, so that this
order leaves no trace in the result.
"""

import numpy as np

from clgemm import _core
from clgemm.quant._arguments import Array
from clgemm.quant._choosing import Choice, Range, ranges
from clgemm.quant._formats import CoreFormat
from clgemm.quant._methods._clipping import best_qparams, unit_of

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


def _targets(w: Array, choice: Choice, hessian: Array, unit: np.float32) -> Array:
    """Return the weights as each stood when its turn came, kept within `unit` of 0."""
    order = np.argsort(hessian.diagonal(), kind="stable")
    feedback = _feedback(hessian, order)
    targets, errors = np.empty_like(w), np.empty_like(w)
    for stop in range(len(w), 0, -_PANEL):
        start = max(stop - _PANEL, 0)
        update = np.zeros_like(w[start:stop])
        if stop < len(w):
            _core.gemm(feedback[stop:, start:stop].T, errors[stop:], out=update)
        for k in reversed(range(start, stop)):
            row = order[k]
            shift = update[k - start] + np.einsum("j,jn->n", feedback[k + 1 : stop, k], errors[k + 1 : stop])
            np.clip(w[row] - shift * unit, -unit, unit, out=targets[row])
            errors[k] = choice.of_row(row).fake_quantize(targets[row : row + 1])[0] / unit - w[row] / unit
    return targets


def gptq(w: Array, format: CoreFormat, hessian: Array) -> tuple[Array, Choice]:
    full = ranges(w, format)
    bound = np.full_like(full.peak, full.magnitude.max())
    choice = best_qparams(w, format, hessian, full, Range(-bound, bound, bound))
    return _targets(w, choice, hessian, unit_of(full)), choice
