"""Block layouts, and the kernels that can be listed and forced."""

from __future__ import annotations

import operator
from typing import Any, Literal, get_args

from numpy.typing import DTypeLike

from clgemm import _core
from clgemm._option import Option
from clgemm._renamed_variants import current_name
from clgemm.typing import (
    DeviceLike,
    KernelFamily,
    Precision,
)


class _BlockInfo(Option):
    k0: int
    transpose: bool
    interleave: bool
    _layout: tuple[int, ...]

    def _set(self, kind: int, transpose: bool, interleave: bool, **sizes: int) -> None:
        sizes = {name: operator.index(size) for name, size in sizes.items()}
        if any(abs(size) >= 2**31 for size in sizes.values()):
            raise ValueError(f"{type(self).__name__} has a size far out of range: {sizes}")
        flags = {"transpose": transpose, "interleave": interleave}
        for name, flag in flags.items():
            if isinstance(flag, (str, bytes)):
                raise TypeError(f"{type(self).__name__}: {name} must be True or False, not {flag!r}")
            flags[name] = bool(flag)
        self._freeze({**sizes, **flags}, _layout=(kind, *sizes.values(), *flags.values(), 0))
        _core.storage_of(((0, 0), "uint8", None, self._layout), type(self).__name__)


class LhsInfo(_BlockInfo):
    """A left operand in blocks of m0 rows by k0 columns, v0 of them side by side in each packed row.

    >>> LhsInfo(4, 2)
    LhsInfo(m0=4, k0=2, v0=1, transpose=False, interleave=False)
    """

    m0: int
    v0: int

    def __init__(
        self, m0: int, k0: int, v0: int = 1, transpose: bool = False, interleave: bool = False
    ) -> None:
        self._set(_core.LHS_BLOCKS, transpose, interleave, m0=m0, k0=k0, v0=v0)


class RhsInfo(_BlockInfo):
    """A right operand in blocks of k0 rows by n0 columns, h0 of them side by side in each packed row.

    >>> RhsInfo(8, 4, transpose=True)
    RhsInfo(n0=8, k0=4, h0=1, transpose=True, interleave=False)
    """

    n0: int
    h0: int

    def __init__(
        self, n0: int, k0: int, h0: int = 1, transpose: bool = False, interleave: bool = False
    ) -> None:
        self._set(_core.RHS_BLOCKS, transpose, interleave, n0=n0, k0=k0, h0=h0)


def require_type(value: object, expected: type | tuple[type, ...], name: str) -> None:
    if not isinstance(value, expected):
        names = [kind.__name__ for kind in (expected if isinstance(expected, tuple) else (expected,))]
        raise TypeError(f"{name} must be {' or '.join(names)}, not {type(value).__name__}")


class Kernel(Option):
    """A kernel to force: a family and, for a product, optionally the block sizes of the portable kernel.

    Those that kernels() lists and that `op.kernel` gives stand for one variant, whose `name` may change
    between versions.

    >>> Kernel("reshaped", LhsInfo(4, 4), RhsInfo(8, 4)).name
    'reshaped_4x8x4'
    """

    family: KernelFamily
    name: str
    lhs: LhsInfo | None
    rhs: RhsInfo | None
    _tile: tuple[int, int, int]

    def __init__(self, family: KernelFamily, lhs: LhsInfo | None = None, rhs: RhsInfo | None = None) -> None:
        require_type(family, str, "Kernel: family")
        if family not in get_args(KernelFamily):
            raise ValueError(f"Kernel: family is {family!r}, but must be one of {get_args(KernelFamily)}")
        if lhs is not None:
            require_type(lhs, LhsInfo, "Kernel: lhs")
        if rhs is not None:
            require_type(rhs, RhsInfo, "Kernel: rhs")
        self._set(family, lhs, rhs)

    def _set(
        self, family: KernelFamily, lhs: LhsInfo | None, rhs: RhsInfo | None, variant: str | None = None
    ) -> None:
        sized = f"{family}_{lhs.m0}x{rhs.n0}x{rhs.k0}" if lhs and rhs else family
        self._freeze(
            {"family": family, "lhs": lhs, "rhs": rhs, "name": variant},
            name=variant or sized,
            _clgemm_kernel=(variant or "", family, lhs and lhs._layout, rhs and rhs._layout),
        )

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Kernel:
        kernel = cls.__new__(cls)
        kernel._set(
            state["family"], state["lhs"], state["rhs"], state["name"] and current_name(state["name"])
        )
        return kernel

    @classmethod
    def _from_core(cls, fields: tuple[Any, ...]) -> Kernel:
        name, family, lhs, rhs, tile = fields
        kernel = cls.__new__(cls)
        kernel._set(family, lhs and LhsInfo(*lhs[1:6]), rhs and RhsInfo(*rhs[1:6]), None if lhs else name)
        vars(kernel)["_tile"] = tile
        return kernel


def kernels(
    operation: Literal["gemm", "gemmlowp", "topk", "linear"],
    dtype: DTypeLike,
    device: DeviceLike | None = None,
    *,
    precision: Precision = "highest",
) -> list[Kernel]:
    """List the variants of "gemm", "gemmlowp", "topk" or "linear" that the device runs at this precision.

    >>> "radix_sort" in [kernel.family for kernel in kernels("topk", "float32")]
    True
    """
    return [Kernel._from_core(fields) for fields in _core.list_kernels(operation, dtype, precision, device)]
