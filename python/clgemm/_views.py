"""Views of a DeviceArray. Each is a shape, strides and an offset, worked out here for its _view()."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgemm._core import DeviceArray

# A size, and a stride in bytes.
_Axis = tuple[int, int]


def _axes(array: DeviceArray) -> list[_Axis]:
    shape, _, strides, _ = array._description
    return list(zip(shape, strides, strict=True))


def _view(array: DeviceArray, axes: list[_Axis], offset_bytes: int = 0) -> DeviceArray:
    shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    return array._view(shape, array.dtype, None, offset_bytes, strides)


def _integer(key: Any) -> int:
    try:
        if not isinstance(key, (bool, np.bool_)):
            return operator.index(key)
    except TypeError:
        pass
    raise IndexError(
        f"a DeviceArray is indexed by integers, slices, None and ..., not by a {type(key).__name__}; "
        "index its numpy() instead"
    )


def _one_key_per_axis(keys: tuple[Any, ...], ndim: int) -> Iterable[Any]:
    """Spell out the axes that an ellipsis, or the end of the keys, stands for."""
    ellipses = [place for place, key in enumerate(keys) if key is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    indexed = sum(key is not None and key is not ... for key in keys)
    if indexed > ndim:
        raise IndexError(f"too many indices: the array has {ndim} dimensions, but {indexed} were indexed")
    place = ellipses[0] if ellipses else len(keys)
    return (*keys[:place], *[slice(None)] * (ndim - indexed), *keys[place + 1 :])


def index(array: DeviceArray, keys: Any) -> DeviceArray:
    """NumPy's basic indexing, except that one element is a 0-d view too."""
    axes, kept, offset_bytes = enumerate(_axes(array)), [], 0
    for key in _one_key_per_axis(keys if isinstance(keys, tuple) else (keys,), array.ndim):
        if key is None:
            kept.append((1, 0))
            continue
        axis, (size, stride) = next(axes)
        if isinstance(key, slice):
            chosen = range(size)[key]
            kept.append((len(chosen), stride * chosen.step if len(chosen) > 1 else stride))
            offset_bytes += chosen.start * stride
        elif -size <= (place := _integer(key)) < size:
            offset_bytes += place % size * stride
        else:
            raise IndexError(f"index {place} is out of bounds for axis {axis} with size {size}")
    return _view(array, kept, offset_bytes)


def transpose(array: DeviceArray, *order: Any) -> DeviceArray:
    # NumPy reads the order. The strides of this stand-in number its axes.
    numbered = np.ndarray((0,) * array.ndim, np.uint8, bytes(1), strides=range(array.ndim))
    axes = _axes(array)
    return _view(array, [axes[axis] for axis in numbered.transpose(*order).strides])


def matrix_transpose(array: DeviceArray) -> DeviceArray:
    if array.ndim < 2:
        raise ValueError(f"mT needs at least two dimensions, but the array has shape {array.shape}")
    *batches, rows, columns = _axes(array)
    return _view(array, [*batches, columns, rows])


def edges(array: DeviceArray, count: int) -> NDArray[Any]:
    """Download only the first and the last `count` indices of each axis."""
    axes = []
    for size, stride in _axes(array):
        if size > 2 * count:
            axes += [(2, (size - count) * stride), (count, stride)]
        elif size != 1:
            axes.append((size, stride))
    return _view(array, axes).numpy().reshape([min(size, 2 * count) for size in array.shape])
