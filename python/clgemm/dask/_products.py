"""The two products: their arguments, cut to fit the chunks of a and b."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from clgemm._activation import Activation
from clgemm._core import Device
from clgemm._kernels import Kernel
from clgemm._packed import Packed, unpacked
from clgemm._stages import Dequantize, FixedPoint, IntegerScale, Requantize
from clgemm.dask import _product_tasks as tasks
from clgemm.dask._checks import check_product, describe, portable_device
from clgemm.dask._graph import (
    Placed,
    as_operand,
    chunks_of,
    common_chunks,
    map_chunks,
    merge_chunks,
    place,
)

# The result's axes are labelled by their negative index, as they broadcast.
_M, _N, _K = -2, -1, 0


def gemm(
    a: da.Array | ArrayLike | Packed,
    b: da.Array | ArrayLike | Packed,
    c: da.Array | ArrayLike | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: str | Activation | None = None,
    precision: str = "highest",
    out_dtype: DTypeLike | None = None,
    kernel: Kernel | str | None = None,
    device: Device | int | str | None = None,
) -> da.Array:
    """Return clgemm.gemm() of chunked arrays, as a Dask array.

    Where K has several chunks, their products are added in a fixed order, in float32 for float16, and the
    rest of the formula is applied once to the total.
    """
    lhs, rhs, addend = as_operand(a), as_operand(b), as_operand(c)
    device = portable_device(device)
    multiplying = {"precision": precision, "kernel": kernel, "device": device}
    finishing = {"alpha": alpha, "beta": beta, "activation": activation, "out_dtype": out_dtype}
    described = {name: describe("gemm", name, x) for name, x in {"a": lhs, "b": rhs, "c": addend}.items()}
    check_product("gemm", described | multiplying | finishing)

    product = _Product(lhs, rhs)
    dtype = np.result_type(lhs.dtype, rhs.dtype)
    result_dtype = dtype if out_dtype is None else np.dtype(out_dtype).newbyteorder("=")
    finishing.update(alpha=float(alpha), beta=float(beta), out_dtype=result_dtype, device=device)
    finishing["c"] = None if addend is None or float(beta) == 0 else product.per_element(addend)
    if not product.splits_k:
        return product.fused("gemm", tasks.gemm, multiplying | finishing, result_dtype)
    sum_dtype = np.promote_types(dtype, np.float32)
    sums = product.sums("gemm", tasks.gemm, multiplying | {"out_dtype": sum_dtype}, sum_dtype)
    return product.finished(tasks.finish_gemm, sums, finishing, result_dtype)


def gemmlowp(
    a: da.Array | ArrayLike | Packed,
    b: da.Array | ArrayLike | Packed,
    bias: da.Array | ArrayLike | None = None,
    *,
    a_zero_point: ArrayLike = 0,
    b_zero_point: ArrayLike = 0,
    output: Requantize | FixedPoint | IntegerScale | Dequantize | None = None,
    overflow: str = "raise",
    kernel: Kernel | str | None = None,
    device: Device | int | str | None = None,
) -> da.Array:
    """Return clgemm.gemmlowp() of chunked arrays, bit for bit, as a Dask array.

    The overflow check covers the whole K. It needs the zero points, so a Dask array of those is computed now.
    """
    lhs, rhs, offsets = as_operand(a), as_operand(b), as_operand(bias)
    a_zeros, b_zeros = (x if isinstance(x, int) else np.asanyarray(x) for x in (a_zero_point, b_zero_point))
    device = portable_device(device)
    multiplying = {
        "a_zero_point": a_zeros,
        "b_zero_point": b_zeros,
        "overflow": overflow,
        "kernel": kernel,
        "device": device,
    }
    described = {
        "a": describe("gemmlowp", "a", lhs),
        "b": describe("gemmlowp", "b", rhs),
        "bias": offsets if isinstance(offsets, np.ndarray) else describe("gemmlowp", "bias", offsets),
        "output": output,
    }
    check_product("gemmlowp", described | multiplying)

    product = _Product(lhs, rhs)
    multiplying.update(a_zero_point=product.per_row(a_zeros), b_zero_point=product.per_column(b_zeros))
    finishing = {
        "bias": None if offsets is None else place(offsets, [_N], product.grid),
        "stage": None if output is None else type(output),
        "device": device,
    }
    for name, value in () if output is None else output._arguments.items():
        cut = product.per_row if name == "row_scale" else product.per_column
        finishing[tasks.STAGE_PREFIX + name] = cut(value)
    dtype = np.int32 if output is None else output.dtype
    if not product.splits_k:
        return product.fused("gemmlowp", tasks.gemmlowp, multiplying | finishing, dtype)
    sums = product.sums("gemmlowp", tasks.gemmlowp, multiplying, np.int32)
    return product.finished(tasks.finish_gemmlowp, sums, finishing, dtype)


class _Product:
    """Checked operands on one grid of chunks. A 1-D operand is a matrix until the result is returned."""

    def __init__(self, a: Any, b: Any) -> None:
        # No Packed enters a graph: opening its pickle takes a device, which a scheduler need not have.
        a, b = unpacked(a), unpacked(b)
        self._added_axes = [axis for axis, x in ((_M, a), (_N, b)) if x.ndim == 1]
        a = a[np.newaxis] if a.ndim == 1 else a
        b = b[:, np.newaxis] if b.ndim == 1 else b
        a_axes, b_axes = [*range(-a.ndim, _M), _M, _K], [*range(-b.ndim, _M), _K, _N]
        sides = [*zip(a_axes, chunks_of(a), strict=True), *zip(b_axes, chunks_of(b), strict=True)]
        shape = (*np.broadcast_shapes(a.shape[:_M], b.shape[:_M]), a.shape[_M], b.shape[_N])

        def cut(axis: int, size: int) -> tuple[int, ...]:
            return common_chunks(size, [x for label, x in sides if label == axis and sum(x) == size])

        self.grid = {axis: cut(axis, shape[axis]) for axis in range(-len(shape), 0)}
        k_chunks = cut(_K, a.shape[-1])
        self.splits_k = len(k_chunks) > 1
        self._parts_grid = {_K: (1,) * len(k_chunks), **self.grid}
        grid_with_k = self.grid | {_K: k_chunks}
        self._operands = {"a": place(a, a_axes, grid_with_k), "b": place(b, b_axes, grid_with_k)}

    def per_element(self, x: Any) -> Placed:
        """Place an array that broadcasts to the result."""
        axes = tuple(self.grid)
        x = x[(np.newaxis,) * (len(axes) - len(self._added_axes) - x.ndim) + (...,)]
        return place(x[self._at_added_axes(np.newaxis)], axes, self.grid)

    def per_row(self, values: Any) -> Any:
        is_flat = isinstance(values, np.ndarray) and values.ndim == 1
        return self._cut_unless_single(values[:, np.newaxis] if is_flat else values)

    def per_column(self, values: Any) -> Any:
        return self._cut_unless_single(values.ravel() if isinstance(values, np.ndarray) else values)

    def _cut_unless_single(self, values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            return values
        return values.item() if values.size == 1 else place(values, range(-values.ndim, 0), self.grid)

    def fused(
        self, label: str, multiply: Callable[..., Any], arguments: dict[str, Any], dtype: DTypeLike
    ) -> da.Array:
        """Return the result where K is whole, so that one call makes each chunk."""
        return self.sums(label, multiply, arguments, dtype)[self._at_added_axes(0)]

    def sums(
        self, label: str, multiply: Callable[..., Any], arguments: dict[str, Any], dtype: DTypeLike
    ) -> da.Array:
        """Return the products of the chunks, added over K."""
        arguments = {"multiply": multiply, **self._operands, **arguments}
        parts = map_chunks(label, tasks.one_part, arguments, self._parts_grid, dtype)
        return merge_chunks("add", tasks.add, parts, 0)[0]

    def finished(
        self, finish: Callable[..., Any], sums: da.Array, arguments: dict[str, Any], dtype: DTypeLike
    ) -> da.Array:
        arguments = {"sums": Placed(sums, tuple(self.grid)), **arguments}
        return map_chunks("finish", finish, arguments, self.grid, dtype)[self._at_added_axes(0)]

    def _at_added_axes(self, index: int | None) -> tuple[Any, ...]:
        return tuple(index if axis in self._added_axes else slice(None) for axis in self.grid)
