# A DeviceArray is array-like too, so an overload for resident arrays overlaps the next.
# mypy: disable-error-code=overload-overlap

from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import Any, Generic, Literal, NamedTuple, SupportsIndex, TypedDict, final, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import TypeVar, Unpack

from clgemm._activation import Activation
from clgemm._kernels import Kernel
from clgemm._packed import Packed
from clgemm._pyopencl import _Link
from clgemm._stages import Dequantize, FixedPoint, IntegerScale, Requantize
from clgemm.typing import (
    ActivationName,
    AnyArray,
    DeviceLike,
    OnHost,
    Overflow,
    Precision,
    Resident,
    _Out,
)

_Output = Requantize | FixedPoint | IntegerScale | Dequantize | None
_Key = SupportsIndex | slice | EllipsisType | None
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
    @property
    def _queue(self) -> int: ...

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
    def mT(self) -> DeviceArray: ...
    @property
    def size(self) -> int: ...
    @property
    def _description(self) -> _Description: ...
    @property
    def _memory(self) -> tuple[int, int]: ...
    @property
    def _link(self) -> _Link | None: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[DeviceArray]: ...
    def __reversed__(self) -> Iterator[DeviceArray]: ...
    def __contains__(self, value: object, /) -> bool: ...
    def __getitem__(self, key: _Key | tuple[_Key, ...], /) -> DeviceArray: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __complex__(self) -> complex: ...
    def __hash__(self) -> int: ...
    def __eq__(self, other: object, /) -> NDArray[np.bool_]: ...  # type: ignore[override]
    def __ne__(self, other: object, /) -> NDArray[np.bool_]: ...  # type: ignore[override]
    def __lt__(self, other: AnyArray, /) -> NDArray[np.bool_]: ...
    def __le__(self, other: AnyArray, /) -> NDArray[np.bool_]: ...
    def __gt__(self, other: AnyArray, /) -> NDArray[np.bool_]: ...
    def __ge__(self, other: AnyArray, /) -> NDArray[np.bool_]: ...
    @overload
    def __matmul__(self, other: Resident | Packed, /) -> DeviceArray: ...
    @overload
    def __matmul__(self, other: OnHost, /) -> NDArray[Any]: ...
    @overload
    def __rmatmul__(self, other: Resident | Packed, /) -> DeviceArray: ...
    @overload
    def __rmatmul__(self, other: OnHost, /) -> NDArray[Any]: ...
    def __imatmul__(self, other: _Operand, /) -> DeviceArray: ...  # type: ignore[misc]
    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex]) -> DeviceArray: ...
    def transpose(self, *axes: SupportsIndex | Sequence[SupportsIndex] | None) -> DeviceArray: ...
    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> DeviceArray: ...
    def copy(self) -> DeviceArray: ...
    def item(self, *index: SupportsIndex | tuple[SupportsIndex, ...]) -> Any: ...
    def numpy(self) -> NDArray[Any]: ...
    def to_pyopencl(self) -> Any: ...
    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        /,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def _view(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        layout: _Layout = None,
        offset_bytes: int = 0,
        strides: Sequence[int] | None = None,
        /,
    ) -> DeviceArray: ...

_Selector = DeviceLike | None
_Operand = AnyArray | Packed
_AnyOut = NDArray[Any] | Resident | None
_Array = TypeVar("_Array", default=Any)

class TopKResult(NamedTuple, Generic[_Array]):
    values: _Array
    indices: _Array

class _Choices(TypedDict, total=False):
    kernel: Kernel | str | None
    device: _Selector

class _GemmOptions(_Choices, total=False):
    alpha: float
    beta: float
    activation: ActivationName | Activation | None
    precision: Precision
    out_dtype: DTypeLike | None

class _GemmLowpOptions(_Choices, total=False):
    a_zero_point: AnyArray
    b_zero_point: AnyArray
    output: _Output
    overflow: Overflow

class _TopKOptions(_Choices, total=False):
    largest: bool
    sorted: bool

