"""The JSON files beside a model's tensors."""

import json
from pathlib import Path
from typing import Any

from clgemm.quant._checkpoints._errors import about

Settings = dict[str, Any]

CONFIG = "config.json"
# AutoGPTQ's, early AutoAWQ's and ModelOpt's. None need name its method.
METHOD_FILES = {
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
}
_SECTIONS = ("quantization_config", "compression_config")
_ALIASES = {"w_bit": "bits", "q_group_size": "group_size"}
_DECISIVE = ("quant_method", "bits", "group_size", "checkpoint_format")
_LARGEST_JSON = 100 << 20


def json_object(text: str | bytes) -> Settings:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ValueError(f"it holds a {type(document).__name__}, but must hold a JSON object")
    return document


def read_json(path: Path) -> Settings:
    """A file that is absent is empty."""
    if not path.is_file():
        return {}
    with about(path):
        if path.stat().st_size > _LARGEST_JSON:
            raise ValueError(f"it is larger than {_LARGEST_JSON >> 20} MiB, which no settings are")
        return json_object(path.read_bytes())


def section(settings: Settings, key: str) -> Settings:
    value = settings.get(key)
    if not isinstance(value, dict | None):
        raise ValueError(f"{key} is {value!r:.80}, but must be a JSON object")
    return value or {}


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or not least <= value < 1 << 62:
        found = "missing" if value is None else f"{value!r:.80}"
        raise ValueError(f"the setting {name} is {found}, but must be a whole number from {least} up")
    return value


def block_shape(value: Any, name: str) -> tuple[int, int]:
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError(f"the setting {name} is {value!r:.80}, but must be [rows, columns]")
    return whole_number(value[0], name), whole_number(value[1], name)


def _normalized(settings: Settings) -> Settings:
    """ModelOpt's own file has most of them one level down."""
    if isinstance(inner := settings.get("quantization"), dict):
        settings = {**settings, "quantization": None, **inner}
    return {
        _ALIASES.get(key, key): value.lower() if isinstance(value, str) else value
        for key, value in settings.items()
        if value is not None
    }


def quantization_in(config: Settings) -> Settings:
    parts = (config, section(config, "text_config"))
    found = _normalized(next((own for key in _SECTIONS for part in parts if (own := section(part, key))), {}))
    # Before there was a quant_method, bitsandbytes was the only one.
    if any(key.endswith(("load_in_4bit", "load_in_8bit")) for key in found):
        return {"quant_method": "bitsandbytes", **found}
    return {"quant_method": "modelopt", **found} if "quant_algo" in found else found


def without_quantization(config: Settings) -> Settings:
    plain = {key: value for key, value in config.items() if key not in _SECTIONS}
    if isinstance(inner := plain.get("text_config"), dict):
        plain["text_config"] = {key: value for key, value in inner.items() if key not in _SECTIONS}
    return plain


def quantization_settings(folder: Path) -> Settings:
    """Return config.json's quantization_config, completed by the method's own file."""
    config = read_json(folder / CONFIG)
    with about(folder / CONFIG):
        settings = quantization_in(config)
    for name, method in METHOD_FILES.items():
        own = _normalized(read_json(folder / name))
        for key in _DECISIVE:
            if key in own and key in settings and own[key] != settings[key]:
                raise ValueError(
                    f"{folder / name}: {key} is {own[key]!r:.80}, but {settings[key]!r:.80} in {CONFIG}; "
                    "correct the one that is wrong"
                )
        # A model that was converted in its folder may still have the file of the method before.
        if own and not (method == "modelopt" and settings.get("quant_method", method) != method):
            settings = {"quant_method": method, **own, **settings}
    return settings
