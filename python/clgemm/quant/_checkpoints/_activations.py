"""linear()'s quantize_x in the words of compressed-tensors, and back."""

from typing import Any

from clgemm.quant._checkpoints._compressed_tensors import METHODS, groups_for
from clgemm.quant._checkpoints._contents import Tensor
from clgemm.quant._checkpoints._settings import Settings, section
from clgemm.quant._quantized import QuantizedArray

# The package rounds the others otherwise than linear() does, or needs a scale from samples.
_TYPES = {"int8": "int", "fp8_e4m3": "float"}


def scheme_for(quantize_x: Any, w: QuantizedArray) -> Settings:
    """Return the "input_activations" of an (N, K) weight."""
    if not isinstance(quantize_x, str) or quantize_x not in _TYPES:
        raise ValueError(f"its activations are {quantize_x!r}, but only {' and '.join(_TYPES)} can be saved")
    scheme = {"type": _TYPES[quantize_x], "num_bits": 8, "symmetric": True, "dynamic": True}
    format, inputs = w._format, w.shape[1]
    if format.block in (0, inputs) or format.name == "qoq":
        return scheme | {"strategy": "token"}
    if inputs % format.block:
        raise ValueError(f"its activations are in blocks of {format.block}, which must divide {inputs}")
    return scheme | {"strategy": "group", "group_size": format.block}


def quantize_x_of(name: str, w: Tensor, settings: Settings) -> str | None:
    """Refuse a scheme for the activations that no quantize_x gives."""
    if not isinstance(w, QuantizedArray) or settings.get("quant_method") not in METHODS:
        return None
    found = set()
    for group in groups_for(name, settings):
        given = section(group, "input_activations")
        fitting = [x for x in _TYPES if given and scheme_for(x, w).items() <= given.items()]
        found.add(fitting[0] if fitting else "another" if given else None)
    if len(found) > 1 or "another" in found:
        raise ValueError(f"{name!r} has a scheme for its activations that is not supported; pass activations")
    return found.pop() if found else None
