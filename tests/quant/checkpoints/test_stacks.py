"""Stacks of experts, to and from files."""

import json
import re

import numpy as np
import pytest
from checkpoint_files import (
    E2M1,
    GGUF_TYPES,
    LAYERS,
    assert_same_bits,
    compressed_settings,
    fp8_values,
    gguf,
    gguf_blocks,
    scales,
    spread,
    write_gguf,
    write_safetensors,
)

from clgemm import quant

FP8, MXFP4 = {"quant_method": "fp8"}, {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}
BLOCKS = FP8 | {"weight_block_size": [8, 16]}
UP, DOWN = "mlp.experts.gate_up_proj", "mlp.experts.down_proj"


def loaded(folder, tensors, settings):
    write_safetensors(folder / "model.safetensors", tensors)
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    return quant.load(folder)


def compressed(**weights):
    return compressed_settings("float-quantized", type="float", num_bits=8, **weights)


def gpt_oss(rng):
    tensors = {"mlp.router.weight": np.ones((3, 64), "f4")}
    for name in UP, DOWN:
        tensors[name + "_blocks"] = rng.integers(0, 256, (3, 6, 2, 16), np.uint8)
        tensors[name + "_scales"] = rng.integers(118, 130, (3, 6, 2), np.uint8)
        tensors[name + "_bias"] = np.ones((3, 6), "f4")
    return tensors


@pytest.mark.parametrize("name", GGUF_TYPES)
def test_gguf_in_both_directions(rng, tmp_path, name):
    data, key = gguf_blocks(rng, name, (3 * 4, 256))[0].reshape(3, 4, -1), "blk.0.ffn_up_exps.weight"
    right = gguf.dequantize(data, gguf.GGMLQuantizationType[name])
    w = quant.load(write_gguf(tmp_path / "a.gguf", {key: (name, data)}))[key].mT
    np.testing.assert_array_equal(w.dequantize(), right.swapaxes(1, 2))
    quant.save(tmp_path / "b.gguf", {key: quant.stack(w[e] for e in range(3)).mT}, like=tmp_path / "a.gguf")
    (saved,) = gguf.GGUFReader(tmp_path / "b.gguf").tensors
    assert saved.tensor_type.name == name
    np.testing.assert_array_equal(gguf.dequantize(saved.data, saved.tensor_type), right)
    with pytest.raises(ValueError, match=r"\.mT of a stack"):
        quant.save(tmp_path / "c.gguf", {key: w})


@pytest.mark.parametrize("name", [x for x in LAYERS if not re.search("order|uneven", x)])
def test_loaded_matrices_stack(rng, tmp_path, name):
    layers = [LAYERS[name](rng) for _ in range(2)]
    matrices = [quant.load(layer.write(tmp_path / str(e)))["up.weight"] for e, layer in enumerate(layers)]
    right = np.stack([q.dequantize() for q in matrices])
    assert_same_bits(quant.stack(matrices).mT.dequantize(), right.swapaxes(1, 2))


@pytest.mark.parametrize(
    ("scheme", "strategy"),
    [
        ({"bits": 4, "axis": 1, "block": 32}, "group"),
        ({"format": "nvfp4", "axis": 1}, "tensor_group"),
        ({"format": "mxfp4", "axis": 1, "rotate": 32}, "group"),
        ({"format": "fp8_e4m3", "axis": 1, "block": 64}, "channel"),
        ({"axis": 1, "block": 64}, "channel"),
        ({"axis": 2}, "channel"),
        ({"format": "fp8_e4m3", "axis": 0}, "tensor"),
    ],
    ids=str,
)
def test_a_stack_is_saved_as_a_matrix_for_each_expert(rng, tmp_path, scheme, strategy):
    w = quant.quantize(rng.standard_normal((3, 64, 8)), **scheme)
    quant.save(tmp_path / "model.safetensors", {"mlp.experts.up.weight": w.mT})
    tensors = quant.load(tmp_path)
    assert list(tensors) == [f"mlp.experts.{e}.up.weight" for e in range(3)]
    again = quant.stack(q.T for q in tensors.values())
    assert_same_bits(again.dequantize(), w.dequantize())
    assert again.params.format == w.params.format
    (group,) = json.loads((tmp_path / "config.json").read_text())["quantization_config"][
        "config_groups"
    ].values()
    assert group["weights"]["strategy"] == strategy


def test_stacks_that_are_not_saved(tmp_path):
    w = quant.quantize(np.ones((2, 64, 8)), format="q4_0", axis=1)
    for tensors, message in [
        ({UP: w.mT}, r"name it like 'mlp\.experts\.up_proj\.weight'"),
        ({"experts.up.weight": w}, r"\.mT of a stack"),
        ({"experts.up.weight": w.mT, "experts.1.up.weight": np.ones(2)}, "there already"),
        ({"experts.up.weight": w.mT[:0]}, "no experts"),
    ]:
        with pytest.raises(ValueError, match=message):
            quant.save(tmp_path / "model.safetensors", tensors)
    assert not list(tmp_path.iterdir())
    like = write_safetensors(tmp_path / "float.safetensors", {UP: np.ones((2, 8, 64))})
    with pytest.raises(ValueError, match="which like does not have"):
        quant.save(tmp_path / "new" / "model.safetensors", {UP + ".weight": w.mT}, like=like)


