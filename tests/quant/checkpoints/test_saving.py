"""Saving as compressed-tensors, and what saving promises in either container."""

import json
import os
import pickle

import numpy as np
import pytest
from checkpoint_files import LAYERS, assert_same_bits, gptq, safetensors, write_safetensors

import clgemm
from clgemm import quant

UNSAVABLE = ["gptq-uneven-groups", "gptq-zero-256", *(name for name in LAYERS if name.startswith("nf4"))]
# Their groups do not divide the rows, and come back as smaller ones that do.
REGROUPED = ["gptq-short-group", "gptq3-act-order-short-group", "fp8-block"]


def stored(path):
    return dict(safetensors.deserialize(path.read_bytes()))


def settings_in(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def q(rng):
    return quant.quantize(rng.standard_normal((8, 64)), format="q4_0", axis=1)


@pytest.mark.parametrize("name", [name for name in LAYERS if name not in UNSAVABLE])
def test_a_loaded_layer_is_saved_exactly(rng, tmp_path, name):
    layer, path = LAYERS[name](rng), tmp_path / "new" / "model.safetensors"
    first = quant.load(layer.write(tmp_path))["up.weight"]
    quant.save(path, {"up.weight": first})
    second = quant.load(path)["up.weight"]
    assert_same_bits(second.dequantize(), layer.weights)
    if name not in REGROUPED:
        assert_same_bits(second.params._stored_scale[0], first.params._stored_scale[0])
        assert (second.params.bits, second.params.block) == (first.params.bits, first.params.block)

    # Other programs go by config.json alone.
    data = path.read_bytes()
    path.write_bytes(data.replace(b"clgemm.", b"ignore."))
    assert_same_bits(quant.load(path)["up.weight"].dequantize(), layer.weights)


@pytest.mark.parametrize(
    "name",
    [name for name in LAYERS if name.startswith(("packed", "mxfp", "fp8-t", "fp8-c")) or name == "nvfp4"],
)
def test_the_bytes_are_those_of_the_specification(rng, tmp_path, name):
    layer, path = LAYERS[name](rng), tmp_path / "new" / "model.safetensors"
    quant.save(path, quant.load(layer.write(tmp_path)))
    assert stored(path) == stored(tmp_path / "model.safetensors")
    (group,) = settings_in(path.parent)["config_groups"].values()
    assert group["weights"].items() >= layer.settings["config_groups"]["group_0"]["weights"].items()
    assert (group["targets"], group["format"]) == (["up"], layer.settings["format"])


SCHEMES = [
    {},
    {"dtype": "uint8", "axis": 1},
    {"bits": 3, "axis": 0, "block": 32},
    {"bits": 4, "axis": 0, "block": 128, "symmetric": True},
    {"format": "fp8_e4m3"},
    {"format": "fp8_e4m3", "axis": 0, "block": 32},
    *({"format": name, "axis": 0} for name in ("mxfp4", "mxfp6", "mxfp8", "mxint8", "nvfp4", "q8_0", "q5_0")),
]


@pytest.mark.parametrize("size", [0, 1])
def test_our_schemes_together(rng, tmp_path, size):
    w = size * rng.standard_normal((64, 9), np.float32)
    tensors = {f"layer{i}.weight": quant.quantize(w, **options).T for i, options in enumerate(SCHEMES)}
    tensors["any name"] = tensors["layer2.weight"]
    quant.save(tmp_path / "model.safetensors", tensors | {"head.weight": w.T, "other.qweight": w})
    loaded = quant.load(tmp_path)
    assert loaded.keys() == {*tensors, "head.weight", "other.qweight"}
    assert_same_bits(loaded["head.weight"], w.T)
    for name, q in tensors.items():
        assert_same_bits(loaded[name].dequantize(), q.dequantize())
    assert (settings_in(tmp_path)["format"], settings_in(tmp_path)["ignore"]) == ("mixed-precision", ["head"])


@pytest.mark.parametrize("inputs", [64, 300, 512])
def test_qoq_keeps_its_two_levels(rng, tmp_path, inputs):
    q, path = (
        quant.quantize(rng.standard_t(3, (inputs, 9)), format="qoq", axis=0).T,
        tmp_path / "a.safetensors",
    )
    int4 = quant.quantize(rng.standard_normal((9, 128)), bits=4, symmetric=True, axis=1, block=128)
    quant.save(path, {"a.weight": q, "b.weight": q[2:5], "c.weight": int4})
    loaded = quant.load(path)
    assert (loaded["a.weight"].params, loaded["a.weight"].nbytes) == (q.params, q.nbytes)
    assert_same_bits(loaded["b.weight"].dequantize(), q.dequantize()[2:5])
    parts = [stored(path)[f"a.weight_{part}"]["data"] for part in ("packed", "scale", "global_scale")]
    assert sum(map(len, parts)) == q.nbytes or inputs % 8


@pytest.mark.parametrize("name", ["q3_k", "q6_k"])
def test_k_types_without_offsets_are_saved_as_plain_groups(rng, tmp_path, name):
    q = quant.quantize(rng.standard_normal((4, 256)), format=name, axis=1)
    quant.save(tmp_path / "a.safetensors", {"w": q})
    assert_same_bits(quant.load(tmp_path)["w"].dequantize(), q.dequantize())


@pytest.mark.parametrize("scale_dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("options", [*SCHEMES[:4], {"dtype": "float8_e4m3fn", "axis": 0, "block": 32}])
def test_scales_keep_their_dtype(rng, tmp_path, options, scale_dtype):
    q = quant.quantize(rng.standard_normal((128, 9)), scale_dtype=scale_dtype, **options).T
    quant.save(tmp_path / "a.safetensors", {"w": q})
    loaded = quant.load(tmp_path)["w"]
    assert stored(tmp_path / "a.safetensors")["w_scale"]["dtype"] == ("F16", "BF16")[scale_dtype[0] == "b"]
    assert (loaded.params._stored_scale[0].dtype.name, loaded.nbytes) == (scale_dtype, q.nbytes)
    assert_same_bits(loaded.dequantize(), q.dequantize())


@pytest.mark.parametrize("name", [name for name in LAYERS if name not in UNSAVABLE])
def test_rows_of_a_loaded_layer_are_saved(rng, tmp_path, name):
    layer, path = LAYERS[name](rng), tmp_path / "new" / "model.safetensors"
    q, indices = quant.load(layer.write(tmp_path))["up.weight"], {"range": np.s_[1:4], "order": [2, 0, 1]}
    quant.save(path, {key: q[index] for key, index in indices.items()})
    for key, part in quant.load(path).items():
        assert_same_bits(part.dequantize(), layer.weights[indices[key]])


def test_every_nvfp4_tensor_scale_survives_its_reciprocal(rng, tmp_path):
    tensors = {
        f"{i}.weight": quant.quantize(rng.standard_normal((1, 16)), format="nvfp4", axis=1) for i in range(40)
    }
    quant.save(tmp_path / "model.safetensors", tensors)
    assert [q.params for q in tensors.values()] == [quant.load(tmp_path)[name].params for name in tensors]


@pytest.mark.parametrize(
    "shape, options, message",
    [
        ((4, 64), {"format": "nf4", "axis": 1}, "no layout for nf4"),
        ((4, 64), {"format": "q4_1", "axis": 1}, "with offsets"),
        ((4, 256), {"format": "q4_k", "axis": 1}, r"no layout for q4_k.*try \.gguf"),
        ((4, 256), {"format": "iq4_xs", "axis": 1}, r"no layout for iq4_xs.*try \.gguf"),
        ((256, 4), {"format": "qoq", "axis": 0}, r"save the \.T"),
        ((4, 64), {"format": "fp8_e5m2"}, "no layout for fp8_e5m2"),
        ((4, 40), {"format": "mxfp4", "axis": 1}, "in rows of 40"),
        ((4, 33), {"axis": 1, "block": 32}, "must divide"),
        ((4, 64), {"dtype": "int16"}, "up to 8 bits"),
        ((2, 4, 64), {}, "of shape"),
        ((0, 64), {"axis": 0}, "no rows"),
        ((64, 4), {"axis": 0, "block": 32}, r"save the \.T"),
        ((64, 4), {"axis": 1}, r"save the \.T"),
    ],
)
def test_a_scheme_without_a_layout(rng, tmp_path, shape, options, message):
    with pytest.raises(ValueError, match=f"a.safetensors: tensor 'w': .*{message}"):
        quant.save(tmp_path / "a.safetensors", {"w": quant.quantize(rng.standard_normal(shape), **options)})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["gguf", "safetensors"])
def test_an_input_scale_is_refused(q, tmp_path, suffix):
    scaled = quant.QuantizedArray(q.T.values, q.T.params, input_scale=np.full(64, 2.0))
    with pytest.raises(ValueError, match=r"tensor 'w': it has an input_scale.*layer before"):
        quant.save(tmp_path / f"a.{suffix}", {"w": scaled.T})


@pytest.mark.parametrize("suffix", ["gguf", "safetensors"])
def test_arrays_as_users_hold_them(rng, tmp_path, suffix):
    x = rng.standard_normal((4, 32), np.float32)
    resident = quant.QuantizedArray(clgemm.to_device(np.int8(np.rint(8 * x))), quant.QParams(0.125))
    tensors = {
        "é<b>": x[::-1, ::2],
        "swapped": x.astype(">f4"),
        "resident": clgemm.to_device(x),
        "q": resident,
    }
    quant.save(str(tmp_path / f"a.{suffix}"), tensors)
    loaded = quant.load(tmp_path)
    for name, expected in [("é<b>", x[::-1, ::2]), ("swapped", x), ("resident", x)]:
        assert_same_bits(loaded[name], expected)
    np.testing.assert_array_equal(loaded["q"].dequantize(), np.rint(8 * x) / 8)


def test_wrong_arguments(q, tmp_path):
    path = tmp_path / "a.safetensors"
    quant.save(tmp_path / "a.gguf", {})
    for error, message, call in [
        (ValueError, "must be that of a .gguf or", lambda: quant.save(tmp_path / "a.npz", {})),
        (TypeError, "must map names", lambda: quant.save(path, [q])),
        (TypeError, "must be strings", lambda: quant.save(path, {1: q})),
        (TypeError, "masked", lambda: quant.save(path, {"w": np.ma.ones(2)})),
        (ValueError, "'w': safetensors has no type for object", lambda: quant.save(path, {"w": None})),
        (ValueError, "'w_scale' would be taken", lambda: quant.save(path, {"w": q, "w_scale": np.ones(1)})),
        (ValueError, "keeps that name", lambda: quant.save(path, {"__metadata__": np.ones(1)})),
        (ValueError, "leave like out", lambda: quant.save(path, {}, like=tmp_path / "a.gguf")),
        (FileNotFoundError, "absent", lambda: quant.save(path, {}, like=tmp_path / "absent")),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert list(contents(tmp_path)) == ["a.gguf"]


@pytest.fixture
def model(rng, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    write_safetensors(folder / "model.safetensors", {"up.weight": rng.standard_normal((8, 64))}, {"by": "me"})
    (folder / "config.json").write_text('{"model_type": "llama"}')
    for name in ("tokenizer.json", "generation_config.json", "pytorch_model.bin", "notes.txt"):
        (folder / name).write_text(name)
    return folder


def test_like_makes_a_whole_model(q, model, tmp_path):
    path = tmp_path / "new" / "model.safetensors"
    quant.save(path, {"up.weight": q}, like=model)
    files = contents(path.parent)
    assert files.keys() == {"model.safetensors", "config.json", "tokenizer.json", "generation_config.json"}
    assert files["tokenizer.json"] == b"tokenizer.json"
    assert json.loads(files["config.json"]).keys() == {"model_type", "quantization_config"}
    assert safetensors.safe_open(path, "numpy").metadata()["by"] == "me"
    assert path.stat().st_mode == (model / "notes.txt").stat().st_mode

    quant.save(path, {"up.weight": q.dequantize()}, like=quant.load(path))
    assert json.loads((path.parent / "config.json").read_text()) == {"model_type": "llama"}


def test_like_keeps_the_scheme_of_the_activations(rng, tmp_path):
    layer, path = LAYERS["int8"](rng), tmp_path / "new" / "model.safetensors"
    activations = {"num_bits": 8, "type": "int", "strategy": "token", "dynamic": True}
    layer.settings["config_groups"]["group_0"]["input_activations"] = activations
    quant.save(path, quant.load(layer.write(tmp_path)), like=tmp_path)
    assert settings_in(path.parent)["config_groups"]["group_0"]["input_activations"] == activations
    assert stored(path) == stored(tmp_path / "model.safetensors")


def test_saving_over_the_file_that_is_mapped(rng, tmp_path):
    layer, path = gptq(rng), tmp_path / "model.safetensors"
    layer.tensors["bias"] = np.float32([1, 2])
    old = quant.load(layer.write(tmp_path))
    path.chmod(0o640)
    quant.save(path, old, like=tmp_path)
    for tensors in (old, quant.load(tmp_path)):
        assert_same_bits(tensors["up.weight"].dequantize(), layer.weights)
        assert tensors["up.bias"].tolist() == [1, 2]
    assert path.stat().st_mode & 0o777 == 0o640


def test_saved_files_can_share_a_folder(q, tmp_path):
    for name in "ab":
        quant.save(tmp_path / f"{name}.safetensors", {name: q})
        assert settings_in(tmp_path)["config_groups"]["group_0"]["targets"] == [name]
    assert_same_bits(quant.load(tmp_path / "a.safetensors")["a"].dequantize(), q.dequantize())


def test_a_neighbour_keeps_its_settings(rng, q, model, tmp_path):
    folder = gptq(rng).write(tmp_path / "gptq")
    before = contents(folder)
    quant.save(folder / "other.safetensors", {"w": q})
    assert contents(folder).items() > before.items()
    assert_same_bits(quant.load(folder / "other.safetensors")["w"].dequantize(), q.dequantize())
    with pytest.raises(ValueError, match="folder of its own"):
        quant.save(folder / "other.safetensors", {"w": q}, like=model)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"w": "other.safetensors"}}')
    for name in ("model.safetensors", "other.safetensors"):
        with pytest.raises(ValueError, match="spoil the shards"):
            quant.save(folder / name, {"w": q})


@pytest.mark.parametrize("function", ["fsync", "replace"])
@pytest.mark.parametrize("failing_call", range(4))
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_files(
    rng, q, model, tmp_path, monkeypatch, function, failing_call, error
):
    folder = tmp_path / "old"
    quant.save(folder / "model.safetensors", quant.load(model), like=model)
    for name in ("tokenizer.json", "generation_config.json"):
        (folder / name).unlink()
    before, calls, real = contents(folder), iter(range(99)), getattr(os, function)

    def failing(*arguments):
        if next(calls) == failing_call:
            raise error
        return real(*arguments)

    monkeypatch.setattr(os, function, failing)
    with pytest.raises(error):
        quant.save(folder / "model.safetensors", {"up.weight": q}, like=model)
    assert contents(folder) == before


@pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_FSIZE")
@pytest.mark.parametrize("suffix", ["gguf", "safetensors"])
@pytest.mark.parametrize("room", [9999, 79_000])
def test_a_full_disk_leaves_the_old_file(q, tmp_path, run_python, suffix, room):
    path = tmp_path / f"model.{suffix}"
    quant.save(path, {"w": q})
    before = contents(tmp_path)
    script = (
        f"import resource, sys, numpy, clgemm.quant; resource.setrlimit(resource.RLIMIT_FSIZE, [{room}] * 2);"
        "clgemm.quant.save(sys.argv[1], {'w': numpy.ones(10_000)})"
    )
    assert "OSError" in run_python("-c", script, path).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", ["gguf", "safetensors"])
def test_a_file_that_reads_back_otherwise_replaces_nothing(q, tmp_path, monkeypatch, suffix):
    def spoil(descriptor):
        os.lseek(descriptor, -1, os.SEEK_END)
        os.write(descriptor, b"?")

    path = tmp_path / f"model.{suffix}"
    quant.save(path, {"w": q})
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", spoil)
    with pytest.raises(ValueError, match=r"does not read back.*'w': it differs"):
        quant.save(path, {"w": q})
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", ["gguf", "safetensors"])
def test_a_pickle_does_not_open_other_data(tmp_path, suffix):
    path = tmp_path / f"model.{suffix}"
    quant.save(path, {"w": np.zeros(8)})
    os.utime(path, (1, 1))
    tensors = quant.load(path)
    before = pickle.dumps(tensors)
    quant.save(path, {"w": np.ones(8)})
    for pickled in (before, pickle.dumps(tensors)):
        with pytest.raises(ValueError, match="has changed"):
            pickle.loads(pickled)
