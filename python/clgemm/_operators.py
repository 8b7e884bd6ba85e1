"""Operators: validate, configure once, and run many times."""

# A DeviceArray is array-like too, so an overload for resident arrays overlaps the next.
# mypy: disable-error-code=overload-overlap

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, SupportsIndex, overload

from numpy.typing import NDArray

from clgemm import _core
from clgemm._core import DeviceArray, TopKResult
from clgemm._kernels import Kernel
from clgemm._packed import Packed
from clgemm._tensor_info import TensorInfo
from clgemm.typing import (
    AnyArray,
    OnHost,
    Resident,
    _Out,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from clgemm._core import _GemmLowpOptions, _GemmOptions, _TopKOptions

Operand = AnyArray | Packed
Described = Operand | TensorInfo


@dataclass(frozen=True)
class Status:
    """The verdict of a validate(): true if the operator can be configured, else `message` says why not.

    >>> bool(TopK.validate(TensorInfo(3, "float32"), 4))
    False
    """

    message: str = ""

    def __bool__(self) -> bool:
        return not self.message


class _Operator:
    _operation: ClassVar[str]

    kernel: Kernel
    """The kernel that was chosen."""
    workspace_bytes: int
    """The scratch memory that a run needs."""

    def _configure(self, arguments: tuple[Any, ...], options: Mapping[str, Any]) -> list[TensorInfo]:
        operator = _core.configure(self._operation, arguments, dict(options))
        kernel, self.workspace_bytes, results = operator.summary()
        self.kernel = Kernel._from_core(kernel)
        self._run = operator.run
        return [TensorInfo._from_core(result) for result in results if result]

    @classmethod
    def validate(cls, *arguments: Any, **options: Any) -> Status:
        """Check the constructor's arguments, without raising, compiling or allocating on the device."""
        try:
            _core.validate(cls._operation, arguments, options)
        except Exception as error:
            return Status(str(error) or type(error).__name__)
        return Status()

    def __repr__(self) -> str:
        return (
            f"<clgemm.{type(self).__name__} on {self.kernel.name}, workspace of {self.workspace_bytes} bytes>"
        )


class Gemm(_Operator):
    """gemm() for fixed shapes and options. Arrays given here supply only their description.

    >>> a = np.float32([[1, 2], [3, 4]])
    >>> op = Gemm(a, a[0], alpha=2)
    >>> op(a, a[1])
    array([22., 50.], dtype=float32)
    """

    _operation = "gemm"

    def __init__(
        self, a: Described, b: Described, c: Described | None = None, **options: Unpack[_GemmOptions]
    ) -> None:
        (self.result,) = self._configure((a, b, c), options)

    if TYPE_CHECKING:

        @classmethod
        def validate(
            cls, a: Described, b: Described, c: Described | None = None, **options: Unpack[_GemmOptions]
        ) -> Status: ...

    @overload
    def __call__(
        self,
        a: Operand,
        b: Operand,
        c: Operand | None = None,
        *,
        out: _Out,
        workspace: DeviceArray | None = None,
    ) -> _Out: ...
    @overload
    def __call__(
        self,
        a: Resident,
        b: Operand,
        c: Operand | None = None,
        *,
        out: None = None,
        workspace: DeviceArray | None = None,
    ) -> DeviceArray: ...
    @overload
    def __call__(
        self,
        a: OnHost | Packed,
        b: Operand,
        c: Operand | None = None,
        *,
        out: None = None,
        workspace: DeviceArray | None = None,
    ) -> NDArray[Any]: ...
    def __call__(
        self,
        a: Operand,
        b: Operand,
        c: Operand | None = None,
        *,
        out: Any = None,
        workspace: DeviceArray | None = None,
    ) -> Any:
        return self._run(a, b, c, out, None, workspace)


class GemmLowp(_Operator):
    """gemmlowp() for fixed shapes and options, zero points and the output stage among them.

    >>> a = np.uint8([[130, 127]])
    >>> GemmLowp(a, TensorInfo((2, 1), "int8"), a_zero_point=128)(a, np.int8([[5], [3]]))
    array([[7]], dtype=int32)
    """

    _operation = "gemmlowp"

    def __init__(
        self, a: Described, b: Described, bias: Described | None = None, **options: Unpack[_GemmLowpOptions]
    ) -> None:
        (self.result,) = self._configure((a, b, bias), options)

    if TYPE_CHECKING:

        @classmethod
        def validate(
            cls,
            a: Described,
            b: Described,
            bias: Described | None = None,
            **options: Unpack[_GemmLowpOptions],
        ) -> Status: ...

    @overload
    def __call__(
        self,
        a: Operand,
        b: Operand,
        bias: Operand | None = None,
        *,
        out: _Out,
        workspace: DeviceArray | None = None,
    ) -> _Out: ...
    @overload
    def __call__(
        self,
        a: Resident,
        b: Operand,
        bias: Operand | None = None,
        *,
        out: None = None,
        workspace: DeviceArray | None = None,
    ) -> DeviceArray: ...
    @overload
    def __call__(
        self,
        a: OnHost | Packed,
        b: Operand,
        bias: Operand | None = None,
        *,
        out: None = None,
        workspace: DeviceArray | None = None,
    ) -> NDArray[Any]: ...
    def __call__(
        self,
        a: Operand,
        b: Operand,
        bias: Operand | None = None,
        *,
        out: Any = None,
        workspace: DeviceArray | None = None,
    ) -> Any:
        return self._run(a, b, bias, out, None, workspace)


class TopK(_Operator):
    """topk() for a fixed shape and options. `result` describes the values and the indices.

    >>> TopK(TensorInfo(3, "float64"), 1)([3.0, 9.0, 5.0]).indices
    array([1])
    """

    _operation = "topk"

    def __init__(
        self, x: Described, k: SupportsIndex, axis: SupportsIndex = -1, **options: Unpack[_TopKOptions]
    ) -> None:
        self.result = TopKResult(*self._configure((x, k, axis), options))

    if TYPE_CHECKING:

        @classmethod
        def validate(
            cls, x: Described, k: SupportsIndex, axis: SupportsIndex = -1, **options: Unpack[_TopKOptions]
        ) -> Status: ...

    @overload
    def __call__(
        self, x: Operand, *, out: Sequence[_Out], workspace: DeviceArray | None = None
    ) -> TopKResult[_Out]: ...
    @overload
    def __call__(
        self, x: Resident, *, out: None = None, workspace: DeviceArray | None = None
    ) -> TopKResult[DeviceArray]: ...
    @overload
    def __call__(
        self, x: OnHost, *, out: None = None, workspace: DeviceArray | None = None
    ) -> TopKResult[NDArray[Any]]: ...
    def __call__(self, x: Operand, *, out: Any = None, workspace: DeviceArray | None = None) -> TopKResult:
        """Run the operator. `out` is a pair of arrays, for the values and the indices."""
        if out is not None and (not isinstance(out, (tuple, list)) or len(out) != 2):
            raise TypeError("topk: out must be a pair of arrays, (values, indices)")
        values, indices = out or (None, None)
        result: TopKResult = self._run(x, None, None, values, indices, workspace)
        return result
