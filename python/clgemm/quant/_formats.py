"""Formats as the core takes them, and the table of those that have a name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from clgemm import _core
from clgemm.quant import _tables
from clgemm.quant._elements import Element, element_of
from clgemm.typing import FormatName


class CoreFormat(NamedTuple):
    """The fields of clg_format. A name brings its chooser and any super-blocks."""

    name: FormatName | None
    dtype: np.dtype[Any]
    bits: int
    is_narrow: bool
    codebook: bytes | None
    axis: int | None = None
    block: int = 0
    scale_dtype: np.dtype[Any] | None = None
    has_zero_points: bool = False
    has_offsets: bool = False
    scale: float = 1.0
    zero_point: int = 0
    offset: float = 0.0
    symmetric: bool = False
    min_scale: float = 0.0

    @classmethod
    def of(cls, element: Element, name: FormatName | None = None, **fields: Any) -> "CoreFormat":
        codebook = None if element.codebook is None else element.codebook.tobytes()
        return cls(name, element.dtype, element.bits, element.is_narrow, codebook, **fields)

    @property
    def element(self) -> Element:
        codebook = None if self.codebook is None else np.frombuffer(self.codebook, np.float32)
        return element_of(self.dtype, self.bits, codebook, self.is_narrow, "QParams")

    def transposed(self, ndim: int) -> "CoreFormat":
        return self if self.axis is None else self._replace(axis=ndim - 1 - self.axis % ndim)


@dataclass(frozen=True)
class Format:
    """How a named format is stored. `block` is None where the caller's `axis` and `block` decide.

    With `sub_scale_bits`, a block's scale and offset are integers, times those of its super-block:
    `super_block` values, or if that is None the whole axis. `scale_dtype` is then that of the super-blocks.
    """

    name: FormatName
    dtype: np.dtype[Any]
    bits: int
    block: int | None
    scale_dtype: np.dtype[Any]
    has_offsets: bool
    codebook: tuple[float, ...] | None
    super_block: int | None = None
    sub_scale_bits: int | None = None

    @property
    def bits_per_value(self) -> float:
        """With the scales and offsets of blocks and super-blocks."""
        float_bits = 8 * self.scale_dtype.itemsize
        levels = (self.sub_scale_bits or float_bits, self.block), (float_bits, self.super_block)
        return self.bits + (1 + self.has_offsets) * sum(bits / values for bits, values in levels if values)

    @property
    def _row(self) -> "Row":
        return _rows()[self.name]

    def _cells(self) -> list[str]:
        scale = f"{self.sub_scale_bits} bits times " * bool(self.sub_scale_bits) + self.scale_dtype.name
        scale += " with an offset" * self.has_offsets + " times float32" * (self.name == "nvfp4")
        block = f"{self.block or 'any'}" + f" in {self.super_block}" * bool(self.super_block)
        return [self.name, self._row.format.element.name, scale, f"{self.bits_per_value:g}", block]


class Row(NamedTuple):
    format: CoreFormat
    super_block: int
    sub_scale_bits: int
    are_sub_scales_signed: bool
    searches: bool
    """Whether its chooser reads a block's values, and not just their range."""


@cache
def _rows() -> dict[Any, Row]:
    return {format[0]: Row(CoreFormat(*format), *rest) for format, *rest in _core.formats()}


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

    def public(name: FormatName, row: Row) -> Format:
        format, codebook = row.format, row.format.element.codebook
        return Format(
            name,
            format.dtype,
            format.bits,
            format.block or None,
            np.dtype(format.scale_dtype),
            format.has_offsets,
            None if codebook is None else tuple(codebook.tolist()),
            row.super_block or None,
            row.sub_scale_bits or None,
        )

    return Formats([public(name, row) for name, row in _rows().items()])


def format_named(name: Any, caller: str) -> Format:
    if not isinstance(name, str) or name not in formats():
        raise ValueError(f"{caller}: format is {name!r}, but must be one of {', '.join(formats())}")
    return formats()[cast(FormatName, name)]
