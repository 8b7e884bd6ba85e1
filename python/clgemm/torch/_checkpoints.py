"""Saving a quantized model for transformers or llama.cpp, and loading one."""

from __future__ import annotations

import copy
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clgemm import quant
from clgemm._cuda import is_a
from clgemm.quant import Checkpoint, LeftInFloat, QParams, QuantizedArray
from clgemm.quant._checkpoints._activations import quantize_x_of
from clgemm.quant._checkpoints._contents import Contents
from clgemm.quant._checkpoints._errors import about
from clgemm.quant._checkpoints._load import as_path
from clgemm.quant._checkpoints._safetensors_file import MODEL_FILE
from clgemm.quant._checkpoints._save import template_of, write
from clgemm.quant._checkpoints._transformers import FOR_CLGEMM_ALONE
from clgemm.torch._expert_files import Parts, folder_parts, gguf_parts, joined, split
from clgemm.torch._folding import folded
from clgemm.torch._gguf import Converter
from clgemm.torch._layers import (
    Layer,
    checked_model,
    layers_of,
    quantized_layers,
    replace,
    shared_copy,
    weight_name,
)
from clgemm.torch._quantizing import Model, check_activations
from clgemm.torch._weight import Quantized, QuantizedWeight, as_array, as_tensor, parameter_of
from clgemm.typing import ActivationFormat

PathLike = str | os.PathLike[str]


def _stored_names(model: nn.Module) -> dict[str, str]:
    """Map each name in the state to the one that it is stored under. Of tied tensors, only one is stored."""
    state, copies = model.state_dict(keep_vars=True), getattr(model, "all_tied_weights_keys", ())
    first: dict[int, str] = {}
    return {
        name: first.setdefault(id(state[name]), name) for name in sorted(state, key=lambda x: x in copies)
    }


def _converter(
    model: nn.Module, stored_names: Mapping[str, str], file: Checkpoint, parts: Parts
) -> Converter:
    conv1d = {weight_name(name) for x in layers_of(model)[0] if not x.is_transposed for name in x.modules}
    names = {name: stored for name, stored in stored_names.items() if name not in parts}
    return Converter(file, names | {name: name for own in parts.values() for name in own}, conv1d)


def _on_host(tensor: Tensor) -> Any:
    return tensor.array._on_host() if isinstance(tensor, QuantizedWeight) else as_array(tensor.cpu())


def _config_of(q: Any) -> Any:
    """As save_pretrained() would write it."""
    config = copy.deepcopy(q.config)
    config.architectures, config.dtype = [type(q).__name__], q.dtype
    return config


