"""Arguments, made ready for a graph and checked while it is built."""

import math
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from clgemm import _core
from clgemm._foreign import adopt
from clgemm._splitting import indexable
from clgemm._tensor_info import TensorInfo


def checked(operation: str, arrays: dict[str, Any], options: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Raise what the plain function would, or return the arguments for tasks and the result's description."""
    # No Packed enters a graph: opening its pickle takes a device, which a scheduler need not have.
    arrays = {name: indexable(adopt(x, f"{operation}: {name}")) for name, x in arrays.items()}
    infos = {name: described(operation, name, x) for name, x in arrays.items()}
    result, _ = _core.check(operation, (), infos | options)
    arguments = options | {
        name: x if x is None or isinstance(x, da.Array) else np.asarray(x) for name, x in arrays.items()
    }
    return arguments | {"device": for_workers(options["device"])}, result


def for_workers(device: Any) -> Any:
    """Each worker resolves an index among its own devices."""
    if not isinstance(device, _core.Device):
        return device
    return _core.devices().index(device) if device._cuda_ordinal is None else f"cuda:{device._cuda_ordinal}"


def described(operation: str, name: str, x: Any) -> Any:
    if isinstance(x, TensorInfo):
        raise TypeError(f"{operation}: {name} is a TensorInfo, which holds no data")
    if not isinstance(x, da.Array):
        return x
    if math.isnan(x.size):
        raise ValueError(
            f"{operation}: {name} has shape {x.shape}, with chunks of unknown size; "
            f"call {name}.compute_chunk_sizes() first"
        )
    zeros = np.broadcast_to(np.zeros((), x.dtype), x.shape)
    if np.ma.isMaskedArray(meta_from_array(x)):
        return np.ma.asarray(zeros)
    # The check would read each value of an array, to see whether it fits int32.
    return TensorInfo.of(zeros) if name == "bias" and x.dtype.kind in "iu" else zeros
