"""Exact nearest-neighbour search. The core searches; this cuts host arrays into pieces, and pickles."""

# A DeviceArray is array-like too, so an overload for resident arrays overlaps the next.
# mypy: disable-error-code=overload-overlap

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, overload

import numpy as np

from clgemm import _core, _pickling
from clgemm._core import Device, DeviceArray, TopKResult
from clgemm._foreign import adopt
from clgemm.quant import QParams, QuantizedArray
from clgemm.quant._arguments import Array, host_array, integer
from clgemm.quant._operands import describe
from clgemm.quant._packing import pack, unpack
from clgemm.typing import AnyArray, DeviceLike, Metric, OnHost, Resident

# The most of a host array that is on the device at once, and how long a Ctrl-C can wait for.
_PIECE_BYTES = 128 << 20


class _Run(NamedTuple):
    """Vectors that were added together. The core keeps their parameters only in its own layout."""

    length: int
    params: QParams | None


def _operand(x: Any, name: str) -> Array | DeviceArray:
    x = adopt(x, name)
    return x if isinstance(x, DeviceArray) else host_array(x, name)


def _is_per_term(params: QParams | None) -> bool:
    return params is not None and params.axis in (1, -1) and not params.block


def _format_of(params: QParams | None, rows: slice) -> tuple[Any, ...]:
    """Return the core's format for some of the vectors, and its three arrays."""
    if params is None:
        return (None,) * 4
    stored, factor = params._stored_scale
    format, scales, zero_points, offsets = describe(params, stored, float(factor))
    if params.axis is None:
        return format, scales, zero_points, offsets
    # Vectors whose zero points happen to be equal must still share a buffer with the others.
    if format.zero_point:
        zero_points = np.full(scales.shape, format.zero_point, params.dtype)
        format = format._replace(zero_point=0, has_zero_points=True)
    taken: Any = slice(None) if _is_per_term(params) else rows
    if params.axis in (0, -2) and format.block > 1:
        taken, format = np.arange(rows.start, rows.stop) // format.block, format._replace(block=1)
    return format, *(None if array is None else array[taken] for array in (scales, zero_points, offsets))


