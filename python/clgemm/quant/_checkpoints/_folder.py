"""What a save may write beside its .safetensors file: only what is absent, or is the same model's."""

import filecmp
import functools
import json
import shutil
from pathlib import Path

from clgemm._staging import Writer
from clgemm.quant._checkpoints._compressed_tensors import METHOD
from clgemm.quant._checkpoints._safetensors_file import (
    INDEX_FILES,
    MODEL_FILE,
    OWN_SETTINGS,
    read_file,
    shard_names,
)
from clgemm.quant._checkpoints._settings import (
    CONFIG,
    METHOD_FILES,
    Settings,
    quantization_in,
    read_json,
    without_quantization,
)

_OTHER_WEIGHTS = ("*.bin", "*.pt", "*.pth", "*.ckpt", "*.h5", "*.msgpack", "*.npz")
# What a model needs beside its tensors and its config.json.
_COMPANION_FILES = (
    *("generation_config.json", "*processor_config.json", "chat_template.*", "additional_chat_templates/*"),
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "normalizer.json", "tekken.json"),
    *("vocab.*", "merges.txt", "bpe.codes", "*.model", "*.spm", "*.tiktoken"),
    *("modules.json", "sentence_*_config.json", "config_sentence_transformers.json", "[0-9]_*/*"),
    *("LICENSE*", "NOTICE*"),
)


def _refusal(reason: str) -> ValueError:
    return ValueError(f"{reason}; save it in a folder of its own")


def _needs_settings(file: Path) -> bool:
    """Whether a checkpoint is read with the settings beside it. transformers so reads a model.safetensors."""
    try:
        return file.name == MODEL_FILE or OWN_SETTINGS not in read_file(file)[1]
    except (ValueError, OSError):
        return True


def _neighbours(path: Path) -> list[str]:
    """Return the other checkpoints that the settings in the folder may belong to."""
    files = [file for file in path.parent.glob("*.safetensors") if file != path and _needs_settings(file)]
    files += [file for pattern in _OTHER_WEIGHTS for file in path.parent.glob(pattern)]
    return sorted(file.name for file in files if not file.name.startswith(("._", "training_args.")))


def _config_in(folder: Path) -> Settings:
    """An application's config.json need not be a JSON object."""
    try:
        return read_json(folder / CONFIG)
    except ValueError:
        return {}


def _is_a_models(config: Settings) -> bool:
    return "model_type" in config or config != without_quantization(config)


def replaces_a_model(path: Path) -> bool:
    """Whether `path` is the checkpoint that the config.json beside it describes."""
    return (
        path.is_file()
        and _is_a_models(_config_in(path.parent))
        and _needs_settings(path)
        and (path.name == MODEL_FILE or not _neighbours(path))
    )


def owns_config(path: Path, source: Path | None) -> bool:
    """Return whether to write config.json for a model from the folder `source`. Refuse if it is wrong."""
    folder = path.parent
    for index in folder.glob(INDEX_FILES):
        if path.name == MODEL_FILE or path.name in shard_names(index).values():
            raise _refusal(f"it would spoil the shards of {index.name}")
    config, neighbours = _config_in(folder), _neighbours(path)
    has_config, is_elsewhere = (folder / CONFIG).exists(), source and source.resolve() != folder.resolve()
    wanted = without_quantization(read_json(source / CONFIG)) if source else {}
    is_same_model = bool(config) and without_quantization(config) == wanted
    if replaces_a_model(path) and (is_same_model or not wanted):
        return True
    if is_same_model and is_elsewhere and neighbours and path.name != MODEL_FILE:
        return path.exists() and not any(name.endswith(".safetensors") for name in neighbours)
    if neighbours and (has_config or any((folder / name).exists() for name in METHOD_FILES)):
        owner = neighbours[0]
    elif has_config and not (is_same_model and (is_elsewhere or _is_a_models(config))):
        owner = "another model" if _is_a_models(config) else "something else"
    elif quantization_in(config).get("quant_method", METHOD) != METHOD:
        owner = "a model of another quant_method"
    else:
        return True
    if is_elsewhere or (path.name == MODEL_FILE and _is_a_models(config)):
        advice = "give that model as like, or " * (not source and not neighbours)
        raise ValueError(f"the settings beside it belong to {owner}; {advice}save it in a folder of its own")
    return False


def config_writer(folder: Path, config: Settings, quantization: Settings) -> dict[str, Writer]:
    config = without_quantization(config) | ({"quantization_config": quantization} if quantization else {})
    if config == read_json(folder / CONFIG):
        return {}
    return {CONFIG: (json.dumps(config, indent=2) + "\n").encode()}


def companion_writers(path: Path, source: Path) -> dict[str, Writer]:
    """Return the writers of what else the model in `source` has, and the folder of `path` lacks."""
    folder = path.parent
    has_code = any(
        b'"auto_map"' in file.read_bytes() for file in source.glob("*config.json") if file.is_file()
    )
    patterns = (*_COMPANION_FILES, "*.py") if has_code else _COMPANION_FILES
    # Beside an earlier save of this model, a file that differs is the user's change to it.
    is_again = path.exists() and _is_a_models(_config_in(folder))
    writers: dict[str, Writer] = {}
    for file in (file for pattern in patterns for file in source.glob(pattern) if file.is_file()):
        name = file.relative_to(source).as_posix()
        if not (folder / name).exists():
            writers[name] = functools.partial(shutil.copyfile, file)
        elif not (is_again or filecmp.cmp(file, folder / name, shallow=False)):
            raise _refusal(f"the {name} beside it is not that of {source}")
    return writers
