"""Work that is too large for the device, done in pieces.

The extension comes here with a call whose arguments are right, but which ended in a MemoryError. The call is
halved, and each half goes back to the extension, which comes here again if that is still too large.
"""

import math
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clgemm import _core
from clgemm._core import DeviceArray, TopKResult
from clgemm._packed import Packed, unpacked

# Less than this is not what exhausted the memory.
_SMALLEST_BYTES = 64 << 10
_ROWS, _COLUMNS = -2, -1


class _Indivisible(Exception):
    """Its text continues the MemoryError's."""


def retry(
    operation: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None,
    error: MemoryError,
    device: _core.Device,
) -> Any:
    try:
        return _SPLITTERS[operation](*args, **(kwargs or {}) | {"device": device})
    except _Indivisible as reason:
        raise MemoryError(f"{error}{reason}") from None


def _operand(x: Any) -> Any:
    return x if isinstance(x, (DeviceArray, Packed)) else np.asarray(x)


def _host_bytes(x: Any) -> int:
    return x.nbytes if isinstance(x, np.ndarray) else 0


def _host_memory_bytes() -> int:
    """Unlike Windows, other systems may grant more than they have, and kill the process that uses it."""
    return (
        sys.maxsize if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    )


def _halves(size: int) -> tuple[slice, slice]:
    return slice(size // 2), slice(size // 2, None)


def _cut(x: Any, axis: int, part: slice) -> Any:
    """Cut whatever varies along a negative axis. Anything else, an option too, serves every part."""
    shape = x.shape if isinstance(x, (np.ndarray, DeviceArray, Packed)) else ()
    if len(shape) < -axis or shape[axis] == 1:
        return x
    return np.asarray(unpacked(x))[(slice(None),) * (len(shape) + axis) + (part,)]


def _per_row(values: Any) -> NDArray[Any]:
    return np.reshape(values, (-1, 1)) if np.ndim(values) == 1 else np.asarray(values)


def _cut_stage(stage: Any, axis: int, part: slice) -> Any:
    if stage is None:
        return None
    arguments = dict(stage._arguments)
    for name, values in arguments.items():
        if isinstance(values, np.ndarray):
            arguments[name] = _cut(_per_row(values) if name == "row_scale" else values.ravel(), axis, part)
    return type(stage)(**arguments)


class _Result:
    """A result that is gathered on the host, and handed over as the whole call would have."""

    def __init__(
        self, shape: tuple[int, ...], dtype: DTypeLike, out: Any, operands: list[Any], device: _core.Device
    ) -> None:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size + sum(math.prod(x.shape) * x.dtype.itemsize for x in operands) < _SMALLEST_BYTES:
            raise _Indivisible
        if out is None and isinstance(operands[0], DeviceArray):
            try:
                out = _core.empty(shape, dtype, device)
            except MemoryError:
                raise _Indivisible("; pass a NumPy array as out, to have it computed in pieces") from None
        self._out = out
        on_host = [x for x in operands if isinstance(x, np.ndarray)]
        self._is_direct = isinstance(out, np.ndarray) and not any(
            np.may_share_memory(x, out) for x in on_host
        )
        if not self._is_direct and size > _host_memory_bytes():
            raise _Indivisible(f", and the host's {_host_memory_bytes()} cannot hold the result either")
        self.host: NDArray[Any] = np.asarray(out) if self._is_direct else np.empty(shape, dtype)

    def deliver(self) -> Any:
        if self._out is None:
            return self.host if self.host.ndim else self.host[()]
        if isinstance(self._out, DeviceArray):
            return _core.pack(self.host, None, self._out)
        if not self._is_direct:
            self._out[...] = self.host
        return self._out


def _product(
    multiply: Callable[..., Any],
    split_k: Callable[..., Any],
    a: Any,
    b: Any,
    dtype: DTypeLike,
    out: Any,
    options: dict[str, Any],
) -> Any:
    """Halve the longest side of the largest matrix. `options` hold arrays that broadcast to the result."""
    added = [axis for axis, x in ((_ROWS, a), (_COLUMNS, b)) if len(x.shape) == 1]
    batches = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batches, *a.shape[-2:-1], *(b.shape[-1:] if _COLUMNS not in added else ()))
    arrays = [x for x in options.values() if isinstance(x, np.ndarray)]
    result = _Result(shape, dtype, out, [a, b, *arrays], options["device"])
    if added:
        a = np.asarray(unpacked(a))[np.newaxis] if _ROWS in added else a
        b = np.asarray(unpacked(b))[:, np.newaxis] if _COLUMNS in added else b
    if options.get("c") is not None:
        options["c"] = np.expand_dims(np.broadcast_to(options["c"], shape), added)
    matrices = np.expand_dims(result.host, added)

    sides = [
        (_host_bytes(a), (*a.shape[:-1], 1)),
        (_host_bytes(b), (*b.shape[:-2], 1, b.shape[-1])),
        (matrices.nbytes, matrices.shape),
    ]
    largest = max(sides, key=lambda side: (max(side[1]) > 1, side[0]))[1]
    axis = int(np.argmax(largest)) - len(largest)
    if largest[axis] == 1:
        split_k(
            [(_cut(a, -1, part), _cut(b, -2, part)) for part in _halves(a.shape[-1])], matrices, **options
        )
        return result.deliver()
    for part in _halves(largest[axis]):
        pieces = {
            name: (_cut_stage if name == "output" else _cut)(x, axis, part) for name, x in options.items()
        }
        lhs, rhs = a if axis == _COLUMNS else _cut(a, axis, part), b if axis == _ROWS else _cut(b, axis, part)
        multiply(lhs, rhs, out=_cut(matrices, axis, part), **pieces)
    return result.deliver()


