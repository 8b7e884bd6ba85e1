"""Stacked experts in checkpoints: a folder has a matrix for each, and GGUF has gate and up apart."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from clgemm import quant
from clgemm._cuda import is_a
from clgemm.quant import QuantizedArray
from clgemm.quant._checkpoints._experts import unstacked
from clgemm.torch._layers import Layer

Parts = dict[str, list[Any]]
"""For each stack, the names of the tensors that share its outputs equally: for each expert, or for all."""


def gguf_parts(layers: list[Layer]) -> Parts:
    parts: Parts = {}
    for layer in (layer for layer in layers if layer.is_stack):
        if not (layer.is_transposed and getattr(layer.modules[layer.name], "is_concatenated", True)):
            raise ValueError(f"{layer.name!r} is transposed or interleaved, and its conversion is not known")
        owner, _, attribute = layer.name.rpartition(".")
        names = ("gate_proj", "up_proj") if attribute == "gate_up_proj" else (attribute,)
        parts[layer.name] = [f"{owner}.{name}.weight" for name in names]
    return parts


def _matrices(model: nn.Module, layer: Layer) -> list[list[str]] | None:
    """Number the stack's rows, and see where save_pretrained() would put them."""
    if not (layer.is_transposed and is_a(model, "transformers.modeling_utils", "PreTrainedModel")):
        return None
    from transformers.core_model_loading import revert_weight_conversion

    model, (experts, outputs, _) = copy.copy(model), layer.weight.shape
    model._weight_conversions = None
    rows = torch.arange(experts * outputs * 2, device="cpu").view(experts, outputs, 2)
    stored = revert_weight_conversion(model, {layer.name: rows})
    names, each = sorted(stored, key=lambda name: int(stored[name].min())), len(stored) // experts
    if not each or not all(map(torch.equal, map(stored.get, names), rows.view(len(names), -1, 2))):
        return None
    return [names[start : start + each] for start in range(0, len(names), each)]


def folder_parts(model: nn.Module, stacks: list[Layer]) -> Parts:
    """Leave out those that transformers does not store as a matrix for each expert."""
    return {layer.name: names for layer in stacks if (names := _matrices(model, layer))}


def split(tensors: Mapping[str, Any], parts: Parts) -> dict[str, Any]:
    """Replace stacks by their parts, which are (..., N, K). A quantized stack comes as (E, K, N)."""
    result, has_matrices = dict(tensors), False
    for name, names in parts.items():
        if has_matrices := not isinstance(names[0], str):
            names = [re.sub(r"\.0(\.\w+\.weight)$", r"\1", first) for first in names[0]]
        stack = result.pop(name)
        is_quantized = isinstance(stack, QuantizedArray)
        width = stack.shape[2 if is_quantized else 1] // len(names)
        for index, part in enumerate(names):
            outputs = slice(index * width, (index + 1) * width)
            result[part] = stack[:, :, outputs].mT if is_quantized else stack[:, outputs]
    return dict(unstacked(result, ())) if has_matrices else result


def joined(tensors: Mapping[str, Any], parts: Parts) -> dict[str, Any]:
    """Replace parts by stacks of shape (E, N, K), where none is missing."""
    result = dict(tensors)
    for name, names in parts.items():
        if all(part in result for part in np.ravel(names)):
            kinds = {isinstance(result[part], QuantizedArray) for part in np.ravel(names)}
            if len(kinds) > 1:
                raise ValueError(f"only some parts of {name!r} are quantized, but a stack has one scheme")
            join: Any = quant if kinds == {True} else np
            if isinstance(names[0], str):
                result[name] = join.concatenate([result.pop(part) for part in names], 1)
            else:
                result[name] = join.stack([join.concatenate([result.pop(x) for x in own]) for own in names])
    return result
