"""Descriptions of tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from clgemm import _core
from clgemm._foreign import adopt
from clgemm._option import Option
from clgemm._packed import Packed
from clgemm.typing import (
    AnyArray,
)


class TensorInfo(Option):
    """The shape, dtype and strides of a tensor, without its data. Strides count bytes, as in NumPy.

    >>> TensorInfo((2, 3), "float16").strides
    (6, 2)
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    _clgemm_tensor: tuple[Any, ...]

    def __init__(self, shape: int | Sequence[int], dtype: DTypeLike) -> None:
        self._set(_core.storage_of((shape, dtype, None, None), "TensorInfo"))

    def _set(self, description: tuple[Any, ...]) -> None:
        shape, dtype, strides, layout = description
        self._freeze(
            {"shape": shape, "dtype": dtype.name, "strides": strides, "_layout": layout},
            dtype=dtype,
            _clgemm_tensor=description,
        )

    @classmethod
    def _from_core(cls, description: tuple[Any, ...]) -> TensorInfo:
        info = cls.__new__(cls)
        info._set(description)
        return info

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> TensorInfo:
        return cls._from_core((state["shape"], np.dtype(state["dtype"]), state["strides"], state["_layout"]))

    @classmethod
    def of(cls, array: AnyArray | Packed | TensorInfo) -> TensorInfo:
        """Describe a NumPy array, a DeviceArray or a Packed."""
        if isinstance(array, TensorInfo):
            return array
        source = array._clgemm_tensor if isinstance(array, Packed) else adopt(array, "TensorInfo.of: array")
        if isinstance(source, _core.DeviceArray):
            return cls._from_core(source._description)
        host = np.asarray(source)
        return cls._from_core((host.shape, cls(host.shape, host.dtype).dtype, host.strides, None))

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take, padding included if they are packed."""
        shape, dtype, _, layout = self._clgemm_tensor
        shape, dtype, _, _ = _core.storage_of((shape, dtype, None, layout), "TensorInfo")
        return int(math.prod(shape) * dtype.itemsize)