def _require_its_names(q: Any) -> None:
    """transformers renames what it reads, and notices a mistake in that only for float tensors."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming, rename_source_key

    renamings = [x for x in get_model_conversion_mapping(q) if isinstance(x, WeightRenaming)]
    state = q.state_dict()
    for layer in (layer for layer in quantized_layers(q) if not layer.is_stack):
        if rename_source_key(layer.parameter, renamings, [], q.base_model_prefix, state)[0] not in state:
            raise ValueError(f"transformers would misname {layer.name!r}; put it in skip, or use torch.save")


def _require_its_architecture(q: Any) -> None:
    """transformers would give random values to whatever it does not find."""
    with torch.device("meta"):
        fresh = type(q)(_config_of(q))
    own, expected = ({(name, x.shape) for name, x in model.state_dict().items()} for model in (q, fresh))
    if odd := own - expected or expected - own:
        raise ValueError(
            f"its config does not describe {min(odd)[0]!r}, so transformers could not open the model; "
            "save an adapter apart from the model, or use torch.save"
        )
    if tied := set(_stored_names(fresh).values()) - set(_stored_names(q).values()):
        raise ValueError(
            f"{min(tied)!r} is tied to another tensor, but its config does not say so, and transformers "
            "would not tie them; set tie_word_embeddings, or use torch.save"
        )


@contextmanager
def _template(q: Any, like: Any) -> Iterator[Contents | None]:
    """Without `like`, a model of transformers gets its own config."""
    is_for_transformers = is_a(q, "transformers.modeling_utils", "PreTrainedModel")
    if is_for_transformers:
        _require_its_architecture(q)
        _require_its_names(q)
    elif like is not None:
        raise ValueError(f"like is for a model of transformers, but q is a {type(q).__name__}; leave it out")
    if like is not None or not is_for_transformers:
        yield template_of(like, "safetensors")
        return
    with tempfile.TemporaryDirectory() as folder:
        _config_of(q).save_pretrained(folder)
        if q.can_generate():
            q.generation_config.save_pretrained(folder)
        yield Contents(Path(folder, MODEL_FILE), "safetensors", {}, {})


def _save_gguf(
    q: nn.Module, path: Path, tensors: dict[str, Any], activations: Mapping[str, Any], like: Any
) -> None:
    with about(f"save: {path}"):
        if like is None:
            raise ValueError("like must be the model's float GGUF, as from llama.cpp's convert_hf_to_gguf.py")
        if odd := [name for name, quantize_x in activations.items() if quantize_x != "int8"]:
            raise ValueError(f"{odd[0]!r} has activations={activations[odd[0]]!r}, but llama.cpp's are int8")
        file = like if isinstance(like, Checkpoint) else quant.load(like)
        template, parts = template_of(file, "gguf"), gguf_parts(layers_of(q)[0])
        converter, tensors = _converter(q, _stored_names(q), file, parts), split(tensors, parts)
        converter.require_like(tensors)
        write(path, converter.written(folded(q, tensors)), template, {})


def _with_experts_apart(q: nn.Module, tensors: dict[str, Any]) -> dict[str, Any]:
    stacks = [layer for layer in quantized_layers(q) if layer.is_stack]
    parts = folder_parts(q, stacks)
    for layer in stacks:
        if layer.name not in parts:
            raise ValueError(
                f"transformers reads quantized experts only as a matrix each, and does not store "
                f"{layer.name!r} so; put it in skip, or use torch.save"
            )
        if layer.weight.activations:
            raise ValueError(f"{layer.name!r} has activations, which transformers would ignore for experts")
    return split(tensors, parts)


def save(q: nn.Module, path: PathLike, *, like: PathLike | Checkpoint | None = None) -> None:
    """Write a folder that transformers opens, or a .gguf file for llama.cpp, or raise ValueError.

    For GGUF, `like` is the model's float GGUF. For a folder it may be the float model's, whose config and
    tokenizer are then copied.

    >>> import torch
    >>> q = quantize(torch.nn.Linear(64, 8), weights={"format": "q4_0"}, progress=False)
    >>> save(q, "layer")
    """
    q, target = checked_model(q, "save: q"), as_path(path, "save: path")
    state = q.state_dict()
    tensors = {name: _on_host(state[name]) for name in dict.fromkeys(_stored_names(q).values())}
    activations = {
        weight_name(layer.name): layer.weight.activations
        for layer in quantized_layers(q)
        if layer.weight.activations and layer.user(is_lookup=False)
    }
    if target.suffix.lower() == ".gguf":
        _save_gguf(q, target, tensors, activations, like)
        return
    is_folder = target.suffix.lower() != ".safetensors"
    try:
        with about(f"save: {target}"), _template(q, like) as template:
            tensors = folded(q, _with_experts_apart(q, tensors))
            write(target / MODEL_FILE if is_folder else target, tensors, template, activations)
    except ValueError as error:
        raise ValueError(str(error).replace(FOR_CLGEMM_ALONE, "or use torch.save")) from None


def _compute_buffer(model: nn.Module, name: str) -> None:
    """Fill a buffer that no file holds, such as rotary frequencies. transformers has some owner do that."""
    replace(model, {name: (blank := torch.zeros_like(model.get_buffer(name), device="cpu"))})
    parts, version = name.split("."), blank._version
    owners = [model.get_submodule(".".join(parts[:end])) for end in reversed(range(len(parts)))]
    for at, owner in enumerate(owners):
        if able := [above for above in owners[at:] if hasattr(above, "_init_weights")]:
            able[0]._init_weights(owner)
        if model.get_buffer(name) is not blank or blank._version != version:
            return
    raise ValueError(f"the buffer {name!r} is on the meta device, and no file holds it")


def _as_the_model_names_them(model: nn.Module, file: Checkpoint) -> Mapping[str, Any]:
    is_gguf, names = file._contents.container == "gguf", {name: name for name in model.state_dict()}
    stacks = [layer for layer in layers_of(model)[0] if layer.is_stack and layer.name not in file]
    parts = gguf_parts(stacks) if is_gguf else folder_parts(model, stacks)
    tensors = _converter(model, names, file, parts).read() if is_gguf else file
    return joined(tensors, parts) if parts else tensors


def _in_place_of(old: Tensor, tensor: Tensor) -> Tensor:
    return nn.Parameter(tensor, old.requires_grad) if isinstance(old, nn.Parameter) else tensor


def _untie(model: nn.Module, tensors: Mapping[str, Any]) -> None:
    """Part the tied tensors that a file holds apart, as transformers does. FLAN-T5's head is one."""
    state, first = model.state_dict(keep_vars=True), dict[str, str]()
    for name, stored in _stored_names(model).items():
        if name not in tensors or (other := first.setdefault(stored, name)) == name:
            continue
        pair = tensors[name], tensors[other]
        if any(isinstance(x, QuantizedArray) for x in pair) or not np.array_equal(*pair):
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, _in_place_of(state[name], state[name].detach()))


