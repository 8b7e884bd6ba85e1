from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from clgemm._activation import Activation
from clgemm._kernels import Kernel
from clgemm._packed import Packed
from clgemm._stages import Dequantize, FixedPoint, IntegerScale, Requantize

_Output = Requantize | FixedPoint | IntegerScale | Dequantize | None
_Layout = tuple[int, ...] | None
_Description = tuple[Any, ...]

_Results = tuple[_Description, _Description | None]

DTYPES: list[np.dtype[Any]]
LHS_BLOCKS: int
RHS_BLOCKS: int

class DeviceError(RuntimeError): ...
class NoDeviceError(DeviceError): ...

@final
class Device:
    @property
    def name(self) -> str: ...
    @property
    def platform(self) -> str: ...
    @property
    def type(self) -> Literal["gpu", "cpu", "other"]: ...
    @property
    def _details(self) -> dict[str, Any]: ...

@final
class DeviceArray:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def device(self) -> Device: ...
    @property
    def T(self) -> DeviceArray: ...
    @property
    def _description(self) -> _Description: ...
    def __bool__(self) -> bool: ...
    def __eq__(self, other: object) -> Any: ...
    def __ne__(self, other: object) -> Any: ...
    def reshape(self, *shape: int | Sequence[int]) -> DeviceArray: ...
    def numpy(self) -> NDArray[Any]: ...
    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]: ...
    def _view(
        self, shape: Sequence[int], dtype: DTypeLike, layout: _Layout = None, offset: int = 0, /
    ) -> DeviceArray: ...

_Selector = Device | int | str | None
_Operand = ArrayLike | DeviceArray | Packed
_Out = NDArray[Any] | DeviceArray | None

class TopKResult(NamedTuple):
    values: Any
    indices: Any

def gemm(
    a: _Operand,
    b: _Operand,
    c: ArrayLike | DeviceArray | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: str | Activation | None = None,
    precision: str = "highest",
    out_dtype: DTypeLike | None = None,
    out: _Out = None,
    kernel: Kernel | str | None = None,
    device: _Selector = None,
) -> Any: ...
def gemmlowp(
    a: _Operand,
    b: _Operand,
    bias: ArrayLike | DeviceArray | None = None,
    *,
    a_zero_point: ArrayLike = 0,
    b_zero_point: ArrayLike = 0,
    output: _Output = None,
    overflow: str = "raise",
    out: _Out = None,
    kernel: Kernel | str | None = None,
    device: _Selector = None,
) -> Any: ...
def requantize(
    acc: ArrayLike | DeviceArray,
    output: _Output,
    bias: ArrayLike | DeviceArray | None = None,
    *,
    out: _Out = None,
    device: _Selector = None,
) -> Any: ...
def topk(
    x: ArrayLike | DeviceArray,
    k: int,
    axis: int = -1,
    *,
    largest: bool = True,
    sorted: bool = True,
    kernel: Kernel | str | None = None,
    device: _Selector = None,
) -> TopKResult: ...
def quantize_multiplier(scale: ArrayLike) -> tuple[Any, Any]: ...
def devices() -> list[Device]: ...
def default_device() -> Device: ...
def set_default_device(device: _Selector) -> None: ...
def synchronize(device: _Selector = None) -> None: ...
def release_memory(device: _Selector = None) -> None: ...
def to_device(x: ArrayLike | DeviceArray, device: _Selector = None) -> DeviceArray: ...
def empty(shape: int | Sequence[int], dtype: DTypeLike, device: _Selector = None) -> DeviceArray: ...

# The rest serves the package's own modules.

@final
class Stage:
    def __new__(cls, kind: str, **fields: Any) -> Stage: ...

_Format = tuple[Any, ...]
_Parameter = NDArray[Any] | DeviceArray | None

@final
class Layer:
    def __new__(
        cls,
        weights: object,
        values: _Operand,
        shape: tuple[int, ...],
        format: _Format,
        input_scale: _Parameter,
        input_order: _Parameter,
        /,
    ) -> Layer: ...

@final
class Operator:
    def run(self, a: Any, b: Any, c: Any, out: Any, out_indices: Any, workspace: Any, /) -> Any: ...
    def summary(self) -> tuple[tuple[Any, ...], int, _Results]: ...

def check(operation: str, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> _Results: ...
def validate(operation: str, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> _Results: ...
def formats() -> list[tuple[Any, ...]]: ...
def configure(operation: str, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Operator: ...
def pack(x: _Operand, layout: _Layout, out: _Out = None, device: _Selector = None) -> DeviceArray: ...
def convert(
    x: DeviceArray,
    format: _Format,
    scales: _Parameter,
    zero_points: _Parameter,
    offsets: _Parameter,
    conversion: str,
    multiplies: bool,
    /,
) -> DeviceArray: ...
def prepare_weights(
    values: _Operand,
    format: _Format,
    scales: _Parameter,
    zero_points: _Parameter,
    offsets: _Parameter,
    device: _Selector,
    as_bytes: bool,
    /,
) -> DeviceArray: ...
def linear(x: Any, layer: Layer, *options: Any, **named_options: Any) -> Any: ...
def prepared_layout(dtype: DTypeLike, precision: str, device: _Selector, /) -> _Layout: ...
def storage_of(description: _Description, name: str, /) -> _Description: ...
def list_kernels(
    operation: str, dtype: DTypeLike, precision: str, device: _Selector, /
) -> list[tuple[Any, ...]]: ...
def default_parameters(name: str, /) -> dict[str, float]: ...
def check_activation(activation: Activation, /) -> None: ...
def open_device(device: _Selector, /) -> Device: ...
def set_tuning(device: Device, choices: list[tuple[Any, ...]], /) -> None: ...
def set_tuning_loader(loader: Callable[[Device], None], /) -> None: ...
def add_driver(path: str, /) -> None: ...
def drain_queues() -> None: ...
