"""The methods of quantize() that look at a layer's inputs."""

from typing import Any, NamedTuple, get_args

import numpy as np

from clgemm._core import DeviceArray
from clgemm.quant._arguments import Array, float32, number_within
from clgemm.quant._gptq import gptq
from clgemm.quant._input_scaling import awq_scale, smoothquant_scale
from clgemm.quant._output_error import best_clipping, unit_of
from clgemm.quant._params import QParams, scale_shape
from clgemm.quant._ranges import finite_ranges, ranges
from clgemm.quant._rules import Scheme
from clgemm.quant._schemes import scheme_of
from clgemm.quant._statistics import gather, hessian
from clgemm.typing import (
    InputMethod,
)

METHODS = get_args(InputMethod)


class Adjusted(NamedTuple):
    """Weights that a method has made ready for plain rounding with `params`."""

    weights: Array
    params: QParams
    input_scale: Array | None


def _scaled(w: Array, scheme: Scheme, scale: Array, of_inputs: Array | None) -> Adjusted:
    """Given the inputs' Hessian, which it overwrites, this also searches for the best clipping."""
    w = w * scale[:, None]
    kept = full = ranges(w, scheme.axis, scheme.block)
    scheme.require_in_range(full, "quantize: x, times input_scale,")
    scheme = scheme.for_tensor(full)
    if of_inputs is not None:
        of_inputs /= scale
        of_inputs /= scale[:, None]
        kept = best_clipping(w, scheme, of_inputs, unit_of(full))
    return Adjusted(w, scheme.params(scheme.fit(kept, full)), scale)


def adjust(weights: Array | DeviceArray, method: str, inputs: Any, alpha: Any, **options: Any) -> Adjusted:
    if options.pop("percentile", None) is not None:
        raise ValueError(f'quantize: percentile needs method="percentile", not {method!r}')
    scheme = scheme_of("quantize", **options)
    if weights.ndim != 2:
        raise ValueError(f"quantize: x has shape {weights.shape}, but {method} needs a (K, N) weight")
    scale_shape(weights.shape, scheme.axis, scheme.block, "quantize: x")
    if inputs is None:
        raise ValueError(f"quantize: method={method!r} needs inputs, samples of what the weight multiplies")
    if alpha is not None:
        if method == "gptq":
            raise ValueError('quantize: alpha is for "awq" and "smoothquant", not "gptq"')
        alpha = number_within(alpha, 0, 1, "quantize: alpha")
    w = np.ascontiguousarray(float32(np.asarray(weights)))
    full = finite_ranges(w, scheme.axis, scheme.block, "quantize: x")

    with np.errstate(all="ignore"):
        scheme.require_in_range(full, "quantize: x")
    statistics = gather(inputs, len(w), with_gram=method != "smoothquant")

    with np.errstate(all="ignore"):
        if not w.size:
            scale = None if method == "gptq" else np.ones(len(w), np.float32)
            return Adjusted(w, scheme.params(scheme.fit(full, full)), scale)
        if method == "smoothquant":
            scale = smoothquant_scale(w, scheme, statistics.peak, 0.5 if alpha is None else alpha)
            return _scaled(w, scheme, scale, None)
        of_inputs = hessian(statistics)
        if method == "gptq":
            return Adjusted(*gptq(w, scheme, full, of_inputs), None)
        return _scaled(w, scheme, awq_scale(w, scheme, statistics.mean, of_inputs, alpha), of_inputs)
