"""Convolutions with quantized weights."""

# A DeviceArray is array-like too, so an overload for resident arrays overlaps the next.
# mypy: disable-error-code=overload-overlap

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload
from weakref import WeakKeyDictionary

from numpy.typing import NDArray

from clgemm import _core
from clgemm._activation import Activation
from clgemm._convolution import ConvolutionOptions, as_matrix, filter_size
from clgemm._core import DeviceArray
from clgemm._kernels import Kernel
from clgemm.quant._linear import _OnHost, _Resident, run_layer
from clgemm.quant._params import QParams
from clgemm.quant._quantized import QuantizedArray
from clgemm.typing import (
    ActivationName,
    AnyArray,
    DeviceLike,
    DLPackArray,
    Layout,
    Padding,
    Resident,
    Rounding,
    _Out,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Options(ConvolutionOptions, total=False):
    rounding: Rounding


# The (K, N) matrix of each w, which goes when w does.
_matrices: WeakKeyDictionary[QuantizedArray, _core.QTensor] = WeakKeyDictionary()


def _matrix_of(w: QuantizedArray) -> _core.QTensor:
    if w not in _matrices:
        params = w.params
        if params.block or params.axis not in (None, 0, -4):
            raise ValueError(
                f"quant.conv2d: w has scales {params._granularity()}, "
                "but must have one, or one per output channel (axis=0)"
            )
        _matrices[w] = QuantizedArray._of_codes(as_matrix(w.values), params._transposed(2))._tensor
    return _matrices[w]


@overload
def conv2d(
    x: _Resident | _OnHost,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    output: Literal["int32"] | None = None,
    out: _Out,
    **options: Unpack[_Options],
) -> _Out: ...
@overload
def conv2d(
    x: _Resident,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    output: Literal["int32"] | None = None,
    out: None = None,
    **options: Unpack[_Options],
) -> DeviceArray: ...
@overload
def conv2d(
    x: _OnHost,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    output: Literal["int32"] | None = None,
    out: None = None,
    **options: Unpack[_Options],
) -> NDArray[Any]: ...
@overload
def conv2d(
    x: _Resident,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    output: QParams,
    out: None = None,
    **options: Unpack[_Options],
) -> QuantizedArray[DeviceArray]: ...
@overload
def conv2d(
    x: _OnHost,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    output: QParams,
    out: None = None,
    **options: Unpack[_Options],
) -> QuantizedArray[NDArray[Any]]: ...
def conv2d(
    x: QuantizedArray | AnyArray,
    w: QuantizedArray,
    bias: AnyArray | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: Padding = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    layout: Layout = "NCHW",
    activation: ActivationName | Activation | None = None,
    output: QParams | Literal["int32"] | None = None,
    rounding: Rounding = "even",
    out: NDArray[Any] | Resident | DLPackArray | None = None,
    kernel: Kernel | str | None = None,
    device: DeviceLike | None = None,
) -> NDArray[Any] | Resident | DLPackArray | QuantizedArray:
    """Compute activation(conv(x, w) + bias) for a w that is quantized per tensor or per output channel.

    The shapes are those of clgemm.conv2d(), and the rest is as in linear(). A quantized x is padded with its
    zero point. `output="int32"` gives an array of the exact sums of 8-bit integers, as ONNX's ConvInteger.

    >>> x = QuantizedArray([[[[11, 12, 13]]]], QParams(0.5, 10))
    >>> conv2d(x, QuantizedArray([[[[1, 10]]]], QParams(1.0)), padding="same")
    array([[[[10.5, 16. ,  1.5]]]], dtype=float32)
    """
    name = "quant.conv2d"
    if not isinstance(w, QuantizedArray):
        raise TypeError(
            f"{name}: w must be a QuantizedArray, not a {type(w).__name__}; "
            "pass quantize(w, symmetric=True, axis=0), or use clgemm.conv2d for float weights"
        )
    size = filter_size(w.shape, layout, name)
    window = layout == "NHWC", size, stride, padding, dilation, groups
    if isinstance(x, QuantizedArray) and x._one_scale is None and x._format.axis is not None:
        x = x.dequantize()
    gives_sums = isinstance(output, str) and output == "int32"
    return run_layer(
        name,
        partial(_core.quant_conv2d, convolution=(window, gives_sums)),
        x,
        _matrix_of(w),
        bias,
        activation,
        None if gives_sums else output,
        rounding,
        None,
        out,
        kernel,
        device,
    )
