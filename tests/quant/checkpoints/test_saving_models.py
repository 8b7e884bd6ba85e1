"""save() touches only what is its own, and keeps every setting or refuses."""

import json
import pickle
import re
import shutil

import numpy as np
import pytest
from checkpoint_files import LAYERS, RELEASED, assert_same_bits, write_safetensors

from clgemm import _pickling, quant

LLAMA = {"model_type": "llama"}
COMPANIONS = ["LICENSE", "tokenizer.json", "modeling.py", "1_Pooling/config.json"]
INT8_INPUTS = {"num_bits": 8, "type": "int", "strategy": "token", "dynamic": True}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def model_in(folder, tensors, settings=None, **config):
    folder.mkdir(exist_ok=True)
    write_safetensors(folder / "model.safetensors", tensors)
    config |= {"quantization_config": settings} if settings else {}
    (folder / "config.json").write_text(json.dumps(LLAMA | config))
    return folder


def saved_again(source, tensors=None):
    path = source.parent / "new" / "model.safetensors"
    quant.save(path, quant.load(source) if tensors is None else tensors, like=source)
    return json.loads((path.parent / "config.json").read_text())["quantization_config"]


def group_of(module, settings):
    groups = settings["config_groups"].values()
    (group,) = (group for group in groups if any(re.match(target[3:], module) for target in group["targets"]))
    return group


def parts(layer, *modules):
    return {f"{module}.{name}": part for module in modules for name, part in layer.tensors.items()}


@pytest.fixture
def tensors(rng):
    return {"up.weight": quant.quantize(rng.standard_normal((8, 64)), format="q4_0", axis=1)}


@pytest.fixture
def source(tmp_path):
    folder = model_in(tmp_path / "source", {"up.weight": np.ones((8, 64))}, auto_map={})
    (folder / "1_Pooling").mkdir()
    for name in COMPANIONS:
        (folder / name).write_text("the model's")
    return folder


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "folder" / "1_Pooling").mkdir(parents=True)
    return tmp_path / "folder"


@pytest.mark.parametrize("file", ["model.safetensors", "int4.safetensors"])
@pytest.mark.parametrize(
    "name, text",
    [
        *((name, "mine") for name in COMPANIONS),
        *(("config.json", x) for x in ("{}", "[1]", '{"model_type": "a"}')),
    ],
)
def test_like_replaces_no_file_of_the_users(tensors, source, folder, file, name, text):
    (folder / name).write_text(text)
    with pytest.raises(ValueError, match="folder of its own"):
        quant.save(folder / file, tensors, like=source)
    assert contents(folder) == {folder / name: text.encode()}


@pytest.mark.parametrize("file", ["model.safetensors", "int4.safetensors"])
def test_the_same_model_is_saved_again_and_the_users_changes_stay(tensors, source, tmp_path, file):
    folder = tmp_path / "new"
    quant.save(folder / file, tensors, like=source)
    assert {(folder / name).read_text() for name in COMPANIONS} == {"the model's"}
    for name in ("tokenizer.json", "samples.npz"):
        (folder / name).write_text("mine")
    quant.save(folder / file, quant.load(source), like=source)
    assert (folder / "tokenizer.json").read_text() == "mine"
    assert "quantization_config" not in (folder / "config.json").read_text()


@pytest.mark.parametrize(
    "file, config, neighbour",
    [
        ("floats.safetensors", '{"quantization_config": {"quant_method": "gptq"}}', "gptq_model.bin"),
        ("floats.safetensors", '{"quantization_config": {"quant_method": "gptq"}}', "weights"),
        ("a.safetensors", '{"model_type": "mlp"}', "app.py"),
        ("model.safetensors", '{"port": 80}', "app.py"),
        ("model.safetensors", "// no JSON", "app.py"),
    ],
)
def test_anothers_config_stays(tensors, folder, file, config, neighbour):
    (folder / "config.json").write_text(config)
    (folder / neighbour).touch()
    for saved in ({"w": np.ones(2)}, tensors, tensors):
        quant.save(folder / file, saved)
        assert (folder / "config.json").read_text() == config
        assert quant.load(folder / file).keys() == saved.keys()


def test_a_model_is_converted_in_its_folder_twice(rng, folder):
    layer = LAYERS["gptq4"](rng)
    model_in(folder, parts(layer, "up"), layer.settings)
    (folder / "quantize_config.json").write_text(json.dumps(layer.settings))
    for like in (folder, folder, None):
        quant.save(folder / "model.safetensors", quant.load(folder), like=like)
        assert_same_bits(quant.load(folder)["up.weight"].dequantize(), layer.weights)


def test_a_model_file_does_not_slip_under_anothers_config(tensors, source):
    (source / "model.safetensors").rename(source / "gptq_model.bin")
    with pytest.raises(ValueError, match=r"belong to gptq_model\.bin"):
        quant.save(source / "model.safetensors", tensors)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"quant_method": "mxfp4"}, "mxfp4"),
        ({"quant_method": "torchao"}, "torchao"),
        (
            {"quant_method": "compressed-tensors", "transform_config": {"config_groups": {"u": {}}}},
            "transform",
        ),
        ({"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}}, "k_scale"),
        ({"quant_method": "modelopt", "kv_cache_scheme": "FP8"}, "kv_cache_scheme"),
        ({"quant_method": "auto-round", "act_bits": 8}, "act_bits"),
    ],
)
def test_settings_that_would_be_lost(tmp_path, settings, message):
    floats = {"up.weight": np.ones((2, 2))}
    before = contents(model_in(tmp_path, floats, settings))
    for path, like in [
        (tmp_path / "new" / "model.safetensors", tmp_path),
        (tmp_path / "model.safetensors", None),
    ]:
        with pytest.raises(ValueError, match=message):
            quant.save(path, floats, like=like)
    assert contents(tmp_path) == before


