"""What llama.cpp's converter does to a model's tensors: their names, and the order of their rows."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from clgemm.quant import Checkpoint, QuantizedArray
from clgemm.quant._arguments import Array, float32
from clgemm.quant._checkpoints._gguf_file import number
from clgemm.quant._checkpoints._packages import package

# The architectures whose conversion is known. In the first, the halves of each rotary head are interleaved.
_INTERLEAVING = ("llama", "granite", "smollm3")
_ADDING_ONE_TO_NORMS = ("gemma", "gemma2", "gemma3")
_KNOWN = (*_INTERLEAVING, *_ADDING_ONE_TO_NORMS, "gpt2", "qwen2", "qwen3", "qwen3moe", "phi3", "olmo2")
_QUERIES_OR_KEYS = re.compile(r"blk\.\d+\.attn_([qk])\.(weight|bias)")
_ROWS_COMPARED = 1024


def _reals(tensor: Any) -> Array:
    return float32(np.asarray(tensor.dequantize() if isinstance(tensor, QuantizedArray) else tensor))


def _resembles(new: Any, old: Any) -> bool:
    """Whether nearly each row is within the error of 2 bits. Rows that were moved are twice as far."""
    if new.shape != old.shape:
        return False
    x, y = (np.atleast_2d(_reals(tensor[:_ROWS_COMPARED])) for tensor in (new, old))
    tolerance = 0.8 if isinstance(new, QuantizedArray) or isinstance(old, QuantizedArray) else 0.1
    return bool(np.mean(np.linalg.norm(x - y, axis=-1) > tolerance * np.linalg.norm(y, axis=-1)) < 0.05)


class Converter:
    """Between the tensors of a model and those of `file`. `conv1d` names the weights that are (K, N)."""

    def __init__(self, file: Checkpoint, names: Mapping[str, str], conv1d: Collection[str]) -> None:
        """`names` maps each of the model's names to the one that it is stored under, if it is tied."""
        gguf, self._fields = package("gguf"), file._contents.metadata
        self._file, self._conv1d = file, conv1d
        self.architecture = bytes(self._fields["general.architecture"].parts[-1]).decode()
        kinds = [kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == self.architecture]
        if not kinds:
            raise ValueError(f"the gguf package does not know the architecture {self.architecture!r}")
        table = gguf.get_tensor_name_map(kinds[0], self._number("block_count", 0))
        found = {table.get_name(name, (".weight", ".bias")): stored for name, stored in names.items()}
        self.names = {name: stored for name, stored in found.items() if name in file}
        """The model's name for each tensor of the file that it has."""

    def _number(self, key: str, default: int) -> int:
        return number(self._fields, f"{self.architecture}.{key}", default)

    def _converted(self, name: str, tensor: Any, back: bool) -> Any:
        if self.names[name] in self._conv1d:
            return tensor.T
        if self.architecture in _ADDING_ONE_TO_NORMS and name.endswith("norm.weight"):
            return float32(tensor) + np.float32(-1 if back else 1)
        if self.architecture in _INTERLEAVING and (match := _QUERIES_OR_KEYS.fullmatch(name)):
            heads = self._number("attention.head_count", 1)
            heads = self._number("attention.head_count_kv", heads) if match[1] == "k" else heads
            rows = np.arange(tensor.shape[0]).reshape(heads, *((-1, 2) if back else (2, -1)))
            return tensor[rows.swapaxes(1, 2).ravel()]
        return tensor

    def read(self) -> dict[str, Any]:
        if self.architecture not in _KNOWN:
            raise ValueError(
                f"its architecture is {self.architecture!r}, but must be one of {', '.join(_KNOWN)}"
            )
        if extra := [name for name in self._file if name not in self.names and not name.startswith("rope_")]:
            raise ValueError(f"the model has no tensor for {extra[0]!r}")
        return {own: self._converted(name, self._file[name], True) for name, own in self.names.items()}

    def require_like(self, tensors: Mapping[str, Any]) -> None:
        """This shows that the file is the same model, and that nothing else was done to it."""
        if missing := [name for name in tensors if name not in self.names.values()]:
            raise ValueError(f"like has no tensor for {missing[0]!r}; give the same model's float GGUF")
        for name, own in self.names.items():
            if not _resembles(self._converted(name, tensors[own], False), self._file[name]):
                raise ValueError(
                    f"{name!r} of like is not the model's {own!r}: either like is another model, or the "
                    f"converter changes it for {self.architecture!r} in a way that clgemm does not know"
                )

    def written(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Floats get the dtypes that the converter chose. What it added, such as rotary factors, is kept."""
        result = dict(self._file)
        for name, own in self.names.items():
            new, dtype = (
                self._converted(name, tensors[own], False),
                getattr(result[name], "dtype", np.float32),
            )
            result[name] = new if isinstance(new, QuantizedArray) else new.astype(dtype)
        return result
