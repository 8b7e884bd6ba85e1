"""GPTQ and AWQ, which both store a layer as qweight, qzeros and scales."""

from collections.abc import Iterator, Mapping

import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._checkpoints._bits import unpack, word_count
from clgemm.quant._checkpoints._parts import FLOATS, Parts, Weight, modules, those_that_fit
from clgemm.quant._checkpoints._rows import grouped
from clgemm.quant._checkpoints._safetensors_file import Stored
from clgemm.quant._checkpoints._settings import Settings, section, whole_number
from clgemm.quant._quantized import QuantizedArray

_SUFFIXES = ("qweight", "qzeros", "scales", "g_idx")
# What the stored zero points fall short by.
_ZERO_SHORTFALL = {"gptq": 1, "gptq_v2": 0}
# The nibble of a word that holds each of its eight columns.
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


def find(tensors: Mapping[str, Stored]) -> Iterator[Weight]:
    for stem in modules(tensors, "qweight", "qzeros"):
        yield Weight(stem + "weight", stem, _SUFFIXES, _read)


def _read(parts: Parts, settings: Settings) -> QuantizedArray:
    method = settings.get("quant_method")
    if method == "gptq":
        return _read_gptq(parts, settings)
    if method == "awq":
        return _read_awq(parts, settings)
    found = "there are none" if method is None else f"their quant_method is {method!r:.80}"
    raise ValueError(
        f"it needs GPTQ's or AWQ's settings, in config.json or quantize_config.json beside it, but {found}"
    )


def _groups(
    parts: Parts, settings: Settings, bits: int, inputs: int, outputs: int
) -> tuple[int, Array, Array]:
    """Return the group size, the (G, N) scales, and the packed zero points."""
    size = settings.get("group_size", -1)
    size = inputs if size == -1 else whole_number(size, "group_size")
    groups = -(-inputs // size)
    scales = parts.get("scales", FLOATS, (groups, outputs))
    return size, scales, parts.get("qzeros", ["I32"], (groups, word_count(outputs, bits)))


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
    version = str(settings.get("checkpoint_format", settings.get("format", "gptq")))
    if version not in _ZERO_SHORTFALL or settings.get("is_marlin_format"):
        layout = "marlin" if version in _ZERO_SHORTFALL else version
        raise ValueError(f"its layout is {layout!r:.80}, but only gptq and gptq_v2 are supported")
    packed = parts.get("qweight", ["I32"], (None, None))
    words, outputs = packed.shape

    def check(scheme: Settings) -> tuple[int, int, int, Array, Array]:
        bits = whole_number(scheme.get("bits"), "bits")
        if bits not in (2, 3, 4, 8):
            raise ValueError(f"the setting bits is {bits}, but GPTQ has 2, 3, 4 or 8")
        if 32 * words % bits:
            raise ValueError(f"its qweight has {words} rows, which hold no whole number of {bits}-bit values")
        inputs = 32 * words // bits
        return bits, inputs, *_groups(parts, scheme, bits, inputs, outputs)

    # GPTQModel's settings for single layers.
    overrides = [own for own in section(settings, "dynamic").values() if isinstance(own, dict)]
    schemes = [settings, *(settings | own for own in overrides)]
    bits, inputs, size, scales, zeros = those_that_fit(schemes, check)[0]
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
    layout = settings.get("version", settings.get("checkpoint_format", settings.get("format", "gemm")))
    bits = whole_number(settings.get("bits", 4), "bits")
    if layout != "gemm" or bits != 4:
        raise ValueError(
            f"its layout is {layout!r:.80} with {bits} bits, but only AWQ's 4-bit gemm is supported"
        )
    packed = parts.get("qweight", ["I32"], (None, None))
    size, scales, zeros = _groups(parts, settings, 4, len(packed), 8 * packed.shape[1])
    return grouped(_awq_columns(packed), scales.T, size, zero_point=_awq_columns(zeros), bits=4)