def test_settings_outlast_float_weights(source):
    folded = {"config_groups": {"R1": {"type": "hadamard", "apply": [{"location": "weight_input"}]}}}
    kept = {"kv_cache_scheme": {"num_bits": 8, "type": "float"}, "transform_config": folded}
    attention = {"targets": ["LlamaAttention"], "input_activations": INT8_INPUTS}
    settings = {"quant_method": "compressed-tensors", "config_groups": {"group_0": attention}, **kept}
    model_in(source, {"attn.k_scale": np.ones(1), "up.weight": np.ones((2, 2))}, settings)
    assert saved_again(source).items() >= settings.items()


@pytest.mark.parametrize("others", ["re:.*down_proj$", "Linear"])
@pytest.mark.parametrize("strategy", [{"strategy": "channel"}, {"group_size": -1}])
def test_each_layer_keeps_its_activations(rng, source, others, strategy):
    layer, weights = LAYERS["int8"](rng), {"num_bits": 8, **strategy}
    layer.settings["config_groups"] = {
        "a16": {"targets": [others], "weights": weights},
        "a8": {"targets": ["re:.*q_proj$"], "weights": weights, "input_activations": INT8_INPUTS},
    }
    model_in(source, parts(layer, "m.0.q_proj", "m.0.down_proj"), layer.settings)
    settings = saved_again(source)
    assert group_of("m.0.q_proj", settings)["input_activations"] == INT8_INPUTS
    assert "input_activations" not in group_of("m.0.down_proj", settings)

    layer.settings["config_groups"]["a8"]["targets"] = ["re:(.*)*q_proj$"]
    layer.settings["config_groups"]["a16"]["targets"] = ["re:.*down_proj$"]
    with pytest.raises(ValueError, match="several config_groups"):
        saved_again(model_in(source, parts(layer, "m.0.q_proj"), layer.settings))


def test_deepseeks_activations_are_kept(rng, source):
    layer = LAYERS["deepseek"](rng)
    model_in(source, parts(layer, "up"), layer.settings | {"activation_scheme": "dynamic"})
    inputs = group_of("up", saved_again(source))["input_activations"]
    assert inputs.items() >= {"type": "float", "group_size": 128, "dynamic": True}.items()


def test_static_activations_need_their_scale(rng, source):
    layer = LAYERS["int8"](rng)
    layer.settings["config_groups"]["group_0"]["input_activations"] = {"dynamic": False}
    with pytest.raises(ValueError, match=r"lacks 'up\.input_scale'"):
        saved_again(model_in(source, parts(layer, "up"), layer.settings))


def test_activation_order_is_refused_in_a_model(rng, source):
    layer = LAYERS["gptq-act-order"](rng)
    with pytest.raises(ValueError, match="weight_g_idx"):
        saved_again(model_in(source, parts(layer, "up"), layer.settings))


def test_nvfp4_layers_that_vllm_joins_need_one_tensor_scale(rng, source):
    w = rng.standard_normal((8, 64))

    def layers(**ranges):
        return {f"m.0.{x}_proj.weight": quant.quantize(ranges[x] * w, format="nvfp4", axis=1) for x in ranges}

    assert saved_again(source, layers(q=4, k=-4, v=4, o=3, up=1))["format"] == "nvfp4-pack-quantized"
    for ranges in ({"q": 4, "k": 3, "v": 1}, {"gate": 2, "up": 1}):
        with pytest.raises(ValueError, match=r"vLLM joins them.*save its slices"):
            saved_again(source, layers(**ranges))
    joint = quant.quantize(np.vstack([w, w / 3]), format="nvfp4", axis=1)
    saved_again(source, {"m.0.gate_proj.weight": joint[:8], "m.0.up_proj.weight": joint[8:]})
    assert_same_bits(
        quant.load(source.parent / "new")["m.0.up_proj.weight"].dequantize(), joint.dequantize()[8:]
    )


def test_a_model_gets_qoq_as_plain_groups(rng, source):
    q = quant.quantize(rng.standard_normal((8, 256)), format="qoq", axis=1)
    assert saved_again(source, {"m.0.up_proj.weight": q})["format"] == "pack-quantized"
    assert_same_bits(quant.load(source.parent / "new")["m.0.up_proj.weight"].dequantize(), q.dequantize())


@pytest.mark.parametrize("file", ["model.safetensors", "model.gguf"])
def test_what_the_first_release_saved_loads_whole_and_can_be_replaced(tmp_path, file):
    folder = shutil.copytree(RELEASED, tmp_path / "copy")
    expected = np.load(folder / f"{file}.npz")
    old_pickle = _pickling.restore(2, "quant.Checkpoint", {"path": str(folder / file)})
    like = model_in(tmp_path / "source", {}) if file.endswith("safetensors") else folder / file
    quant.save(folder / file, old_pickle, like=like)
    for tensors in (old_pickle, pickle.loads(pickle.dumps(quant.load(folder / file)))):
        assert tensors.keys() == expected.keys()
        for name, x in tensors.items():
            assert_same_bits(x if isinstance(x, np.ndarray) else x.dequantize(), expected[name])
