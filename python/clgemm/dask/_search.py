"""Search: each chunk of vectors gives its candidates where it lies, and those are merged as a tree."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, get_args

import dask.array as da
import numpy as np

from clgemm._core import TopKResult
from clgemm._index import Index
from clgemm._splitting import COLUMNS, ROWS, Call, K, Varying, Winners, merge_winners
from clgemm.dask._arguments import described, for_workers
from clgemm.dask._graph import chunked, common_chunks, map_chunks, merge_chunks
from clgemm.dask._topk import as_result, chunk_starts
from clgemm.quant import QuantizedArray
from clgemm.quant._arguments import host_array, integer
from clgemm.typing import AnyArray, DeviceLike, Metric


def search(
    vectors: da.Array | AnyArray | QuantizedArray,
    queries: da.Array | AnyArray,
    k: int,
    metric: Metric = "dot",
    *,
    device: DeviceLike | None = None,
) -> TopKResult:
    """Return Index(vectors, metric).search(queries, k) for vectors in chunks, as two Dask arrays.

    Compute the two together, with dask.compute(values, indices), so that they share their work.

    >>> import dask.array as da
    >>> search(da.arange(10.0, chunks=4)[:, None], [6.2], 2, "l2").indices.compute()
    array([6, 7])
    """
    base: Any = vectors._on_host() if isinstance(vectors, QuantizedArray) else _array("vectors", vectors)
    asked, k = _array("queries", queries), integer(k, "search: k")
    _check(base, asked, k, metric)
    options = {"k": k, "device": for_workers(device)}
    rows = Varying(asked if asked.ndim == 2 else asked[np.newaxis], (ROWS, COLUMNS))
    if isinstance(base, QuantizedArray):
        dtype, cuts = "float32", base.shape[:1]
    else:
        dtype = "float64" if base.dtype.name == "float64" else "float32"
        base = Varying(base, (K, COLUMNS))
        cuts = common_chunks([base], K)

    grid = {ROWS: common_chunks([rows], ROWS), K: cuts, COLUMNS: rows.array.shape[1:]}
    call = chunked(Call(_candidates, {"vectors": base, "queries": rows, "metric": metric, **options}), grid)
    call = call.given(first_vector=chunk_starts(cuts), first_query=chunk_starts(grid[ROWS], ROWS))
    candidates = map_chunks("search", call, grid, dtype)
    merge = partial(merge_winners, axis=1, largest=metric != "l2", **options)
    merged = merge_chunks("merge", merge, candidates, 1, keepdims=False)
    found = as_result(merged, {ROWS: grid[ROWS], COLUMNS: (k,)})
    return found if asked.ndim == 2 else TopKResult(*(part[0] for part in found))


def _array(name: str, x: Any) -> Any:
    checked = host_array(described("search", name, x), f"search: {name}")
    return x if isinstance(x, da.Array) else checked


def _check(vectors: Any, queries: Any, k: int, metric: Any) -> None:
    if not isinstance(metric, str) or metric not in get_args(Metric):
        raise ValueError(f"search: metric is {metric!r}, but must be 'dot', 'cosine' or 'l2'")
    if len(vectors.shape) != 2 or vectors.shape[1] == 0:
        raise ValueError(f"search: vectors has shape {vectors.shape}, but must be (n, d), with d at least 1")
    if not isinstance(vectors, QuantizedArray) and "float" not in vectors.dtype.name:
        raise TypeError(f"search: vectors is {vectors.dtype}, but must be floats or a QuantizedArray")
    count, depth = vectors.shape
    if queries.ndim not in (1, 2) or queries.shape[-1] != depth:
        raise ValueError(f"search: queries has shape {queries.shape}, but must be ({depth},) or (m, {depth})")
    if not 0 <= k <= count:
        raise ValueError(f"search: k is {k}, but must be from 0 to {count}, the number of vectors")


def _candidates(
    vectors: Any, queries: Any, first_vector: Any, first_query: Any, k: int, metric: Metric, device: Any
) -> Winners:
    try:
        index = Index(vectors, metric, device=device)
        values, indices = index.search(np.asarray(queries), min(k, len(index)))
    except ValueError as error:
        # An Index counts from the start of its chunk.
        if not (named := re.fullmatch(r"\w+: (vector|query) (\d+) (.*)", str(error))):
            raise
        first = first_vector if named[1] == "vector" else first_query
        raise ValueError(f"search: {named[1]} {first.item() + int(named[2])} {named[3]}") from None
    return values, indices + first_vector
