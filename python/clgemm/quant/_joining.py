"""Joining quantized arrays along an axis, and stacking matrices."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from clgemm import _core
from clgemm._core import Device
from clgemm.quant._arguments import Array, axis_index, integer
from clgemm.quant._formats import formats
from clgemm.quant._params import QParams
from clgemm.quant._quantized import InputTransform, QuantizedArray, Values

_ONE_ARRAY = "quantize them as one array, and slice that"


def _scheme(q: QuantizedArray) -> tuple[Any, ...]:
    format = q._format
    return (
        format.name,
        format.dtype,
        format.bits,
        format.is_narrow,
        format.codebook,
        format.axis,
        format.block,
    )


def _check_alike(arrays: list[QuantizedArray], axis: int) -> None:
    first = arrays[0]
    for number, q in enumerate(arrays):
        if len(q.shape) != len(first.shape) or np.delete(np.subtract(q.shape, first.shape), axis).any():
            raise ValueError(
                f"concatenate: array {number} has shape {q.shape} and array 0 has {first.shape}, but they "
                f"may differ only along axis {axis}"
            )
        if _scheme(q) != _scheme(first) or q._format.has_offsets != first._format.has_offsets:
            raise ValueError(f"concatenate: array {number} is {q!r}, which is not the scheme of {first!r}")
        block = q._format.block
        if block and q._format.axis == axis and q.shape[axis] % block and number + 1 < len(arrays):
            raise ValueError(
                f"concatenate: array {number} has {q.shape[axis]} indices along axis {axis}, but only the "
                f"last may end within a block of {block}"
            )


def _shared(parts: list[Any], name: str) -> Any:
    if all(np.array_equal(part, parts[0]) for part in parts):
        return parts[0]
    raise ValueError(f"concatenate: the arrays would share their {name}, but those differ; {_ONE_ARRAY}")


def _joined_transform(arrays: list[QuantizedArray], axis: int) -> InputTransform:
    transforms = [q._transform for q in arrays]
    inputs_axis = _shared([transform.axis for transform in transforms if transform] or [0], "axis of inputs")
    rotation = _shared([transform.rotation for transform in transforms], "rotation")
    scales, orders = ([getattr(t, name) for t in transforms] for name in ("scales", "order"))
    if inputs_axis != axis:
        return InputTransform(inputs_axis, _shared(scales, "input_scale"), rotation, _shared(orders, "order"))
    lengths = [q.shape[axis] for q in arrays]

    def joined(parts: list[Any], default: Any, starts: Any) -> Array | None:
        filled = (default(n) if part is None else part for part, n in zip(parts, lengths, strict=True))
        return (
            None
            if all(part is None for part in parts)
            else np.concatenate([*filled]) + np.repeat(starts, lengths)
        )

    starts = np.cumsum([0, *lengths[:-1]])
    return InputTransform(
        axis, joined(scales, np.ones, 0 * starts), rotation, joined(orders, np.arange, starts)
    )


def _joined_params(arrays: list[QuantizedArray], axis: int) -> QParams:
    params, format = [q.params for q in arrays], arrays[0]._format
    if format.axis is None and all(each == params[0] for each in params):
        return params[0]
    parts = [each._parts() for each in params]
    if len({(part["stored_scale"].dtype, part["factor"]) for part in parts}) > 1 or format.axis is None:
        if format.name and formats()[format.name].block:
            _shared([part["factor"] for part in parts], "tensor's scale")
        if format.axis is not None or len({part["stored_scale"].dtype for part in parts}) > 1:
            parts = [
                part | {"stored_scale": p.scale, "factor": 1} for part, p in zip(parts, params, strict=True)
            ]
    joined: dict[str, Any] = dict(parts[0], axis=axis if format.axis is None else params[0].axis)
    for name in ("stored_scale", "zero_point", "offset", "super_scale", "super_offset"):
        pieces = [part[name] for part in parts]
        if pieces[0] is None:
            continue
        spans_axis = name.startswith("super") and format.name and not formats()[format.name].super_block
        if format.axis is None:
            # Each index gets its array's own.
            joined[name] = np.repeat(pieces, [q.shape[axis] for q in arrays])
        elif (format.axis == axis) if spans_axis else (format.axis != axis and not format.block):
            joined[name] = _shared(pieces, "scales")
        else:
            joined[name] = np.concatenate(pieces, axis if format.block else 0)
    return QParams._from_stored(**joined)


def _joined_values(arrays: list[QuantizedArray], axis: int, device: Device | None) -> Any:
    if device is None:
        return np.concatenate([q.values for q in arrays], axis)
    shape = list(arrays[0].shape)
    shape[axis] = sum(q.shape[axis] for q in arrays)
    values, start = _core.empty(shape, arrays[0]._format.dtype, device), 0
    for q in arrays:
        _core.cast(q.values, None, values[(slice(None),) * axis + (slice(start, start + q.shape[axis]),)])
        start += q.shape[axis]
    return values


def _listed(arrays: Any, caller: str) -> list[QuantizedArray]:
    given = [arrays] if isinstance(arrays, QuantizedArray) else list(arrays)
    if isinstance(arrays, QuantizedArray) or not all(isinstance(q, QuantizedArray) for q in given):
        raise TypeError(f"{caller}: arrays must be a sequence of QuantizedArrays")
    if not given:
        raise ValueError(f"{caller}: arrays is empty")
    return given


def concatenate(arrays: Iterable[QuantizedArray[Values]], axis: int = 0) -> QuantizedArray[Values]:
    """Join QuantizedArrays of one scheme along an axis, without rounding anything again.

    The result is resident if any of them is. Arrays with unequal per-tensor scales get one per index.

    >>> q = quantize(np.ones((64, 3)), format="q4_0", axis=0)
    >>> concatenate([q, q[:, :1]], axis=1).shape
    (64, 4)
    """
    given = _listed(arrays, "concatenate")
    axis = axis_index(integer(axis, "concatenate: axis"), given[0].shape, "concatenate: array 0")
    _check_alike(given, axis)
    devices = {q._device for q in given} - {None}
    if len(devices) > 1:
        raise ValueError(
            f"concatenate: the arrays are on {' and '.join(map(repr, devices))}; move them to one"
        )
    params, transform = _joined_params(given, axis), _joined_transform(given, axis)
    return QuantizedArray._of_codes(_joined_values(given, axis, next(iter(devices), None)), params, transform)


def _as_one_expert(q: QuantizedArray, keeps_factor: bool) -> QuantizedArray:
    """Return a stack of one, whose scales no other expert has to share."""
    format = q._format
    if format.axis is None or (format.block and keeps_factor):
        return q[None]
    parts = q.params._parts()
    if not keeps_factor:
        parts.update(stored_scale=q.params.scale, factor=1, format=None)
    if not format.block:
        across = 1 - format.axis % 2
        parts.update(axis=across, block=max(q.shape[across], 1), multiplier=None, unrounded_offset=None)
        for name in ("stored_scale", "zero_point", "offset"):
            parts[name] = None if parts[name] is None else np.expand_dims(parts[name], across)
    return QuantizedArray._of_codes(q.values, QParams._from_stored(**parts), q._transform)[None]


def stack(arrays: Iterable[QuantizedArray[Values]]) -> QuantizedArray[Values]:
    """Join matrices of one shape and scheme along a new first axis, without rounding anything again.

    Each keeps its own scales: one for each row or column becomes a block as long as that is. NVFP4 matrices
    with unequal tensor scales get float32 scales.

    >>> stack([quantize(np.ones((64, 3)), format="q4_0", axis=0)] * 8).shape
    (8, 64, 3)
    """
    given = _listed(arrays, "stack")
    if len(shapes := {q.shape for q in given}) > 1 or len(given[0].shape) != 2:
        raise ValueError(f"stack: arrays must be matrices of one shape, but have {sorted(shapes)}")
    keeps_factor = len({q._format.scale for q in given if q._format.block}) < 2
    try:
        return concatenate([_as_one_expert(q, keeps_factor) for q in given])
    except ValueError as error:
        raise ValueError(str(error).replace("concatenate:", "stack:", 1)) from None
