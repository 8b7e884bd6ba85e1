"""A layer loads only if all that is said of it is understood. What tools really write must load."""

import json

import numpy as np
import pytest
from checkpoint_files import (
    LAYERS,
    assert_same_bits,
    fp8_values,
    json_bytes,
    scales,
    spread,
    write_safetensors,
)

from clgemm import quant

READERS = ["gptq4", "awq", "nf4", "packed4", "int8", "nvfp4", "nvfp4-modelopt", "deepseek"]
FP8 = fp8_values(np.random.default_rng(0), (4, 8))


def transform(*locations):
    uses = [{"targets": ["Linear"], "location": location} for location in locations]
    return {"transform_config": {"config_groups": {"v": {"type": "hadamard", "apply": uses}}}}


def loaded(layer, folder, settings=(), tensors=()):
    changed = layer._replace(settings=layer.settings | dict(settings), tensors=layer.tensors | dict(tensors))
    return quant.load(changed.write(folder))


@pytest.mark.parametrize(
    "name, settings, message",
    [
        *((name, {"shuffled": False}, "shuffled") for name in READERS),
        *((name, {"quant_method": "newer"}, "newer") for name in READERS),
        ("gptq4", {"rotation": "hadamard"}, "rotation"),
        ("gptq4", {"dynamic": {"+:.*": {"rotation": "hadamard"}}}, "rotation"),
        ("awq", {"backend": "llm-awq"}, "llm-awq"),
        ("packed4", transform("weight_output", "output"), "transform_config"),
        ("int8", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        ("int8", {"config_groups": {"": {"weights": {"swizzle": 2}}}}, "swizzle"),
        ("deepseek", {"weight_scale_semantics": "log"}, "log"),
        ("nvfp4-modelopt", {"quant_algo": "NVFP4_SVD"}, "nvfp4_svd"),
    ],
)
def test_an_unknown_setting_stops_every_matrix(rng, tmp_path, name, settings, message):
    tensors = loaded(LAYERS[name](rng), tmp_path, settings, {"bias": np.ones(2), "other": np.ones((2, 2))})
    assert tensors["up.bias"].tolist() == [1, 1]
    for matrix in ("up.weight", "up.other"):
        with pytest.raises(ValueError, match=f"the setting .*{message}"):
            tensors[matrix]


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("sibling", ["comfy_quant", "weight_extra", "weight.extra", "lora_A.weight"])
def test_an_unknown_sibling_stops_its_layer(rng, tmp_path, name, sibling):
    tensors = loaded(LAYERS[name](rng), tmp_path, tensors={sibling: np.ones(2)})
    with pytest.raises(ValueError, match=f"beside it is 'up.{sibling}'"):
        tensors["up.weight"]


def test_a_scale_for_each_input_is_not_taken_for_the_activations(rng, tmp_path):
    with pytest.raises(ValueError, match="input_scale"):
        loaded(LAYERS["gptq4"](rng), tmp_path, tensors={"input_scale": np.ones(96)})["up.weight"]


def test_settings_in_other_places(rng, tmp_path):
    layer, key = LAYERS["nf4"](rng), "weight.quant_state.bitsandbytes__nf4"
    state = json_bytes(json.loads(layer.tensors[key].tobytes()) | {"packing": "cpu"})
    with pytest.raises(ValueError, match="packing"):
        loaded(layer, tmp_path, tensors={key: state})["up.weight"]
    parts = {f"up.{name}": part for name, part in LAYERS["nvfp4-modelopt"](rng).tensors.items()}
    (tmp_path / "config.json").unlink()
    with pytest.raises(ValueError, match="_quantization_metadata"):
        quant.load(write_safetensors(tmp_path / "x.safetensors", parts, {"_quantization_metadata": "{}"}))[
            "up.weight"
        ]
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4_AWQ"}}')
    with pytest.raises(ValueError, match="nvfp4_awq"):
        quant.load(write_safetensors(tmp_path / "x.safetensors", parts))["up.weight"]


@pytest.mark.parametrize(
    "tensors",
    [
        {"fc.weight": FP8, "fc.scale_weight": np.float32(2)},
        {"fc.weight": np.float16(FP8), "fc.scale_weight": np.float32(2)},
        {"fc.weight": FP8, "fc.alpha": np.float32(2)},
        {"fc.weight": np.ones((2, 2), "i1"), "scales.fc": np.float32(2)},
        {"experts.gate_up_proj": FP8[None], "experts.gate_up_proj_scale_inv": np.ones((1, 1, 1))},
        {"experts.up_blocks": np.ones((2, 2, 16), "u1"), "experts.up_scales": np.ones((2, 2), "u1")},
        {"fc.weight._data": np.ones((2, 2), "i1"), "fc.weight._scale": np.ones(2)},
        {"fc.W_q": np.ones((2, 2), "u1"), "fc.zero": np.ones(2)},
        {"fc.codes": np.ones((2, 2), "i2"), "fc.codebooks": np.ones((2, 2))},
    ],
    ids=lambda tensors: ",".join(tensors),
)
def test_bare_codes_do_not_pass_for_weights(tmp_path, tensors):
    with pytest.raises(ValueError, match="not supported"):
        quant.load(write_safetensors(tmp_path / "x.safetensors", tensors))[next(iter(tensors))]


def test_arrays_that_stand_for_themselves(tmp_path):
    cast = {"fc.weight": FP8, "fc.bias": np.ones(4), "norm.scale": np.ones(4)}
    others = {"attn.bias": np.ones((1, 1, 2, 2), "u1"), "position_ids": np.ones((1, 4), "i8")}
    others |= {"gate.weight": np.ones((2, 2)), "gate.e_score_correction_bias": np.ones(2)}
    for arrays in (cast, others):
        for name, array in quant.load(write_safetensors(tmp_path / "x.safetensors", arrays)).items():
            assert_same_bits(array, arrays[name])
        (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "gptq"}}')


