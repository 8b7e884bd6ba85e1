"""The stored tensors that together make one quantized weight."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from clgemm.quant._arguments import Array, first_index
from clgemm.quant._checkpoints._safetensors_file import Stored
from clgemm.quant._checkpoints._settings import Settings
from clgemm.quant._quantized import QuantizedArray

FLOATS = ("F32", "F16", "BF16")
FP8 = ("F8_E4M3", "F8_E5M2")
INDICES = ("I32", "I64")

T = TypeVar("T")


@dataclass(frozen=True)
class Parts:
    """The tensors whose names start with `stem`, by the rest of their names."""

    tensors: Mapping[str, Stored]
    stem: str

    def __contains__(self, suffix: str) -> bool:
        return self.stem + suffix in self.tensors

    def get(self, suffix: str, dtypes: Sequence[str], shape: tuple[int | None, ...] | None = None) -> Array:
        """Return a part, once it is seen to be as the layout needs. None in `shape` is any length."""
        name = self.stem + suffix
        if name not in self.tensors:
            raise ValueError(f"its part {name!r} is missing")
        part = self.tensors[name]
        if part.dtype not in dtypes:
            raise ValueError(f"{name!r} is {part.dtype}, but must be {' or '.join(dtypes)}")
        if shape is not None and (
            len(shape) != len(part.shape)
            or any(needed not in (None, found) for needed, found in zip(shape, part.shape, strict=True))
        ):
            needed = str(shape).replace("None", "any")
            raise ValueError(
                f"{name!r} has shape {part.shape}, but the settings and other parts need {needed}"
            )
        if 0 in part.shape:
            raise ValueError(f"{name!r} is empty, with shape {part.shape}")
        return part.array()

    def scalar(self, suffix: str, dtypes: Sequence[str] = FLOATS) -> Array:
        part = self.get(suffix, dtypes)
        if part.size != 1:
            raise ValueError(f"{self.stem + suffix!r} has shape {part.shape}, but must be one number")
        return part.reshape(())

    def group_index(self, suffix: str, inputs: int, groups: int) -> Array | None:
        """Return the group of each input, where the file gives it."""
        if suffix not in self:
            return None
        index = self.get(suffix, INDICES, (inputs,))
        is_bad = (index < 0) | (index >= groups)
        if is_bad.any():
            raise ValueError(
                f"{self.stem + suffix!r} holds {index[is_bad][0]} at {first_index(is_bad)}, "
                f"but the groups are 0 to {groups - 1}"
            )
        return index.astype(np.intp)


class Weight(NamedTuple):
    """A layout's claim on the tensors `stem` + each of `suffixes`, as the parts of the weight `name`."""

    name: str
    stem: str
    suffixes: Sequence[str]
    read: Callable[[Parts, Settings], QuantizedArray]


def stems(names: Iterable[str], *suffixes: str) -> list[str]:
    """Return what precedes any of the suffixes in `names`, once each."""
    found = (name.removesuffix(suffix) for name in names for suffix in suffixes if name.endswith(suffix))
    return list(dict.fromkeys(found))


def modules(names: Iterable[str], *parameters: str) -> list[str]:
    """Return the prefix, with its dot, of each module that has any of these parameters."""
    return [stem for stem in stems(names, *parameters) if not stem or stem.endswith(".")]


def those_that_fit(candidates: Sequence[Settings], check: Callable[[Settings], T]) -> list[T]:
    """Return check(candidate) wherever it raises no ValueError, and raise the first one if all do.

    Settings assign schemes to layers by class, which a file does not record, and by the names of
    modules, which need not be the file's. The shapes of a layer's tensors tell as much.
    """
    results, errors = [], []
    for candidate in candidates:
        try:
            results.append(check(candidate))
        except ValueError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    return results
