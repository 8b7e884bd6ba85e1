"""Stacks of experts in safetensors: those that are stored whole, and saving one as a matrix for each."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from clgemm.quant._bits import unpack
from clgemm.quant._checkpoints._compressed_tensors import METHOD, groups_for, scheme_of
from clgemm.quant._checkpoints._parts import FLOATS, FP8, Parts, Weight, stems
from clgemm.quant._checkpoints._rows import fp8_name, grouped, per_row
from clgemm.quant._checkpoints._safetensors_file import Stored
from clgemm.quant._checkpoints._settings import Settings, block_shape
from clgemm.quant._checkpoints._transformers import FOR_CLGEMM_ALONE
from clgemm.quant._params import QParams
from clgemm.quant._quantized import QuantizedArray

_FP8_SCALES: dict[str, str] = {"fp8": "_scale_inv", METHOD: "_scale"}
_STACK = re.compile(r"((?:.*\.)?experts)(\.\w+\.weight)")


def find(tensors: Mapping[str, Stored], settings: Settings) -> Iterator[Weight]:
    method = str(settings.get("quant_method"))
    if method == "mxfp4":
        yield from (Weight(x, x, ("_blocks", "_scales"), _read_mxfp4) for x in stems(tensors, "_blocks"))
    elif suffix := _FP8_SCALES.get(method):
        for name in stems(tensors, suffix):
            if name in tensors and len(tensors[name].shape) == 3 and tensors[name].dtype in FP8:
                yield Weight(name, name, ("", suffix), _read_fp8)


def _read_mxfp4(parts: Parts, settings: Settings) -> QuantizedArray:
    """gpt-oss packs (E, N, K), but its float stacks are (E, K, N)."""
    blocks = parts.get("_blocks", ["U8"], (None, None, None, 16))
    scale = parts.get("_scales", ["U8", "F8_E8M0"], blocks.shape[:-1]).view(ml_dtypes.float8_e8m0fnu)
    values = unpack(blocks, 4, 32).reshape(*blocks.shape[:2], -1).view(ml_dtypes.float4_e2m1fn)
    return grouped(values, scale, 32, format="mxfp4").mT


def _tiles(name: str, settings: Settings, rows: int, columns: int) -> list[tuple[int, int]]:
    """Return the heights and widths that a scale may cover."""
    if settings["quant_method"] == METHOD:
        schemes = map(scheme_of, groups_for(name, settings))
        return [(x.height or rows, x.width or columns) for x in schemes if x.is_float and x.bits == 8]
    if settings.get("weight_scale_semantics"):
        return []
    if "weight_block_size" in settings:
        return [block_shape(settings["weight_block_size"], "weight_block_size")]
    halves = [(max(rows // 2, 1), columns)] * name.endswith("gate_up_proj")
    return [(rows, columns), (1, columns), (rows, 1), *halves]


def _read_fp8(parts: Parts, settings: Settings) -> QuantizedArray:
    """Partial blocks are refused, since in a fused stack they may start again with each projection."""
    values, suffix = parts.get("", FP8), _FP8_SCALES[settings["quant_method"]]
    scale, name = parts.get(suffix, [*FLOATS, "F8_E8M0"]), fp8_name(values)
    experts, rows, columns = values.shape
    grid = (*scale.shape, 1, 1)[: max(scale.ndim, 3)]
    for height, width in _tiles(parts.stem, settings, rows, columns):
        if grid != (experts, rows / height, columns / width):
            continue
        scale = scale.reshape(grid)
        if (height, width) == (rows, columns):
            return per_row(np.array(values), scale.reshape(-1), np.zeros((), np.int8), format=name)
        if (height, width) == (rows, 1):
            return grouped(values.swapaxes(1, 2).copy(), scale.swapaxes(1, 2), rows, format=name).mT
        return grouped(np.array(values), scale.repeat(height, 1), width, format=name)
    raise ValueError(
        f"it has shape {values.shape} and {parts.stem + suffix!r} has {scale.shape}, which is not supported "
        "with its settings; a stack has a scale for each expert, channel or whole block"
    )


def _by_rows(q: QuantizedArray) -> QuantizedArray:
    """Turn blocks that are whole rows into a scale for each row."""
    parts = q.params._parts()
    parts.update(axis=0, block=None, multiplier=None, unrounded_offset=None)
    for name in ("stored_scale", "zero_point", "offset"):
        parts[name] = None if parts[name] is None else parts[name].reshape(-1)
    return QuantizedArray._of_codes(q.values, QParams._from_stored(**parts), q._transform)


def unstacked(tensors: Mapping[str, Any], like: Collection[str]) -> Mapping[str, Any]:
    """Replace each quantized stack `experts.x.weight` by `experts.0.x.weight` and so on.

    `like` has the names of the float model's tensors, if there is one.
    """
    named = {name: tensors[name] for name in tensors if _STACK.fullmatch(str(name))}
    stacks = {name: q for name, q in named.items() if isinstance(q, QuantizedArray) and len(q.shape) == 3}
    # transformers takes one scheme for all experts, so a block stays one if any stack has longer rows.
    blocks = {q._format.block for q in stacks.values() if q._format.block < q.shape[2]}
    result = {name: tensors[name] for name in tensors if name not in stacks} if stacks else {}
    for name, q in stacks.items():
        format = q._format
        is_by_rows = format.block and format.block not in blocks and format.axis in (2, -1)
        is_by_rows = is_by_rows and format.name in (None, "fp8_e4m3")
        if not q.shape[0]:
            raise ValueError(f"tensor {name!r} has no experts; leave it out")
        for expert in range(q.shape[0]):
            own = _STACK.sub(rf"\1.{expert}\2", name)
            if own in result:
                raise ValueError(f"tensor {name!r} would be saved as {own!r}, which is there already")
            if like and own not in like:
                raise ValueError(
                    f"tensor {name!r} would be saved as {own!r}, which like does not have; "
                    f"use its names, {FOR_CLGEMM_ALONE}"
                )
            result[own] = _by_rows(q[expert]) if is_by_rows else q[expert]
    return result or tensors
