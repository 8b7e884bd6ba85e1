"""A model in .safetensors files: which tensors make one weight, and what stands beside them."""

import functools
import json
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

from clgemm._staging import replace_files
from clgemm.quant._checkpoints import (
    _bitsandbytes,
    _compressed_tensors,
    _compressed_writer,
    _gptq,
    _scaled_floats,
)
from clgemm.quant._checkpoints._compressed_tensors import TENSOR_SCALES
from clgemm.quant._checkpoints._contents import Contents, Entry, Tensor
from clgemm.quant._checkpoints._errors import about
from clgemm.quant._checkpoints._parts import FP8, Parts, Weight, modules
from clgemm.quant._checkpoints._safetensors_file import (
    INDEX_FILES,
    MODEL_FILE,
    Stored,
    read_file,
    read_shards,
    shard_names,
    write_file,
)
from clgemm.quant._checkpoints._settings import (
    CONFIG,
    METHOD_FILES,
    Settings,
    json_object,
    quantization_settings,
    read_json,
    section,
)
from clgemm.quant._quantized import QuantizedArray

# The key of a header's own copy of the settings. With it a file stays whole, whatever happens beside it.
_OWN_SETTINGS = "clgemm.quantization_config"
_LAYOUTS = (_gptq, _bitsandbytes, _scaled_floats, _compressed_tensors)
# What a model needs beside its tensors and its config.json.
_COMPANION_FILES = (
    "generation_config.json",
    "*processor_config.json",
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "chat_template.*",
    "*.model",
    "*.tiktoken",
    "LICENSE*",
)


def _refuse_codes(parts: Parts, settings: Settings) -> QuantizedArray:
    method = f" of {settings['quant_method']!r:.80}" if "quant_method" in settings else ""
    raise ValueError(
        f"it holds {parts.tensors[parts.stem].dtype} codes{method} whose scales are missing, "
        "or are in a layout that is not supported"
    )


def _weights(tensors: Mapping[str, Stored], settings: Settings) -> Iterator[Weight]:
    """Yield the quantized weights. The first with a name is the one that counts."""
    for layout in _LAYOUTS:
        yield from layout.find(tensors)
    # Codes must not pass for weights. SCB holds the scales of bitsandbytes' int8.
    for stem in modules(tensors, "weight"):
        is_quantized = "quant_method" in settings or any(stem + part in tensors for part in ("SCB", "scales"))
        if is_quantized and tensors[stem + "weight"].dtype in ("I8", "U8", "I32", "U32", *FP8):
            yield Weight(stem + "weight", stem + "weight", [""], _refuse_codes)


def _refuse_both(parts: Parts, settings: Settings) -> QuantizedArray:
    raise ValueError("it is stored twice, once as it is and once packed")


def _entries(
    tensors: Mapping[str, Stored], weights: Iterable[Weight], settings: Settings
) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    claimed: set[str] = set()
    for weight in weights:
        held = [name for suffix in weight.suffixes if (name := weight.stem + suffix) in tensors]
        if held and weight.name not in entries:
            claimed.update(held)
            read = _refuse_both if weight.name in tensors and weight.name not in held else weight.read
            entries[weight.name] = Entry(
                tensors[held[0]].file, functools.partial(read, Parts(tensors, weight.stem), settings)
            )
    plain = {
        name: Entry(tensor.file, tensor.array) for name, tensor in tensors.items() if name not in claimed
    }
    return dict(sorted((plain | entries).items()))


def read(path: Path) -> Contents:
    """Open a .safetensors file, or the shards of an index."""
    tensors, metadata = read_shards(path) if path.suffix == ".json" else read_file(path)
    weights: Iterable[Weight]
    if _OWN_SETTINGS in metadata and path.suffix != ".json":
        with about(f"{path}: {_OWN_SETTINGS}"):
            settings = json_object(metadata[_OWN_SETTINGS])
            weights = map(_compressed_tensors.weight, section(settings, TENSOR_SCALES))
    else:
        settings = quantization_settings(path.parent)
        weights = _weights(tensors, settings)
    return Contents(path, "safetensors", _entries(tensors, weights, settings), metadata, settings)


def _needs_settings(file: Path) -> bool:
    """Whether a checkpoint is read with the settings beside it. transformers so reads a model.safetensors."""
    try:
        return file.name == MODEL_FILE or _OWN_SETTINGS not in read_file(file)[1]
    except (ValueError, OSError):
        return True


def _owns_its_folder(path: Path, like: Contents | None) -> bool:
    """Return whether the folder's config.json may be changed: no other checkpoint there depends on it."""
    folder = path.parent
    for index in folder.glob(INDEX_FILES):
        if path.name == MODEL_FILE or path.name in shard_names(index).values():
            raise ValueError(f"it would spoil the shards of {index.name}; save it in a folder of its own")
    files = [*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]
    others = sorted(file.name for file in files if file.name != path.name and _needs_settings(file))
    has_settings = any((folder / name).exists() for name in (CONFIG, *METHOD_FILES))
    if not (others and has_settings) or (path.name == MODEL_FILE and path.exists()):
        return True
    if path.name == MODEL_FILE or (like and not like.file.parent.samefile(folder)):
        raise ValueError(f"the settings beside it belong to {others[0]}; save it in a folder of its own")
    return False


def _files_beside(folder: Path, source: Path, quantization: Settings) -> dict[str, Callable[[Path], object]]:
    """Return the writers of config.json, and of what else the model in `source` has and `folder` lacks."""
    old = read_json(source / CONFIG)
    config = {
        key: value for key, value in old.items() if key not in ("quantization_config", "compression_config")
    }
    if isinstance(config.get("text_config"), dict):
        config["text_config"] = {k: v for k, v in old["text_config"].items() if k != "quantization_config"}
    if quantization:
        config["quantization_config"] = quantization
    writers: dict[str, Callable[[Path], object]] = {}
    if config != read_json(folder / CONFIG):
        text = json.dumps(config, indent=2) + "\n"
        writers[CONFIG] = lambda draft: draft.write_text(text, encoding="utf-8")
    if source.resolve() != folder.resolve():
        # A model with an auto_map brings its own code.
        patterns = (*_COMPANION_FILES, "*.py") if "auto_map" in config else _COMPANION_FILES
        files = (file for pattern in patterns for file in source.glob(pattern) if file.is_file())
        writers |= {file.name: functools.partial(shutil.copyfile, file) for file in files}
    return writers


def write(
    path: Path, tensors: Iterable[tuple[str, Tensor]], names: Collection[str], like: Contents | None
) -> None:
    owns_its_folder = _owns_its_folder(path, like)
    arrays, config, tensor_scales = _compressed_writer.encode(tensors, names, like.settings if like else {})
    own_settings = json.dumps(config | {TENSOR_SCALES: tensor_scales})
    metadata = {**(like.metadata if like else {}), "format": "pt", _OWN_SETTINGS: own_settings}
    source = like.file.parent if like else path.parent
    writers = _files_beside(path.parent, source, config) if owns_its_folder else {}
    writers[path.name] = lambda draft: write_file(draft, arrays, metadata)
    replace_files(path.parent, writers)
