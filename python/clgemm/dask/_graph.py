"""The two kinds of layer that the operations are made of: a function of chunks, and a tree of merges."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import DTypeLike

from clgemm._packed import Packed

# The lengths of the chunks along each axis of a layer, by the axis's label.
Grid = Mapping[int, tuple[int, ...]]

# How many chunks one merge holds in memory. It sets the order of float sums, so it is no Dask setting.
_FAN_IN = 4


class Placed(NamedTuple):
    """An array, and the label of each of its axes in a grid."""

    array: da.Array
    axes: Sequence[int]


def as_operand(x: Any) -> Any:
    """Convert to a NumPy array, except a Dask array, a Packed, and what holds no numbers, such as None."""
    if isinstance(x, (da.Array, Packed)):
        return x
    array = np.asanyarray(x)
    return x if array.dtype == object else array


def common_chunks(size: int, chunkings: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """Cut an axis wherever one of the chunkings does. Only an empty axis has an empty chunk."""
    cuts = sorted({0, size}.union(*map(itertools.accumulate, chunkings)))
    return tuple(int(end - start) for start, end in itertools.pairwise(cuts)) or (0,)


def chunks_of(x: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(x.chunks) if isinstance(x, da.Array) else tuple((size,) for size in x.shape)


def place(x: Any, axes: Sequence[int], grid: Grid) -> Placed:
    """Chunk a NumPy or Dask array like the grid. An axis of size 1 broadcasts."""
    chunks = tuple((1,) if size == 1 else grid[axis] for axis, size in zip(axes, x.shape, strict=True))
    if x.size == 0:
        # Dask declines to rechunk some empty arrays.
        x = np.empty(x.shape, x.dtype)
    array = x.rechunk(chunks) if isinstance(x, da.Array) else da.from_array(np.asarray(x), chunks)
    return Placed(array, axes)


def map_chunks(
    label: str, function: Callable[..., Any], arguments: Mapping[str, Any], grid: Grid, dtype: DTypeLike
) -> da.Array:
    """Call `function` at each place of the grid, with each Placed argument replaced by its chunk there."""
    placed = {name: x for name, x in arguments.items() if isinstance(x, Placed)}
    constants = {name: x for name, x in arguments.items() if name not in placed}
    return da.blockwise(
        partial(_call_by_name, function, tuple(placed), constants),
        tuple(grid),
        *itertools.chain.from_iterable((x.array, tuple(x.axes)) for x in placed.values()),
        token=f"clgemm-{label}",
        align_arrays=False,
        adjust_chunks=dict(grid),
        meta=np.empty((0,) * len(grid), dtype),
    )


def _call_by_name(
    function: Callable[..., Any], names: Sequence[str], constants: Mapping[str, Any], *chunks: Any
) -> Any:
    return function(**constants, **dict(zip(names, chunks, strict=True)))


def merge_chunks(label: str, merge: Callable[[list[Any]], Any], x: da.Array, axis: int) -> da.Array:
    """Merge neighbours along `axis`, always in the same order, until one chunk of the same length is left."""
    while x.numblocks[axis] > 1:
        name = f"clgemm-{label}-{tokenize(merge, x.name, axis)}"
        count = x.numblocks[axis]
        groups = [range(first, min(first + _FAN_IN, count)) for first in range(0, count, _FAN_IN)]
        chunks = (*x.chunks[:axis], x.chunks[axis][: len(groups)], *x.chunks[axis + 1 :])
        tasks = {
            (name, *at): (merge, [(x.name, *at[:axis], i, *at[axis + 1 :]) for i in groups[at[axis]]])
            for at in np.ndindex(*map(len, chunks))
        }
        x = da.Array(HighLevelGraph.from_collections(name, tasks, [x]), name, chunks, meta=x)
    return x
