"""Checkpoints as lazy mappings."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from clgemm import _pickling
from clgemm.quant._checkpoints import _gguf_file, _safetensors_model
from clgemm.quant._checkpoints._contents import Contents
from clgemm.quant._checkpoints._errors import about
from clgemm.quant._checkpoints._safetensors_file import INDEX_FILES, MODEL_FILE

_ONE_OF_SEVERAL = re.compile(r"-of-(?!0*1\.)\d+\.safetensors$")


def as_path(path: Any, name: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not a {type(path).__name__}")
    return Path(os.fsdecode(path)).expanduser()


def _model_in(folder: Path) -> Path:
    """Return the file to open, preferring the ones that transformers does."""
    for pattern in (MODEL_FILE, f"{MODEL_FILE}.index.json", INDEX_FILES, "*.safetensors", "*.gguf"):
        # macOS leaves a "._" file beside each file on a foreign disk.
        files = sorted(file for file in folder.glob(pattern) if not file.name.startswith("._"))
        models = {_gguf_file.SPLIT_NAME.sub(r"\1", file.name) for file in files}
        if len(models) > 1:
            names = ", ".join(file.name for file in files[:4]) + ", ..." * (len(files) > 4)
            raise ValueError(f"{folder} has several checkpoints ({names}) and no index of shards; name one")
        if files and _ONE_OF_SEVERAL.search(files[0].name):
            raise ValueError(
                f"{folder} has the shard {files[0].name}, but the others and their index are missing"
            )
        if files:
            return files[0]
    raise ValueError(f"{folder} has no .safetensors or .gguf file; PyTorch's .bin and .pt are not supported")


def open_contents(path: Path) -> Contents:
    path = _model_in(path) if path.is_dir() else path
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file, so it cannot be mapped")
    if path.suffix.lower() == ".gguf":
        return _gguf_file.read(path.absolute())
    if path.suffix.lower() == ".safetensors" or path.match(INDEX_FILES):
        return _safetensors_model.read(path.absolute())
    raise ValueError(f"{path} is not a .gguf file, a .safetensors file or a model's folder")


class Checkpoint(Mapping[str, Any]):
    """What load() returns: names mapped to QuantizedArrays and NumPy arrays, each read when it is looked up.

    Nothing is cached, so keep a tensor that is used again. A pickle holds only the path, and opens only
    while the files are unchanged.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        with about("load"):
            self._contents = open_contents(as_path(path, "load: path"))
        files = {self._contents.file, *(entry.file for entry in self._contents.entries.values())}
        self._stamps = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, sorted(files))]

    def __getitem__(self, name: str) -> Any:
        entry = self._contents.entries[name]
        with about(f"load: {entry.file}: tensor {name!r}"), np.errstate(all="ignore"):
            return entry.read()

    def __contains__(self, name: object) -> bool:
        return name in self._contents.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents.entries)

    def __len__(self) -> int:
        return len(self._contents.entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.reduce(
            "quant.Checkpoint", {"path": str(self._contents.file), "stamps": self._stamps}
        )

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "Checkpoint":
        checkpoint = cls(state["path"])
        if state.get("stamps", checkpoint._stamps) != checkpoint._stamps:
            raise ValueError(
                f"{state['path']} has changed since this Checkpoint of it was opened; load it again"
            )
        return checkpoint

    def __repr__(self) -> str:
        return f"<Checkpoint of {len(self)} tensor{'s' * (len(self) != 1)} in {self._contents.file}>"


def load(path: str | os.PathLike[str]) -> Checkpoint:
    """Open a .gguf file, a .safetensors file or a model's folder as a lazy mapping of names to tensors.

    Names and shapes are those of the float original, so a layer runs as linear(x, tensors[name].T). A
    quantized tensor is a QuantizedArray with exactly the file's values. Any other is a read-only NumPy array
    that is mapped from the file.

    >>> save("model.gguf", {"up.weight": quantize(np.ones((8, 32)), format="q4_0", axis=1)})
    >>> load("model.gguf")["up.weight"].T.shape
    (32, 8)
    """
    return Checkpoint(path)
