"""DeviceArray's methods that need no C. csrc/python/array_protocols.c calls each by its name here."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clgemm import _core, _foreign, _pickling
from clgemm._core import DeviceArray
from clgemm._dlpack import dlpack, dlpack_device
from clgemm._pyopencl import to_pyopencl
from clgemm._views import edges, index, matrix_transpose, transpose

__all__ = ["dlpack", "dlpack_device", "index", "matrix_transpose", "to_pyopencl", "transpose"]

# What NumPy's `a @= b` passes as `axes`, only to have a 1-D b refused.
_IN_PLACE_AXES = ([(-1,), (-2, -1), (-1,)], [(-2, -1)] * 3)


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
    return _pickling.reduce("DeviceArray", {"data": array.numpy()}, 2)


def from_state(state: dict[str, Any]) -> DeviceArray:
    return _core.to_device(state["data"])


def _multiplies_itself(x: Any) -> bool:
    """Whether x is an array with a product of its own, such as a sparse one of SciPy's."""
    is_ours = isinstance(x, (np.ndarray, np.generic)) or _is_resident(x) or _foreign.is_array(x)
    return not is_ours and hasattr(type(x), "__rmatmul__")


def multiply(a: Any, b: Any) -> Any:
    return NotImplemented if _multiplies_itself(b) else _core.matmul(a, b)


def multiply_in_place(a: Any, b: Any) -> Any:
    if _multiplies_itself(b):
        return NotImplemented
    if len(np.shape(b)) < 2:
        raise ValueError(f"a @= b needs a b of at least two dimensions, not one of shape {np.shape(b)}")
    return _core.matmul(a, b, a)


def ufunc(array: Any, function: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """NumPy's `@` ends here, and runs on the device. Its other functions work on downloaded copies."""
    outs = options.get("out", ())
    if function is np.matmul and method == "__call__" and not any(map(_multiplies_itself, inputs)):
        if outs and outs[0] is inputs[0] and options.keys() == {"out", "axes"}:
            if options["axes"] in _IN_PLACE_AXES:
                return multiply_in_place(*inputs)
        elif options.keys() <= {"out", "dtype"}:
            product = _core.matmul(*inputs, *outs, dtype=options.get("dtype"))
            return product.numpy()[()] if isinstance(product, DeviceArray) and not outs else product
    if any(map(_is_resident, inputs[:1] if method == "at" else outs)):
        return NotImplemented
    options = {name: _downloaded(value) for name, value in options.items()}
    return getattr(function, method)(*map(_downloaded, inputs), **options)


def _is_resident(x: Any) -> bool:
    """Whether x is a DeviceArray or a Packed."""
    return isinstance(getattr(x, "_clgemm_tensor", x), DeviceArray)


def _downloaded(x: Any) -> Any:
    return np.asarray(x) if _is_resident(x) else x
