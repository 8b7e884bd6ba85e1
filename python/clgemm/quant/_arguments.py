"""Checks of arguments. Each `name` is a message's subject, such as "quantize: x"."""

import operator
from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from clgemm._core import DeviceArray
from clgemm._foreign import adopt

Array = NDArray[Any]
_T = TypeVar("_T")
FLOAT32_MAX = float(np.finfo(np.float32).max)


def host_array(x: Any, name: str) -> Array:
    """Return real numbers of any dtype as a plain NumPy array, downloading a DeviceArray."""
    adopted = adopt(x, name)
    try:
        array = np.asanyarray(adopted)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    except TypeError as error:
        raise TypeError(f"{name} is not an array: {error}") from None
    if type(array) is not np.ndarray and np.ma.isMaskedArray(array):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; pass its filled(value)")
    # The cast admits extension types such as bfloat16.
    if array.dtype.kind == "b" or not (array.dtype.kind in "fiu" or np.can_cast(array.dtype, np.float32)):
        raise TypeError(f"{name} (a {type(x).__name__}) has dtype {array.dtype}, but must hold real numbers")
    return np.asarray(array)


def float32(x: Array) -> Array:
    """What is too large becomes infinite."""
    if x.dtype == np.float32:
        return x
    with np.errstate(all="ignore"):
        return x.astype(np.float32)


def float_operand(x: Any, name: str) -> Array | DeviceArray:
    """Return a DeviceArray of floats as it is, and anything else as float32 on the host."""
    x = adopt(x, name)
    if not isinstance(x, DeviceArray):
        return float32(host_array(x, name))
    # The kind of most of ml_dtypes' floats is "V".
    if "float" not in x.dtype.name:
        raise TypeError(f"{name} is a DeviceArray of {x.dtype}, but must hold floats")
    return x


def integer(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return operator.index(value)


def boolean(value: Any, name: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def number_within(value: Any, low: float, high: float, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} is {value}, but must be from {low:g} to {high:g}")
    return float(value)


def axis_index(axis: int, shape: tuple[int, ...], name: str) -> int:
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"{name} has shape {shape}, which has no axis {axis}")
    return axis % len(shape)


def first_index(mask: Array) -> tuple[int, ...]:
    return tuple(int(index) for index in np.unravel_index(mask.argmax(), mask.shape))


def read_only(array: Array) -> Array:
    """Freeze an array that nobody else holds. NumPy refuses to make the view writable again."""
    array.flags.writeable = False
    return array.view()


def is_column_major(x: Array | DeviceArray) -> bool:
    """Whether its transpose is the cheaper to read in row-major order."""
    strides = x._description[2] if isinstance(x, DeviceArray) else x.strides
    return x.ndim > 1 and 0 < strides[0] < strides[-1] and 1 not in (x.shape[0], x.shape[-1])


def in_stored_order(is_transposed: bool, on_transpose: Callable[[], _T], as_given: Callable[[], _T]) -> _T:
    """Work on the transpose where that is cheaper. Errors come from `as_given`, with the caller's axes."""
    if is_transposed:
        with suppress(ValueError):
            return on_transpose()
    return as_given()
