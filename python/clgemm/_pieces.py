"""Work that is too large for the device, done in pieces.

The extension comes here with a call whose arguments are right, but which ended in a MemoryError. The call is
halved, and each half goes back to the extension, which comes here again if that is still too large.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgemm import _core, _splitting
from clgemm._core import Device, DeviceArray, TopKResult
from clgemm._foreign import adopt
from clgemm._packed import Packed
from clgemm._splitting import Call, K, Product, Varying, indexable, labelled

# Less than this is not what exhausted the memory.
_SMALLEST_BYTES = 64 << 10

_OF_LAYERS = (
    "x",
    "weights",
    "bias",
    "activation",
    "rounding",
    "quantize_x",
    "output",
    "out",
    "kernel",
    "device",
    "experts",
)
# Each operation's positional parameters, the first of which mostly decides whether the result is resident.
_POSITIONAL = {
    "gemm": ("a", "b", "c"),
    "gemmlowp": ("a", "b", "bias"),
    "matmul": ("a", "b", "out"),
    "requantize": ("acc", "output", "bias"),
    "topk": ("x", "k", "axis"),
    "linear": _OF_LAYERS,
    "conv2d": ("x", "w", "bias", "window", "activation", "precision", "out", "kernel", "device"),
    "quant.conv2d": _OF_LAYERS,
}
# Their pieces read and write resident arrays in place.
_TAKE_VIEWS = ("conv2d", "quant.conv2d")
_ROW_PARAMETERS = ("x_scales", "x_zero_points", "x_offsets")
_ARRAYS = {
    "a",
    "b",
    "c",
    "w",
    "bias",
    "acc",
    "x",
    "experts",
    "a_zero_point",
    "b_zero_point",
    *_ROW_PARAMETERS,
}


class _Indivisible(Exception):
    """Its text continues the MemoryError's."""


def retry(
    operation: str, args: tuple[Any, ...], kwargs: dict[str, Any] | None, error: MemoryError, device: Device
) -> Any:
    descriptions = filter(None, _core.check(operation, args, kwargs or {}))
    arguments = dict(zip(_POSITIONAL[operation], args, strict=False)) | (kwargs or {})
    for name in _ARRAYS & arguments.keys():
        arguments[name] = adopt(arguments[name], name)
        if not isinstance(arguments[name], (DeviceArray, Packed, type(None))):
            arguments[name] = np.asarray(arguments[name])
    out = arguments.pop("out", None)
    is_resident = isinstance(arguments[_POSITIONAL[operation][0]], DeviceArray)
    if operation == "matmul":
        out = out[0] if isinstance(out, tuple) else out
        is_resident = not any(isinstance(arguments[name], np.ndarray) for name in "ab")
    arguments["device"] = device
    try:
        results = [
            _Result(each, adopt(out, "out", is_out=True), is_resident, arguments, operation in _TAKE_VIEWS)
            for each in descriptions
        ]
        _SPLITTERS[operation](*(result.target for result in results), **arguments)
    except _Indivisible as reason:
        raise MemoryError(f"{error}{reason}") from None
    except ValueError:
        if _is_being_captured(device):
            raise error from None
        raise
    answers = [result.deliver() for result in results]
    return TopKResult(*answers) if operation == "topk" else answers[0] if out is None else out


def _is_being_captured(device: Device) -> bool:
    """Whether its stream goes into a CUDA graph, which can hold neither a wait nor the pieces' copies."""
    try:
        _core.synchronize(device)
    except ValueError:
        return True
    return False


def _may_overlap(x: Any, out: NDArray[Any] | DeviceArray) -> bool:
    if isinstance(out, DeviceArray):
        return isinstance(x, DeviceArray) and x._memory[0] == out._memory[0]
    return isinstance(x, np.ndarray) and np.may_share_memory(x, out)


class _Result:
    """A result that is gathered in `target`, and handed over as the whole call would have."""

    def __init__(
        self, description: Any, out: Any, is_resident: bool, arguments: dict[str, Any], takes_views: bool
    ) -> None:
        shape, dtype, *_ = description
        inputs = [x for x in arguments.values() if isinstance(x, (np.ndarray, DeviceArray, Packed))]
        size = math.prod(shape) * dtype.itemsize
        if size + sum(math.prod(x.shape) * x.dtype.itemsize for x in inputs) < _SMALLEST_BYTES:
            raise _Indivisible
        if out is None and is_resident:
            try:
                out = _core.empty(shape, dtype, arguments["device"])
            except MemoryError:
                raise _Indivisible("; pass a NumPy array as out, to have it computed in pieces") from None
        self._out = out
        can_be_cut = isinstance(out, np.ndarray) or (takes_views and out is not None)
        self._is_direct = can_be_cut and not any(_may_overlap(x, out) for x in inputs)
        if not self._is_direct and size > _core.host_memory_bytes():
            raise _Indivisible(f", and the host's {_core.host_memory_bytes()} cannot hold the result either")
        plain_out = np.asarray(out) if isinstance(out, np.ndarray) else out
        self.target: Any = plain_out if self._is_direct else np.empty(shape, dtype)

    def deliver(self) -> Any:
        if self._out is None:
            return self.target if self.target.ndim else self.target[()]
        if self._is_direct:
            return self._out
        if isinstance(self._out, DeviceArray):
            return _core.pack(self.target.astype(self._out.dtype, copy=False), None, self._out)
        self._out[...] = self.target
        return self._out