@overload
def gemm(
    a: _Operand, b: _Operand, c: AnyArray | None = None, *, out: _Out, **options: Unpack[_GemmOptions]
) -> _Out: ...
@overload
def gemm(
    a: Resident, b: _Operand, c: AnyArray | None = None, *, out: None = None, **options: Unpack[_GemmOptions]
) -> DeviceArray: ...
@overload
def gemm(
    a: OnHost | Packed,
    b: _Operand,
    c: AnyArray | None = None,
    *,
    out: None = None,
    **options: Unpack[_GemmOptions],
) -> NDArray[Any]: ...
@overload
def gemmlowp(
    a: _Operand, b: _Operand, bias: AnyArray | None = None, *, out: _Out, **options: Unpack[_GemmLowpOptions]
) -> _Out: ...
@overload
def gemmlowp(
    a: Resident,
    b: _Operand,
    bias: AnyArray | None = None,
    *,
    out: None = None,
    **options: Unpack[_GemmLowpOptions],
) -> DeviceArray: ...
@overload
def gemmlowp(
    a: OnHost | Packed,
    b: _Operand,
    bias: AnyArray | None = None,
    *,
    out: None = None,
    **options: Unpack[_GemmLowpOptions],
) -> NDArray[Any]: ...
@overload
def matmul(
    a: _Operand,
    b: _Operand,
    out: _Out | tuple[_Out],
    *,
    dtype: DTypeLike | None = None,
    device: _Selector = None,
) -> _Out: ...
@overload
def matmul(
    a: Resident | Packed,
    b: Resident | Packed,
    out: None = None,
    *,
    dtype: DTypeLike | None = None,
    device: _Selector = None,
) -> DeviceArray: ...
@overload
def matmul(
    a: _Operand, b: _Operand, out: None = None, *, dtype: DTypeLike | None = None, device: _Selector = None
) -> NDArray[Any]: ...
@overload
def requantize(
    acc: AnyArray, output: _Output, bias: AnyArray | None = None, *, out: _Out, device: _Selector = None
) -> _Out: ...
@overload
def requantize(
    acc: Resident,
    output: _Output,
    bias: AnyArray | None = None,
    *,
    out: None = None,
    device: _Selector = None,
) -> DeviceArray: ...
@overload
def requantize(
    acc: OnHost, output: _Output, bias: AnyArray | None = None, *, out: None = None, device: _Selector = None
) -> NDArray[Any]: ...
@overload
def topk(
    x: Resident, k: SupportsIndex, axis: SupportsIndex = -1, **options: Unpack[_TopKOptions]
) -> TopKResult[DeviceArray]: ...
@overload
def topk(
    x: OnHost, k: SupportsIndex, axis: SupportsIndex = -1, **options: Unpack[_TopKOptions]
) -> TopKResult[NDArray[Any]]: ...
@overload
def quantize_multiplier(scale: float | np.floating[Any]) -> tuple[int, int]: ...
@overload
def quantize_multiplier(scale: AnyArray) -> tuple[NDArray[np.int32], NDArray[np.int32]]: ...
def devices() -> list[Device]: ...
def default_device() -> Device: ...
def set_default_device(device: _Selector) -> None: ...
def synchronize(device: _Selector = None) -> None: ...
def release_memory(device: _Selector = None) -> None: ...
def to_device(x: AnyArray, device: _Selector = None) -> DeviceArray: ...
def empty(
    shape: SupportsIndex | Sequence[SupportsIndex], dtype: DTypeLike, device: _Selector = None
) -> DeviceArray: ...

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
def pack(x: _Operand, layout: _Layout, out: _AnyOut = None, device: _Selector = None) -> DeviceArray: ...
def cast(
    x: _Operand, dtype: DTypeLike | None = None, out: _AnyOut = None, device: _Selector = None
) -> DeviceArray: ...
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
    for_groups: bool,
    /,
) -> DeviceArray: ...
def linear(x: Any, layer: Layer, *options: Any, **named_options: Any) -> Any: ...
def conv2d(
    x: Any, w: Any, bias: Any, window: Any, *options: Any, **named_options: Any
) -> NDArray[Any] | DeviceArray: ...
def quant_conv2d(x: Any, layer: Layer, *options: Any, convolution: Any, **named_options: Any) -> Any: ...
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
def device_on_queue(queue: int, /) -> Device: ...
def borrow_memory(device: Device, buffer: int, size: int, link: _Link, /) -> DeviceArray: ...
def lend_memory(array: DeviceArray, link: _Link, /) -> _Link: ...
def from_dlpack(capsule: object, name: str, /) -> NDArray[Any]: ...
def to_dlpack(
    array: DeviceArray | NDArray[Any], device: tuple[int, int], is_versioned: bool, is_copied: bool, /
) -> object: ...
