"""What the methods need to know of a layer's inputs, gathered in one pass and in bounded memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from clgemm import _core
from clgemm.quant._arguments import Array, float32, float_operand
from clgemm.quant._calibration import batches_of
from clgemm.quant._quantized import QuantizedArray
from clgemm.typing import AnyArray, DeviceLike

_CHUNK_ROWS = 512
# No input counts as less than this share of the median one, so a quiet input's weights are not given up.
_QUIETEST = 0.02
_DAMPING = 0.01
# What is added to that when there are as many samples as inputs.
_DAMPING_WHEN_SQUARE = 0.2


class InputStatistics(NamedTuple):
    """`peak` and `mean` are of each input's magnitude. `hessian` is a multiple of x.T @ x, damped."""

    samples: int
    peak: Array
    mean: Array
    hessian: Array | None


def revived(sizes: Array) -> Array:
    """Return positive float64 sizes. An input that was always 0 may not stay so, and is taken as typical."""
    alive = sizes[sizes > 0].astype(np.float64)
    typical = np.median(alive) if alive.size else 1.0
    return np.where(sizes > 0, np.maximum(sizes.astype(np.float64), typical * _QUIETEST), typical)


def _chunks(inputs: Any, width: int) -> Iterator[Array]:
    """Yield the same rows in the same chunks however they were batched, through one buffer."""
    chunk, filled = np.empty((_CHUNK_ROWS, width), np.float32), 0
    for batch, name in batches_of(inputs, "quantize", "inputs"):
        if batch.shape[-1:] != (width,):
            raise ValueError(
                f"{name} has shape {batch.shape}, but must be (..., {width}), since the weight has {width} "
                "rows; a weight is (K, N), so transpose PyTorch's"
            )
        rows = float32(np.asarray(batch)).reshape(-1 if width else 0, width)
        while len(rows):
            taken, rows = rows[: _CHUNK_ROWS - filled], rows[_CHUNK_ROWS - filled :]
            if not np.isfinite(taken).all():
                raise ValueError(f"{name} holds NaN, or a value that is infinite in float32")
            chunk[filled : filled + len(taken)] = taken
            filled = (filled + len(taken)) % _CHUNK_ROWS
            if not filled:
                yield chunk
    if filled:
        yield chunk[:filled]


class Statistics:
    """What the methods need to know of a layer with `k` inputs. It keeps no samples."""

    def __init__(self, k: int, *, device: DeviceLike | None = None) -> None:
        self.k, self.samples, self.device = k, 0, _core.open_device(device)
        self._peak, self._total = np.zeros(k, np.float32), np.zeros(k)
        self._gram = np.zeros((k, k), np.float32)
        self._outputs: Array | None = None

    def add(self, x: AnyArray, output_gradients: AnyArray | None = None) -> None:
        """Take samples of shape (..., K), and any gradients of a loss at the layer's output, (..., N)."""
        rows = float32(np.asarray(float_operand(x, "add: x"))).reshape(-1, self.k)
        if not np.isfinite(rows).all():
            raise ValueError("add: x holds NaN, or a value that is infinite in float32")
        self.samples += len(rows)
        self._total += np.abs(rows).sum(0)
        self._peak = np.maximum(self._peak, np.abs(rows).max(0))
        if output_gradients is not None:
            gradients = float32(np.asarray(float_operand(output_gradients, "add: output_gradients")))
            energy = np.square(gradients).reshape(len(rows), -1)
            self._outputs = energy.sum(0) + (0 if self._outputs is None else self._outputs)
            rows = rows * np.sqrt(energy.sum(1) + np.median(energy.sum(1)) / 10)[:, None]
        _core.gemm(rows.T, rows, self._gram, out=self._gram)

    def loss(self, w: AnyArray, quantized: QuantizedArray) -> float:
        """Estimate what a sample loses when `quantized` takes the place of the (K, N) weight `w`."""
        error = np.asarray(quantized.dequantize()) - np.asarray(float_operand(w, "loss: w"))
        columns = (_core.gemm(self._gram, error) * error).sum(0, dtype=np.float64) / self.samples
        if self._outputs is None:
            return float(columns.sum())
        return float(columns @ self._outputs / self._outputs.sum() / 2)


def gather(inputs: Any, width: int, with_hessian: bool) -> InputStatistics:
    if isinstance(inputs, Statistics):
        count = inputs.samples
        return InputStatistics(
            count, inputs._peak, inputs._total / count, _damped(inputs._gram.copy(), count)
        )
    samples, peak, total = 0, np.zeros(width, np.float32), np.zeros(width)
    gram, exponent = np.zeros((width, width), np.float32) if with_hessian else None, -150
    for chunk in _chunks(inputs, width):
        sizes = np.abs(chunk)
        samples += len(chunk)
        total += sizes.sum(0, dtype=np.float64)
        np.maximum(peak, sizes.max(0), out=peak)
        if gram is not None and peak.any():
            # In units of the greatest input so far, squares neither overflow nor vanish.
            before, exponent = exponent, int(np.frexp(peak.max())[1])
            np.ldexp(chunk, -exponent, out=chunk)
            _core.gemm(chunk.T, chunk, gram, beta=4.0 ** max(before - exponent, -60), out=gram)
    if width and not samples:
        raise ValueError("quantize: inputs holds no samples")
    return InputStatistics(
        samples, peak, total / max(samples, 1), gram if gram is None or not width else _damped(gram, samples)
    )


def _damped(gram: Array, samples: int) -> Array:
    """Turn `gram`, in place, into a positive definite estimate for inputs that were not seen.

    The fewer the samples, the less their correlations can be trusted, so the more the diagonal is raised.
    Each entry is raised by a share of itself, since one outlier would dominate a share of their mean.
    """
    energy = np.square(revived(np.sqrt(gram.diagonal())))
    damping = _DAMPING + _DAMPING_WHEN_SQUARE * len(gram) / samples
    np.fill_diagonal(gram, energy * (1 + damping) + _DAMPING * np.median(energy))
    return gram
