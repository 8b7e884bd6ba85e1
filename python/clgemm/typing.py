"""Names for the types of arguments, with which to annotate code that calls clgemm.

>>> precision: Precision = "high"
"""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from numpy.typing import ArrayLike, NDArray

from clgemm._core import Device, DeviceArray

__all__ = [
    "ActivationFormat",
    "ActivationName",
    "AnyArray",
    "CalibrationMethod",
    "DLPackArray",
    "DeviceLike",
    "FormatName",
    "InputMethod",
    "KernelFamily",
    "Layout",
    "Metric",
    "OnHost",
    "Overflow",
    "Padding",
    "Precision",
    "PyOpenCLArray",
    "Resident",
    "Rounding",
]


class DLPackArray(Protocol):
    def __dlpack__(self, /) -> Any: ...


class PyOpenCLArray(Protocol):
    """What tells a pyopencl.array.Array from others, without importing it."""

    @property
    def base_data(self) -> Any: ...
    @property
    def events(self) -> Any: ...


OnHost: TypeAlias = ArrayLike | DLPackArray
Resident: TypeAlias = DeviceArray | PyOpenCLArray
AnyArray: TypeAlias = OnHost | Resident
DeviceLike: TypeAlias = Device | int | str

_Out = TypeVar("_Out", bound=NDArray[Any] | Resident | DLPackArray)

Precision: TypeAlias = Literal["highest", "high", "fast"]
Overflow: TypeAlias = Literal["raise", "wrap"]
Rounding: TypeAlias = Literal["even", "away", "double", "single", "float64"]
Layout: TypeAlias = Literal["NCHW", "NHWC"]
Metric: TypeAlias = Literal["dot", "cosine", "l2"]
Padding: TypeAlias = int | Sequence[int] | Literal["same", "valid"]
KernelFamily: TypeAlias = Literal["native", "reshaped", "reshaped_only_rhs", "single", "select", "radix_sort"]
ActivationName: TypeAlias = Literal[
    "identity", "linear", "relu", "relu6", "clip", "leaky_relu", "elu", "sigmoid",
    "tanh", "softplus", "hard_swish", "silu", "gelu", "abs", "square", "sqrt",
]  # fmt: skip
FormatName: TypeAlias = Literal[
    "fp8_e4m3", "fp8_e5m2", "mxfp8", "mxfp6", "mxfp4", "mxint8",
    "nvfp4", "nf4", "q8_0", "q4_0", "q4_1", "q5_0", "q5_1",
    "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs", "qoq",
]  # fmt: skip
ActivationFormat: TypeAlias = Literal[
    "int8", "int4", "fp8_e4m3", "nvfp4", "mxfp8", "mxfp6", "mxfp4", "mxint8"
]
CalibrationMethod: TypeAlias = Literal["minmax", "percentile", "mse"]
InputMethod: TypeAlias = Literal["gptq", "awq", "smoothquant"]
