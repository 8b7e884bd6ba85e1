"""The form that all layouts share, to a QuantizedArray and back: groups of values along the last axis."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from clgemm.quant._arguments import Array, first_index, float32
from clgemm.quant._params import QParams
from clgemm.quant._quantized import QuantizedArray


def require_finite(numbers: Array, name: str) -> None:
    is_bad = ~np.isfinite(numbers)
    if is_bad.any():
        raise ValueError(f"its {name} hold {numbers[is_bad][0]} at {first_index(is_bad)}, but must be finite")


def _sorted_groups(group_index: Array) -> tuple[Array | None, int, Array]:
    """Return the order that brings each group's inputs together, a block size, and each block's group."""
    order = np.argsort(group_index, kind="stable")
    groups = group_index[order]
    # Groups of unequal size are cut into blocks that divide them all.
    block = math.gcd(*(np.flatnonzero(np.diff(groups)) + 1).tolist()) or len(groups)
    return None if (groups == group_index).all() else order, block, groups[::block]


def grouped(
    values: Array,
    scale: Array,
    block: int | None,
    *,
    factor: float | np.float32 = 1.0,
    zero_point: ArrayLike = 0,
    offset: Array | None = None,
    group_index: Array | None = None,
    **options: Any,
) -> QuantizedArray:
    """Take over (..., K) values with (..., groups) scales, or with one scale and no `block`.

    `group_index` is the group of each of the K inputs. `options` are those of QParams._from_stored().
    """
    require_finite(float32(scale) * np.float32(factor), "scales")
    if offset is not None:
        require_finite(offset, "offsets")
    zero_point, order, axis = np.asarray(zero_point), None, None
    if block is not None:
        if group_index is not None:
            order, block, groups = _sorted_groups(group_index)
            values = values if order is None else values.take(order, -1)
            scale, zero_point = (part.take(groups, -1) if part.ndim else part for part in (scale, zero_point))
        axis = values.ndim - 1
    params = QParams._from_stored(
        scale,
        factor,
        zero_point=zero_point,
        dtype=values.dtype,
        axis=axis,
        block=block,
        offset=offset,
        **options,
    )
    return QuantizedArray._holding(values, params, input_order=order, input_axis=1)


def per_row(values: Array, scale: Array, zero_point: Array, **options: Any) -> QuantizedArray:
    """Take over (N, K) values with N scales."""
    require_finite(float32(scale), "scales")
    params = QParams._from_stored(scale, zero_point=zero_point, dtype=values.dtype, axis=0, **options)
    return QuantizedArray._holding(values, params, input_axis=1)


def fp8_name(values: Array) -> str | None:
    return {"float8_e4m3fn": "fp8_e4m3", "float8_e5m2": "fp8_e5m2"}.get(values.dtype.name)


def tiled(grid: Array, height: int, rows: int) -> Array:
    """Give each row the numbers that `height` rows share."""
    return grid.take(np.arange(rows) // height, 0)


class Rows(NamedTuple):
    """An array to be saved. `scale`, `zero_point` and `offset` are (..., groups); `block` is at most K."""

    values: Array
    block: int
    scale: Array
    stored_scale: Array
    zero_point: Array
    offset: Array | None

    def regrouped(self, block: int) -> "Rows":
        """Return the same numbers in smaller groups, each of which lies within one of the present ones."""
        group = np.arange(0, self.values.shape[-1], block) // self.block
        offset = None if self.offset is None else self.offset.take(group, -1)
        scale, stored, zero_point = (
            x.take(group, -1) for x in (self.scale, self.stored_scale, self.zero_point)
        )
        return Rows(self.values, block, scale, stored, zero_point, offset)


def rows_of(q: QuantizedArray) -> Rows:
    """Return `q` as groups along its last axis, or say why no checkpoint holds it.

    Its rotation and the order of its inputs are the caller's to write or refuse.
    """
    params, last = q.params, len(q.shape) - 1
    if q.input_scale is not None:
        raise ValueError(
            "it has an input_scale, for which a checkpoint has no place; divide the outputs of the layer "
            "before it by q.input_scale and save QuantizedArray(q.values, q.params, rotation=q.rotation).T, "
            'for the (K, N) weight q, or quantize it with method="gptq", or pickle it'
        )
    if last < 0 or 0 in q.shape:
        raise ValueError(f"it has shape {q.shape}, so it has no rows to pack; save its dequantize()")
    axis = None if params.axis is None else params.axis % len(q.shape)
    is_along_rows = axis is None or (axis != last if params.block is None else axis == last)
    if not is_along_rows or (q._transform and q._input_axis != last):
        raise ValueError(
            f"it is {params._scheme()}, but a checkpoint's scales are shared along the last axis: "
            "weights are stored as (N, K), so save the .T of a (K, N) weight, or the .mT of a stack"
        )
    block = min(params.block or q.shape[-1], q.shape[-1])

    def on_grid(part: Array) -> Array:
        if axis is not None and params.block is None:
            part = part.reshape(-1, *[1] * (last - axis))
        return np.broadcast_to(part, (*q.shape[:-1], -(-q.shape[-1] // block)))

    scale, stored, zero_point = map(on_grid, (params.scale, params._stored_scale[0], params.zero_point))
    offset = None if params.offset is None else on_grid(params.offset)
    return Rows(np.asarray(q.values), block, scale, stored, zero_point, offset)
