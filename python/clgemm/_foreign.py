"""Other libraries' arrays as arguments. None of those libraries is imported here."""

from contextlib import suppress
from typing import Any

import numpy as np

from clgemm import _core, _cuda, _dlpack, _pyopencl
from clgemm._core import DeviceArray


def is_array(x: Any) -> bool:
    return hasattr(type(x), "__dlpack__") or _pyopencl.is_array(x)


def _view_of_tensor(x: Any, name: str, is_out: bool) -> Any:
    """Return a view of a plain tensor, or None. From then on, the core reads those of its type by itself."""
    if not (x.is_cuda or type(x).__name__ in ("Tensor", "Parameter")) or not _core.know_tensor_type(
        type(x), x.is_cuda
    ):
        return None
    # An alias keeps the memory even if the tensor is given other data.
    return _core.from_torch(x if x.is_cuda or is_out else x.detach(), name, is_out)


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
        if (view := _view_of_tensor(x, name, is_out)) is not None:
            return view
        is_shared = not (x.requires_grad or x.is_neg() or x.is_conj())
        x = x if is_shared else x.detach().resolve_conj().resolve_neg()
    if is_out or _dlpack.is_on_cuda(x):
        return _dlpack.view(x, name, is_shared)
    # __array__ knows more, such as a type that DLPack lacks. One that NumPy lacks is a TypeError.
    if hasattr(x, "__array__"):
        with suppress(TypeError):
            return np.asanyarray(x)
    return _dlpack.view(x, name, False)
