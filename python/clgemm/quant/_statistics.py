"""Statistics: what GPTQ, AWQ and SmoothQuant need to know of a layer's samples."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from clgemm import _core, _pickling
from clgemm._core import Device, DeviceArray
from clgemm.quant._arguments import Array, float_operand, integer
from clgemm.quant._quantized import QuantizedArray
from clgemm.typing import AnyArray, DeviceLike


def as_rows(x: Array | DeviceArray, width: int, name: str) -> Array | DeviceArray:
    if x.shape[-1:] != (width,):
        raise ValueError(
            f"{name} has shape {x.shape}, but must be (..., {width}), since the weight has {width} rows; "
            "a weight is (K, N), so transpose PyTorch's"
        )
    return x.reshape(math.prod(x.shape[:-1]), width)


class Statistics:
    """Sums over the samples of a layer with `k` inputs, which quantize() takes as `inputs`.

    It keeps no samples, so a hook can feed it, and layers with the same input can share one. It holds a
    K by K matrix on its device, where the methods then run. Threads may share it, and take turns.

    >>> statistics = Statistics(2)
    >>> statistics.add([[1.0, 0.0], [0.0, 3.0]])
    >>> w = [[1.0], [0.25]]
    >>> statistics.loss(w, quantize(w, bits=2, symmetric=True))
    0.28125
    """

    def __init__(self, k: int, *, device: DeviceLike | None = None) -> None:
        self._sums, self._lock = _core.Sums(device, integer(k, "Statistics: k")), threading.RLock()

    @classmethod
    def _of_sums(cls, sums: _core.Sums) -> Statistics:
        made = cls.__new__(cls)
        made._sums, made._lock = sums, threading.RLock()
        return made

    @property
    def k(self) -> int:
        return self._sums.sizes[0]

    @property
    def samples(self) -> int:
        return self._sums.sizes[2]

    @property
    def device(self) -> Device:
        return self._sums.device

    def add(self, x: AnyArray, output_gradients: AnyArray | None = None) -> None:
        """Take samples of shape (..., K). NaN or infinity is a ValueError, which changes nothing.

        `output_gradients` are those of a loss with respect to the layer's output, (..., N), in every call
        or in none. With them, the methods favour the samples and the outputs that matter to that loss.
        """
        x, gradients = float_operand(x, "add: x"), None
        rows = as_rows(x, self.k, "add: x")
        if output_gradients is not None:
            gradients = float_operand(output_gradients, "add: output_gradients")
            if gradients.ndim != x.ndim or gradients.shape[:-1] != x.shape[:-1]:
                raise ValueError(
                    f"add: output_gradients has shape {gradients.shape}, but x has {x.shape}; "
                    "they must agree except in the last axis"
                )
            gradients = gradients.reshape(len(rows), gradients.shape[-1])
        with self._lock:
            self._sums.add(rows, gradients)

    def loss(self, w: AnyArray, quantized: QuantizedArray) -> float:
        """Return what a sample loses on average when `quantized` takes the place of the (K, N) weight `w`.

        That is the squared error of the output or, with gradients g, an estimate of (g . error)² / 2.
        """
        if not isinstance(quantized, QuantizedArray):
            raise TypeError(f"loss: quantized must be a QuantizedArray, not a {type(quantized).__name__}")
        with self._lock:
            return self._sums.loss(float_operand(w, "loss: w"), quantized._tensor)

    def _saved(self) -> tuple[bytearray, Array]:
        """Also return a view of the first two arrays of sums, which follow all that empty statistics save."""
        with self._lock:
            saved = bytearray(self._sums.save())
        start = len(_core.Sums(self.device, 0).save())
        return saved, np.frombuffer(saved, np.float64, 2 * self.k, start).reshape(2, self.k)

    def _input_sizes(self) -> Array:
        """Return each input's greatest |x| and its sum of |x|, which only the methods that scale read."""
        return self._saved()[1].copy()

    def _with_input_sizes(self, sizes: Array) -> Statistics:
        saved, own = self._saved()
        own[:] = sizes
        return self._of_sums(_core.Sums(self.device, bytes(saved)))

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return _pickling.reduce("quant.Statistics", {"sums": self._sums.save()})

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Statistics:
        return cls._of_sums(_core.Sums(None, state["sums"]))

    def __repr__(self) -> str:
        k, n, samples = self._sums.sizes
        gradients = f", with gradients of {n} outputs" if n else ""
        return f"<Statistics of {samples} samples of {k} inputs{gradients}, on {self.device.name}>"
