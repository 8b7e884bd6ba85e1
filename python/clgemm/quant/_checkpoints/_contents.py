"""What opening a checkpoint finds, whatever its container."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from clgemm.quant._arguments import Array
from clgemm.quant._checkpoints._settings import Settings
from clgemm.quant._quantized import QuantizedArray

Tensor = QuantizedArray | Array


class Entry(NamedTuple):
    """A tensor that has not been read yet. `gguf` is a _gguf_file.Stored; safetensors sets `is_quantized`."""

    file: Path
    read: Callable[[], Tensor]
    gguf: Any = None
    is_quantized: bool = False


@dataclass(frozen=True)
class Contents:
    """`file` is the one that was opened first. `metadata` is the header's, in its package's own form."""

    file: Path
    container: Literal["gguf", "safetensors"]
    entries: dict[str, Entry]
    metadata: dict[str, Any]
    settings: Settings = field(default_factory=dict)
