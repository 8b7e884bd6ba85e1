"""The methods of quantize() for a stack of experts: the core's for each matrix, with what they must share."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from clgemm import _core
from clgemm._core import DeviceArray
from clgemm.quant._arguments import Array, axis_index, float32
from clgemm.quant._choosing import ranges
from clgemm.quant._config import format_of
from clgemm.quant._formats import CoreFormat
from clgemm.quant._joining import concatenate, stack
from clgemm.quant._methods import Steps, by_method, checked_alpha, gathered
from clgemm.quant._params import QParams
from clgemm.quant._quantized import InputTransform, QuantizedArray
from clgemm.quant._statistics import Statistics


def _format_of_one(format: CoreFormat, shape: tuple[int, ...]) -> CoreFormat:
    axis = 0 if format.axis is None else axis_index(format.axis, shape, "quantize: x")
    if format.block and not axis:
        raise ValueError("quantize: blocks cannot run across the experts; those along K have axis=1")
    if format.name == "nvfp4" and axis != 1:
        raise ValueError("quantize: the methods need a stack's nvfp4 blocks along K, with axis=1")
    return format._replace(axis=axis - 1 if axis else None)


def _statistics_of(w: Array | DeviceArray, expert: int, inputs: Any, steps: Steps) -> Statistics | None:
    if inputs is None or (isinstance(inputs, (list, tuple)) and not inputs):
        return None
    name = f"inputs[{expert}]"
    if not isinstance(inputs, Statistics):
        device = w.device if isinstance(w, DeviceArray) else None
        inputs = gathered(inputs, w.shape[1], device, steps.needs_hessian, name)
    if inputs.k != w.shape[1]:
        raise ValueError(
            f"quantize: x has shape {w.shape}, but {name} is of {inputs.k} inputs; "
            "a stack is (E, K, N), so swap the last two axes of PyTorch's"
        )
    return inputs if inputs.samples else None


def _shared_scales(
    w: Array | DeviceArray,
    format: CoreFormat,
    steps: Steps,
    statistics: list[Statistics],
    alpha: float | None,
    rotation: int | None,
) -> Array:
    """Scale for all experts' samples and some columns of each. AWQ's search has the busiest one's Hessian."""
    sizes = np.array([each._input_sizes() for each in statistics])
    busiest = max(statistics, key=lambda each: each.samples)
    merged = busiest._with_input_sizes(np.array([sizes[:, 0].max(0), sizes[:, 1].sum(0)]))
    ends = np.linspace(0, w.shape[2], len(w) + 1).astype(int).tolist()
    columns = float32(np.hstack([np.asarray(w[e, :, ends[e] : ends[e + 1]]) for e in range(len(w))]))
    # Each row keeps the peak that it has in the stack.
    columns[:, -1] = ranges(w, format_of("quantize", axis=1)).peak
    scales = by_method(columns, format, Steps(steps.scalings, "minmax"), merged, alpha, rotation).input_scale
    assert scales is not None
    # The core would raise what is below a fiftieth of the median.
    return np.asarray(np.maximum(scales, np.sort(scales)[len(scales) // 2] / np.float32(49)))


def _rounded(
    w: Array | DeviceArray, format: CoreFormat, rounding: str, inputs: Statistics, transform: InputTransform
) -> QuantizedArray:
    if transform.scales is None:
        return by_method(w, format, Steps((), rounding), inputs, None, transform.rotation)
    # With an alpha of 1, SmoothQuant's scales are the inputs' peaks.
    inputs = inputs._with_input_sizes(transform.scales[None])
    return by_method(w, format, Steps(("smoothquant",), rounding), inputs, 1, transform.rotation)


def _in_nvfp4(
    w: Array | DeviceArray,
    format: CoreFormat,
    rounding: str,
    statistics: Iterable[Statistics | None],
    transform: InputTransform,
    plain: QuantizedArray,
) -> list[QuantizedArray]:
    """A matrix's tensor scale follows its peak, so each expert's first column makes way for the stack's peak.

    That column is taken from `plain`. The one in its place is rounded already, and passes on no error.
    """
    params = plain.params
    holder, _, column = np.unravel_index(params.scale.argmax(), params.scale.shape)
    peak_column = np.asarray(plain[holder, :, column : column + 1].dequantize())
    experts = []
    for expert, inputs in enumerate(statistics):
        q = plain[expert]
        if inputs is not None:
            matrix = np.hstack([peak_column, float32(np.asarray(w[expert]))[:, 1:]])
            rest = _rounded(matrix, format, rounding, inputs, transform)[:, 1:]
            # Transforming the peak there and back can change its last bit.
            parts: dict[str, Any] = rest.params._parts() | {"factor": params._stored_scale[1]}
            rest = QuantizedArray._of_codes(rest.values, QParams._from_stored(**parts), transform)
            q = concatenate([q[:, :1], rest], 1)
        experts.append(q)
    return experts


def by_method_for_each(
    w: Array | DeviceArray, format: CoreFormat, steps: Steps, inputs: Any, alpha: Any, rotation: int | None
) -> QuantizedArray:
    if not isinstance(inputs, (list, tuple)) or len(inputs) != len(w):
        found = f"has {len(inputs)} items" if isinstance(inputs, (list, tuple)) else "is no list"
        raise ValueError(
            f"quantize: x has shape {w.shape}, so inputs must list samples, a Statistics or None for each of "
            f"its {len(w)} experts, but it {found}; a single layer needs a (K, N) weight"
        )
    alpha, own_format = checked_alpha(alpha, steps), _format_of_one(format, w.shape)
    ranges(w, format_of("quantize"))

    def plainly(x: Array | DeviceArray, format: CoreFormat, scales: Array | None) -> QuantizedArray:
        transform = InputTransform.of_weights(x.ndim, scales, rotation)
        return QuantizedArray._of_tensor(_core.quantize(x, format, None, transform, steps.rounding == "mse"))

    if 0 in w.shape:
        return plainly(w, format, None)
    # Unless they share scales, one expert's statistics are gathered at a time.
    statistics: Iterable[Statistics | None] = (_statistics_of(w, *each, steps) for each in enumerate(inputs))
    scales = None
    if steps.scalings:
        statistics = list(statistics)
        if reached := [each for each in statistics if each is not None]:
            scales = _shared_scales(w, own_format, steps, reached, alpha, rotation)
    if steps.rounding not in ("gptq", "awq"):
        if format.block:
            return plainly(w, format, scales)
        statistics = [None] * len(w)
    transform = InputTransform(0, scales, rotation)
    if format.name == "nvfp4":
        return stack(
            _in_nvfp4(w, own_format, steps.rounding, statistics, transform, plainly(w, format, scales))
        )
    return stack(
        plainly(w[expert], own_format, scales)
        if each is None
        else _rounded(w[expert], own_format, steps.rounding, each, transform)
        for expert, each in enumerate(statistics)
    )
