"""The arithmetic between real numbers and levels, on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from clgemm.quant._arguments import Array


class Grid(NamedTuple):
    """Float32 arrays that broadcast against the data: real = scale * (level - zero_point) + offset.

    A format whose encoder does not divide by the stored scale has a `multiplier`, and one that subtracts
    another offset than the stored one has an `unrounded_offset`.
    """

    scale: Array
    zero_point: Array
    offset: Array | None = None
    multiplier: Array | None = None
    unrounded_offset: Array | None = None

    def map(self, function: Callable[[Array], Array]) -> "Grid":
        parts: list[Any] = [None if part is None else function(part) for part in self]
        return Grid(*parts)

    def steps(self, x: Array) -> Array:
        """Return a new array of x's unrounded distances from the zero point. A zero scale gives 0."""
        offset = self.offset if self.unrounded_offset is None else self.unrounded_offset
        operation, factor = (
            (np.divide, self.scale) if self.multiplier is None else (np.multiply, self.multiplier)
        )
        steps = np.empty_like(x)
        with np.errstate(all="ignore"):
            operation(x if offset is None else np.subtract(x, offset, out=steps), factor, out=steps)
        if not factor.all():
            np.copyto(steps, 0, where=factor == 0)
        return steps

    def reals(self, steps: Array) -> Array:
        """Return the real numbers at `steps` from the zero point, in place."""
        with np.errstate(all="ignore"):
            steps *= self.scale
            if self.offset is not None:
                steps += self.offset
        return steps


def spread(per_scale: Array, shape: tuple[int, ...], axis: int | None, block: int | None) -> Array:
    """Make an array that is shaped like the scales broadcast against data of `shape`."""
    if axis is None or not per_scale.ndim:
        return per_scale
    axis %= len(shape)
    if block is None:
        return per_scale.reshape((shape[axis],) + (1,) * (len(shape) - 1 - axis))
    if block >= shape[axis]:
        return per_scale
    if per_scale.flags.f_contiguous and not per_scale.flags.c_contiguous:
        return spread(per_scale.T, shape[::-1], -1 - axis, block).T
    return per_scale.take(np.arange(shape[axis]) // block, axis)


def collapsed(values: Array) -> Array:
    """Return one value in place of many equal ones."""
    return np.asarray(values.flat[0]) if values.size and values.min() == values.max() else values
