"""DeviceArray's methods that need no C. csrc/python/array_protocols.c calls each by its name here."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clgemm import _core, _pickling
from clgemm._core import DeviceArray
from clgemm._dispatch import multiply, multiply_in_place, ufunc
from clgemm._dlpack import dlpack, dlpack_device
from clgemm._pyopencl import to_pyopencl
from clgemm._views import edges, index, matrix_transpose, transpose

__all__ = [
    "dlpack",
    "dlpack_device",
    "index",
    "matrix_transpose",
    "multiply",
    "multiply_in_place",
    "to_pyopencl",
    "transpose",
    "ufunc",
]


def iterate(array: DeviceArray) -> Iterator[DeviceArray]:
    return map(array.__getitem__, range(len(array)))


def iterate_backwards(array: DeviceArray) -> Iterator[DeviceArray]:
    return map(array.__getitem__, reversed(range(len(array))))


def contains(array: DeviceArray, value: Any) -> bool:
    return value in array.numpy()


def astype(array: DeviceArray, dtype: DTypeLike, *, copy: bool = True) -> DeviceArray:
    if np.dtype(dtype) == array.dtype:
        return array.copy() if copy else array
    return _core.cast(array, np.dtype(dtype))


def _stand_in(array: DeviceArray) -> NDArray[Any]:
    """Return an array of the same shape and dtype that takes no memory."""
    return np.broadcast_to(np.zeros((), array.dtype), array.shape)


def _sole_element(array: DeviceArray) -> NDArray[Any]:
    """Of any other size, NumPy refuses to make a number without looking at the values."""
    return array.numpy() if array.size == 1 else _stand_in(array)


def to_bool(array: DeviceArray) -> bool:
    return bool(_sole_element(array))


def to_int(array: DeviceArray) -> int:
    return int(_sole_element(array))


def to_float(array: DeviceArray) -> float:
    return float(_sole_element(array))


def to_complex(array: DeviceArray) -> complex:
    return complex(_sole_element(array))


def item(array: DeviceArray, *place: Any) -> Any:
    _stand_in(array).item(*place)  # raises for a wrong place
    if len(place) == 1 and isinstance(place[0], tuple):
        place = place[0]
    if len(place) == 1:
        place = np.unravel_index(operator.index(place[0]) % array.size, array.shape)
    return index(array, place).numpy().item()


def describe(array: DeviceArray) -> str:
    heading = f"<clgemm.DeviceArray {array.shape} {array.dtype} on {array.device.name}"
    if array._description[3] is not None:
        return f"{heading}, packed>"
    options = np.get_printoptions()
    if array.size > options["threshold"]:
        values = np.array2string(edges(array, options["edgeitems"] + 1), separator=", ", threshold=0)
    else:
        values = np.array2string(array.numpy(), separator=", ")
    return heading + (":\n" if "\n" in values else ": ") + values + ">"


def to_text(array: DeviceArray, specification: str) -> str:
    return format(_sole_element(array), specification) if specification else describe(array)


def reduce(array: DeviceArray) -> tuple[Any, ...]:
    return _pickling.reduce("DeviceArray", {"data": array.numpy()})


def from_state(state: dict[str, Any]) -> DeviceArray:
    return _core.to_device(state["data"])
