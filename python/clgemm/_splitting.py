"""How the operations come apart: what each argument varies along, and how the parts of K are put together.

_pieces.py and clgemm.dask choose where to cut, and run the calls that are described here. Arguments have been
checked. An array is anything with a shape that can be indexed, or that is resident.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clgemm import _core
from clgemm._packed import Packed, unpacked

# An axis of the result is labelled by its negative index, as it broadcasts. K labels the one that a product
# sums over, or that top-k selects along.
ROWS, COLUMNS, K = -2, -1, 0

# A stage travels as its class and its arguments, so that their arrays are cut like any other.
_STAGE_PREFIX = "stage_"

# Values, best first, and their indices in the whole array.
Winners = tuple[NDArray[Any], NDArray[np.int64]]


class Varying(NamedTuple):
    """An array, and the label of each of its axes. An axis of size 1 broadcasts."""

    array: Any
    axes: tuple[int, ...]


class Call(NamedTuple):
    """A function and its keywords. Those that are Varying are cut, and the rest serve every piece."""

    function: Callable[..., Any]
    arguments: dict[str, Any]

    def given(self, **more: Any) -> "Call":
        return Call(self.function, self.arguments | more)

    @property
    def varying(self) -> dict[str, Varying]:
        return {name: x for name, x in self.arguments.items() if isinstance(x, Varying)}

    @property
    def operands(self) -> list[Varying]:
        return [x for x in self.varying.values() if K in x.axes]


class Product(NamedTuple):
    """`whole` gives a piece of the result. Where K is cut, `finish` takes the `sums` of each `part` instead.

    All three work on matrices, whose `added_axes` the result lacks because an operand is 1-D.
    """

    whole: Call
    part: Call
    finish: Call
    sum_dtype: type[np.generic]
    added_axes: tuple[int, ...]


def indexable(x: Any) -> Any:
    return np.asarray(unpacked(x)) if isinstance(x, (_core.DeviceArray, Packed)) else x


def labelled(x: Any, k_axis: int | None = None) -> Varying:
    """Label an array whose axes line up with the result's last ones."""
    ndim = len(x.shape)
    return Varying(x, tuple(K if k_axis in (axis, axis + ndim) else axis for axis in range(-ndim, 0)))