class Index:
    """Vectors on a device, among which search() finds the nearest to a query by comparing it with all.

    `vectors` is (n, d), of any float dtype or a QuantizedArray, and is copied. `metric` is "dot", "cosine" or
    "l2", the squared distance. Threads may share an index, and take turns.

    >>> index = Index(np.float32([[0, 0], [3, 4], [1, 1]]), "l2")
    >>> index.search([3, 3], 2)
    TopKResult(values=array([1., 8.], dtype=float32), indices=array([1, 2]))
    """

    def __init__(
        self, vectors: AnyArray | QuantizedArray, metric: Metric = "dot", *, device: DeviceLike | None = None
    ) -> None:
        values, params = self._split(vectors, "Index")
        if not isinstance(metric, str):
            raise TypeError(f"Index: metric must be 'dot', 'cosine' or 'l2', not {metric!r}")
        if device is None and isinstance(values, DeviceArray):
            device = values.device
        self._vectors, self._metric = _core.Vectors(metric, device), metric
        self._piece_bytes = min(_PIECE_BYTES, self.device._details["max_buffer_bytes"] // 2)
        self._lock, self._runs = threading.RLock(), list[_Run]()
        self._dtype, self._depth = values.dtype.newbyteorder("="), values.shape[1]
        self._add(values, params)

    @staticmethod
    def _split(vectors: Any, caller: str) -> tuple[Array | DeviceArray, QParams | None]:
        if not isinstance(vectors, QuantizedArray):
            values, params = _operand(vectors, f"{caller}: vectors"), None
        elif vectors._transform:
            raise ValueError(
                f"{caller}: vectors has the input scales, rotation or order of a layer's weights"
            )
        else:
            values, params = vectors.values, vectors.params
        if values.ndim != 2:
            raise ValueError(f"{caller}: vectors has shape {values.shape}, but must be (n, d)")
        return values, params

    def _pieces(self, rows: int, row_bytes: int) -> Iterator[slice]:
        """There is at least one, so that the core checks even an empty array."""
        step = max(self._piece_bytes // max(row_bytes, 1), 1)
        return (slice(start, min(start + step, rows)) for start in range(0, max(rows, 1), step))

    def _add(self, values: Array | DeviceArray, params: QParams | None) -> None:
        before, count = len(self), len(values)
        last = self._runs[-1].params if self._runs else None
        is_shared = params is None or params.axis is None or _is_per_term(params)
        repeats = bool(self._runs) and is_shared and params == last
        # Blocks across the vectors become a scale for each value.
        value_bytes = 16 if params and params.block and params.axis in (0, -2) else values.dtype.itemsize
        try:
            for rows in self._pieces(count, values.shape[1] * value_bytes):
                piece = values[rows], *_format_of(params, rows)
                self._vectors.add(*piece, repeats or rows.start > 0, count - rows.stop)
            if repeats:
                self._runs[-1] = _Run(self._runs[-1].length + count, params)
            elif count or not self._runs:
                self._runs.append(_Run(count, params))
        except BaseException:
            self._vectors.truncate(before)
            raise

    def add(self, vectors: AnyArray | QuantizedArray) -> None:
        """Append (n, d) vectors of the index's own dtype or format. If it fails, none was added.

        >>> index = Index(np.eye(2))
        >>> index.add([[2.0, 2.0]])
        >>> len(index)
        3
        """
        values, params = self._split(vectors, "add")
        with self._lock:
            self._add(values, params)

    @overload
    def search(self, queries: Resident, k: int) -> TopKResult[DeviceArray]: ...
    @overload
    def search(self, queries: OnHost, k: int) -> TopKResult[Array]: ...
    def search(self, queries: AnyArray, k: int) -> TopKResult[Any]:
        """Return the scores and the numbers of the k best vectors for a (d,) query, or for each of (m, d).

        The best comes first, and ties go to the lower number. Results are resident if `queries` is.

        >>> Index(np.float32([[1, 0], [0, 2], [0, 0]]), "cosine").search([[0, 5]], 3)
        TopKResult(values=array([[1., 0., 0.]], dtype=float32), indices=array([[1, 0, 2]]))
        """
        queries, k = _operand(queries, "search: queries"), integer(k, "search: k")
        with self._lock:
            if not 0 <= k <= len(self):
                raise ValueError(
                    f"search: k is {k}, but must be from 0 to {len(self)}, the number of vectors"
                )
            if isinstance(queries, DeviceArray):
                return self._vectors.search(queries, k)
            found = self._search_in_pieces(queries, k)
        if np.isnan(found.values[..., :1]).any():
            raise ValueError(
                f"search: query {np.isnan(found.values[..., 0]).argmax()} has scores of NaN; it holds NaN or "
                "infinity, or overflows the dtype that it is searched in"
            )
        return found

    def _search_in_pieces(self, queries: Array, k: int) -> TopKResult[Any]:
        row_bytes = max(self._depth * queries.itemsize, 8 * k)
        if queries.ndim != 2 or len(queries) * row_bytes <= self._piece_bytes:
            return self._vectors.search(queries, k)
        empty = self._vectors.search(queries[:0], k)
        values, indices = (np.empty((len(queries), k), part.dtype) for part in empty)
        for rows in self._pieces(len(queries), row_bytes):
            values[rows], indices[rows] = self._vectors.search(queries[rows], k)
        return TopKResult(values, indices)

    def __len__(self) -> int:
        return self._vectors.count

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self._depth

    @property
    def metric(self) -> Metric:
        return self._metric

    @property
    def device(self) -> Device:
        return self._vectors.device

    @property
    def nbytes(self) -> int:
        """The device memory that it holds, with any room for more vectors."""
        with self._lock:
            return self._vectors.nbytes

    def _read(self, first: int, length: int) -> Array:
        values = np.empty((length, self._depth), self._dtype)
        for rows in self._pieces(length, self._depth * values.itemsize):
            values[rows] = self._vectors.read(first + rows.start, values[rows].shape, self._dtype)
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        parts, first = list[Any](), 0
        with self._lock:
            for length, params in self._runs:
                values = self._read(first, length)
                parts.append(pack(values) if params is None else QuantizedArray._of_codes(values, params))
                first += length
        return _pickling.reduce("Index", {"metric": self._metric, "parts": parts})

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Index:
        parts = (part if isinstance(part, QuantizedArray) else unpack(part) for part in state["parts"])
        index = cls(next(parts), state["metric"])
        for part in parts:
            index.add(part)
        return index

    def __repr__(self) -> str:
        params = self._runs[0].params
        kind = self._dtype if params is None else params._summary()
        return f"<Index {self.shape} {kind}, by {self._metric}, on {self.device.name}>"
