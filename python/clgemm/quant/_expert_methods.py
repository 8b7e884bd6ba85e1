"""The methods of quantize() for a stack of experts: the core's for each matrix, with what they must share."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from clgemm import _core
from clgemm._core import DeviceArray
from clgemm.quant._arguments import Array, axis_index, float32
from clgemm.quant._choosing import ranges
from clgemm.quant._config import format_of
from clgemm.quant._formats import CoreFormat
from clgemm.quant._joining import stack
from clgemm.quant._methods import Steps, by_method, checked_alpha, gathered
from clgemm.quant._quantized import InputTransform, QuantizedArray
from clgemm.quant._statistics import Statistics


def _format_of_one(format: CoreFormat, shape: tuple[int, ...]) -> CoreFormat:
    axis = 0 if format.axis is None else axis_index(format.axis, shape, "quantize: x")
    if format.block and not axis:
        raise ValueError("quantize: blocks cannot run across the experts; those along K have axis=1")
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
    return scales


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
    is_nvfp4 = format.name == "nvfp4"
    # The experts take from this what they must share.
    siblings = [plainly(w, format, scales)] if is_nvfp4 or scales is not None else []

    def rounded(expert: int, own: Statistics | None) -> QuantizedArray:
        if own is None:
            return siblings[0][expert] if is_nvfp4 else plainly(w[expert], own_format, scales)
        shared = [sibling._tensor for sibling in siblings]
        return by_method(w[expert], own_format, Steps((), steps.rounding), own, None, rotation, *shared)

    return stack(itertools.starmap(rounded, enumerate(statistics)))
