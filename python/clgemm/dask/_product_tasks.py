"""What the workers run for a product."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clgemm import _core

# A stage travels as its class and its arguments, so that their arrays are chunked like any other.
STAGE_PREFIX = "stage_"


def one_part(multiply: Callable[..., NDArray[Any]], **arguments: Any) -> NDArray[Any]:
    """Return a product with a leading axis, along which the chunks of K are added."""
    return multiply(**arguments)[np.newaxis]


def add(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """As in a kernel, integers wrap and floats overflow silently."""
    with np.errstate(all="ignore"):
        return reduce(np.add, parts)


def gemm(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any] | None = None, **options: Any) -> Any:
    return _core.gemm(_as_if_sent(a), _as_if_sent(b), None if c is None else _as_if_sent(c), **options)


def _as_if_sent(x: NDArray[Any]) -> NDArray[Any]:
    """Strides can sway the choice of kernel, and so the bits, and sending a view to a worker changes them."""
    return x if x.flags.c_contiguous or x.flags.f_contiguous else x.copy()


def finish_gemm(
    sums: NDArray[Any],
    c: NDArray[Any] | None,
    alpha: float,
    beta: float,
    activation: Any,
    out_dtype: np.dtype[Any],
    device: int | str | None,
) -> Any:
    real = sums.dtype.type
    with np.errstate(all="ignore"):
        total = sums if alpha == 1 else real(alpha) * sums
        if c is not None:
            total = total + real(beta) * c.astype(real, copy=False)
        if activation is None:
            return total.astype(out_dtype, copy=False)
    # A product with K = 0 is its epilogue alone. alpha makes the empty sum -0.0, which changes no addend.
    a, b = np.empty((*total.shape[:-1], 0), out_dtype), np.empty((0, total.shape[-1]), out_dtype)
    return _core.gemm(a, b, total, alpha=-1, activation=activation, device=device)


def gemmlowp(**arguments: Any) -> Any:
    return _core.gemmlowp(**_with_output(**arguments))


def finish_gemmlowp(sums: NDArray[Any], **arguments: Any) -> Any:
    if arguments["stage"] is None and arguments["bias"] is None:
        return sums
    return _core.requantize(sums, **_with_output(**arguments))


def _with_output(stage: Callable[..., Any] | None = None, **arguments: Any) -> dict[str, Any]:
    names = [name for name in arguments if name.startswith(STAGE_PREFIX)]
    fields = {name.removeprefix(STAGE_PREFIX): arguments.pop(name) for name in names}
    return arguments | {"output": None if stage is None else stage(**fields)}
