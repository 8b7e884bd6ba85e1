"""Files, shards and settings, as users have them."""

import json
import pickle
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from checkpoint_files import assert_same_bits, awq, gguf_blocks, gptq, write_gguf, write_safetensors

from clgemm import quant

INDEX = "model.safetensors.index.json"


@pytest.fixture
def sharded(rng, tmp_path):
    """A GPTQ layer whose parts lie in two shards."""
    layer, folder = gptq(rng, order="shuffled"), tmp_path / "model"
    (layer.write(folder) / "model.safetensors").unlink()
    shards = {f"up.{part}": "a.safetensors" if part[0] == "q" else "b.safetensors" for part in layer.tensors}
    for shard in set(shards.values()):
        write_safetensors(folder / shard, {k: layer.tensors[k[3:]] for k in shards if shards[k] == shard})
    (folder / INDEX).write_text(json.dumps({"weight_map": shards}))
    return folder, layer.weights


def test_plain_arrays_of_every_type(rng, tmp_path):
    names = ["f8", "f4", "f2", "i8", "u2", "i1", "?", "c8"]
    dtypes = [*names, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
    arrays = {
        f"{np.dtype(dtype)}.{shape}.weight": np.asarray(rng.uniform(0, 99, shape)).astype(dtype)
        for dtype in dtypes
        for shape in [(), (3, 5), (0, 2)]
    }
    tensors = quant.load(write_safetensors(tmp_path / "x.safetensors", arrays))
    assert tensors.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same_bits(tensors[name], array)
    with pytest.raises(ValueError, match="read-only"):
        tensors["float32.(3, 5).weight"][0] = 0


def test_a_type_that_numpy_lacks_is_refused_alone(tmp_path):
    header = {
        "small": {"dtype": "F4", "shape": [6], "data_offsets": [0, 3]},
        "unaligned": {"dtype": "F32", "shape": [1], "data_offsets": [3, 7]},
    }
    text = json.dumps(header).encode().ljust(256)
    path = tmp_path / "x.safetensors"
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(3) + np.float32(2.5).tobytes())
    tensors = quant.load(path)
    assert tensors["unaligned"].tolist() == [2.5] and tensors["unaligned"].flags.aligned
    with pytest.raises(ValueError, match=r"x\.safetensors: tensor 'small': its type is F4"):
        tensors["small"]


def test_the_mapping(rng, tmp_path, monkeypatch):
    layer = gptq(rng)
    monkeypatch.chdir(layer.write(tmp_path))
    tensors = quant.load(".")
    monkeypatch.chdir("..")
    assert repr(tensors) == f"<Checkpoint of 1 tensor in {tmp_path / 'model.safetensors'}>"
    assert "up.qweight" not in tensors and tensors.get("down.weight") is None
    assert_same_bits(pickle.loads(pickle.dumps(tensors))["up.weight"].dequantize(), layer.weights)


def test_shards_may_be_links(sharded, tmp_path):
    folder, weights = sharded
    for number, file in enumerate(list(folder.iterdir())):
        file.symlink_to(file.rename(tmp_path / f"blob{number}"))
    for path in (folder, folder / INDEX):
        assert_same_bits(quant.load(path)["up.weight"].dequantize(), weights)


@pytest.mark.parametrize(
    "shard, message",
    [
        ("c.safetensors", "'up.scales' is in c.safetensors, which is missing"),
        ("a.safetensors", "a.safetensors: it lacks tensor 'up.scales'"),
        ("../model/b.safetensors", "'up.scales' .* not a file of this folder"),
        ("..\\model\\b.safetensors", "not a file of this folder"),
        ("{folder}/b.safetensors", "not a file of this folder"),
        ("", "is missing"),
        (None, "not a file of this folder"),
    ],
)
def test_a_wrong_index(sharded, shard, message):
    folder, _ = sharded
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"]["up.scales"] = shard and shard.format(folder=folder)
    (folder / INDEX).write_text(json.dumps(index))
    with pytest.raises(ValueError, match=message):
        quant.load(folder)


def test_a_lone_shard_does_not_pass_for_the_model(tmp_path):
    path = write_safetensors(tmp_path / "model-00001-of-00002.safetensors", {"a": np.ones(4)})
    assert list(quant.load(path)) == ["a"]
    with pytest.raises(ValueError, match="the others and their index are missing"):
        quant.load(tmp_path)
    path.rename(tmp_path / "model-00001-of-00001.safetensors")
    assert list(quant.load(tmp_path)) == ["a"]


