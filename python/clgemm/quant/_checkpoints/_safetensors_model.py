"""Reading a model in .safetensors files: which tensors make one weight, and whether it is understood."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path

from clgemm.quant._arguments import Array
from clgemm.quant._checkpoints import (
    _bitsandbytes,
    _compressed_tensors,
    _experts,
    _gptq,
    _scaled_floats,
    _transformers,
)
from clgemm.quant._checkpoints._compressed_tensors import TENSOR_SCALES, module_name
from clgemm.quant._checkpoints._contents import Contents, Entry
from clgemm.quant._checkpoints._errors import about
from clgemm.quant._checkpoints._known_settings import require_none_in_header, require_understood
from clgemm.quant._checkpoints._parts import Parts, Weight
from clgemm.quant._checkpoints._rotations import Rotations
from clgemm.quant._checkpoints._safetensors_file import OWN_SETTINGS, Stored, read_file, read_shards
from clgemm.quant._checkpoints._settings import (
    CONFIG,
    Settings,
    json_object,
    quantization_settings,
    read_json,
    section,
)
from clgemm.quant._checkpoints._siblings import Siblings
from clgemm.quant._quantized import QuantizedArray

_LAYOUTS = (_gptq, _bitsandbytes, _scaled_floats, _compressed_tensors)
# These store a Conv1D as they do a Linear. No other method says how it does.
_TRANSPOSING_METHODS = ("gptq", "awq", "auto-round", "bitsandbytes")


class _Model:
    """Tensors under their settings. A file of save()'s has no `config`: it names its quantized weights."""

    def __init__(
        self,
        tensors: Mapping[str, Stored],
        settings: Settings,
        header: Iterable[str],
        config: Settings | None,
        weights: Iterable[Weight],
    ) -> None:
        self._settings, self._weights = settings, list(weights)
        self._types = _transformers.model_types(config or {})
        self._objection, self._rotations = None, Rotations({}, {}, (), ())
        try:
            require_understood(settings)
            require_none_in_header(header, "safetensors")
            self._rotations = Rotations(settings, tensors, [w.name for w in self._weights], self._types)
        except ValueError as error:
            self._objection = str(error)
        self._tensors = {name: tensors[name] for name in tensors if name not in self._rotations.matrices}
        self._siblings = None if config is None else Siblings(self._tensors, settings)

    def plain(self, name: str) -> Array:
        tensor = self._tensors[name]
        array = tensor.array()
        # A float matrix, too, may be rotated, or may be another method's table.
        if array.ndim > 1 and self._objection:
            raise ValueError(self._objection)
        self._rotations.require_none(name)
        if self._siblings:
            self._siblings.require_plain(name)
        return array

    def quantized(self, weight: Weight, held: list[str]) -> QuantizedArray:
        if self._objection:
            raise ValueError(self._objection)
        if weight.name in self._tensors and weight.name not in held:
            raise ValueError("it is stored twice, once as it is and once packed")
        q = weight.read(Parts(self._tensors, weight.stem), self._settings)
        q = self._rotations.applied(weight.name, q)
        if self._siblings:
            self._siblings.require_known(weight.name, held)
        if not _transformers.is_conv1d(module_name(weight.name), self._types):
            return q
        if self._settings.get("quant_method") not in _TRANSPOSING_METHODS:
            raise ValueError("it is a Conv1D, and its settings do not say which of its axes is which")
        return q.T

    def entries(self) -> dict[str, Entry]:
        """Of several weights with one name, the first counts."""
        entries: dict[str, Entry] = {}
        claimed: set[str] = set()
        for weight in self._weights:
            held = [name for suffix in weight.suffixes if (name := weight.stem + suffix) in self._tensors]
            if held and weight.name not in entries:
                claimed.update(held)
                read = functools.partial(self.quantized, weight, held)
                entries[weight.name] = Entry(self._tensors[held[0]].file, read, is_quantized=True)
        plain = {
            name: Entry(tensor.file, functools.partial(self.plain, name))
            for name, tensor in self._tensors.items()
            if name not in claimed
        }
        return dict(sorted((plain | entries).items()))


def read(path: Path) -> Contents:
    """Open a .safetensors file, or the shards of an index."""
    tensors, metadata = read_shards(path) if path.suffix == ".json" else read_file(path)
    if OWN_SETTINGS in metadata and path.suffix != ".json":
        with about(f"{path}: {OWN_SETTINGS}"):
            settings = json_object(metadata[OWN_SETTINGS])
            weights = map(_compressed_tensors.weight, section(settings, TENSOR_SCALES))
        settings = settings if settings.keys() - {TENSOR_SCALES} else {}
        entries = _Model(tensors, settings, (), None, weights).entries()
    else:
        settings = quantization_settings(path.parent)
        matrices = (weight for layout in _LAYOUTS for weight in layout.find(tensors))
        found = [*_experts.find(tensors, settings), *matrices]
        entries = _Model(tensors, settings, metadata, read_json(path.parent / CONFIG), found).entries()
    return Contents(path, "safetensors", entries, metadata, settings)
