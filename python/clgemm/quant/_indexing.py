"""From NumPy's indices to the core's selections."""

from typing import Any, NamedTuple

import numpy as np

from clgemm._foreign import adopt
from clgemm.quant._arguments import Array


class Selection(NamedTuple):
    """The fields of clg_selection. Each axis is (source, length, step)."""

    axes: list[tuple[int, int, int]]
    starts: list[int]
    indexed_axis: int = -1
    indices: Array | None = None

    def transposed(self) -> "Selection":
        """Return what selects the result's transpose from the array's."""
        last = len(self.starts) - 1
        axes = [(-1 if source < 0 else last - source, *rest) for source, *rest in reversed(self.axes)]
        indices = None if self.indices is None else self.indices.T
        return Selection(axes, self.starts[::-1], last - self.indexed_axis, indices)  # type: ignore[arg-type]


def _positions(item: Any, axis: int, length: int) -> Array:
    positions = np.asarray(adopt(item, "the index"))
    if positions.dtype.kind not in "iu" and (positions.size or positions.dtype.kind == "b"):
        raise IndexError(
            "a QuantizedArray takes integers, slices, ..., None and one array of integers, "
            f"not {positions.dtype}"
        )
    if (outside := positions[(positions < -length) | (positions >= length)]).size:
        raise IndexError(f"index {outside[0]} is out of bounds for axis {axis} with size {length}")
    positions = positions.astype(np.int64)
    return np.where(positions < 0, positions + length, positions)


def selection_of(index: Any, shape: tuple[int, ...]) -> Selection:
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = sum(item is ... for item in items)
    left_out = len(shape) - sum(item is not None for item in items) + ellipses
    if ellipses > 1 or left_out < 0:
        raise IndexError(f"the index has too many items, or more than one ..., for shape {shape}")
    axes: list[tuple[int, int, int]] = []
    starts: list[int] = []
    arrays: dict[int, Array] = {}
    # Beside an array, integers count as arrays too. If anything stands between those, their axes come first.
    advanced: list[tuple[int, int]] = []
    for place, item in enumerate(items if ellipses else [*items, ...]):
        if item is None:
            axes.append((-1, 1, 0))
        elif item is ... or isinstance(item, slice):
            for part in [slice(None)] * left_out if item is ... else [item]:
                taken = range(shape[len(starts)])[part]
                axes.append((len(starts), len(taken), taken.step if len(taken) > 1 else 1))
                starts.append(taken.start if taken else 0)
        else:
            positions = _positions(item, len(starts), shape[len(starts)])
            advanced.append((place, len(axes)))
            if positions.ndim:
                arrays[len(starts)] = positions
            starts.append(0 if positions.ndim else int(positions))
    if not arrays:
        return Selection(axes, starts)
    if len(arrays) > 1:
        raise IndexError("a QuantizedArray takes only one array as an index; apply them one after another")
    ((axis, indices),) = arrays.items()
    first = advanced[0][1] if advanced[-1][0] - advanced[0][0] == len(advanced) - 1 else 0
    axes[first:first] = [(axis, length, 1) for length in indices.shape]
    return Selection(axes, starts, axis, indices)
