"""From the bytes of GGUF's quantized types to QuantizedArrays, and back."""

import math

import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._bits import unpack
from clgemm.quant._checkpoints._gguf_layouts import LAYOUTS
from clgemm.quant._checkpoints._packages import package
from clgemm.quant._checkpoints._rows import Rows, grouped, require_finite, rows_of
from clgemm.quant._formats import Format, format_named
from clgemm.quant._params import QParams, holds_exactly
from clgemm.quant._quantized import QuantizedArray

_MINUS_ZERO = 8
_Q1_0 = np.dtype([("d", "f2"), ("signs", "u1", 16)])


def _format(name: str) -> Format:
    return format_named(name.lower(), "GGUF")


def decode(data: Array, name: str, shape: tuple[int, ...]) -> QuantizedArray:
    layout, format = LAYOUTS[name], _format(name)
    blocks = data.view(layout.block)

    def in_rows(part: Array) -> Array:
        return part.reshape(*shape[:-1], shape[-1] // layout.codes.length * math.prod(part.shape[1:]))

    codes = layout.codes.read(blocks)
    if name == "MXFP4":
        # GGUF has no negative zero.
        codes *= codes != _MINUS_ZERO
    values, scale = in_rows(codes.view(format.dtype)), in_rows(blocks["d"].view(format.scale_dtype))
    if not layout.sub_scales:
        offset = in_rows(blocks["m"]) if format.has_offsets else None
        element = format._row.format.element.arguments
        options = {"bits": format.bits, "codebook": element["codebook"], "format": format.name}
        return grouped(values, scale, format.block, offset=offset, **options)
    require_finite(scale, "scales")
    # Those of the types with offsets are below 64.
    levels = [in_rows(layout.sub_scales.read(blocks).view(np.int8)), scale]
    if layout.sub_offsets:
        require_finite(in_rows(blocks["dmin"]), "offsets")
        levels += [in_rows(layout.sub_offsets.read(blocks)), -in_rows(blocks["dmin"])]
    return QuantizedArray._of_codes(values, QParams._from_sub_scales(format.name, len(shape) - 1, *levels))


def dequantize(data: Array, name: str, shape: tuple[int, ...]) -> Array:
    """Return the float32 numbers of a type that has no format here."""
    gguf = package("gguf")
    if name == "Q1_0":
        # llama-quantize writes it, but the package does not decode it.
        blocks = data.view(_Q1_0)
        scale = blocks["d"].astype(np.float32)[:, None]
        reals: Array = np.where(unpack(blocks["signs"], 1, 128), scale, -scale)
    else:
        try:
            # The package takes a few rows at a time.
            rows = data.reshape(math.prod(shape[:-1]) or 1, -1)
            reals = gguf.dequantize(rows, gguf.GGMLQuantizationType[name])
        except (KeyError, NotImplementedError):
            raise ValueError(f"its type is {name}, which the gguf package does not decode") from None
    require_finite(reals.reshape(shape), "values")
    return reals.reshape(shape)


def _has_levels_of(format: Format, params: QParams, rows: Rows) -> bool:
    """Whether the codes stand for the same levels, once each is counted from the lowest."""
    if rows.offset is not None and not format.has_offsets:
        return False
    if format.codebook or params.codebook is not None:
        return params.codebook is not None and tuple(params.codebook.tolist()) == format.codebook
    if params.dtype.kind not in "iu" or format.dtype.kind not in "iu":
        return params.dtype == format.dtype
    zero_point = _half(format) - _half(params)
    return params.bits == format.bits and bool((rows.zero_point == zero_point).all())


def _half(element: Format | QParams) -> int:
    """Return how many codes are negative."""
    return (element.dtype.kind == "i") << element.bits - 1


def _objection(format: Format, params: QParams, rows: Rows) -> str | None:
    """Return why a type with the right levels does not hold the array."""
    name, length, size = format.name.upper(), rows.values.shape[-1], format.block or 1
    if format.super_block:
        is_flat = params._super_scale is None
        advice = f"if it came from a GGUF file's {name}, load that file again"
        return f" without the scales of super-blocks; {advice}" if is_flat else None
    if length % size or rows.block % size:
        return f" in rows of {length}: {name} needs multiples of {size}, in blocks of {size}"
    if all(holds_exactly(format.scale_dtype, x) for x in (rows.scale, rows.offset) if x is not None):
        return None
    advice = '; try scale_dtype="float16"' * (format.scale_dtype == np.float16 and not params.format)
    return f" with these scales, which {name} would round{advice}"


def _blocks(name: str, params: QParams, rows: Rows) -> Array:
    layout, format = LAYOUTS[name], _format(name)
    blocks = np.zeros(rows.values.size // layout.codes.length, layout.block)
    codes = np.ascontiguousarray(rows.values, params.dtype if params.dtype.itemsize == 1 else np.uint8)
    shift = np.uint8((_half(params) - _half(format)) % 256)
    layout.codes.write(blocks, codes.view(np.uint8) + shift if shift else codes)
    if layout.sub_scales:
        sub_scale, scale, *offsets = params._sub_scales()
        sub_scale = sub_scale.reshape(len(blocks), -1)
        if name == "Q3_K":
            # Under a scale of 0 they are not kept, and llama.cpp leaves their bits clear.
            sub_scale[scale.reshape(-1) == 0] = -layout.sub_scales.bias
        layout.sub_scales.write(blocks, sub_scale)
        if layout.sub_offsets:
            layout.sub_offsets.write(blocks, offsets[0])
            blocks["dmin"] = -offsets[1].reshape(-1)
    else:
        rows = rows if rows.block == layout.codes.length else rows.regrouped(layout.codes.length)
        scale = rows.scale.astype(format.scale_dtype)
        if rows.offset is not None:
            blocks["m"] = rows.offset.reshape(-1)
    blocks["d"] = scale.reshape(-1).view(layout.block["d"])
    return blocks


def encode(q: QuantizedArray) -> tuple[str, Array]:
    """Return the type that holds `q` exactly, and its bytes."""
    if q.rotation:
        raise ValueError("it is rotated, which GGUF cannot say; leave rotate out, or save it as .safetensors")
    params, rows = q.params, rows_of(q)
    reason = "" if q._input_order is None else " with its inputs in another order"
    own = (params.format or "").upper()
    for name in [] if reason else [own] if own in LAYOUTS else LAYOUTS:
        format = _format(name)
        if (format.super_block and rows.block != format.block) or not _has_levels_of(format, params, rows):
            continue
        if not (objection := _objection(format, params, rows)):
            return name, _blocks(name, params, rows).view(np.uint8)
        # The K types are no remedy for a scheme that only lacks float16 scales.
        if not reason or (format.super_block and rows.offset is not None and q.shape[-1] % 256 == 0):
            reason += objection
    raise ValueError(
        f"GGUF has no type for {params._scheme()}{reason}. Its formats are {', '.join(LAYOUTS).lower()}; "
        "quantize it to one of those, keep it in float, or try .safetensors"
    )
