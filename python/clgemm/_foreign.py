"""Other libraries' arrays as arguments. None of those libraries is imported here."""

from contextlib import suppress
from typing import Any

import numpy as np

from clgemm import _cuda, _dlpack, _pyopencl
from clgemm._core import DeviceArray


def is_array(x: Any) -> bool:
    return hasattr(type(x), "__dlpack__") or _pyopencl.is_array(x)


def adopt(x: Any, name: str, is_out: bool = False) -> Any:
    """Return an array of PyOpenCL's or on CUDA as a DeviceArray, another with __dlpack__ as a NumPy array.

    The rest is returned as it is. `name` is the subject of messages, such as "gemm: a".
    """
    if isinstance(x, (np.ndarray, DeviceArray)) or not is_array(x):
        return x
    if _pyopencl.is_array(x):
        return _pyopencl.share(x, name)
    is_shared = True
    if _cuda.is_a(x, "torch", "Tensor"):
        if x.is_cuda and (view := _cuda.from_torch(x, name)) is not None:
            return view
        is_shared = not (x.requires_grad or x.is_neg() or x.is_conj())
        x = x if is_shared else x.detach().resolve_conj().resolve_neg()
        # This takes a fifth of DLPack's time. A dtype that NumPy lacks is a TypeError.
        if is_shared and x.is_cpu and type(x).__name__ == "Tensor":
            with suppress(TypeError):
                return x.numpy()
    if is_out or _dlpack.is_on_cuda(x):
        return _dlpack.view(x, name, is_shared)
    # __array__ knows more, such as a type that DLPack lacks. One that NumPy lacks is a TypeError.
    if hasattr(x, "__array__"):
        with suppress(TypeError):
            return np.asanyarray(x)
    return _dlpack.view(x, name, False)
