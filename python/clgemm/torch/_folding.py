"""Folding the input_scale of AWQ and SmoothQuant into the layer before, since no checkpoint holds one."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from clgemm.quant import QParams, QuantizedArray
from clgemm.torch._calibration import Group
from clgemm.torch._layers import frozen_copy, is_conv1d, quantized_layers, weight_name
from clgemm.torch._running import run
from clgemm.torch._weight import QuantizedWeight, quantized_of

# How many earlier modules of the right width are tried. Between v_proj and o_proj may run q_proj and k_proj.
_TRIED = 3


def _by_output(module: nn.Module, vector: Any) -> Any:
    """Shape a number for each of a module's outputs to go with its weight."""
    return vector if module.weight.ndim == 1 or is_conv1d(module) else vector[:, None]


def _width(module: nn.Module) -> int | None:
    """Return the number of outputs of a norm or a product."""
    weight = module._parameters.get("weight")
    if weight is None or isinstance(weight, QuantizedWeight):
        return None
    is_known = weight.ndim == 1 or isinstance(module, nn.Linear) or is_conv1d(module)
    return weight.shape[-1 if is_conv1d(module) else 0] if is_known else None


def _with_trial_scales(model: nn.Module, pairs: list[tuple[Group, str]]) -> nn.Module:
    """They are 1 and 2, which round nothing but float16's least numbers."""
    trial, generator = frozen_copy(model), torch.Generator().manual_seed(0)
    for group, name in pairs:
        before = trial.get_submodule(name)
        scales = torch.randint(1, 3, (_width(before),), generator=generator).to(before.weight)
        before.weight.data = before.weight / _by_output(before, scales)
        if getattr(before, "bias", None) is not None:
            before.bias.data = before.bias / scales
        for layer in group.layers:
            weight = trial.get_submodule(layer.name).weight
            weight.data = layer.oriented(layer.oriented(weight) * scales[:, None])
    return trial


@torch.no_grad()
def modules_before(model: nn.Module, groups: list[Group], sample: Any) -> dict[str, str]:
    """Find the module that can take each group's input_scale, by trying whether the model's output stays.

    Groups whose names differ only in their numbers are tried together.
    """
    watched, order = frozen_copy(model), []
    for name, module in watched.named_modules():
        if width := _width(module):
            module.register_forward_hook(lambda *_, entry=(name, width): order.append(entry))
    expected = run(watched, sample).values
    tolerance = 1e-2 if groups[0].layers[0].weight.dtype == torch.float16 else 1e-5
    found: dict[str, str] = {}
    places = {name: place for place, (name, _) in reversed(list(enumerate(order)))}
    for attempt in range(1, _TRIED + 1):
        families = defaultdict(list)
        for group in (group for group in groups if group.name not in found):
            start = min(places.get(layer.name, 0) for layer in group.layers)
            if len(earlier := [name for name, width in order[:start] if width == group.inputs]) >= attempt:
                families[re.sub(r"\.\d+", "", f".{group.name}.{earlier[-attempt]}")].append(
                    (group, earlier[-attempt])
                )
        for pairs in families.values():
            actual = run(_with_trial_scales(model, pairs), sample).values
            if (actual - expected).float().norm() <= tolerance * expected.float().norm():
                found |= {group.name: name for group, name in pairs}
    return found


def _divided(array: QuantizedArray, divisors: Any, name: str) -> QuantizedArray:
    """Divide each output's scales. Those that are float16 are rounded to it again."""
    format, (scale, zero_point, offset, super_scale, *_) = array._format, array._tensor.qparams()
    axis = 0 if divisors.ndim == 2 else 1
    has_own_scales = format.axis is not None and (format.axis % 2 == axis) != bool(format.block)
    if not has_own_scales or super_scale is not None or format.scale_dtype not in (np.float16, np.float32):
        raise ValueError(
            f"{name!r} must take the input_scale of the layer after it, but is {array.params._scheme()}; "
            'give it float16 or float32 scales for each output, or give that layer method="gptq"'
        )
    divisors = divisors if format.block else divisors.ravel()
    scale, offset = (
        x if x is None else (x / divisors).astype(format.scale_dtype).astype(np.float32)
        for x in (scale, offset)
    )
    return QuantizedArray._of_codes(
        array.values, QParams._from_core(format, (scale, zero_point, offset, None, None)), array._transform
    )


def folded(q: nn.Module, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Return q's tensors, which are arrays on the host, without any input_scale."""
    result, scales, stuck = dict(tensors), {}, []
    for layer in quantized_layers(q):
        name, before = weight_name(layer.name), quantized_of(layer.weight).before
        if (input_scale := layer.weight.array.input_scale) is not None and before is None:
            stuck.append(layer.name)
        elif before is not None and input_scale is not None:
            array, scales[before] = result[name], input_scale
            result[name] = array._of_codes(array.values, array.params, array._transform._replace(scales=None))
    if stuck:
        names = sorted({re.sub(r"\.\d+", ".*", name) for name in stuck})
        raise ValueError(
            f"no layer before {', '.join(names)} can take its input_scale, and a checkpoint has no place "
            'for one; give those layers method="gptq", with a function as weights, or use torch.save'
        )
    for name, scale in scales.items():
        weight, divisors = result[weight_name(name)], _by_output(q.get_submodule(name), scale)
        is_float = isinstance(weight, np.ndarray)
        result[weight_name(name)] = weight / divisors if is_float else _divided(weight, divisors, name)
        if f"{name}.bias" in result:
            result[f"{name}.bias"] = result[f"{name}.bias"] / scale
    return result
