"""Small floats beside their scales: DeepSeek's FP8 blocks, and ModelOpt's NVFP4."""

from collections.abc import Iterator, Mapping

import ml_dtypes
import numpy as np

from clgemm.quant._checkpoints._bits import unpack
from clgemm.quant._checkpoints._parts import FLOATS, FP8, Parts, Weight, modules
from clgemm.quant._checkpoints._rows import fp8_name, grouped, tiled
from clgemm.quant._checkpoints._safetensors_file import Stored
from clgemm.quant._checkpoints._settings import Settings, block_shape
from clgemm.quant._quantized import QuantizedArray


def find(tensors: Mapping[str, Stored]) -> Iterator[Weight]:
    for stem in modules(tensors, "weight_scale_inv"):
        yield Weight(stem + "weight", stem, ("weight", "weight_scale_inv"), _read_fp8_blocks)
    for stem in modules(tensors, "weight_scale_2"):
        yield Weight(stem + "weight", stem, ("weight", "weight_scale", "weight_scale_2"), _read_nvfp4)


def _read_fp8_blocks(parts: Parts, settings: Settings) -> QuantizedArray:
    values = parts.get("weight", FP8, (None, None))
    height, width = block_shape(settings.get("weight_block_size", [128, 128]), "weight_block_size")
    grid = -(-values.shape[0] // height), -(-values.shape[1] // width)
    scale = parts.get("weight_scale_inv", [*FLOATS, "F8_E8M0"], grid)
    return grouped(values.copy(), tiled(scale, height, len(values)), width, format=fp8_name(values))


def _read_nvfp4(parts: Parts, settings: Settings) -> QuantizedArray:
    if "pre_quant_scale" in parts:
        raise ValueError("it is ModelOpt's AWQ, with a pre_quant_scale, which is not supported")
    packed = parts.get("weight", ["U8"], (None, None))
    outputs, inputs = len(packed), 2 * packed.shape[1]
    scale = parts.get("weight_scale", ["F8_E4M3"], (outputs, -(-inputs // 16)))
    factor = np.float32(parts.scalar("weight_scale_2"))
    return grouped(
        unpack(packed, 4, inputs).view(ml_dtypes.float4_e2m1fn), scale, 16, factor=factor, format="nvfp4"
    )
