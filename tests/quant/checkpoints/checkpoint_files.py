"""Small checkpoints, packed one number at a time from the formats' specifications.

Each maker returns a Layer: the tensors of a layer called "up", its settings, and its (N, K) weights.
"""

import json
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

gguf = pytest.importorskip("gguf")
safetensors = pytest.importorskip("safetensors")
safetensors_numpy = pytest.importorskip("safetensors.numpy")

RELEASED = Path(__file__).parent / "saved_by_0.1.0"
GGUF_TYPES = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "IQ4_XS", "MXFP4"]
GGUF_TYPES += [f"Q{bits}_K" for bits in range(2, 7)]
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
NF4 = np.float32(
    [
        *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
    ]
)


class Layer(NamedTuple):
    tensors: dict
    settings: dict
    weights: np.ndarray

    def write(self, folder):
        folder.mkdir(exist_ok=True)
        write_safetensors(folder / "model.safetensors", {f"up.{k}": v for k, v in self.tensors.items()})
        (folder / "config.json").write_text(json.dumps({"quantization_config": self.settings}))
        return folder


def write_safetensors(path, tensors, metadata=None):
    safetensors_numpy.save_file({k: np.array(v, order="C") for k, v in tensors.items()}, path, metadata)
    return path


def write_gguf(path, tensors, prepare=lambda writer: None, **options):
    """A tensor is an array, or (type, bytes)."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    prepare(writer)
    for name, tensor in tensors.items():
        if isinstance(tensor, tuple):
            writer.add_tensor(name, tensor[1], raw_dtype=gguf.GGMLQuantizationType[tensor[0]])
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def gguf_blocks(rng, name, shape):
    """Return random bytes of a type, less those whose scales are not finite, and what gguf makes of them."""
    kind = gguf.GGMLQuantizationType[name]
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    count = int(np.prod(shape)) // size
    blocks = rng.integers(0, 256, (2 * count + 20, block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        is_sound = (np.abs(gguf.dequantize(blocks, kind)) < 1e20).all(axis=1)
    data = blocks[is_sound][:count].reshape(*shape[:-1], -1)
    return data, gguf.dequantize(data, kind)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def words(rows, bits, dtype="<i4"):
    """Pack each row, lowest bits first."""
    size = np.dtype(dtype).itemsize
    length = -(-len(rows[0]) * bits // (8 * size)) * size
    numbers = (sum(int(code) << bits * place for place, code in enumerate(row)) for row in rows)
    return np.array([np.frombuffer(number.to_bytes(length, "little"), dtype) for number in numbers])


def scales(rng, shape, dtype=np.float16):
    return rng.uniform(0.01, 0.1, shape).astype(dtype)


def spread(grid, height, width, shape):
    return np.kron(grid.astype(np.float32), np.ones((height, width), np.float32))[: shape[0], : shape[1]]


def gptq(rng, bits=4, version="gptq", size=32, order=None, shape=(32, 96), highest_zero=None):
    n, k = shape
    index = np.arange(k) // (k if size == -1 else size)
    groups = index[-1] + 1
    index = {None: index, "shuffled": rng.permutation(index), "uneven": rng.integers(0, groups, k)}[order]
    q, scale = rng.integers(0, 2**bits, (k, n)), scales(rng, (groups, n))
    zero = rng.integers(version == "gptq", 2**bits, (groups, n))
    zero[0, 0] = highest_zero or zero[0, 0]
    tensors = {
        "qweight": words(q.T, bits).T,
        "qzeros": words(zero - (version == "gptq"), bits),
        "scales": scale,
        "g_idx": index.astype(np.int32),
    }
    settings = {
        "quant_method": "gptq",
        "bits": bits,
        "group_size": size,
        "desc_act": bool(order),
        "sym": False,
    }
    weights = scale[index].astype(np.float32) * (q - zero[index]).astype(np.float32)
    return Layer(tensors, settings | {"checkpoint_format": version}, weights.T)


def awq(rng, shape=(24, 64)):
    n, k = shape
    q, zero, scale = rng.integers(0, 16, (k, n)), rng.integers(0, 16, (k // 32, n)), scales(rng, (k // 32, n))
    columns = [first + step for first in range(0, n, 8) for step in (0, 2, 4, 6, 1, 3, 5, 7)]
    tensors = {"qweight": words(q[:, columns], 4), "qzeros": words(zero[:, columns], 4), "scales": scale}
    weights = (q - zero.repeat(32, 0)).astype(np.float32) * scale.repeat(32, 0)
    return Layer(tensors, {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}, weights.T)


def nf4(rng, shape=(6, 128), nested=False):
    count = shape[0] * shape[1]
    blocks = -(-count // 64)
    q, absmax = rng.integers(0, 16, count), scales(rng, blocks, np.float32)
    padded = np.append(q, 7) if count % 2 else q
    tensors = {"weight": np.uint8(16 * padded[::2] + padded[1::2])[:, None], "weight.absmax": absmax}
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "bfloat16", "shape": shape}
    if nested:
        table, codes = (
            np.sort(rng.uniform(-1, 1, 256)).astype(np.float32),
            rng.integers(0, 256, blocks, np.uint8),
        )
        outer = scales(rng, -(-blocks // 256), np.float32)
        absmax = table[codes] * outer.repeat(256)[:blocks] + np.float32(0.11)
        tensors |= {"weight.absmax": codes, "weight.nested_absmax": outer, "weight.nested_quant_map": table}
        state |= {"nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": 0.11}
    tensors |= {"weight.quant_map": NF4, "weight.quant_state.bitsandbytes__nf4": json_bytes(state)}
    return Layer(
        tensors, {"quant_method": "bitsandbytes"}, (NF4[q] * absmax.repeat(64)[:count]).reshape(shape)
    )


def json_bytes(document):
    return np.frombuffer(json.dumps(document).encode(), np.uint8)


def compressed_settings(layout, **weights):
    group = {"targets": ["Linear"], "weights": {"symmetric": True, **weights}}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": {"group_0": group}}


def strategy_of(strategy, shape):
    """Return the settings of a strategy, the tile that shares a scale, and the shape of the scales."""
    tile = {"tensor": shape, "channel": (1, shape[1]), "group": (1, 32), "block": (4, 32)}[strategy]
    extra = {"group": {"group_size": 32}, "block": {"block_structure": [4, 32]}}.get(strategy, {})
    grid = (1,) if strategy == "tensor" else (-(-shape[0] // tile[0]), -(-shape[1] // tile[1]))
    return {"strategy": strategy, **extra}, tile, grid


def compressed_integers(
    rng, bits=4, strategy="group", symmetric=True, packed=True, order=False, shape=(10, 96)
):
    half = 2 ** (bits - 1)
    scheme, tile, grid = strategy_of(strategy, shape)
    q, scale = rng.integers(-half, half, shape), scales(rng, grid, bfloat16)
    zero = rng.integers(-half, half, grid) * (not symmetric)
    tensors = {"weight_packed": words(q + half, bits), "weight_shape": np.array(shape)}
    tensors = (tensors if packed else {"weight": np.int8(q)}) | {"weight_scale": scale}
    if not symmetric:
        is_packed = packed and strategy != "tensor"
        tensors["weight_zero_point"] = words(zero.T + half, bits).T if is_packed else np.int8(zero)
    columns = rng.permutation(shape[1]) if order else np.arange(shape[1])
    if order:
        tensors["weight_g_idx"], scheme["actorder"] = np.int32(columns // 32), "group"
    weights = (np.float32(q) - spread(zero, *tile, shape)[:, columns]) * spread(scale, *tile, shape)[
        :, columns
    ]
    layout = "pack-quantized" if packed else "int-quantized"
    settings = compressed_settings(layout, type="int", num_bits=bits, symmetric=symmetric, **scheme)
    return Layer(tensors, settings, weights)


def fp8_values(rng, shape):
    return np.clip(100 * rng.standard_normal(shape), -448, 448).astype(float8_e4m3fn)


def compressed_fp8(rng, strategy="channel", shape=(10, 80)):
    scheme, tile, grid = strategy_of(strategy, shape)
    q, scale = fp8_values(rng, shape), scales(rng, grid, np.float32)
    settings = compressed_settings("float-quantized", type="float", num_bits=8, **scheme)
    return Layer({"weight": q, "weight_scale": scale}, settings, np.float32(q) * spread(scale, *tile, shape))


def compressed_mx(rng, bits=4, shape=(6, 64)):
    exponents = rng.integers(118, 130, (shape[0], shape[1] // 32), np.uint8)
    if bits == 4:
        codes = rng.integers(0, 16, shape)
        tensors, levels = {"weight_packed": words(codes, 4, "u1")}, E2M1[codes]
    else:
        tensors = {"weight": fp8_values(rng, shape)}
        levels = np.float32(tensors["weight"])
    layout = "mxfp4-pack-quantized" if bits == 4 else "mxfp8-quantized"
    settings = compressed_settings(layout, type="float", num_bits=bits, strategy="group", group_size=32)
    weights = levels * spread(2.0 ** (exponents - 127.0), 1, 32, shape)
    return Layer(tensors | {"weight_scale": exponents}, settings, weights)


def nvfp4(rng, modelopt=False, shape=(6, 64)):
    codes, scale = rng.integers(0, 16, shape), rng.uniform(1, 448, (shape[0], shape[1] // 16))
    scale, reciprocal = scale.astype(float8_e4m3fn), np.float32(2688 / 0.3)
    weights = E2M1[codes] * spread(np.float32(scale) * (1 / reciprocal).astype(np.float32), 1, 16, shape)
    if modelopt:
        tensors = {"weight": words(codes, 4, "u1"), "weight_scale_2": np.float32(1 / reciprocal)}
        return Layer(tensors | {"weight_scale": scale}, {"quant_method": "modelopt"}, weights)
    tensors = {
        "weight_packed": words(codes, 4, "u1"),
        "weight_scale": scale,
        "weight_global_scale": [reciprocal],
    }
    scheme = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}
    return Layer(tensors, compressed_settings("nvfp4-pack-quantized", **scheme), weights)


def deepseek(rng, shape=(130, 200)):
    q, scale = fp8_values(rng, shape), scales(rng, (2, 2), np.float32)
    settings = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    return Layer(
        {"weight": q, "weight_scale_inv": scale}, settings, np.float32(q) * spread(scale, 128, 128, shape)
    )


LAYERS = {
    **{f"gptq{bits}": partial(gptq, bits=bits) for bits in (2, 3, 4, 8)},
    **{f"gptq{bits}-v2": partial(gptq, bits=bits, version="gptq_v2") for bits in (2, 3, 4, 8)},
    "gptq-one-group": partial(gptq, size=-1),
    "gptq-short-group": partial(gptq, size=64),
    "gptq-act-order": partial(gptq, order="shuffled"),
    "gptq3-act-order-short-group": partial(gptq, bits=3, size=64, order="shuffled"),
    "gptq-uneven-groups": partial(gptq, order="uneven"),
    "gptq-zero-16": partial(gptq, highest_zero=16),
    "gptq-zero-256": partial(gptq, bits=8, highest_zero=256),
    "awq": awq,
    "nf4": nf4,
    "nf4-across-rows": partial(nf4, shape=(7, 96)),
    "nf4-odd": partial(nf4, shape=(7, 33)),
    "nf4-nested": partial(nf4, shape=(130, 160), nested=True),
    **{
        f"packed{bits}": partial(compressed_integers, bits=bits, symmetric=bits % 2 == 1)
        for bits in range(2, 9)
    },
    "packed-channel": partial(compressed_integers, strategy="channel", symmetric=False, shape=(10, 37)),
    "packed-tensor": partial(compressed_integers, strategy="tensor", symmetric=False),
    "packed-act-order": partial(compressed_integers, symmetric=False, order=True),
    "int8": partial(compressed_integers, bits=8, strategy="channel", packed=False),
    "int8-asymmetric": partial(compressed_integers, bits=8, symmetric=False, packed=False),
    **{f"fp8-{name}": partial(compressed_fp8, strategy=name) for name in ("tensor", "channel", "block")},
    "mxfp4": compressed_mx,
    "mxfp8": partial(compressed_mx, bits=8),
    "nvfp4": nvfp4,
    "nvfp4-modelopt": partial(nvfp4, modelopt=True),
    "deepseek": deepseek,
}
