"""The named formats. The core says how each is stored, and _RULES how its scales are chosen."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import numpy as np

from clgemm import _core
from clgemm.quant import _rules, _tables
from clgemm.quant._arguments import Array
from clgemm.quant._elements import Element, element_of
from clgemm.quant._params import QParams
from clgemm.quant._rules import Rule
from clgemm.typing import (
    FormatName,
)

_RULES = {
    "fp8_e4m3": Rule(_rules.absmax),
    "fp8_e5m2": Rule(_rules.absmax),
    "mxfp8": Rule(_rules.microscaling),
    "mxfp6": Rule(_rules.microscaling),
    "mxfp4": Rule(_rules.microscaling),
    "mxint8": Rule(_rules.microscaling, narrow=True),
    "nvfp4": Rule(_rules.two_level, tensor_scale=_rules.two_level_tensor_scale),
    "nf4": Rule(_rules.bitsandbytes, takes_any_block=True),
    "q8_0": Rule(_rules.gguf_absmax, rounding="away"),
    "q4_0": Rule(_rules.gguf_signed, rounding="up"),
    "q4_1": Rule(_rules.gguf_offset, rounding="up"),
    "q5_0": Rule(_rules.gguf_signed, rounding="up"),
}


@dataclass(frozen=True)
class Format:
    """How a named format is stored. `block` is None where the caller's `axis` and `block` decide."""

    name: FormatName
    dtype: np.dtype[Any]
    bits: int
    block: int | None
    scale_dtype: np.dtype[Any]
    has_offsets: bool
    codebook: tuple[float, ...] | None

    @property
    def bits_per_value(self) -> float:
        """With each block's scale and offset."""
        per_block = 8 * self.scale_dtype.itemsize * (1 + self.has_offsets)
        return self.bits + (per_block / self.block if self.block else 0.0)

    @property
    def _rule(self) -> Rule:
        return _RULES[self.name]

    @property
    def _element(self) -> Element:
        return element_of(self.dtype, self.bits, self.codebook, self._rule.narrow, self.name)

    def _cells(self) -> list[str]:
        scale = self.scale_dtype.name + " with an offset" * self.has_offsets
        scale += " times float32" * (self._rule.tensor_scale is not None)
        return [self.name, self._element.name, scale, f"{self.bits_per_value:g}", str(self.block or "any")]


class Formats(Mapping[FormatName, Format]):
    """A Format for each name, shown as one table."""

    def __init__(self, rows: list[Format]) -> None:
        self._formats = {row.name: row for row in rows}

    def __getitem__(self, name: FormatName) -> Format:
        return self._formats[name]

    def __iter__(self) -> Iterator[FormatName]:
        return iter(self._formats)

    def __len__(self) -> int:
        return len(self._formats)

    def _rows(self) -> _tables.Rows:
        headings = ["format", "values", "scales", "bits per value", "block"]
        return [headings, *(row._cells() for row in self.values())]

    def __repr__(self) -> str:
        return _tables.as_text(self._rows(), 3)

    def _repr_html_(self) -> str:
        return _tables.as_html(self._rows(), 3)


@cache
def formats() -> Formats:
    """Return the names that `format=` takes, as a mapping that prints as a table.

    >>> formats()["q4_0"].bits_per_value, formats()["q4_0"].block
    (4.5, 32)
    """
    return Formats(
        [
            Format(name, dtype, bits, block or None, scale_dtype, has_offsets, codebook)
            for name, dtype, bits, block, scale_dtype, has_offsets, codebook in _core.formats()
        ]
    )


def format_named(name: Any, caller: str) -> Format:
    if not isinstance(name, str) or name not in formats():
        raise ValueError(f"{caller}: format is {name!r}, but must be one of {', '.join(formats())}")
    return formats()[cast(FormatName, name)]


def rounding_of(params: QParams) -> str:
    return "even" if params.format is None else _RULES[params.format].rounding


def format_params(
    name: str,
    stored_scale: Array,
    *,
    axis: int | None,
    block: int | None = None,
    offset: Array | None = None,
    tensor_scale: float | np.float32 = 1.0,
) -> QParams:
    """Make a named format's parameters from scales as a file holds them.

    `stored_scale` is shaped like QParams.scale, and is kept in its own dtype, such as GGUF's float16 or MX's
    float8_e8m0fnu. `block` defaults to the format's. `offset` is Q4_1's minimum, and `tensor_scale` the
    factor of all NVFP4's scales.
    """
    row = format_named(name, "QParams")
    return QParams._from_stored(
        stored_scale,
        tensor_scale,
        format=name,
        axis=axis,
        block=block or row.block,
        offset=offset,
        **row._element.arguments,
    )
