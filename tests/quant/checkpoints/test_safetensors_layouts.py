"""The layouts that are stored in safetensors, sound and damaged."""

import copy
import json

import numpy as np
import pytest
from checkpoint_files import LAYERS, assert_same_bits, gptq, json_bytes, words, write_safetensors
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e8m0fnu

from clgemm import quant

pytestmark = pytest.mark.filterwarnings("error")


def read(layer, folder):
    return quant.load(layer.write(folder))["up.weight"]


def assert_refused(layer, folder, message=""):
    layer.tensors["bias"] = np.float32([1, 2])
    tensors = quant.load(layer.write(folder))
    assert tensors["up.bias"].tolist() == [1, 2]
    with pytest.raises(ValueError, match=f"model.safetensors: tensor 'up.weight': .*{message}"):
        tensors["up.weight"]


@pytest.mark.parametrize("name", LAYERS)
def test_a_layout_is_read_exactly(rng, tmp_path, name):
    layer = LAYERS[name](rng)
    tensors = quant.load(layer.write(tmp_path))
    assert list(tensors) == ["up.weight"]
    assert_same_bits(tensors["up.weight"].dequantize(), layer.weights)
    assert_same_bits(tensors["up.weight"].T.dequantize(), layer.weights.T)


@pytest.mark.parametrize(
    "name, bits, dtype",
    [
        ("gptq3", 3, np.float16),
        ("gptq-act-order", 4, np.float16),
        ("awq", 4, np.float16),
        ("packed5", 5, bfloat16),
        ("mxfp4", 4, float8_e8m0fnu),
        ("nvfp4", 4, float8_e4m3fn),
        ("nvfp4-modelopt", 4, float8_e4m3fn),
    ],
)
def test_storage_stays_that_of_the_file(rng, tmp_path, name, bits, dtype):
    layer = LAYERS[name](rng)
    q = read(layer, tmp_path)
    assert (q.params.bits, q.params._stored_scale[0].dtype) == (bits, dtype)
    assert q.nbytes <= sum(np.asarray(part).nbytes for part in layer.tensors.values())


# With one scale and no stored shape, values of any shape are sound.
@pytest.mark.parametrize("name", [name for name in LAYERS if name != "fp8-tensor"])
def test_any_part_missing_or_of_another_shape_or_type(rng, tmp_path, name):
    layer = LAYERS[name](rng)
    for part, array in layer.tensors.items():
        array = np.asarray(array)
        longer = np.concatenate([np.atleast_1d(array)] * 2)
        changes = [{part: longer}, {part: np.zeros(array.shape, np.int16)}, {part: longer[:0]}]
        for change in changes:
            assert_refused(layer._replace(tensors=layer.tensors | change), tmp_path)
        if part != "g_idx" or layer.settings["desc_act"]:
            assert_refused(
                layer._replace(tensors={k: v for k, v in layer.tensors.items() if k != part}), tmp_path
            )


@pytest.mark.parametrize("name", ["gptq4", "awq", "packed4", "fp8-block", "nvfp4", "deepseek"])
def test_any_value_of_any_setting_is_harmless_or_named(rng, tmp_path, name):
    layer = LAYERS[name](rng)

    def places(settings):
        for key, value in settings.items():
            yield settings, key
            if isinstance(value, dict):
                yield from places(value)

    for settings, key in places(layer.settings):
        old = settings[key]
        for settings[key] in ("x", -7, 0, 10**30, 1.5, [], [[1], {}], {"a": 1}, float("nan")):
            try:
                assert_same_bits(read(layer, tmp_path).dequantize(), layer.weights)
            except ValueError as error:
                assert "model.safetensors: tensor 'up.weight'" in str(error)
        settings[key] = old


@pytest.mark.parametrize(
    "name, part, value, message",
    [
        ("gptq4", "g_idx", 3, "holds 3 at .*groups are 0 to 2"),
        ("gptq4", "g_idx", -1, "holds -1"),
        ("packed-act-order", "weight_g_idx", 2**31 - 1, "groups are 0 to 2"),
        ("gptq4", "scales", np.nan, "scales hold nan"),
        ("awq", "scales", np.inf, "scales hold inf"),
        ("nf4", "weight.absmax", np.nan, "scales hold nan"),
        ("nf4", "weight.quant_map", np.nan, "codebook"),
        ("int8", "weight_scale", np.nan, "scales hold nan"),
        ("mxfp4", "weight_scale", 255, "scales hold nan"),
        ("nvfp4", "weight_global_scale", 0, "scales hold inf"),
        ("nvfp4", "weight_global_scale", np.inf, "global scale is inf"),
        ("deepseek", "weight_scale_inv", np.nan, "scales hold nan"),
        ("packed4", "weight_shape", 2**60, "has shape"),
        ("packed4", "weight_shape", -10, "has shape"),
    ],
)
def test_an_impossible_number(rng, tmp_path, name, part, value, message):
    layer = LAYERS[name](rng)
    layer.tensors[part] = np.array(layer.tensors[part])
    layer.tensors[part].flat[0] = value
    assert_refused(layer, tmp_path, message)


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("gptq4", {"bits": 8}, "has shape"),
        ("gptq4", {"bits": 5}, "2, 3, 4 or 8"),
        ("gptq4", {"bits": None}, "bits is missing"),
        ("gptq4", {"group_size": 128}, "has shape"),
        ("gptq4", {"checkpoint_format": "marlin"}, "marlin"),
        ("gptq4", {"quant_method": "awq"}, "only AWQ's 4-bit gemm"),
        ("gptq4", {"quant_method": None}, "quantize_config.json"),
        ("awq", {"version": "gemv"}, "gemv"),
        ("awq", {"quant_method": "gptq"}, "has shape"),
        ("deepseek", {"weight_block_size": [64, 64]}, "has shape"),
        ("packed4", {"format": "marlin-24"}, "marlin-24"),
        ("fp8-tensor", {"quant_method": "quark"}, "quark"),
    ],
)
def test_settings_that_contradict_the_tensors(rng, tmp_path, name, change, message):
    layer = LAYERS[name](rng)
    assert_refused(layer._replace(settings=layer.settings | change), tmp_path, message)


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("packed4", {"num_bits": 8}, "has shape"),
        ("packed4", {"symmetric": True}, "zero points are not 0"),
        ("packed3", {"symmetric": False}, "weight_zero_point' is missing"),
        ("int8", {"num_bits": 4}, "beyond 4 bits"),
        ("int8", {"type": "codebook"}, "not supported"),
    ],
)
def test_a_scheme_that_contradicts_the_tensors(rng, tmp_path, name, change, message):
    layer = LAYERS[name](rng)
    layer.settings["config_groups"]["group_0"]["weights"] |= change
    assert_refused(layer, tmp_path, message)