def _sizes(x: Varying) -> dict[int, int]:
    """The axes that can be cut."""
    return {axis: size for axis, size in zip(x.axes, x.array.shape, strict=True) if size > 1}


def _cut(x: Any, axis: int, part: slice) -> Any:
    if not isinstance(x, Varying):
        return x
    if axis not in _sizes(x):
        return x.array
    return indexable(x.array)[(slice(None),) * x.axes.index(axis) + (part,)]


def _halves(call: Call, axis: int, size: int) -> Iterator[Callable[..., Any]]:
    for part in slice(size // 2), slice(size // 2, None):
        yield partial(call.function, **{name: _cut(x, axis, part) for name, x in call.arguments.items()})


def _run_in_halves(call: Call, out: Varying) -> bool:
    """Halve the longest side of the largest array on the host. Return False if only K could be cut."""
    for x in sorted([*call.operands, out], key=lambda x: isinstance(x.array, np.ndarray) and -x.array.nbytes):
        if sides := [side for side in _sizes(x).items() if side[0] != K]:
            for half in _halves(call.given(out=out), *max(sides, key=lambda side: side[1])):
                half()
            return True
    return False


def _product(split: Callable[..., Product], out: NDArray[Any], /, **arguments: Any) -> None:
    product = split(out.shape, out.dtype, **arguments)
    out = np.expand_dims(out, product.added_axes)
    if not _run_in_halves(product.whole, labelled(out)):
        sums = _splitting.add([half() for half in _halves(product.part, K, arguments["a"].shape[-1])])
        finish, epilogue = product.finish
        out[...] = finish(sums, **{name: _cut(x, K, slice(None)) for name, x in epilogue.items()})


def _requantize(out: NDArray[Any], bias: Any = None, **arguments: Any) -> None:
    if not _run_in_halves(_splitting.requantize(bias=bias, **arguments), labelled(out)):
        raise _Indivisible


def _topk(
    values: NDArray[Any], indices: NDArray[Any], x: Any, k: Any, axis: Any = -1, **options: Any
) -> None:
    def select_rows(x: Any, out: NDArray[Any], indices: NDArray[Any]) -> None:
        out[...], indices[...] = _core.topk(x, **options)

    k, axis = int(k), int(axis)
    options.update(k=k, axis=axis)
    rows = Call(select_rows, {"x": labelled(x, axis), "indices": labelled(indices, axis)})
    if _run_in_halves(rows, labelled(values, axis)):
        return
    n = x.shape[axis]
    if k > n // 4:
        raise _Indivisible(f"; a row of {n} can be taken in pieces only for k up to {n // 4}, not {k}")
    first, second = _halves(Call(_splitting.select, {"x": labelled(x, axis), **options}), K, n)
    values[...], indices[...] = _splitting.merge_winners([first(start=0), second(start=n // 2)], **options)


def _linear(out: NDArray[Any], weights: Any, bias: Any = None, **arguments: Any) -> None:
    """The weights stay whole, so neither the last axis of x nor that of the result is cut."""
    ids = arguments.get("experts")
    shares_rows = ids is not None and len(arguments["x"].shape) == len(ids.shape)
    for name in ("x", *_ROW_PARAMETERS):
        if (rows := arguments.get(name)) is not None:
            # A row that its experts share lacks the result's axis of T.
            arguments[name] = (
                Varying(rows, (*range(-1 - len(rows.shape), -2), K)) if shares_rows else labelled(rows, -1)
            )
    if ids is not None:
        arguments["experts"] = Varying(ids, tuple(range(-1 - len(ids.shape), -1)))
    call = Call(lambda x, **rest: _core.linear(x, weights, bias, **rest), arguments)
    if not _run_in_halves(call, labelled(out, -1)):
        raise _Indivisible


def _convolution(function: Callable[..., Any], out: Any, x: Any, **arguments: Any) -> None:
    """Only the batch is cut."""
    if len(x) < 2:
        raise _Indivisible
    for part in slice(len(x) // 2), slice(len(x) // 2, None):
        function(x[part], out=out[part], **arguments)


_SPLITTERS: dict[str, Callable[..., None]] = {
    "gemm": partial(_product, _splitting.gemm),
    "gemmlowp": partial(_product, _splitting.gemmlowp),
    "matmul": partial(_product, _splitting.matmul),
    "requantize": _requantize,
    "topk": _topk,
    "linear": _linear,
    "conv2d": partial(_convolution, _core.conv2d),
    "quant.conv2d": partial(_convolution, _core.quant_conv2d),
}
