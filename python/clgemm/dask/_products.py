"""The two products: a task for each chunk of the result, or for each chunk of K within it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike, NDArray

from clgemm import _splitting
from clgemm._activation import Activation
from clgemm._foreign import adopt
from clgemm._kernels import Kernel
from clgemm._packed import Packed
from clgemm._splitting import Call, K, Product, labelled
from clgemm._stages import Dequantize, FixedPoint, IntegerScale, Requantize
from clgemm.dask._arguments import checked
from clgemm.dask._graph import chunked, common_chunks, map_chunks, merge_chunks
from clgemm.typing import (
    ActivationName,
    AnyArray,
    DeviceLike,
    Overflow,
    Precision,
)


def gemm(
    a: da.Array | AnyArray | Packed,
    b: da.Array | AnyArray | Packed,
    c: da.Array | AnyArray | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: ActivationName | Activation | None = None,
    precision: Precision = "highest",
    out_dtype: DTypeLike | None = None,
    kernel: Kernel | str | None = None,
    device: DeviceLike | None = None,
) -> da.Array:
    """Return clgemm.gemm() of chunked arrays, as a Dask array.

    Where K has several chunks, their products are added in a fixed order, in float32 or float64, and the
    rest of the formula is applied once to the total.

    >>> import dask.array as da
    >>> a = da.ones((2, 6), chunks=3, dtype="float32")
    >>> gemm(a, a.T).compute()
    array([[6., 6.],
           [6., 6.]], dtype=float32)
    """
    epilogue = {"alpha": alpha, "beta": beta, "activation": activation, "out_dtype": out_dtype}
    options = {"precision": precision, "kernel": kernel, "device": device, **epilogue}
    return _product("gemm", _splitting.gemm, {"a": a, "b": b, "c": c}, options)


def gemmlowp(
    a: da.Array | AnyArray | Packed,
    b: da.Array | AnyArray | Packed,
    bias: da.Array | AnyArray | None = None,
    *,
    a_zero_point: AnyArray = 0,
    b_zero_point: AnyArray = 0,
    output: Requantize | FixedPoint | IntegerScale | Dequantize | None = None,
    overflow: Overflow = "raise",
    kernel: Kernel | str | None = None,
    device: DeviceLike | None = None,
) -> da.Array:
    """Return clgemm.gemmlowp() of chunked arrays, bit for bit, as a Dask array.

    The overflow check covers the whole K. It needs the zero points, so a Dask array of those is computed now.

    >>> import dask.array as da
    >>> a = da.full((1, 6), 130, chunks=3, dtype="uint8")
    >>> gemmlowp(a, np.ones((6, 1), np.int8), a_zero_point=128).compute()
    array([[12]], dtype=int32)
    """
    options: dict[str, Any] = {"output": output, "overflow": overflow, "kernel": kernel, "device": device}
    for name, x in {"a_zero_point": a_zero_point, "b_zero_point": b_zero_point}.items():
        x = x.compute() if isinstance(x, da.Array) else x
        options[name] = x if isinstance(x, int) else np.asanyarray(adopt(x, f"gemmlowp: {name}"))
    return _product("gemmlowp", _splitting.gemmlowp, {"a": a, "b": b, "bias": bias}, options)


def _product(
    operation: str, split: Callable[..., Product], arrays: dict[str, Any], options: dict[str, Any]
) -> da.Array:
    arguments, (shape, dtype, *_) = checked(operation, arrays, options)
    if isinstance(arguments.get("bias"), da.Array):
        arguments["bias"] = _checked_bias(arguments["bias"])
    product = split(shape, dtype, **arguments)
    operands = product.whole.operands
    grid = {axis: common_chunks(operands, axis) for axis in range(-len(shape) - len(product.added_axes), 0)}
    grid_with_k = {K: common_chunks(operands, K)} | grid

    def added_over_k(call: Call, dtype: DTypeLike) -> da.Array:
        call = chunked(Call(partial(_as_if_sent, call.function), call.arguments), grid_with_k)
        parts = map_chunks(operation, call, grid_with_k, dtype)
        return merge_chunks("add", _splitting.add, parts, 0, keepdims=False)

    if len(grid_with_k[K]) == 1:
        matrices = added_over_k(product.whole, dtype)
    else:
        sums = labelled(added_over_k(product.part, product.sum_dtype))
        matrices = map_chunks("finish", chunked(product.finish, grid).given(sums=sums), grid, dtype)
    return matrices[tuple(0 if axis in product.added_axes else slice(None) for axis in grid)]


def _checked_bias(bias: da.Array) -> da.Array:
    """A product that found a value beyond int32 would name its place in a chunk."""
    if bias.size < 2 or bias.dtype.kind not in "iu" or np.can_cast(bias.dtype, np.int32):
        return bias
    indices = da.indices(bias.shape, chunks=bias.chunks)
    whole, places = labelled(bias), labelled(da.ravel_multi_index(indices, bias.shape))
    grid = {axis: common_chunks([whole], axis) for axis in whole.axes}
    return map_chunks(
        "bias", chunked(Call(_as_int32, {"bias": whole, "places": places}), grid), grid, np.int32
    )


def _as_int32(bias: NDArray[Any], places: NDArray[Any]) -> NDArray[np.int32]:
    narrow = bias.astype(np.int32)
    if (wrong := places[narrow != bias]).size:
        raise ValueError(f"gemmlowp: element {wrong[0]} of bias does not fit int32")
    return narrow


def _as_if_sent(multiply: Callable[..., Any], **arguments: Any) -> Any:
    """Strides can sway the choice of kernel, and so the bits, and sending a view to a worker changes them."""
    views = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray) and not x.flags.forc}
    return multiply(**arguments | {name: x.copy() for name, x in views.items()})
