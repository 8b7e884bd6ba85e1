"""The reference convolution, in NCHW and exact arithmetic, and the cases that the tests share."""

from typing import NamedTuple

import numpy as np
import pytest
from tiers import thorough

from clgemm import TensorInfo, _core

LAYOUTS = ["NCHW", "NHWC"]


class Case(NamedTuple):
    x: tuple = (2, 5, 7, 6)
    filters: int = 7
    size: tuple = (3, 3)
    stride: tuple = (1, 1)
    padding: tuple = (1, 1, 1, 1)
    dilation: tuple = (1, 1)
    groups: int = 1

    @property
    def w(self):
        return (self.filters, self.x[1] // self.groups, *self.size)

    @property
    def options(self):
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}


CASES = {
    "3x3": Case(),
    "uneven": Case((3, 3, 11, 9), 5, (2, 4), (2, 3), (0, 3, 2, 1), (3, 1)),
    "aligned channels": Case((2, 16, 9, 10), 36, stride=(1, 2)),
    "whole vectors": Case((2, 64, 4, 7), 5),
    "several tiles": Case((2, 70, 13, 19), 67),
    "stem": Case((1, 3, 37, 70), 8, (7, 7), (2, 2), (3, 3, 3, 3)),
    "wide window": Case((1, 2, 12, 20), 3, (6, 11), padding=(2, 5, 3, 5)),
    "1x1": Case((2, 8, 5, 6), 9, (1, 1), padding=(0, 0, 0, 0)),
    "1x1 strided": Case((2, 8, 5, 6), 9, (1, 1), (2, 2), (0, 0, 0, 0)),
    "1x1 padded": Case((2, 8, 3, 4), 9, (1, 1), padding=(2, 0, 0, 1)),
    "one pixel": Case((1, 4, 3, 3), 3, padding=(0, 0, 0, 0)),
    "one column": Case((3, 4, 6, 3), 1, padding=(0, 0, 0, 0)),
    "mostly padding": Case((2, 2, 1, 1), 3, (5, 5), padding=(4, 4, 4, 4), dilation=(2, 1)),
    "groups": Case((2, 12, 6, 5), 15, groups=3),
    "wide groups": Case((2, 8, 4, 5), 70, (1, 1), padding=(0, 0, 0, 0), groups=2),
    "groups of one filter": Case((1, 6, 3, 3), 3, padding=(0, 0, 0, 0), groups=3),
    "depthwise": Case((2, 37, 9, 21), 37, groups=37),
    "depthwise strided": Case((2, 16, 12, 39), 16, (5, 3), (2, 2), (1, 2, 2, 0), (1, 2), 16),
    "depthwise of several tiles": Case((1, 275, 11, 13), 275, stride=(1, 2), dilation=(2, 1), groups=275),
    "depthwise far apart": Case((1, 17, 45, 44), 17, dilation=(20, 19), groups=17),
    "depthwise times 3": Case((2, 7, 5, 6), 21, groups=7),
}
# A result with few pixels takes programs of its own.
_FEW_PIXELS = ("one pixel", "one column", "groups of one filter")
EVERY_CASE = [
    (thorough if name in _FEW_PIXELS else pytest.param)(case, id=name) for name, case in CASES.items()
]


def to_layout(array, layout):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)) if layout == "NHWC" else array


def convolve(x, w, case):
    """In int64 for integers, and otherwise in float64."""
    dtype = np.int64 if x.dtype.kind in "iu" and w.dtype.kind in "iu" else np.float64
    top, left, bottom, right = case.padding
    x = np.pad(x.astype(dtype), [(0, 0), (0, 0), (top, bottom), (left, right)])
    span = [(size - 1) * step + 1 for size, step in zip(w.shape[2:], case.dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, span, (2, 3))
    windows = windows[:, :, :: case.stride[0], :: case.stride[1], :: case.dilation[0], :: case.dilation[1]]
    groups = zip(np.split(windows, case.groups, 1), np.split(w.astype(dtype), case.groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair, optimize=True) for pair in groups], 1)


def workspace_bytes(operation, case, layout, images, dtype, w, **options):
    """Of a call with that many images, which is configured and not run."""
    shape = (images, *to_layout(np.empty(case.x), layout).shape[1:])
    is_quantized = operation == "quant.conv2d"
    window = layout == "NHWC", case.size if is_quantized else (0, 0), *case.options.values()
    options |= {"convolution": (window, False)} if is_quantized else {"window": window}
    return _core.configure(operation, (TensorInfo(shape, dtype), w, None), options).summary()[1]
