"""Where `@` and NumPy's ufuncs go, when a DeviceArray or a Packed is among their arguments."""

from typing import Any

import numpy as np

from clgemm import _core, _foreign
from clgemm._core import DeviceArray

# What NumPy's `a @= b` passes as `axes`, only to have a 1-D b refused.
_IN_PLACE_AXES = ([(-1,), (-2, -1), (-1,)], [(-2, -1)] * 3)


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
