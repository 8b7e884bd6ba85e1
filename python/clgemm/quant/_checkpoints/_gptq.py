"""GPTQ and AWQ, which both store a layer as qweight, qzeros and scales."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._bits import unpack, word_count
from clgemm.quant._checkpoints._parts import FLOATS, Parts, Weight, modules, those_that_fit
from clgemm.quant._checkpoints._rows import grouped
from clgemm.quant._checkpoints._safetensors_file import Stored
from clgemm.quant._checkpoints._settings import Settings, section, whole_number
from clgemm.quant._quantized import QuantizedArray

_SUFFIXES = ("qweight", "qzeros", "scales", "g_idx")
# What the stored zero points fall short by.
_ZERO_SHORTFALL = {"gptq": 1, "gptq_v2": 0}
# auto-round's packing_format, as a layout of the others.
_AUTO_ROUND = {
    "auto_round:auto_gptq": "gptq",
    "auto_round:gptq": "gptq",
    "auto_round:gptqmodel": "gptq_v2",
    "auto_round": "gptq_v2",
    "auto_round:auto_awq": "gemm",
    "auto_round:awq": "gemm",
}
# The nibble of a word that holds each of its eight columns.
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


class _Grid(NamedTuple):
    """`scales` are (G, N), and `zeros` are packed."""

    bits: int
    inputs: int
    group_size: int
    scales: Array
    zeros: Array


def find(tensors: Mapping[str, Stored]) -> Iterator[Weight]:
    for stem in modules(tensors, "qweight", "qzeros"):
        yield Weight(stem + "weight", stem, _SUFFIXES, _read)


def _read(parts: Parts, settings: Settings) -> QuantizedArray:
    method = settings.get("quant_method")
    if method == "auto-round":
        if (layout := _AUTO_ROUND.get(str(packing := settings.get("packing_format")))) is None:
            raise ValueError(f"its packing_format is {packing!r:.80}, which is not supported")
        method = "awq" if layout == "gemm" else "gptq"
        settings = settings | {"checkpoint_format": layout, "format": layout}
    if method == "gptq":
        return _read_gptq(parts, settings)
    if method == "awq":
        return _read_awq(parts, settings)
    found = "there are none" if method is None else f"their quant_method is {method!r:.80}"
    raise ValueError(
        f"it needs GPTQ's or AWQ's settings, in config.json or quantize_config.json beside it, but {found}"
    )


def _layout(settings: Settings, keys: tuple[str, ...], default: str) -> str:
    """Return the layout, which tools state under several keys."""
    stated = {str(settings[key]) for key in keys if key in settings} or {default}
    if len(stated) > 1:
        raise ValueError(f"its settings state several layouts: {', '.join(sorted(stated)):.80}")
    return stated.pop()


def _own_scheme(parts: Parts, settings: Settings, check: Callable[[Settings], _Grid]) -> _Grid:
    """GPTQModel and auto-round have settings for single layers."""
    extra = section(settings, "extra_config")
    if own := section(extra, parts.stem.removesuffix(".")):
        return check(settings | own)
    overrides = {repr(own): own or {} for own in (*section(settings, "dynamic").values(), *extra.values())}
    first, *others = those_that_fit([settings, *(settings | own for own in overrides.values())], check)
    decisive = slice(2) if "g_idx" in parts or len(first.scales) == 1 else slice(3)
    if any(other[decisive] != first[decisive] for other in others):
        raise ValueError("the settings of several layers fit it")
    return first


def _groups(parts: Parts, settings: Settings, bits: int, inputs: int, outputs: int) -> _Grid:
    size = settings.get("group_size", -1)
    size = inputs if size == -1 else whole_number(size, "group_size")
    groups = -(-inputs // size)
    scales = parts.get("scales", FLOATS, (groups, outputs))
    return _Grid(
        bits, inputs, size, scales, parts.get("qzeros", ["I32"], (groups, word_count(outputs, bits)))
    )


def _gptq_zero_points(packed: Array, bits: int, outputs: int, version: str, settings: Settings) -> Array:
    stored = unpack(packed, bits, outputs)
    for other, shortfall in _ZERO_SHORTFALL.items():
        if settings.get("sym") is True and other != version and (stored == (1 << bits - 1) - shortfall).all():
            raise ValueError(
                f"its settings say symmetric {version}, but its zero points are those of {other}, so every "
                f'weight would be off by one step; if the label is wrong, set "checkpoint_format": "{other}"'
            )
    if version == "gptq" and "gptqmodel" in str(section(settings, "meta").get("quantizer")):
        # GPTQModel subtracts its ones so that a zero point of 0 comes back: from whole words, or modulo 8.
        if bits == 3:
            return np.asarray((stored + 1) % 8)
        return unpack(packed.view(np.uint32) + np.uint32(0xFFFFFFFF // ((1 << bits) - 1)), bits, outputs)
    return stored.astype(np.int16) + _ZERO_SHORTFALL[version]


def _read_gptq(parts: Parts, settings: Settings) -> QuantizedArray:
    version = _layout(settings, ("checkpoint_format", "format"), "gptq")
    if version not in _ZERO_SHORTFALL or settings.get("is_marlin_format"):
        layout = "marlin" if version in _ZERO_SHORTFALL else version
        raise ValueError(f"its layout is {layout!r:.80}, but only gptq and gptq_v2 are supported")
    packed = parts.get("qweight", ["I32"], (None, None))
    words, outputs = packed.shape

    def check(scheme: Settings) -> _Grid:
        bits = whole_number(scheme.get("bits"), "bits")
        if bits not in (2, 3, 4, 8):
            raise ValueError(f"the setting bits is {bits}, but GPTQ has 2, 3, 4 or 8")
        if 32 * words % bits:
            raise ValueError(f"its qweight has {words} rows, which hold no whole number of {bits}-bit values")
        return _groups(parts, scheme, bits, 32 * words // bits, outputs)

    bits, inputs, size, scales, zeros = _own_scheme(parts, settings, check)
    index = parts.group_index("g_idx", inputs, len(scales))
    if index is None and settings.get("desc_act") is True and len(scales) > 1:
        raise ValueError(f"its settings say desc_act, but its part {parts.stem + 'g_idx'!r} is missing")
    zero_points = _gptq_zero_points(zeros, bits, outputs, version, settings)
    values = unpack(packed.T, bits, inputs)
    if zero_points.max() >> bits:
        # Version 1 can state a zero point just past the values' range.
        bits += 1
        values = values.astype(np.uint8 if bits <= 8 else np.uint16, copy=False)
    return grouped(values, scales.T, size, zero_point=zero_points.T, bits=bits, group_index=index)


def _awq_columns(packed: Array) -> Array:
    """Unpack (rows, N / 8) words to (N, rows)."""
    rows, words = packed.shape
    by_word = np.ascontiguousarray(packed.T).view(np.uint8).reshape(words, rows, 4)
    columns = np.empty((words, 8, rows), np.uint8)
    for column, nibble in enumerate(_AWQ_NIBBLES):
        columns[:, column] = by_word[..., nibble // 2] >> 4 * (nibble % 2) & 15
    return columns.reshape(8 * words, rows)


def _read_awq(parts: Parts, settings: Settings) -> QuantizedArray:
    layout = _layout(settings, ("version", "checkpoint_format", "format"), "gemm")

    def check(scheme: Settings) -> _Grid:
        bits = whole_number(scheme.get("bits", 4), "bits")
        if layout != "gemm" or bits != 4:
            raise ValueError(
                f"its layout is {layout!r:.80} with {bits} bits, but only AWQ's 4-bit gemm is supported"
            )
        rows, words = parts.get("qweight", ["I32"], (None, None)).shape
        return _groups(parts, scheme, 4, rows, 8 * words)

    _, inputs, size, scales, zeros = _own_scheme(parts, settings, check)
    index = parts.group_index("g_idx", inputs, len(scales))
    values, zero_points = _awq_columns(parts.get("qweight", ["I32"])), _awq_columns(zeros)
    return grouped(values, scales.T, size, zero_point=zero_points, bits=4, group_index=index)
