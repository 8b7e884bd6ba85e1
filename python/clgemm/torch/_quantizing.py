"""From a float model to a quantized one."""

from __future__ import annotations

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, get_args

from torch import Tensor, nn
from tqdm.auto import tqdm

from clgemm.quant import LeftInFloat, QParams
from clgemm.quant._checkpoints._safetensors_writer import fused_with
from clgemm.torch._budget import choices_within, require_room
from clgemm.torch._calibration import Calibration, Group, Stack
from clgemm.torch._folding import modules_before
from clgemm.torch._layers import Layer, checked_model, frozen_copy, replace, shared_copy
from clgemm.torch._options import Options, Weights, candidates_for, methods_of
from clgemm.torch._running import each_sample, trace
from clgemm.torch._weight import Quantized, parameter_of
from clgemm.typing import ActivationFormat

Model = TypeVar("Model", bound=nn.Module)


def check_activations(activations: Any, caller: str) -> None:
    names = get_args(ActivationFormat)
    if not (activations is None or isinstance(activations, QParams) or activations in names):
        raise ValueError(
            f"{caller}: activations is {activations!r}, but must be {', '.join(names)}, a QParams or None"
        )


def _scales_inputs(candidates: list[Options]) -> bool:
    return any(methods_of(options) - {"gptq"} for options in candidates)


def _groups(model: nn.Module, chosen: list[tuple[Layer, list[Options]]], sample: Any) -> list[Group]:
    """Join the layers of one input if a checkpoint needs one input_scale, or one tensor scale, for them."""
    joining = {
        layer.name
        for layer, candidates in chosen
        if _scales_inputs(candidates) or any(options.get("format") == "nvfp4" for options in candidates)
        if not (layer.has_table or layer.is_stack)
    }
    inputs: dict[str, Any] = {name: fused_with(name) for name in joining}
    if joining and sample is not None:
        calls = trace(frozen_copy(model), joining, sample, 0)[1]
        inputs = {name: tuple(id(call.x) for call in calls if call.name == name) for name in joining}
    members = defaultdict(list)
    for layer, candidates in chosen:
        members[inputs.get(layer.name) or layer.name, repr(candidates)].append((layer, candidates))
    return [
        (Stack if pairs[0][0].is_stack else Group)([layer for layer, _ in pairs], pairs[0][1])
        for pairs in members.values()
    ]


def _parameters(group: Group, options: Options, activations: Any, before: str | None) -> dict[str, Tensor]:
    joint, edges, parameters = group.quantize(options), [0, *itertools.accumulate(group.widths)], {}
    for layer, (start, stop) in zip(group.layers, itertools.pairwise(edges), strict=True):
        array = joint[:, start:stop] if len(group.layers) > 1 else joint
        is_swapped = layer.is_stack and layer.is_transposed
        quantized = Quantized(array if is_swapped else layer.oriented(array), activations, before, is_swapped)
        parameters[layer.parameter] = parameter_of(quantized, layer.weight.dtype, layer.weight.device)
    return parameters


def quantize(
    model: Model,
    samples: Iterable[Any] | None = None,
    *,
    weights: Weights | None = None,
    activations: ActivationFormat | QParams | None = None,
    bits: float | None = None,
    skip: str | Iterable[str] = (),
    inplace: bool = False,
    progress: bool = True,
) -> Model:
    """Return the model with quantized weights in its nn.Linear, nn.Embedding, Conv1D and stacked experts.

    `samples` are tensors, tuples or dicts to call it with; with them, `method` defaults to "gptq". `weights`
    is a dict of quant.quantize's options for a (K, N) weight, which leaves embeddings and the head in float,
    or a function from a layer's name and module to such a dict or None. `bits` is a budget for the mean over
    all parameters, within which each layer gets one of GGUF's types, or of a list of `weights`. `activations`
    is linear()'s `quantize_x`. `skip` names layers to leave in float, with * as a wildcard.

    The result shares what was not quantized, and its `left_in_float` says why that was not.

    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(64, 8))
    >>> quantize(model, weights={"format": "q4_0"}, progress=False)[0].weight.array.nbytes
    288
    """
    source = checked_model(model, "quantize: model")
    check_activations(activations, "quantize")
    if bits is not None and samples is None:
        raise ValueError("quantize: bits needs samples, to find which layers matter")
    chosen, left = candidates_for(source, weights, bits is not None, samples is not None, skip)
    sample = None
    if samples is not None:
        sample = next(rest := each_sample(samples, "quantize"))
        samples = itertools.chain([sample], rest) if isinstance(samples, Iterator) else samples
    groups = _groups(source, chosen, sample)
    if bits is not None:
        require_room(source, groups, bits)
    scaled = [group for group in groups if _scales_inputs(group.candidates) and not isinstance(group, Stack)]
    before = modules_before(source, scaled, sample) if scaled else {}

    def shown(items: Iterable[Group], title: str) -> Any:
        return tqdm(items, title, len(groups), leave=False, unit="layer", disable=not progress)

    options = {group: group.candidates[0] for group in groups}
    is_calibrated = bool(groups) and (bits is not None or any(map(methods_of, options.values())))
    calibrated = Calibration(source, groups, samples, bits is not None, progress) if is_calibrated else groups
    if bits is not None:
        options = choices_within(source, shown(calibrated, "Ranking"), bits)

    parameters: dict[str, Tensor] = {}
    unreached: dict[str, str] = {}
    experts: dict[str, tuple[int, ...]] = {}
    for group in shown(calibrated, "Quantizing"):
        if group in options and (group.is_reached or not is_calibrated):
            parameters |= _parameters(group, options[group], activations, before.get(group.name))
            if is_calibrated and isinstance(group, Stack) and group.unreached:
                experts[group.name] = group.unreached
        else:
            why = "no gradient reached it" if group.is_reached else "no sample reached it"
            unreached |= {name: why for layer in group.layers for name in layer.modules}
        group.forget()
    if unreached:
        is_uncalled = "no sample reached it" in unreached.values()
        rule = "; only F.linear, F.embedding, addmm and x @ w.T count as reaching one" if is_uncalled else ""
        warnings.warn(f"quantize: these layers stay in float{rule}\n{LeftInFloat(unreached)}", stacklevel=2)
    if experts:
        named = "".join(f"\n{name}: {', '.join(map(str, ids))}" for name, ids in experts.items())
        warnings.warn(
            f"quantize: no sample reached these experts, which get plain rounding{named}", stacklevel=2
        )

    q = source if inplace else shared_copy(source)
    q.left_in_float = LeftInFloat(left | unreached)
    q.unreached_experts = getattr(source, "unreached_experts", {}) | experts
    replace(q, parameters)
    return model if inplace else q
