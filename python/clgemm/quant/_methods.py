"""The methods of quantize() that look at a layer's inputs. The core runs them, in csrc/ops/methods."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

import numpy as np

from clgemm import _core
from clgemm._core import Device, DeviceArray
from clgemm.quant._arguments import Array, axis_index, float32, number_within
from clgemm.quant._calibration import batches_of, holds_batches
from clgemm.quant._choosing import ranges
from clgemm.quant._config import format_of
from clgemm.quant._formats import CoreFormat
from clgemm.quant._quantized import QuantizedArray
from clgemm.quant._statistics import Statistics, as_rows
from clgemm.typing import InputMethod

METHODS: tuple[str, ...] = get_args(InputMethod)
# The values of clg_scaling and clg_method_rounding. For percentiles, the core only scales.
_SCALINGS = {"awq": 1, "smoothquant": 2}
_ROUNDINGS = {"minmax": 0, "percentile": 0, "mse": 1, "awq": 2, "gptq": 3}
_SAMPLES_AT_A_TIME = 4096


class Steps(NamedTuple):
    """The methods that scale the inputs, and the one that rounds. AWQ's own way to round is to clip."""

    scalings: tuple[str, ...]
    rounding: str

    @property
    def needs_inputs(self) -> bool:
        return bool(self.scalings) or self.rounding == "gptq"

    @property
    def needs_hessian(self) -> bool:
        return "awq" in self.scalings or self.rounding == "gptq"


def steps_of(method: Any) -> Steps:
    names = tuple(method) if isinstance(method, (list, tuple)) else (method,)
    if not names or not all(
        isinstance(name, str) and (name in _SCALINGS or name in _ROUNDINGS) for name in names
    ):
        raise ValueError(
            f"quantize: method is {method!r}, but must be one of {', '.join(_ROUNDINGS | _SCALINGS)}, "
            "or a sequence of them"
        )
    scalings = tuple(itertools.takewhile(_SCALINGS.__contains__, names))
    if len(names) > len(scalings) + 1 or len({*scalings}) < len(scalings):
        raise ValueError(
            f'quantize: method is {method!r}, but a sequence is any of "awq" and "smoothquant", once '
            "each, and then at most one that rounds"
        )
    return Steps(scalings, names[-1] if names != scalings else "awq" if "awq" in names else "minmax")


def _rows_for(sums: _core.Sums, batch: Array | DeviceArray, name: str) -> Array | DeviceArray:
    rows = as_rows(batch, sums.sizes[0], name)
    is_elsewhere = isinstance(rows, DeviceArray) and rows.device != sums.device
    return float32(np.asarray(rows)) if is_elsewhere else rows


def _add_in_chunks(sums: _core.Sums, batches: Iterator[tuple[Array | DeviceArray, str]]) -> None:
    """Add whole multiples of CLG_SAMPLES_AT_A_TIME, which gives the bits of one batch."""
    chunk, filled = None, 0
    for batch, name in batches:
        rows, start = _rows_for(sums, batch, name), 0
        ranges(rows, format_of("quantize"), name)
        while start < len(rows):
            count = len(rows) - start
            if not filled and count >= _SAMPLES_AT_A_TIME:
                count -= count % _SAMPLES_AT_A_TIME
                sums.add(rows[start : start + count], None)
            else:
                if chunk is None:
                    chunk = _core.empty((_SAMPLES_AT_A_TIME, rows.shape[1]), np.float32, sums.device)
                count = min(count, _SAMPLES_AT_A_TIME - filled)
                _core.cast(rows[start : start + count], np.float32, chunk[filled : filled + count])
                filled = (filled + count) % _SAMPLES_AT_A_TIME
                if not filled:
                    sums.add(chunk, None)
            start += count
    if chunk is not None and filled:
        sums.add(chunk[:filled], None)


def gathered(inputs: Any, width: int, device: Device | None, has_hessian: bool, argument: str) -> Statistics:
    batches = batches_of(inputs, "quantize", argument)
    first, name = next(batches)
    sums = _core.Sums(
        device or (first.device if isinstance(first, DeviceArray) else None), width, has_hessian
    )
    if holds_batches(inputs):
        _add_in_chunks(sums, itertools.chain([(first, name)], batches))
    else:
        try:
            sums.add(_rows_for(sums, first, name), None)
        except ValueError:
            # This says the same of NaN, in quantize()'s words.
            ranges(first, format_of("quantize"), name)
            raise
    return Statistics._of_sums(sums)


def checked_alpha(alpha: Any, steps: Steps) -> float | None:
    if alpha is not None and not steps.scalings:
        raise ValueError(f'quantize: alpha is for "awq" and "smoothquant", not "{steps.rounding}"')
    return None if alpha is None else number_within(alpha, 0, 1, "quantize: alpha")


def by_method(
    w: Array | DeviceArray,
    format: CoreFormat,
    steps: Steps,
    inputs: Any,
    alpha: Any,
    rotation: int | None,
    *sibling: _core.QTensor,
) -> QuantizedArray:
    """The result has the input scales and the tensor scale of any `sibling`."""
    name = (*steps.scalings, steps.rounding)[0]
    if w.ndim != 2:
        raise ValueError(f"quantize: x has shape {w.shape}, but {name} needs a (K, N) weight or a stack")
    if inputs is None:
        raise ValueError(f"quantize: method={name!r} needs inputs, samples of what the weight multiplies")
    alpha = checked_alpha(alpha, steps)
    if format.axis is not None:
        axis_index(format.axis, w.shape, "quantize: x")
    if not isinstance(inputs, Statistics):
        # Whatever is wrong with the weights shows before the inputs are read.
        ranges(w, format._replace(name=None, axis=None, block=0))
        if format.axis is not None:
            ranges(np.empty((0, w.shape[1]) if format.axis % 2 else (len(w), 0), np.float32), format)
        device = w.device if isinstance(w, DeviceArray) else None
        inputs = gathered(inputs, len(w), device, steps.needs_hessian, "inputs")
        if len(w) and not inputs.samples:
            raise ValueError("quantize: inputs holds no samples")
    scalings = (*(_SCALINGS[name] for name in steps.scalings), 0, 0)[:2]
    with inputs._lock:
        tensor = inputs._sums.quantize(
            w, format, scalings, alpha, rotation or 0, _ROUNDINGS[steps.rounding], *sibling
        )
    return QuantizedArray._of_tensor(tensor, format.axis)
