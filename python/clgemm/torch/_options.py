"""From quantize()'s arguments to the candidates for each layer: dicts of quant.quantize's options."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import nn

from clgemm import quant
from clgemm.quant._checkpoints._errors import about
from clgemm.quant._config import format_of
from clgemm.quant._methods import METHODS
from clgemm.torch._experts import is_router
from clgemm.torch._layers import Layer, is_head, layers_of, skipped
from clgemm.torch._weight import QuantizedWeight

Options = dict[str, Any]
Weights = (
    Mapping[str, Any] | Callable[[str, nn.Module], Mapping[str, Any] | None] | Sequence[Mapping[str, Any]]
)

_DEFAULT = {"symmetric": True, "axis": 1}
# Each is GGUF's best at its size, or the best for rows that are not whole super-blocks.
_GGUF_TYPES = ("q2_k", "q3_k", "iq4_xs", "q4_k", "iq4_nl", "q5_k", "q5_0", "q5_1", "q6_k", "q8_0")
_OF_THE_METHOD = ("method", "alpha", "percentile")


def methods_of(options: Options) -> set[str]:
    """Return those that look at the layer's inputs."""
    method = options.get("method") or ()
    return {*([method] if isinstance(method, str) else method)} & {*METHODS}


def without_methods(options: Options) -> Options:
    return {key: options[key] for key in options if key not in _OF_THE_METHOD or not methods_of(options)}


def _block_of(options: Options) -> int:
    format = {key: options[key] for key in options if key not in (*_OF_THE_METHOD, "rotate")}
    return format_of("quantize", **format).block


def _completed(given: Any, has_samples: bool) -> Options:
    if not isinstance(given, Mapping):
        raise TypeError(f"quantize: weights gave {given!r}, but must give dicts of quant.quantize's options")
    if "inputs" in given:
        raise ValueError("quantize: weights has inputs, but each layer's come from samples; leave them out")
    options = {"method": "gptq", **given} if has_samples else dict(given)
    if methods_of(options) and not has_samples:
        raise ValueError(f"quantize: method={options['method']!r} needs samples")
    return options | {"axis": 0} if _block_of({"axis": 0} | options) and "axis" not in options else options


def for_stack(options: Options, shape: Sequence[int]) -> Options:
    """Turn the options for a (K, N) weight into those that give each expert of a stack its own scales."""
    if (axis := options.get("axis")) is None:
        return options | {"axis": 0}
    if _block_of(options):
        return options | {"axis": axis % 2 + 1}
    return options | {"axis": 2 - axis % 2, "block": shape[2 - axis % 2]}


def column_bytes(options: Options, inputs: int) -> int:
    """Return what each column adds to a matrix, or raise the ValueError of options that do not fit it."""
    one, two = (quant.quantize(np.ones((inputs, n), np.float32), **without_methods(options)) for n in (1, 2))
    return two.nbytes - one.nbytes


def _fits(options: Options, inputs: int) -> bool:
    try:
        column_bytes(options, inputs)
    except ValueError:
        return False
    # No checkpoint holds a short block.
    return inputs % (_block_of(options) or 1) == 0


def _from_function(layer: Layer, weights: Any, has_samples: bool) -> list[Options] | str:
    given = {name: weights(name, module) for name, module in layer.modules.items()}
    if without := [name for name in given if given[name] is None]:
        return f"weights gave None for {without[0]!r}" if len(given) > 1 else "weights gave None"
    first, *others = (_completed(options, has_samples) for options in given.values())
    if any(repr(sorted(other.items())) != repr(sorted(first.items())) for other in others):
        raise ValueError(f"quantize: {list(given)} are tied, but weights gives them different options")
    return [first]


def candidates_for(
    model: nn.Module, weights: Weights | None, has_budget: bool, has_samples: bool, skip: Any
) -> tuple[list[tuple[Layer, list[Options]]], dict[str, str]]:
    """Return the layers to quantize with their candidates, and a reason for each other float weight."""
    if weights is None:
        weights = [{"format": name} for name in _GGUF_TYPES] if has_budget else _DEFAULT
    is_list = isinstance(weights, list | tuple)
    if has_budget != is_list:
        raise TypeError(
            "quantize: weights must be a list of dicts with bits, and a dict or a function without, "
            f"but is {weights!r:.80}"
        )
    given: Any = weights if is_list else () if callable(weights) else [weights]
    listed = [_completed(options, has_samples) for options in given]
    layers, left = layers_of(model)
    left |= {name: "it is a router" for name in left if is_router(model, name)}
    if not layers:
        raise ValueError("quantize: the model has no nn.Linear, nn.Embedding, Conv1D or stacked experts")
    in_skip = skipped(skip, [*(name for layer in layers for name in layer.modules), *left])

    def offered(layer: Layer) -> list[Options] | str:
        if named := sorted(in_skip.intersection(layer.modules)):
            return "it is in skip" if len(layer.modules) == 1 else f"{named[0]!r} is in skip"
        if callable(weights):
            return _from_function(layer, weights, has_samples)
        if is_router(model, layer.name):
            return "it is a router"
        if has_budget:
            inputs = layer.inputs
            return [each for each in listed if _fits(each, inputs)] or f"no candidate fits {inputs} inputs"
        if layer.has_table:
            return "it is an embedding" + ", or tied to one" * (len(layer.modules) > 1)
        return "it is an output head" if not layer.is_stack and is_head(model, layer.name) else listed

    chosen = []
    for layer in (layer for layer in layers if not isinstance(layer.weight, QuantizedWeight)):
        if isinstance(found := offered(layer), str):
            left |= dict.fromkeys(layer.modules, found)
            continue
        with about(f"layer {layer.name!r}"):
            if layer.weight.device.type not in ("cpu", "cuda"):
                raise ValueError(f"quantize: a weight is on {layer.weight.device}, not on the CPU or on CUDA")
            column_bytes(found[0], layer.inputs)
        chosen.append((layer, found))
    return chosen, left
