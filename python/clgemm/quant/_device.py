"""From quantization parameters to the core's kernels. Callers have checked them against the shapes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from clgemm import _core
from clgemm._activation import Activation
from clgemm._core import Device, DeviceArray

if TYPE_CHECKING:
    from clgemm.quant import QParams


def _convert(x: DeviceArray, params: "QParams") -> DeviceArray:
    row_major = x.reshape(x.shape)
    return _core.quantize(
        row_major, params.scale, params.zero_point, params.axis or 0, params.block or 0, params.bits
    )


def quantize(x: DeviceArray, params: "QParams") -> DeviceArray:
    """Waits for x, to see whether it holds NaN, which ranks above every other value."""
    values = _convert(x, params)
    if x.nbytes and np.isnan(_core.topk(x.reshape(-1), 1).values.numpy()[0]):
        raise ValueError(
            "quantize: x holds NaN, which no integer stands for; replace it, as with np.nan_to_num"
        )
    return values


def dequantize(values: DeviceArray, params: "QParams") -> DeviceArray:
    return _convert(values, params)


class PackedWeights:
    """A (K, N) matrix for weight-only products, on one device."""

    def __init__(self, values: NDArray[Any] | DeviceArray, params: "QParams", device: Device) -> None:
        block = [max(size, 1) for size in values.shape]
        scale, zero_point = params.scale, params.zero_point
        if scale.ndim == 2:
            block = [1, 1]
        if scale.ndim and params.axis is not None:
            block[params.axis] = params.block or 1
        grid = [-(-size // side) for size, side in zip(values.shape, block, strict=True)]
        scale, zero_point = (np.resize(each, grid) for each in (scale, zero_point))
        self._format = (*values.shape, *block, params.bits, float(scale.max(initial=0)) * 2**params.bits)
        if isinstance(values, DeviceArray):
            values = _core.to_device(values, device)
        self._bytes = _core.pack_weights(values, scale, zero_point, self._format, device)
        self.nbytes = self._bytes.nbytes

    def multiply(
        self,
        x: NDArray[Any] | DeviceArray,
        bias: NDArray[Any] | DeviceArray | None,
        activation: str | Activation | None,
    ) -> Any:
        try:
            return _core.weight_only(x, self._bytes, bias, self._format, activation)
        except MemoryError:
            if isinstance(x, DeviceArray) or x.size <= x.shape[-1]:
                raise
        axis = int(np.argmax(x.shape[:-1]))
        return np.concatenate(
            [self.multiply(half, bias, activation) for half in np.array_split(x, 2, axis)], axis
        )
