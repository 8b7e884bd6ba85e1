"""Writing a model as one .safetensors file, with what stands beside it."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clgemm._staging import Writer
from clgemm.quant._checkpoints import _compressed_writer, _folder, _safetensors_model
from clgemm.quant._checkpoints._carried_settings import Carried
from clgemm.quant._checkpoints._compressed_tensors import TENSOR_SCALES, module_name
from clgemm.quant._checkpoints._contents import Contents, Tensor
from clgemm.quant._checkpoints._errors import about
from clgemm.quant._checkpoints._known_settings import require_none_in_header
from clgemm.quant._checkpoints._safetensors_file import MODEL_FILE, OWN_SETTINGS, write_file
from clgemm.quant._checkpoints._settings import CONFIG, quantization_in, read_json
from clgemm.quant._checkpoints._transformers import FOR_CLGEMM_ALONE, adapted, model_types

# The layers that vLLM joins into one.
_FUSED = re.compile(r"([qkv]_proj)$|((gate|up)_proj|w[13])$|(q_a_proj|kv_a_proj_with_mqa)$")


def fused_with(module: str) -> tuple[str, int | None] | None:
    """Return a key that the layers share which vLLM joins."""
    match = _FUSED.search(module)
    return (module[: match.start()], match.lastindex) if match else None


def _require_one_tensor_scale(tensor_scales: Mapping[str, float | None]) -> None:
    first: dict[tuple[str, int | None], str] = {}
    for name, scale in tensor_scales.items():
        if scale is not None and (key := fused_with(module_name(name))):
            other = first.setdefault(key, name)
            if tensor_scales[other] != scale:
                raise ValueError(
                    f"tensors {other!r} and {name!r} have different NVFP4 tensor scales, but vLLM joins them "
                    "under one; quantize them as one matrix and save its slices, which share its scale, "
                    f"or use another format, {FOR_CLGEMM_ALONE}"
                )


def _carried(like: Contents | None, source: Path | None, names: Collection[str]) -> Carried:
    settings = like.settings if like else {}
    # Whatever its header says, other programs read a model.safetensors by the files beside it.
    if source and (not like or (like.file.name == MODEL_FILE and OWN_SETTINGS in like.metadata)):
        settings = quantization_in(read_json(source / CONFIG)) or settings
    with about("like"):
        if like and OWN_SETTINGS not in like.metadata:
            require_none_in_header(like.metadata, "safetensors")
        entries = like.entries if like else {}
        return Carried(settings, {name for name in entries if entries[name].is_quantized}, names)


def writers(
    path: Path,
    tensors: Iterable[tuple[str, Tensor]],
    names: Collection[str],
    like: Contents | None,
    activations: Mapping[str, Any],
) -> dict[str, Writer]:
    source = like.file.parent if like else None
    if not like and _folder.replaces_a_model(path):
        source = path.parent
        with suppress(ValueError):
            like = _safetensors_model.read(path)
    owns_config = _folder.owns_config(path, source)
    files = _folder.companion_writers(path, source) if source else {}
    model = (
        ((source and read_json(source / CONFIG)) or read_json(path.parent / CONFIG)) if owns_config else {}
    )
    arrays, quantization, tensor_scales = _compressed_writer.encode(
        tensors,
        names,
        _carried(like, source, names),
        model_types(model) if "model_type" in model else (),
        activations,
    )
    own_settings = json.dumps(quantization | {TENSOR_SCALES: tensor_scales})
    metadata = {**(like.metadata if like else {}), "format": "pt", OWN_SETTINGS: own_settings}
    if owns_config:
        if quantization and "model_type" in model:
            _require_one_tensor_scale(tensor_scales)
            quantization = adapted(quantization, model)
        files |= _folder.config_writer(path.parent, model, quantization)
    return files | {path.name: lambda draft: write_file(draft, arrays, metadata)}
