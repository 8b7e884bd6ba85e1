"""The core's own checks, applied to whole arrays while their graph is built.

The core also refuses sizes that one device cannot take, which are no fault here. So it gives its verdict
on a miniature of the call, and sees the real sizes only to word a refusal.
"""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from numpy.typing import NDArray

from clgemm import _core
from clgemm._packed import Packed
from clgemm._stages import _Stage
from clgemm._tensor_info import TensorInfo

# From real sizes to those that the core sees. Equal sizes stay equal, and different ones different.
_Resizing = dict[int, int]

# Far within the core's limit for a side of a matrix, and beyond every K that is safe from overflow.
_LONG_SIDE = 2**20


@dataclass(frozen=True)
class _Blank:
    """An array of any size, without its values."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_masked: bool

    def resized(self, resizing: _Resizing) -> NDArray[Any]:
        zeros = np.broadcast_to(np.zeros((), self.dtype), [resizing.get(size, size) for size in self.shape])
        return np.ma.asarray(zeros) if self.is_masked else zeros


def describe(operation: str, name: str, x: Any) -> Any:
    """Return what the checks need of an operand, in a form that pickles without data or a device."""
    if isinstance(x, TensorInfo):
        raise TypeError(f"{operation}: {name} is a TensorInfo, which holds no data")
    if isinstance(x, Packed):
        return TensorInfo.of(x)
    if not isinstance(x, (da.Array, np.ndarray)):
        return x
    if math.isnan(x.size):
        raise ValueError(
            f"{operation}: {name} has shape {x.shape}, with chunks of unknown size; "
            f"call {name}.compute_chunk_sizes() first"
        )
    return _Blank(tuple(map(int, x.shape)), x.dtype, np.ma.isMaskedArray(meta_from_array(x)))


def portable_device(device: _core.Device | int | str | None) -> int | str | None:
    """Return a selector that each worker can resolve among its own devices."""
    return _core.devices().index(device) if isinstance(device, _core.Device) else device


def check_product(operation: str, arguments: dict[str, Any]) -> None:
    """Raise what the plain product would."""
    output = arguments.get("output")
    values = [*arguments.values(), *(output._arguments.values() if isinstance(output, _Stage) else ())]
    # Arrays whose values are checked cannot be resized, and 0 and 1 have meanings of their own.
    fixed = {0, 1}.union(*(x.shape for x in values if isinstance(x, (np.ndarray, TensorInfo))))
    free = sorted({size for x in values if isinstance(x, _Blank) for size in x.shape} - fixed)

    def renumbered(sizes: Iterable[int], first: int, taken: set[int]) -> _Resizing:
        return dict(zip(sizes, (size for size in itertools.count(first) if size not in taken), strict=False))

    shortened = renumbered((size for size in free if size >= _LONG_SIDE), _LONG_SIDE, fixed)
    # The overflow check needs more of K than its equality with other sizes.
    kept = fixed.union(np.shape(arguments["a"])[-1:])
    miniature = shortened | renumbered((size for size in free if size not in kept), 2, kept)
    _check(operation, arguments, miniature, shortened)


def check_topk(arguments: dict[str, Any]) -> None:
    """Raise what the plain topk() would."""
    shape = np.shape(arguments["x"])
    along_axis = [size for d, size in enumerate(shape) if arguments["axis"] in (d, d - len(shape))]
    _check("topk", arguments, {size: 0 for size in shape if size not in along_axis}, {})


def _check(*call: Any) -> None:
    error = _refusal(*call)
    # This process may lack a device, or a kernel, that the workers have, so a worker has the last word.
    # Unlike a task, Client.run() waits neither for a worker to start nor for one to fall idle.
    if error is not None and (client := _blocking_client()) is not None:
        for worker in list(client.nthreads())[:1]:
            error = client.run(_refusal, *call, workers=[worker])[worker]
    if isinstance(error, _core.NoDeviceError):
        raise _core.NoDeviceError(f"{error}\nOr first connect a Dask Client to a worker that has a device.")
    if error is not None:
        raise error


def _blocking_client() -> Any:
    try:
        from distributed import default_client

        client = default_client()
    except (ImportError, ValueError):
        return None
    return None if client.asynchronous else client


def _refusal(
    operation: str, arguments: dict[str, Any], miniature: _Resizing, shortened: _Resizing
) -> Exception | None:
    verdict = _validate(operation, arguments, miniature)
    if verdict is None:
        return None
    error = _validate(operation, arguments, shortened) or verdict
    real = {str(seen): str(size) for size, seen in shortened.items()}
    if real:
        error.args = (re.sub(r"\d+", lambda number: real.get(number[0], number[0]), str(error)),)
    return error


def _validate(operation: str, arguments: dict[str, Any], resizing: _Resizing) -> Exception | None:
    resized = {name: x.resized(resizing) if isinstance(x, _Blank) else x for name, x in arguments.items()}
    try:
        _core.validate(operation, (), resized)
    except MemoryError:
        # Memory is the last thing checked, and only chunks need to fit.
        return None
    except (TypeError, ValueError, _core.DeviceError) as error:
        return error
    return None
