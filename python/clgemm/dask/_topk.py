"""Top-k: each chunk's winners, merged as a tree."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from clgemm._core import TopKResult
from clgemm._kernels import Kernel
from clgemm._splitting import Call, K, Varying, Winners, labelled, merge_winners, select
from clgemm.dask._arguments import checked
from clgemm.dask._graph import Grid, chunked, common_chunks, map_chunks, merge_chunks
from clgemm.typing import (
    AnyArray,
    DeviceLike,
)


def topk(
    x: da.Array | AnyArray,
    k: int,
    axis: int = -1,
    *,
    largest: bool = True,
    sorted: bool = True,
    kernel: Kernel | str | None = None,
    device: DeviceLike | None = None,
) -> TopKResult:
    """Return clgemm.topk() of a chunked array, bit for bit, as two Dask arrays with one chunk along `axis`.

    Compute the two together, with dask.compute(values, indices), so that they share their work.

    >>> import dask.array as da
    >>> topk(da.arange(10.0, chunks=4), 2).indices.compute()
    array([9, 8])
    """
    given = {"k": k, "axis": axis, "largest": largest, "sorted": sorted, "kernel": kernel, "device": device}
    options, (shape, dtype, *_) = checked("topk", {"x": x}, given)
    axis = operator.index(axis) % len(shape)
    options.update(k=shape[axis], axis=axis, largest=bool(largest), sorted=True)
    operand = labelled(options.pop("x"), axis)
    grid = {label: common_chunks([operand], label) for label in operand.axes}

    call = chunked(Call(select, {"x": operand, **options}), grid).given(start=chunk_starts(grid[K]))
    winners = map_chunks("topk", call, grid, dtype)
    merged = merge_chunks("merge", partial(merge_winners, **options), winners, axis, keepdims=True)
    return as_result(merged, grid | {K: (shape[axis],)})


def chunk_starts(chunks: tuple[int, ...], axis: int = K) -> Varying:
    return Varying(da.from_array(np.cumsum((0, *chunks[:-1])), 1), (axis,))


def as_result(winners: da.Array, grid: Grid) -> TopKResult:
    """Take apart an array whose chunks are Winners."""
    field = Call(_field, {"winners": Varying(winners, tuple(grid))})
    return TopKResult(
        map_chunks("values", field.given(index=0), grid, winners.dtype),
        map_chunks("indices", field.given(index=1), grid, np.int64),
    )


def _field(winners: Winners, index: int) -> NDArray[Any]:
    return winners[index]
