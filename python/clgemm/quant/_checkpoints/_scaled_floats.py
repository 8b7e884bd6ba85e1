"""Small floats beside their scales: DeepSeek's FP8 blocks, and ModelOpt's NVFP4."""

from collections.abc import Iterator, Mapping

import ml_dtypes
import numpy as np

from clgemm.quant._bits import unpack
from clgemm.quant._checkpoints._parts import FLOATS, FP8, Parts, Weight, modules
from clgemm.quant._checkpoints._rows import fp8_name, grouped, per_row, tiled
from clgemm.quant._checkpoints._safetensors_file import Stored
from clgemm.quant._checkpoints._settings import Settings, block_shape
from clgemm.quant._quantized import QuantizedArray


def find(tensors: Mapping[str, Stored]) -> Iterator[Weight]:
    for stem in modules(tensors, "weight_scale_inv"):
        yield Weight(stem + "weight", stem, ("weight", "weight_scale_inv"), _read_fp8_blocks)
    for stem in modules(tensors, "weight_scale_2"):
        yield Weight(stem + "weight", stem, ("weight", "weight_scale", "weight_scale_2"), _read_nvfp4)


def _require_method(settings: Settings, method: str) -> None:
    if (found := settings.get("quant_method", method)) != method:
        raise ValueError(f"its parts are those of {method}, but its quant_method is {found!r:.80}")


def _read_fp8_blocks(parts: Parts, settings: Settings) -> QuantizedArray:
    _require_method(settings, "fp8")
    values = np.array(parts.get("weight", FP8, (None, None)))
    types, name = [*FLOATS, "F8_E8M0"], fp8_name(values)
    scale = parts.get("weight_scale_inv", types)
    # Despite its name the scale multiplies, but for GPTQModel's.
    if settings.get("weight_scale_semantics") == "inverse":
        scale = 1 / scale.astype(np.float32)
    if settings.get("weight_scale_method") == "row":
        parts.get("weight_scale_inv", types, (len(values),))
        return per_row(values, scale, np.zeros((), np.int8), format=name)
    if "weight_block_size" not in settings and scale.size == 1:
        return grouped(values, scale.reshape(()), None, format=name)
    height, width = block_shape(settings.get("weight_block_size", [128, 128]), "weight_block_size")
    parts.get("weight_scale_inv", types, (-(-values.shape[0] // height), -(-values.shape[1] // width)))
    return grouped(values, tiled(scale, height, len(values)), width, format=name)


def _read_nvfp4(parts: Parts, settings: Settings) -> QuantizedArray:
    _require_method(settings, "modelopt")
    packed = parts.get("weight", ["U8"], (None, None))
    outputs, inputs = len(packed), 2 * packed.shape[1]
    scale = parts.get("weight_scale", ["F8_E4M3"], (outputs, -(-inputs // 16)))
    factor = np.float32(parts.scalar("weight_scale_2"))
    return grouped(
        unpack(packed, 4, inputs).view(ml_dtypes.float4_e2m1fn), scale, 16, factor=factor, format="nvfp4"
    )