@pytest.mark.parametrize("change", [{"shape": [2**40, 2**40]}, {"shape": [-6, -128]}, {"blocksize": 0}])
def test_an_absurd_quant_state(rng, tmp_path, change):
    layer, key = LAYERS["nf4"](rng), "weight.quant_state.bitsandbytes__nf4"
    layer.tensors[key] = json_bytes(json.loads(layer.tensors[key].tobytes()) | change)
    assert_refused(layer, tmp_path, "quant_state")


@pytest.mark.parametrize("version, stored, other", [("gptq", 8, "gptq_v2"), ("gptq_v2", 7, "gptq")])
def test_a_symmetric_gptq_file_with_the_wrong_label(rng, tmp_path, version, stored, other):
    layer = gptq(rng, version=version)
    layer.settings["sym"], layer.tensors["qzeros"] = True, words(np.full((3, 32), stored), 4)
    assert_refused(layer, tmp_path, f'"checkpoint_format": "{other}"')
    layer.settings["checkpoint_format"] = other
    assert (read(layer, tmp_path).params.zero_point == 8).all()


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_gptqmodel_keeps_a_zero_point_of_0(rng, tmp_path, bits):
    layer, zero = gptq(rng, bits), rng.integers(0, 3, (3, 32))
    borrowing = words(zero, bits, "<u4") - words(np.ones_like(zero), bits, "<u4")
    layer.tensors["qzeros"] = words((zero - 1) % 8, 3) if bits == 3 else borrowing.view(np.int32)
    layer.settings["meta"] = {"quantizer": ["gptqmodel:2.2.0"]}
    np.testing.assert_array_equal(read(layer, tmp_path).params.zero_point, zero.T)


def test_gptq_settings_for_single_layers(rng, tmp_path):
    layer = gptq(rng, bits=8)
    layer.settings.update(bits=4, dynamic={"-:.*down": {}, r"+:(.*)*up": {"bits": 8}})
    assert_same_bits(read(layer, tmp_path).dequantize(), layer.weights)


def test_each_layer_finds_its_own_group(rng, tmp_path):
    layers = {name: LAYERS[name](rng) for name in ("packed4", "packed3", "int8", "fp8-block", "nvfp4")}
    groups = {name: layer.settings["config_groups"]["group_0"] for name, layer in layers.items()}
    for name, group in groups.items():
        group["targets"] = [f"re:.*{name}"]
    settings = {"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": groups}
    (tmp_path / "config.json").write_text(json.dumps({"text_config": {"quantization_config": settings}}))
    parts = {f"{name}.{part}": x for name, layer in layers.items() for part, x in layer.tensors.items()}
    tensors = quant.load(write_safetensors(tmp_path / "model.safetensors", parts))
    for name, layer in layers.items():
        assert_same_bits(tensors[f"{name}.weight"].dequantize(), layer.weights)


def test_groups_that_shapes_cannot_tell_apart(rng, tmp_path):
    layer = LAYERS["packed3"](rng)
    groups = layer.settings["config_groups"]
    groups["other"] = copy.deepcopy(groups["group_0"])
    groups["other"]["weights"]["group_size"] = 40
    assert_refused(layer, tmp_path, "several config_groups")
    groups["group_0"]["targets"] = ["up"]
    assert_same_bits(read(layer, tmp_path).dequantize(), layer.weights)


@pytest.mark.parametrize(
    "tensors",
    [
        {"weight": np.ones((2, 2), "i1"), "SCB": np.ones(2, "f4")},
        {"weight": np.ones((2, 2), "u4"), "scales": np.ones((2, 1), "f2"), "biases": np.ones((2, 1), "f2")},
        {"weight": np.ones((2, 1), "u1"), "weight.quant_state.bitsandbytes__fp4": json_bytes({})},
    ],
    ids=["bitsandbytes-int8", "mlx", "bitsandbytes-fp4"],
)
def test_codes_of_other_layouts_do_not_pass_for_weights(rng, tmp_path, tensors):
    assert_refused(gptq(rng)._replace(tensors=dict(tensors), settings={}), tmp_path, "supported")


@pytest.mark.parametrize(
    "name, part", [("mxfp4", "weight_global_scale"), ("nvfp4-modelopt", "pre_quant_scale")]
)
def test_a_further_scale_is_not_ignored(rng, tmp_path, name, part):
    layer = LAYERS[name](rng)
    layer.tensors[part] = np.float32([2])
    assert_refused(layer, tmp_path, "(global |pre_quant_)scale")


def test_a_weight_that_is_stored_twice(rng, tmp_path):
    layer = gptq(rng)
    layer.tensors["weight"] = layer.weights
    assert_refused(layer, tmp_path, "twice")