def test_a_file_cut_anywhere(tmp_path):
    path = write_safetensors(tmp_path / "x.safetensors", {"a": np.ones(4, "f4"), "b": np.ones(4, "f4")})
    data = path.read_bytes()
    for missing in range(1, len(data) + 1):
        path.write_bytes(data[:-missing])
        culprit = "tensor 'b'" if missing <= 16 else "tensor 'a'" if missing <= 32 else "it is damaged"
        with pytest.raises(ValueError, match=f"x.safetensors: {culprit}"):
            quant.load(path)


@pytest.mark.parametrize(
    "old, new", [(b"[4]", b"[9]"), (b"F32", b"X32"), (b"[0,16]", b"[8,16]"), (b"{", b"[")]
)
def test_a_damaged_header(tmp_path, old, new):
    path = write_safetensors(tmp_path / "x.safetensors", {"a": np.ones(4, "f4")})
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=r"x\.safetensors: it is damaged"):
        quant.load(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(sharded, encoding):
    folder, weights = sharded
    for file in folder.glob("*.json"):
        document = {"name": "modèle", **json.loads(file.read_text())}
        file.write_text(json.dumps(document, indent="\t", ensure_ascii=False), encoding, newline="\r\n")
    assert_same_bits(quant.load(folder)["up.weight"].dequantize(), weights)


@pytest.mark.parametrize("name", ["config.json", "quantize_config.json", INDEX])
@pytest.mark.parametrize("text", ["", "{", "[]", "[" * 10**5], ids=["empty", "cut", "list", "deep"])
def test_damaged_json(sharded, name, text):
    (sharded[0] / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}: it .* JSON"):
        quant.load(sharded[0])


def test_settings_in_the_methods_own_file(rng, tmp_path):
    layer = gptq(rng, version="gptq_v2")
    own = {"bits": 4, "group_size": 32, "checkpoint_format": "gptq_v2"}
    (tmp_path / "quantize_config.json").write_text(json.dumps(own))
    for settings in (None, {"quant_method": "gptq", "bits": 4}):
        layer._replace(settings=settings).write(tmp_path)
        assert_same_bits(quant.load(tmp_path)["up.weight"].dequantize(), layer.weights)
    layer._replace(settings={"checkpoint_format": "gptq"}).write(tmp_path)
    with pytest.raises(
        ValueError, match=r"quantize_config\.json: checkpoint_format is 'gptq_v2', but 'gptq'"
    ):
        quant.load(tmp_path)


def test_the_settings_of_early_autoawq(rng, tmp_path):
    layer = awq(rng)._replace(settings=None)
    (layer.write(tmp_path) / "quant_config.json").write_text('{"w_bit": 4, "q_group_size": 32}')
    assert_same_bits(quant.load(tmp_path)["up.weight"].dequantize(), layer.weights)


def test_paths_that_are_no_checkpoint(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        quant.load(tmp_path / "absent")
    with pytest.raises(TypeError, match="load: path must be a path"):
        quant.load(3)
    (tmp_path / "pytorch_model.bin").touch()
    for path in (tmp_path, tmp_path / "pytorch_model.bin"):
        with pytest.raises(ValueError, match=r"\.gguf file"):
            quant.load(path)
    for name in ("a.gguf", "b.gguf"):
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match=r"several checkpoints \(a.gguf, b.gguf\)"):
        quant.load(tmp_path)


@pytest.mark.parametrize("container", ["gguf", "safetensors"])
def test_a_missing_package_names_the_extra(tmp_path, monkeypatch, container):
    path = tmp_path / f"x.{container}"
    quant.save(path, {"x": np.ones(2)})
    for module in (container, f"{container}.numpy"):
        monkeypatch.setitem(sys.modules, module, None)
    for call in (lambda: quant.load(path), lambda: quant.save(path, {})):
        with pytest.raises(ImportError, match=rf"{container} package.*clgemm\[checkpoints\]"):
            call()


def test_the_packages_are_not_imported_early(run_python):
    result = run_python("-c", "import sys, clgemm.quant; print({'gguf', 'safetensors'} & set(sys.modules))")
    assert result.stdout == "set()\n"


@pytest.mark.parametrize("container", ["gguf", "safetensors"])
def test_one_tensor_costs_its_own_memory(rng, tmp_path, container):
    data, weights = gguf_blocks(rng, "Q4_0", (512, 1024))
    q = quant.load(write_gguf(tmp_path / "one.gguf", {"w": ("Q4_0", data)}))["w"]
    path = tmp_path / f"many.{container}"
    quant.save(path, {"table": np.ones(1 << 21, "f4")} | {f"{i}.weight": q for i in range(8)})
    tracemalloc.start()
    tensors = quant.load(path)
    loaded = tensors["table"], tensors["3.weight"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * weights.size
    assert_same_bits(loaded[1].dequantize(), weights)
