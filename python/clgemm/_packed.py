"""Operands that were packed ahead of their products."""

# A DeviceArray is array-like too, so an overload for resident arrays overlaps the next.
# mypy: disable-error-code=overload-overlap

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clgemm import _core, _dispatch, _pickling
from clgemm._core import Device, DeviceArray
from clgemm._foreign import adopt
from clgemm._kernels import LhsInfo, RhsInfo, require_type
from clgemm.typing import (
    AnyArray,
    DeviceLike,
    OnHost,
    Precision,
    Resident,
)


class Packed:
    """A snapshot of an operand in a packed layout, on a device.

    prepare(), reshape_lhs() and reshape_rhs() make one. Packed(data, shape, info) takes data that was packed
    elsewhere: `shape` is that of the unpacked operand, and `info` an LhsInfo or RhsInfo.

    >>> np.asarray(Packed([[1, 3, 2, 4]], (2, 2), RhsInfo(2, 2, transpose=True)))
    array([[1, 2],
           [3, 4]])
    """

    _clgemm_tensor: DeviceArray
    _info: LhsInfo | RhsInfo | None
    _precision: Precision = "highest"

    def __init__(self, data: AnyArray, shape: Sequence[int], info: LhsInfo | RhsInfo) -> None:
        require_type(info, (LhsInfo, RhsInfo), "Packed: info")
        source = adopt(data, "Packed: data")
        snapshot = source.copy() if isinstance(source, DeviceArray) else _core.to_device(source)
        expected = _core.storage_of((shape, snapshot.dtype, None, info._layout), "Packed: the operand")[0]
        if snapshot.shape != expected:
            raise ValueError(
                f"Packed: data has shape {snapshot.shape}, but {shape} packed as {info} has shape {expected}"
            )
        self._clgemm_tensor = snapshot._view(shape, snapshot.dtype, info._layout)
        self._info = info

    @classmethod
    def _holding(cls, tensor: DeviceArray, info: LhsInfo | RhsInfo | None) -> Packed:
        packed = cls.__new__(cls)
        packed._clgemm_tensor, packed._info = tensor, info
        return packed

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the unpacked operand."""
        return self._clgemm_tensor.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._clgemm_tensor.dtype

    @property
    def info(self) -> LhsInfo | RhsInfo | None:
        """The layout, or None for the private one of prepare()."""
        return self._info

    @property
    def device(self) -> Device:
        return self._clgemm_tensor.device

    def numpy(self) -> NDArray[Any]:
        """Return the packed data in the layout of `info` or, where that is None, the unpacked operand."""
        return (self._clgemm_tensor if self._info else _core.pack(self, None)).numpy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Download the unpacked operand."""
        return _core.pack(self, None).__array__(dtype, copy)

    __array_ufunc__ = _dispatch.ufunc

    @overload
    def __matmul__(self, other: Resident | Packed) -> DeviceArray: ...
    @overload
    def __matmul__(self, other: OnHost) -> NDArray[Any]: ...
    def __matmul__(self, other: Any) -> Any:
        return _dispatch.multiply(self, other)

    @overload
    def __rmatmul__(self, other: Resident | Packed) -> DeviceArray: ...
    @overload
    def __rmatmul__(self, other: OnHost) -> NDArray[Any]: ...
    def __rmatmul__(self, other: Any) -> Any:
        return _dispatch.multiply(other, self)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"data": self.numpy(), "shape": self.shape, "info": self._info, "precision": self._precision}
        return _pickling.reduce("Packed", state)

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Packed:
        if state["info"] is None:
            return prepare(state["data"], precision=state["precision"])
        return cls(state["data"], state["shape"], state["info"])

    def __repr__(self) -> str:
        return f"<clgemm.Packed {self.shape} {self.dtype}, {self._info or 'prepared'}, on {self.device.name}>"


def unpacked(x: Any) -> Any:
    """Return a Packed's operand as a NumPy array, and anything else as it is."""
    return _core.pack(x, None).numpy() if isinstance(x, Packed) else x


def _pack(x: Any, layout: Any, device: DeviceLike | None, caller: str, name: str) -> DeviceArray:
    """One operator serves three functions, and its messages know neither their names nor their arguments'."""
    try:
        return _core.pack(x, layout, device=device)
    except (TypeError, ValueError, MemoryError, _core.DeviceError) as error:
        if str(error).startswith("pack: "):
            error.args = (str(error).replace("pack", caller, 1).replace(": the matrix", f": {name}", 1),)
        raise


def prepare(
    b: AnyArray | Packed,
    *,
    precision: Precision = "highest",
    device: DeviceLike | None = None,
) -> Packed:
    """Pack constant weights once, in the device's best layout for every M.

    The result works with any precision, and is fastest with the one named here.

    >>> weights = prepare(np.float32([[1, 2], [3, 4]]))
    >>> np.float32([1, 1]) @ weights
    array([4., 6.], dtype=float32)
    """
    source = adopt(b, "prepare: b")
    source = source if isinstance(source, (DeviceArray, Packed)) else np.asanyarray(source)
    if device is None and not isinstance(source, np.ndarray):
        device = source.device
    layout = _core.prepared_layout(source.dtype, precision, device)
    packed = Packed._holding(_pack(source, layout, device, "prepare", "b"), None)
    packed._precision = precision
    return packed


def reshape_lhs(a: AnyArray | Packed, info: LhsInfo, *, device: DeviceLike | None = None) -> Packed:
    """Pack a left operand of any dtype into the blocks that `info` describes.

    >>> reshape_lhs([[1, 2], [3, 4]], LhsInfo(2, 1)).numpy()
    array([[1, 3, 2, 4]])
    """
    require_type(info, LhsInfo, "reshape_lhs: info")
    return Packed._holding(_pack(a, info._layout, device, "reshape_lhs", "a"), info)


def reshape_rhs(b: AnyArray | Packed, info: RhsInfo, *, device: DeviceLike | None = None) -> Packed:
    """Pack a right operand of any dtype into the blocks that `info` describes.

    >>> reshape_rhs([[1, 2], [3, 4]], RhsInfo(1, 2)).numpy()
    array([[1, 3],
           [2, 4]])
    """
    require_type(info, RhsInfo, "reshape_rhs: info")
    return Packed._holding(_pack(b, info._layout, device, "reshape_rhs", "b"), info)
