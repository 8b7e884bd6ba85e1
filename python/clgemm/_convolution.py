"""The convolution of floats, and weights that were packed for it."""

# A DeviceArray is array-like too, so an overload for resident arrays overlaps the next.
# mypy: disable-error-code=overload-overlap

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict, overload

import numpy as np
from numpy.typing import NDArray

from clgemm import _core, _pickling
from clgemm._activation import Activation
from clgemm._core import Device, DeviceArray
from clgemm._foreign import adopt
from clgemm._kernels import Kernel
from clgemm._packed import Packed, prepare
from clgemm.typing import (
    ActivationName,
    AnyArray,
    DeviceLike,
    DLPackArray,
    Layout,
    OnHost,
    Padding,
    Precision,
    Resident,
    _Out,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ConvolutionOptions(TypedDict, total=False):
    stride: int | Sequence[int]
    padding: Padding
    dilation: int | Sequence[int]
    groups: int
    layout: Layout
    activation: ActivationName | Activation | None
    kernel: Kernel | str | None
    device: DeviceLike | None


class _Options(ConvolutionOptions, total=False):
    precision: Precision


def is_nhwc(layout: str, caller: str) -> bool:
    if not isinstance(layout, str) or layout not in ("NCHW", "NHWC"):
        raise ValueError(f"{caller}: layout is {layout!r}, but must be 'NCHW' or 'NHWC'")
    return layout == "NHWC"


def filter_size(shape: tuple[int, ...], layout: str, caller: str) -> tuple[int, ...]:
    """Return the height and the width of weights that are about to become their matrix."""
    size = shape[1:3] if is_nhwc(layout, caller) else shape[2:]
    if len(shape) != 4 or 0 in size:
        axes = "height, width, channels" if layout == "NHWC" else "channels, height, width"
        raise ValueError(
            f"{caller}: w has shape {shape}, but layout {layout!r} takes (filters, {axes}), "
            "with a height and a width of at least 1"
        )
    return size


def as_matrix(w: Any) -> Any:
    """Return the (K, N) matrix whose columns are the filters, flattened."""
    return w.reshape(w.shape[0], math.prod(w.shape[1:])).T


def _is_quantized(w: Any) -> bool:
    """clgemm.quant imports this module, and PyTorch's tensors have a dequantize() too."""
    return hasattr(type(w), "_as_activations")


class PackedFilters:
    """A snapshot of conv2d()'s weights on a device, in the layout that it multiplies fastest.

    It serves only the `groups` and the `layout` that it was made for, and any precision.

    >>> w = PackedFilters(np.ones((1, 1, 2, 2), np.float32))
    >>> conv2d(np.ones((1, 1, 2, 3), np.float32), w)
    array([[[[4., 4.]]]], dtype=float32)
    """

    _matrix: Packed | DeviceArray

    def __init__(
        self,
        w: AnyArray,
        *,
        groups: int = 1,
        layout: Layout = "NCHW",
        precision: Precision = "highest",
        device: DeviceLike | None = None,
    ) -> None:
        source = adopt(w, "PackedFilters: w")
        source = source if isinstance(source, DeviceArray) else np.asanyarray(source)
        if source.dtype.kind in "bc":
            raise TypeError(f"PackedFilters: w is {source.dtype}, but must be floats or integers")
        self._size = filter_size(source.shape, layout, "PackedFilters")
        self._shape: tuple[int, ...] = source.shape
        self._groups, self._layout, self._precision = groups, layout, precision
        if not isinstance(groups, (int, np.integer)) or groups < 1 or source.shape[0] % groups:
            raise ValueError(
                f"PackedFilters: groups is {groups!r}, but must divide the {source.shape[0]} filters"
            )
        if self._groups == 1:
            self._matrix = prepare(as_matrix(source), precision=precision, device=device)
        else:
            # Each group reads its own range of columns, which no panel would follow.
            self._matrix = _core.pack(as_matrix(source), None, device=device)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._matrix.dtype

    @property
    def device(self) -> Device:
        return self._matrix.device

    def numpy(self) -> NDArray[Any]:
        """Return the weights as they were given."""
        return self._matrix.numpy().T.reshape(self._shape)

    def __reduce__(self) -> tuple[Any, ...]:
        options = {"groups": self._groups, "layout": self._layout, "precision": self._precision}
        return _pickling.reduce("PackedFilters", {"w": self.numpy(), **options})

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> PackedFilters:
        return cls(**state)

    def __repr__(self) -> str:
        options = f"layout={self._layout!r}, groups={self._groups}"
        return f"<clgemm.PackedFilters {self.shape} {self.dtype}, {options}, on {self.device.name}>"


@overload
def conv2d(
    x: AnyArray,
    w: AnyArray | PackedFilters,
    bias: AnyArray | None = None,
    *,
    out: _Out,
    **options: Unpack[_Options],
) -> _Out: ...
@overload
def conv2d(
    x: Resident,
    w: AnyArray | PackedFilters,
    bias: AnyArray | None = None,
    *,
    out: None = None,
    **options: Unpack[_Options],
) -> DeviceArray: ...
@overload
def conv2d(
    x: OnHost,
    w: AnyArray | PackedFilters,
    bias: AnyArray | None = None,
    *,
    out: None = None,
    **options: Unpack[_Options],
) -> NDArray[Any]: ...
def conv2d(
    x: AnyArray,
    w: AnyArray | PackedFilters,
    bias: AnyArray | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: Padding = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    layout: Layout = "NCHW",
    activation: ActivationName | Activation | None = None,
    precision: Precision = "highest",
    out: NDArray[Any] | Resident | DLPackArray | None = None,
    kernel: Kernel | str | None = None,
    device: DeviceLike | None = None,
) -> NDArray[Any] | Resident | DLPackArray:
    """Compute activation(conv(x, w) + bias) in floats. As in every framework, the filters are not flipped.

    Layout "NCHW" takes OIHW weights, and "NHWC" takes OHWI. `stride` and `dilation` are a number or a pair.
    `padding` is a number, a pair, (top, left, bottom, right), "same" or "valid". The dtypes, `activation`,
    `precision` and `out` are gemm()'s. Constant weights are faster as PackedFilters.

    >>> conv2d(np.float32([[[[1, 2, 3]]]]), np.float32([[[[1, 10]]]]), padding="same")
    array([[[[21., 32.,  3.]]]], dtype=float32)
    """
    weights: Any = w
    size = w._size if isinstance(w, PackedFilters) else (0, 0)
    window = is_nhwc(layout, "conv2d"), size, stride, padding, dilation, groups
    if isinstance(w, PackedFilters):
        if (layout, groups) != (w._layout, w._groups):
            raise ValueError(
                f"conv2d: w was packed for layout={w._layout!r} and groups={w._groups}, "
                f"but the call has layout={layout!r} and groups={groups}"
            )
        weights = w._matrix
    elif _is_quantized(w):
        raise TypeError("conv2d: w is a QuantizedArray; use clgemm.quant.conv2d")
    return _core.conv2d(x, weights, bias, window, activation, precision, out, kernel, device)
