"""The gguf package's reader, held to limits. Importing this module imports the package.

Left alone, the reader trusts every count and reads on past the end of the file, so one wrong byte can
fill the memory. It also gives up on a whole file for one tensor of a type that it does not know.
"""

from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import DTypeLike

from clgemm.quant._arguments import Array

# Each is several times what the largest models need.
_LARGEST_HEADER = 128 << 20
_MOST_ENTRIES = 1 << 16
_MOST_STRINGS = 1 << 21
_MOST_DIMENSIONS = 8


class TensorInfo(NamedTuple):
    name: str
    type_id: int
    shape: tuple[int, ...]
    start: int


def _require_at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise ValueError(f"it claims {count} {things}, but the limit is {limit}")


class _BoundedReader(gguf.GGUFReader):
    infos: list[TensorInfo]

    def _get(self, offset: int, dtype: DTypeLike, count: int = 1, override_order: Any = None) -> Array:
        if self.byte_order != "I":
            raise ValueError("it is big-endian; convert it with gguf-convert-endian")
        end = int(offset) + int(count) * np.dtype(dtype).itemsize
        if end > self.data.size:
            raise ValueError(f"its header runs to byte {end}, but the file has {self.data.size} bytes")
        _require_at_most(end, _LARGEST_HEADER, "bytes of header")
        return np.frombuffer(self.data, dtype, int(count), int(offset))

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[Array], list[int], list[Any]]:
        if int(raw_type) == gguf.GGUFValueType.ARRAY:
            item, length = self._get(orig_offs, np.uint32), self._get(orig_offs + 4, np.uint64)
            kind = gguf.GGUFValueType(item[0])
            if kind == gguf.GGUFValueType.ARRAY:
                raise ValueError("its metadata has an array of arrays, which llama.cpp does not read either")
            if kind != gguf.GGUFValueType.STRING:
                # In one piece, where the package makes an array of each number.
                numbers = self._get(orig_offs + 12, self.gguf_scalar_to_np[kind], length[0])
                return 12 + numbers.nbytes, [item, length, numbers], [2], [gguf.GGUFValueType.ARRAY, kind]
            _require_at_most(length[0], _MOST_STRINGS, "strings in an array")
        return super()._get_field_parts(orig_offs, int(raw_type))

    def _build_fields(self, offs: int, count: int) -> int:
        _require_at_most(count, _MOST_ENTRIES, "keys")
        return super()._build_fields(offs, count)

    def _build_tensor_info(self, offs: int, count: int) -> tuple[int, list[gguf.ReaderField]]:
        _require_at_most(count, _MOST_ENTRIES, "tensors")
        end, fields = super()._build_tensor_info(offs, count)
        return int(end), fields

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        self.infos = []
        for field in fields:
            *_, lengths, type_id, offset = field.parts
            _require_at_most(lengths.size, _MOST_DIMENSIONS, f"dimensions for tensor {field.name!r:.200}")
            shape = tuple(lengths[::-1].tolist())
            self.infos.append(
                TensorInfo(field.name, int(type_id[0]), shape, int(start_offs) + int(offset[0]))
            )


def read_header(path: Path) -> tuple[Array, dict[str, gguf.ReaderField], list[TensorInfo]]:
    """Return the file's bytes, mapped, its metadata, and where its tensors are said to be."""
    try:
        reader = _BoundedReader(path)
    except (ValueError, KeyError) as error:
        raise ValueError(f"it is cut short, damaged, or not a GGUF file ({error!s:.300})") from None
    return np.asarray(reader.data), reader.fields, reader.infos
