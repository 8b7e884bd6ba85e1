"""The geometry that convolutions and pools share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clgemm.onnx._graph import Array


class Geometry(NamedTuple):
    """Each has a number for each axis after the batch and the channels."""

    strides: list[int]
    dilations: list[int]
    spans: list[int]
    before: list[int]
    after: list[int]


def geometry(options: dict[str, Any], sides: Sequence[int], kernel: Sequence[int]) -> Geometry:
    """Resolve a node's attributes for an input with these sides."""
    rank = len(kernel)
    if len(sides) != rank:
        raise ValueError(f"its input has {len(sides) + 2} dimensions, but its window needs {rank + 2}")
    strides, dilations = (options.get(name) or [1] * rank for name in ("strides", "dilations"))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    mode = options.get("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        totals = [
            max((side - 1) // stride * stride + span - side, 0)
            for side, stride, span in zip(sides, strides, spans, strict=True)
        ]
        before = [(total + (mode == "SAME_LOWER")) // 2 for total in totals]
        return Geometry(strides, dilations, spans, before, np.subtract(totals, before).tolist())
    pads = (mode != "VALID" and options.get("pads")) or [0] * 2 * rank
    before, after = pads[:rank], pads[rank:]
    if options.get("ceil_mode"):
        for axis, (side, stride, span) in enumerate(zip(sides, strides, spans, strict=True)):
            # The last window may be cut short, but must start before the padding does.
            last = -((span - side - before[axis] - after[axis]) // stride)
            last = min(last, (side + before[axis] - 1) // stride)
            after[axis] = max(last * stride + span - side - before[axis], 0)
    return Geometry(strides, dilations, spans, before, after)


def windows(x: Array, options: dict[str, Any], kernel: Sequence[int], fill: Any) -> Array:
    """Return a view of shape (batch, channels, *output's sides, *kernel) of x, padded with `fill`."""
    shape = geometry(options, x.shape[2:], kernel)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(shape.before, shape.after, strict=True)], constant_values=fill)
    view = sliding_window_view(padded, tuple(shape.spans), tuple(range(2, x.ndim)))
    index: Any = ..., *(slice(None, None, step) for step in shape.strides + shape.dilations)
    return np.asarray(view[index])
