"""The two kinds of layer that the operations are made of: a function of chunks, and a tree of merges."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from clgemm._splitting import Call, Varying

# The lengths of the chunks along each axis of a layer, by the axis's label.
Grid = dict[int, tuple[int, ...]]

# How many chunks one merge holds in memory. It sets the order of float sums, so it is no Dask setting.
_FAN_IN = 4


def common_chunks(operands: Sequence[Varying], axis: int) -> tuple[int, ...]:
    """Cut an axis wherever one of the operands does. Only an empty axis has an empty chunk."""
    chunkings = [
        x.chunks[d] if isinstance(x, da.Array) else (x.shape[d],)
        for x, axes in operands
        for d, label in enumerate(axes)
        if label == axis and x.shape[d] != 1
    ]
    cuts = sorted({0}.union(*map(itertools.accumulate, chunkings or [(1,)])))
    return tuple(int(end - start) for start, end in itertools.pairwise(cuts)) or (0,)


def chunked(call: Call, grid: Grid) -> Call:
    """Make each Varying argument a Dask array with the chunks of the grid."""

    def place(x: Any, axes: tuple[int, ...]) -> Varying:
        chunks = tuple((1,) if size == 1 else grid[axis] for axis, size in zip(axes, x.shape, strict=True))
        if x.size == 0:
            # Dask declines to rechunk some empty arrays.
            x = np.empty(x.shape, x.dtype)
        return Varying(x.rechunk(chunks) if isinstance(x, da.Array) else da.from_array(x, chunks), axes)

    return call.given(**{name: place(*x) for name, x in call.varying.items()})


def map_chunks(label: str, call: Call, grid: Grid, dtype: DTypeLike) -> da.Array:
    """Make a chunked call at each place of the grid, with each Varying argument's chunk there."""
    constants = {name: x for name, x in call.arguments.items() if name not in call.varying}
    return da.blockwise(
        partial(_call_by_name, partial(call.function, **constants), tuple(call.varying)),
        tuple(grid),
        *itertools.chain.from_iterable(call.varying.values()),
        token=f"clgemm-{label}",
        align_arrays=False,
        adjust_chunks=grid,
        meta=np.empty((0,) * len(grid), dtype),
    )


def _call_by_name(function: Callable[..., Any], names: Sequence[str], *chunks: Any) -> Any:
    return function(**dict(zip(names, chunks, strict=True)))


def merge_chunks(
    label: str, merge: Callable[[list[Any]], Any], x: da.Array, axis: int, keepdims: bool
) -> da.Array:
    """Merge neighbours along `axis`, always in the same order. Only `merge` looks into the chunks."""
    return da.reduction(
        x,
        _unchanged,
        partial(_merged, merge),
        axis,
        keepdims,
        dtype=x.dtype,
        split_every=_FAN_IN,
        name=f"clgemm-{label}",
        concatenate=False,
        meta=np.empty((0,) * (x.ndim if keepdims else x.ndim - 1), x.dtype),
    )


def _unchanged(chunk: Any, **_: Any) -> Any:
    return chunk


def _merged(merge: Callable[[list[Any]], Any], parts: Any, computing_meta: bool = False, **_: Any) -> Any:
    return parts if computing_meta else merge(parts)
