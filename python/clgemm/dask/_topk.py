"""Top-k: each chunk's winners, merged as a tree."""

import operator
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike, NDArray

from clgemm import _core
from clgemm._core import Device, TopKResult
from clgemm._kernels import Kernel
from clgemm.dask._checks import check_topk, describe, portable_device
from clgemm.dask._graph import Placed, as_operand, chunks_of, common_chunks, map_chunks, merge_chunks, place

# Values, best first, and their indices in the whole array.
_Winners = tuple[NDArray[Any], NDArray[np.int64]]


def topk(
    x: da.Array | ArrayLike,
    k: int,
    axis: int = -1,
    *,
    largest: bool = True,
    sorted: bool = True,
    kernel: Kernel | str | None = None,
    device: Device | int | str | None = None,
) -> TopKResult:
    """Return clgemm.topk() of a chunked array, bit for bit, as two Dask arrays with one chunk along `axis`.

    Compute the two together, with dask.compute(values, indices), so that they share their work.
    """
    operand = as_operand(x)
    device = portable_device(device)
    options: dict[str, Any] = {"k": k, "axis": axis, "largest": largest, "kernel": kernel, "device": device}
    check_topk({"x": describe("topk", "x", operand), "sorted": sorted, **options})
    k, axis = operator.index(k), operator.index(axis) % operand.ndim
    options.update(k=k, axis=axis, largest=bool(largest))

    grid = {d: common_chunks(operand.shape[d], [chunks]) for d, chunks in enumerate(chunks_of(operand))}
    axes, dtype = tuple(grid), operand.dtype.newbyteorder("=")
    starts = Placed(da.from_array(np.cumsum((0, *grid[axis][:-1])), 1), [axis])
    arguments = {"x": place(operand, axes, grid), "start": starts, **options}
    winners = map_chunks("topk", _select, arguments, grid | {axis: (k,) * len(grid[axis])}, dtype)
    merged = Placed(merge_chunks("merge", partial(_merge, **options), winners, axis), axes)
    return TopKResult(
        map_chunks("values", _field, {"winners": merged, "index": 0}, grid | {axis: (k,)}, dtype),
        map_chunks("indices", _field, {"winners": merged, "index": 1}, grid | {axis: (k,)}, np.int64),
    )


def _select(x: NDArray[Any], start: NDArray[Any], k: int, axis: int, **options: Any) -> _Winners:
    values, indices = _core.topk(x, min(k, x.shape[axis]), axis, **options)
    return values, indices + start[0]


def _merge(parts: list[_Winners], k: int, axis: int, **options: Any) -> _Winners:
    """Each part is sorted and the parts are in order, so among equals the first also has the lowest index."""
    if len(parts) == 1:
        return parts[0]
    values, indices = (np.concatenate(field, axis) for field in zip(*parts, strict=True))
    best, places = _core.topk(values, min(k, values.shape[axis]), axis, **options)
    return best, np.take_along_axis(indices, places, axis)


def _field(winners: _Winners, index: int) -> NDArray[Any]:
    return winners[index]
