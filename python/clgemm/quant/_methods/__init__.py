"""The methods of quantize() that look at a layer's inputs.

A method first finds the input transform, and then rounds the transformed weights: its *rounding* gives the
numbers to round to nearest in their place, and their qparams.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from clgemm import _core
from clgemm._core import DeviceArray
from clgemm.quant._arguments import Array, float32, number_within
from clgemm.quant._choosing import Choice, choose, ranges
from clgemm.quant._config import format_of
from clgemm.quant._formats import CoreFormat
from clgemm.quant._methods._clipping import with_best_clipping
from clgemm.quant._methods._gptq import gptq
from clgemm.quant._methods._statistics import InputStatistics, gather
from clgemm.quant._methods._transforms import awq_scales, smoothquant_scales, transformed_hessian
from clgemm.quant._params import QParams
from clgemm.quant._quantized import InputTransform


class _Method(NamedTuple):
    input_scales: Callable[[Array, CoreFormat, InputStatistics, int | None, float | None], Array] | None
    """Takes the weights, the format, the statistics, the rotation and alpha."""
    rounding: Callable[[Array, CoreFormat, Array], tuple[Array, Choice]] | None
    """Takes the transformed weights, the format and the transformed Hessian. Without one, it is min-max."""


METHODS = {
    "gptq": _Method(None, gptq),
    "awq": _Method(awq_scales, with_best_clipping),
    "smoothquant": _Method(smoothquant_scales, None),
}


def adjust(
    weights: Array | DeviceArray,
    transform: InputTransform,
    method: str,
    inputs: Any,
    alpha: Any,
    **options: Any,
) -> tuple[Array, QParams, InputTransform]:
    """Return transformed weights that are ready for plain rounding, their parameters, and the transform."""
    input_scales, rounding = METHODS[method]
    if options.pop("percentile", None) is not None:
        raise ValueError(f'quantize: percentile needs method="percentile", not {method!r}')
    format = format_of("quantize", **options)
    if weights.ndim != 2:
        raise ValueError(f"quantize: x has shape {weights.shape}, but {method} needs a (K, N) weight")
    if inputs is None:
        raise ValueError(f"quantize: method={method!r} needs inputs, samples of what the weight multiplies")
    if alpha is not None:
        if input_scales is None:
            raise ValueError(f'quantize: alpha is for "awq" and "smoothquant", not "{method}"')
        alpha = number_within(alpha, 0, 1, "quantize: alpha")
    w = np.ascontiguousarray(float32(np.asarray(weights)))
    # Whatever is wrong with the weights shows before the inputs are read.
    ranges(_core.transform(w, transform) if transform else w, format)
    statistics = gather(inputs, len(w), with_hessian=rounding is not None)

    with np.errstate(all="ignore"):
        if input_scales is not None:
            scales = (
                input_scales(w, format, statistics, transform.rotation, alpha) if w.size else np.ones(len(w))
            )
            transform = transform._replace(scales=scales)
        w = _core.transform(w, transform) if transform else w
        if rounding is None or statistics.hessian is None or not w.size:
            full = ranges(w, format)
            return w, choose(w, format, full, full).params(), transform
        w, choice = rounding(w, format, transformed_hessian(statistics.hessian, transform))
        return w, choice.params(), transform