@pytest.mark.parametrize(
    ("settings", "name", "grid", "tile"),
    [
        (BLOCKS, UP, (2, 2), (8, 16)),
        (BLOCKS, "moe.input_linear.weight", (2, 2), (8, 16)),
        (FP8, UP, (), (16, 32)),
        (FP8, UP, (1, 1), (16, 32)),
        (FP8, UP, (2, 1), (8, 32)),
        (FP8, UP, (16,), (1, 32)),
        (FP8, UP, (1, 32), (16, 1)),
        (compressed(strategy="channel"), "moe.input_linear.weight", (16, 1), (1, 32)),
        (compressed(strategy="tensor"), UP, (1,), (16, 32)),
        (compressed(strategy="block", block_structure=[8, 16]), UP, (2, 2), (8, 16)),
    ],
)
def test_fp8(rng, tmp_path, settings, name, grid, tile):
    values, scale = fp8_values(rng, (3, 16, 32)), scales(rng, (3, *grid), np.float32)
    suffix = "_scale_inv" if settings["quant_method"] == "fp8" else "_scale"
    tensors = {name: values, name + suffix: scale, DOWN: values, DOWN + suffix: scale}
    w = loaded(tmp_path, tensors | {DOWN + "_activation_scale": np.ones(3, "f4")}, settings)[name]
    right = np.float32(values) * [spread(each.reshape(16 // tile[0], -1), *tile, (16, 32)) for each in scale]
    assert_same_bits(w.dequantize(), right)
    assert_same_bits(w.mT.dequantize(), right.swapaxes(1, 2))


@pytest.mark.parametrize(
    ("settings", "grid", "others"),
    [
        (BLOCKS, (3, 16, 1), {}),
        (BLOCKS, (2, 2, 2), {}),
        (BLOCKS, (3, 2, 2, 1), {}),
        (FP8, (3, 2, 2), {}),
        (FP8 | {"weight_block_size": [10, 16]}, (3, 2, 2), {}),
        (BLOCKS | {"weight_scale_semantics": "inverse"}, (3, 2, 2), {}),
        (BLOCKS, (3, 2, 2), {UP + "_zero_point": np.ones(3)}),
        (BLOCKS, (3, 2, 2), {"mlp.experts.smoothing": np.ones(32)}),
    ],
)
def test_fp8_that_is_not_understood(rng, tmp_path, settings, grid, others):
    tensors = {UP: fp8_values(rng, (3, 16, 32)), UP + "_scale_inv": np.ones(grid, "f4"), **others}
    with pytest.raises(ValueError, match="not supported"):
        loaded(tmp_path, tensors, settings)[UP]


def test_gpt_oss(rng, tmp_path):
    stored = gpt_oss(rng)
    tensors = dict(loaded(tmp_path, stored, MXFP4))
    assert tensors.keys() == {UP, DOWN, UP + "_bias", DOWN + "_bias", "mlp.router.weight"}
    levels = E2M1[stored[UP + "_blocks"][..., None] >> [0, 4] & 15].reshape(3, 6, 2, 32)
    right = np.float32(levels * 2.0 ** (stored[UP + "_scales"][..., None] - 127.0)).reshape(3, 6, 64)
    assert_same_bits(tensors[UP].dequantize(), right.swapaxes(1, 2))
    assert (tensors[UP].params.format, tensors[UP].params.axis) == ("mxfp4", 1)
    for scale, message in (
        (np.full((3, 6, 2), 255, "u1"), "scales hold nan"),
        (np.ones((3, 6), "u1"), "shape"),
    ):
        with pytest.raises(ValueError, match=message):
            loaded(tmp_path, stored | {UP + "_scales": scale}, MXFP4)[UP]


@pytest.mark.transformers
def test_against_the_decoders_of_transformers(rng, tmp_path):
    torch = pytest.importorskip("torch")
    mxfp4 = pytest.importorskip("transformers.integrations.mxfp4")
    fp8 = pytest.importorskip("transformers.integrations.finegrained_fp8")
    stored = gpt_oss(rng)
    parts = (torch.from_numpy(stored[UP + suffix]) for suffix in ("_blocks", "_scales"))
    right = mxfp4.convert_moe_packed_tensors(*parts, dtype=torch.float32)
    assert_same_bits(loaded(tmp_path, stored, MXFP4)[UP].dequantize(), right.numpy())
    values = fp8_values(rng, (3, 16, 32))
    for settings, grid in (BLOCKS, (2, 2)), (FP8, (2, 1)), (FP8, (1, 1)), (FP8, (16, 1)), (FP8, (1, 32)):
        scale = scales(rng, (3, *grid), np.float32)
        right = fp8.Fp8Dequantize(None)._dequantize_one(torch.tensor(np.float32(values)), torch.tensor(scale))
        w = loaded(tmp_path, {UP: values, UP + "_scale_inv": scale}, settings)[UP]
        assert_same_bits(w.dequantize(), right.numpy())
