"""The geometry of convolutions."""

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
    return Geometry(strides, dilations, spans, pads[:rank], pads[rank:])


def patches(x: Array, options: dict[str, Any], kernel: Sequence[int]) -> Array:
    """Return a view of shape (batch, *output's sides, channels, *kernel) of the padded x."""
    shape = geometry(options, x.shape[2:], kernel)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(shape.before, shape.after, strict=True)])
    view = sliding_window_view(padded, tuple(shape.spans), tuple(range(2, x.ndim)))
    index: Any = ..., *(slice(None, None, step) for step in shape.strides + shape.dilations)
    return np.moveaxis(np.asarray(view[index]), 1, x.ndim - 1)