def add(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """As in a kernel, integers wrap and floats overflow silently."""
    with np.errstate(all="ignore"):
        return reduce(np.add, parts)


def _matrices(a: Any, b: Any) -> tuple[dict[str, Varying], tuple[int, ...]]:
    added = tuple(axis for axis, x in ((ROWS, a), (COLUMNS, b)) if len(x.shape) == 1)
    a = indexable(a)[np.newaxis] if ROWS in added else a
    b = indexable(b)[:, np.newaxis] if COLUMNS in added else b
    return {"a": labelled(a, -1), "b": labelled(b, -2)}, added


def gemm(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: Any = None,
    **options: Any,
) -> Product:
    operands, added = _matrices(a, b)
    epilogue = {"c": None, "alpha": float(alpha), "beta": float(beta), "activation": activation}
    if c is not None and epilogue["beta"] != 0:
        c = indexable(c)[(np.newaxis,) * (len(shape) - len(c.shape)) + (...,)]
        at_added = (np.newaxis if axis in added else slice(None) for axis in (ROWS, COLUMNS))
        epilogue["c"] = labelled(c[(..., *at_added)])
    epilogue.update(out_dtype=dtype, device=options["device"])
    sum_dtype = np.float64 if dtype == np.float64 else np.float32
    part = Call(_core.gemm, operands | options | {"out_dtype": sum_dtype})
    return Product(part.given(**epilogue), part, Call(_finish_gemm, epilogue), sum_dtype, added)


def _finish_gemm(
    sums: NDArray[Any], c: NDArray[Any] | None, alpha: float, beta: float, out_dtype: Any, **options: Any
) -> Any:
    real = sums.dtype.type
    with np.errstate(all="ignore"):
        total = sums if alpha == 1 else real(alpha) * sums
        if c is not None:
            total = total + real(beta) * c.astype(real, copy=False)
        if options["activation"] is not None:
            # A product with K = 0 is its epilogue alone. alpha makes the empty sum -0.0, which adds nothing.
            a, b = np.empty((*total.shape[:-1], 0), real), np.empty((0, total.shape[-1]), real)
            total = _core.gemm(a, b, total, alpha=-1, **options)
        return total.astype(out_dtype, copy=False)


def matmul(shape: tuple[int, ...], out_dtype: np.dtype[Any], a: Any, b: Any, **options: Any) -> Product:
    operands, added = _matrices(a, b)
    _, dtype, *_ = _core.check("matmul", (a, b), options)[0]
    sum_dtype = np.float32 if dtype == np.float16 else dtype.type
    summing: dict[str, Any] = options | {"dtype": sum_dtype}

    def sum_part(a: Any, b: Any) -> Any:
        if sum_dtype != dtype:
            a, b = (indexable(x).astype(dtype, copy=False) for x in (a, b))
        return _core.matmul(a, b, **summing)

    finish = Call(partial(_rounded, dtype=dtype), {})
    return Product(Call(_core.matmul, operands | options), Call(sum_part, operands), finish, sum_dtype, added)


def _rounded(sums: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return sums.astype(dtype, copy=False)


def gemmlowp(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    a_zero_point: Any = 0,
    b_zero_point: Any = 0,
    output: Any = None,
    **options: Any,
) -> Product:
    operands, added = _matrices(a, b)
    ndim = len(shape) + len(added)
    options.update(a_zero_point=_per_row(a_zero_point, ndim), b_zero_point=_per_column(b_zero_point, ndim))
    part = Call(_gemmlowp, operands | options)
    epilogue = _integer_epilogue(output, bias, ndim) | {"device": options["device"]}
    return Product(part.given(**epilogue), part, Call(_finish_gemmlowp, epilogue), np.int32, added)


def requantize(acc: Any, output: Any, bias: Any, **options: Any) -> Call:
    return Call(_requantize, {"acc": labelled(acc), **_integer_epilogue(output, bias, acc.ndim), **options})


def _per_column(values: Any, ndim: int) -> Any:
    """Values may have more axes than the result's `ndim`, of size 1."""
    if not getattr(values, "shape", ()):
        return values
    return labelled(indexable(values)[(0,) * (values.ndim - ndim)] if values.ndim > ndim else values)


def _per_row(values: Any, ndim: int) -> Any:
    return _per_column(indexable(values)[:, np.newaxis] if np.ndim(values) == 1 else values, ndim)


def _integer_epilogue(output: Any, bias: Any, ndim: int) -> dict[str, Any]:
    fields = {
        _STAGE_PREFIX + name: (_per_row if name == "row_scale" else _per_column)(values, ndim)
        for name, values in (output._arguments.items() if output else ())
    }
    return {"bias": _per_column(bias, ndim), "stage": output and type(output), **fields}


def _with_output(stage: Callable[..., Any] | None = None, **arguments: Any) -> dict[str, Any]:
    names = [name for name in arguments if name.startswith(_STAGE_PREFIX)]
    fields = {name.removeprefix(_STAGE_PREFIX): arguments.pop(name) for name in names}
    return arguments | {"output": None if stage is None else stage(**fields)}


def _gemmlowp(**arguments: Any) -> Any:
    return _core.gemmlowp(**_with_output(**arguments))


def _requantize(**arguments: Any) -> Any:
    return _core.requantize(**_with_output(**arguments))


def _finish_gemmlowp(sums: NDArray[Any], **epilogue: Any) -> Any:
    is_finished = epilogue["stage"] is None and epilogue["bias"] is None
    return sums if is_finished else _requantize(acc=sums, **epilogue)


def select(x: Any, start: Any, k: int, axis: int, **options: Any) -> Winners:
    """Return the winners of a part of K that begins at `start`, and may be shorter than k."""
    values, indices = _core.topk(x, min(k, x.shape[axis]), axis, **options)
    return values, indices + start


def merge_winners(parts: list[Winners], k: int, axis: int, **options: Any) -> Winners:
    """Each part is sorted and the parts are in order, so among equals the first also has the lowest index."""
    if len(parts) == 1:
        return parts[0]
    values, indices = (np.concatenate(field, axis) for field in zip(*parts, strict=True))
    best, places = _core.topk(values, min(k, values.shape[axis]), axis, **options)
    return best, np.take_along_axis(indices, places, axis)