def _gemm(a: Any, b: Any, c: Any = None, *, out: Any = None, **options: Any) -> Any:
    def split_k(halves: list[tuple[Any, Any]], out: NDArray[Any], **options: Any) -> None:
        unfinished: dict[str, Any] = {"activation": None, "out_dtype": np.promote_types(dtype, np.float32)}
        options.update(c=_core.gemm(*halves[0], **options | unfinished), beta=1)
        _core.gemm(*halves[1], out=out, **options)

    a, b = _operand(a), _operand(b)
    dtype = np.result_type(a.dtype, b.dtype) if options.get("out_dtype") is None else options["out_dtype"]
    return _product(
        _core.gemm, split_k, a, b, dtype, out, options | {"c": None if c is None else np.asarray(c)}
    )


def _gemmlowp(
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    a_zero_point: Any = 0,
    b_zero_point: Any = 0,
    output: Any = None,
    out: Any = None,
    **options: Any,
) -> Any:
    def split_k(
        halves: list[tuple[Any, Any]], out: NDArray[Any], bias: Any, output: Any, **options: Any
    ) -> None:
        first, second = (_core.gemmlowp(*half, **options) for half in halves)
        _core.requantize(first + second, output, bias, out=out, device=options["device"])

    options.update(a_zero_point=_per_row(a_zero_point), b_zero_point=np.ravel(b_zero_point), output=output)
    options["bias"] = None if bias is None else np.asarray(bias)
    return _product(
        _core.gemmlowp, split_k, _operand(a), _operand(b), output.dtype if output else np.int32, out, options
    )


def _requantize(acc: Any, output: Any, bias: Any = None, *, out: Any = None, device: _core.Device) -> Any:
    acc, bias = _operand(acc), None if bias is None else np.asarray(bias)
    result = _Result(
        acc.shape, output.dtype if output else np.int32, out, [acc] if bias is None else [acc, bias], device
    )
    axis = int(np.argmax(acc.shape)) - len(acc.shape)
    for part in _halves(acc.shape[axis]):
        piece = _cut(result.host, axis, part)
        _core.requantize(
            _cut(acc, axis, part),
            _cut_stage(output, axis, part),
            _cut(bias, axis, part),
            out=piece,
            device=device,
        )
    return result.deliver()


def _topk(x: Any, k: Any, axis: Any = -1, **options: Any) -> TopKResult:
    x, k = _operand(x), int(k)
    along = int(axis) % len(x.shape)
    n, rows = x.shape[along], (*x.shape[:along], 1, *x.shape[along + 1 :])
    shape = (*rows[:along], k, *rows[along + 1 :])
    results = [
        _Result(shape, dtype, None, [x], options["device"]) for dtype in (x.dtype.newbyteorder("="), np.int64)
    ]
    values, indices = (result.host for result in results)
    if max(rows) > 1:
        across = int(np.argmax(rows)) - len(rows)
        for part in _halves(rows[across]):
            found = _core.topk(_cut(x, across, part), k, axis, **options)
            _cut(values, across, part)[...], _cut(indices, across, part)[...] = found
    elif k > n // 4:
        raise _Indivisible(f"; a row of {n} can be taken in pieces only for k up to {n // 4}, not {k}")
    else:
        # Each half's winners are sorted, so among equals the first also has the lowest index.
        first, second = (
            _core.topk(_cut(x, along - len(rows), part), k, axis, **options) for part in _halves(n)
        )
        values[...], places = _core.topk(
            np.concatenate([first.values, second.values], along), k, axis, **options
        )
        indices[...] = np.concatenate([first.indices, second.indices + n // 2], along).take(places)
    return TopKResult(*(result.deliver() for result in results))


_SPLITTERS: dict[str, Callable[..., Any]] = {
    "gemm": _gemm,
    "gemmlowp": _gemmlowp,
    "requantize": _requantize,
    "topk": _topk,
}
