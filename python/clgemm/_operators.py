"""Operators: validate, configure once, and run many times."""

from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from clgemm import _core
from clgemm._core import DeviceArray, TopKResult
from clgemm._kernels import Kernel
from clgemm._packed import Packed
from clgemm._tensor_info import TensorInfo

_Operand = ArrayLike | DeviceArray | Packed
_Described = _Operand | TensorInfo


@dataclass(frozen=True)
class Status:
    """The verdict of a validate(): true if the operator can be configured, else `message` says why not."""

    message: str = ""

    def __bool__(self) -> bool:
        return not self.message


class _Operator:
    _operation: ClassVar[str]

    kernel: Kernel
    """The kernel that was chosen."""
    workspace_bytes: int
    """The scratch memory that a run needs."""

    def _configure(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> list[TensorInfo]:
        operator = _core.configure(self._operation, arguments, options)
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
    """gemm() for fixed shapes and options. Arrays given here supply only their description."""

    _operation = "gemm"

    def __init__(self, a: _Described, b: _Described, c: _Described | None = None, **options: Any) -> None:
        (self.result,) = self._configure((a, b, c), options)

    def __call__(
        self,
        a: _Operand,
        b: _Operand,
        c: _Operand | None = None,
        *,
        out: Any = None,
        workspace: DeviceArray | None = None,
    ) -> Any:
        return self._run(a, b, c, out, None, workspace)


class GemmLowp(_Operator):
    """gemmlowp() for fixed shapes and options, zero points and the output stage among them."""

    _operation = "gemmlowp"

    def __init__(self, a: _Described, b: _Described, bias: _Described | None = None, **options: Any) -> None:
        (self.result,) = self._configure((a, b, bias), options)

    def __call__(
        self,
        a: _Operand,
        b: _Operand,
        bias: _Operand | None = None,
        *,
        out: Any = None,
        workspace: DeviceArray | None = None,
    ) -> Any:
        return self._run(a, b, bias, out, None, workspace)


class TopK(_Operator):
    """topk() for a fixed shape and options. `result` describes the values and the indices."""

    _operation = "topk"

    def __init__(self, x: _Described, k: int, axis: int = -1, **options: Any) -> None:
        self.result = TopKResult(*self._configure((x, k, axis), options))

    def __call__(self, x: _Operand, *, out: Any = None, workspace: DeviceArray | None = None) -> TopKResult:
        """Run the operator. `out` is a pair of arrays, for the values and the indices."""
        if out is not None and (not isinstance(out, (tuple, list)) or len(out) != 2):
            raise TypeError("topk: out must be a pair of arrays, (values, indices)")
        values, indices = out or (None, None)
        result: TopKResult = self._run(x, None, None, values, indices, workspace)
        return result
