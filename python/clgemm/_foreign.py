"""Other libraries' arrays as arguments. None of those libraries is imported here."""

from contextlib import suppress
from typing import Any

import numpy as np

from clgemm import _dlpack, _pyopencl
from clgemm._core import DeviceArray


def is_array(x: Any) -> bool:
    return hasattr(type(x), "__dlpack__") or _pyopencl.is_array(x)


def adopt(x: Any, name: str) -> Any:
    """Return a PyOpenCL array as a DeviceArray, one with __dlpack__ as a NumPy array, and the rest as it is.

    `name` is the subject of messages, such as "gemm: a".
    """
    if isinstance(x, (np.ndarray, DeviceArray)) or not is_array(x):
        return x
    if _pyopencl.is_array(x):
        return _pyopencl.share(x, name)
    # __array__ knows more, such as PyTorch's lazy negation. A dtype that NumPy lacks is a TypeError.
    if hasattr(x, "__array__"):
        with suppress(TypeError):
            return np.asanyarray(x)
    return _dlpack.host_view(x, name)