def _loaded(name: str, stored: Any, old: Tensor, layer: Layer | None, activations: Any) -> Tensor:
    if stored.shape != old.shape:
        raise ValueError(f"its {name!r} has shape {stored.shape}, but the model's has {tuple(old.shape)}")
    device = torch.device("cpu") if old.is_meta else old.device
    if isinstance(stored, QuantizedArray) and layer:
        is_swapped = layer.is_stack and layer.is_transposed
        quantized = Quantized(stored.mT if is_swapped else stored, activations, None, is_swapped)
        return parameter_of(quantized, old.dtype, device)
    tensor = as_tensor(stored.dequantize() if isinstance(stored, QuantizedArray) else stored, device)
    return _in_place_of(old, tensor.to(old.dtype).contiguous())


def load(model: Model, path: PathLike, *, activations: ActivationFormat | QParams | None = None) -> Model:
    """Return a copy of `model` in evaluation mode, with the tensors of a folder or a .gguf file.

    `model` gives the architecture, the dtypes and the devices. If it is on the meta device, the result is on
    the CPU. `activations` takes the place of any that the file names.

    >>> import torch
    >>> save(quantize(torch.nn.Linear(64, 8), weights={"format": "q4_0"}, progress=False), "layer")
    >>> load(torch.nn.Linear(64, 8, device="meta"), "layer").weight
    <QuantizedWeight (8, 64) torch.float32 on cpu>
    """
    check_activations(activations, "load")
    q, file = shared_copy(checked_model(model, "load: model")).eval(), quant.load(path)
    with about(f"load: {path}"):
        tensors = _as_the_model_names_them(q, file)
        _untie(q, tensors)
        names, state, (layers, left) = _stored_names(q), q.state_dict(keep_vars=True), layers_of(q)
        weights = {id(layer.weight): layer for layer in layers}
        sources = {names[name]: name for name in reversed(names) if name in tensors}
        if missing := [name for name in names.values() if name not in sources]:
            raise ValueError(f"it lacks {len(missing)} of the model's tensors, such as {missing[0]!r}")
        if extra := [name for name in tensors if name.endswith(".weight") and name not in names]:
            raise ValueError(f"the model has no {extra[0]!r}")
        with torch.inference_mode(False), torch.no_grad():
            for name in [name for name, buffer in q.named_buffers() if buffer.is_meta and name not in state]:
                _compute_buffer(q, name)
        new = {}
        for name, source in sources.items():
            stored = tensors[source]
            own = quantize_x_of(source, stored, file._contents.settings) if not activations else None
            new[name] = _loaded(name, stored, state[name], weights.get(id(state[name])), activations or own)
    replace(q, new)
    floats = (layer for layer in layers_of(q)[0] if not isinstance(layer.weight, QuantizedWeight))
    q.left_in_float = LeftInFloat(left | {name: "it is stored so" for x in floats for name in x.modules})
    return q