AUTO_ROUND = {"quant_method": "auto-round", "autoround_version": "0.5", "data_type": "int", "iters": 1000}


@pytest.mark.parametrize(
    "name, settings",
    [
        ("gptq4", {"damp_percent": 0.1, "true_sequential": True, "model_file_base_name": "model"}),
        ("gptq4", {"use_exllama": True, "exllama_config": {"version": 1}, "dataset": "c4", "batch_size": 1}),
        ("gptq4", {"lm_head": False, "pack_dtype": "int32", "meta": {"uri": "x"}, "rotation": None}),
        ("gptq4", AUTO_ROUND | {"packing_format": "auto_round:auto_gptq", "checkpoint_format": None}),
        ("gptq4-v2", AUTO_ROUND | {"packing_format": "auto_round", "checkpoint_format": None}),
        (
            "gptq8",
            AUTO_ROUND
            | {"packing_format": "auto_round:auto_gptq", "bits": 4, "extra_config": {"up": {"bits": 8}}},
        ),
        ("awq", AUTO_ROUND | {"packing_format": "auto_round:auto_awq"}),
        (
            "awq",
            {"zero_point": True, "backend": "autoawq", "do_fuse": False, "modules_to_not_convert": ["a"]},
        ),
        ("nf4", {"_load_in_4bit": True, "bnb_4bit_quant_storage": "uint8", "llm_int8_threshold": 6.0}),
        ("nf4", {"quant_method": None, "load_in_4bit": True}),
        (
            "packed4",
            {"version": "0.12", "sparsity_config": {}, "transform_config": {}, "ignore": ["lm_head"]},
        ),
        ("packed4", {"global_compression_ratio": 1.9, "sparsity_config": {"format": "dense", "targets": []}}),
        ("packed4", transform("weight_input", "weight_output")),
        ("deepseek", {"activation_scheme": "dynamic", "scale_fmt": "ue8m0", "modules_to_not_convert": ["a"]}),
        (
            "nvfp4-modelopt",
            {"quant_algo": "NVFP4", "producer": {"name": "modelopt"}, "kv_cache_scheme": "FP8"},
        ),
    ],
)
def test_harmless_settings_and_siblings(rng, tmp_path, name, settings):
    layer, siblings = LAYERS[name](rng), dict.fromkeys(["bias", "input_scale", "k_scale"], np.ones(1))
    assert_same_bits(loaded(layer, tmp_path, settings, siblings)["up.weight"].dequantize(), layer.weights)


@pytest.mark.parametrize("method, grid", [("tensor", ()), ("row", (4,)), ("block", (2, 2))])
def test_gptqmodels_fp8_scales_divide(rng, tmp_path, method, grid):
    scale = scales(rng, grid, np.float32)
    settings = {"weight_scale_semantics": "inverse", "weight_scale_method": method}
    settings["weight_block_size"] = [2, 4] if method == "block" else None
    tensors = loaded(LAYERS["deepseek"](rng), tmp_path, settings, {"weight": FP8, "weight_scale_inv": scale})
    divisor = spread(scale, 2, 4, FP8.shape) if method == "block" else scale[..., None]
    np.testing.assert_allclose(tensors["up.weight"].dequantize(), np.float32(FP8) / divisor, 2e-7)


def test_fp8_with_one_scale(rng, tmp_path):
    layer, one = LAYERS["deepseek"](rng), {"weight_scale_inv": np.float32(0.3)}
    q = loaded(layer, tmp_path, {"weight_block_size": None}, one)["up.weight"]
    assert_same_bits(q.dequantize(), np.float32(layer.tensors["weight"]) * np.float32(0.3))


@pytest.mark.parametrize("name", ["gptq4", "gptq-act-order", "awq", "nf4"])
@pytest.mark.parametrize("model_type", ["gpt2", "gpt_bigcode"])
def test_a_conv1d_has_the_orientation_of_its_original(rng, tmp_path, name, model_type):
    layer = LAYERS[name](rng)
    write_safetensors(
        tmp_path / "model.safetensors", {f"h.0.c_proj.{k}": v for k, v in layer.tensors.items()}
    )
    config = {"model_type": model_type, "quantization_config": layer.settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    expected = layer.weights.T if model_type == "gpt2" else layer.weights
    assert_same_bits(quant.load(tmp_path)["h.0.c_proj.weight"].dequantize(), expected)


def test_rows_that_an_early_version_may_have_padded(rng, tmp_path):
    layer = LAYERS["packed3"](rng, strategy="channel", shape=(2, 37))
    assert_same_bits(loaded(layer, tmp_path, {"version": "0.21.0"})["up.weight"].dequantize(), layer.weights)
    with pytest.raises(ValueError, match="padded"):
        loaded(layer, tmp_path, {"version": "0.15.0"})["up.weight"]
