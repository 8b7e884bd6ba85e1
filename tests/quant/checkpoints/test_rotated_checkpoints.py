"""Rotations, as the Hadamard input transforms of compressed-tensors."""

import json

import numpy as np
import pytest
from checkpoint_files import LAYERS, RELEASED, assert_same_bits, write_safetensors

from clgemm import quant

INT4 = {"bits": 4, "axis": 0, "block": 32}


def sylvester(size):
    return np.float32([[(-1) ** bin(i & j).count("1") for j in range(size)] for i in range(size)])


def unrotated(weights, size):
    return (weights.reshape(-1, size) @ sylvester(size) / np.sqrt(size)).reshape(weights.shape)


def rotated_model(rng, folder, modules=("m.up",), tensors=(), group=(), **use):
    """Return it, and each module's stored weights."""
    layer, use = LAYERS["packed4"](rng), {"targets": ["Linear"], "location": "input", **use}
    uses = [use, use | {"location": "weight_input", "inverse": True}]
    groups = {"v": {"type": "hadamard", "head_dim": 16, "randomize": False, "apply": uses, **dict(group)}}
    parts = {f"{module}.{name}": part for module in modules for name, part in layer.tensors.items()}
    write_safetensors(folder / "model.safetensors", parts | dict(tensors))
    settings = layer.settings | {"transform_config": {"config_groups": groups}}
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "quantization_config": settings}))
    return quant.load(folder), layer.weights


@pytest.mark.parametrize(
    "use",
    [
        {"ignore": ["m.down", "lm_head"]},
        {"ignore": "re:.*down$"},
        {"targets": ["re:.*up$"]},
        {"targets": "m.up", "inverse": True},
    ],
)
def test_the_targets_are_rotated(rng, tmp_path, use):
    others = {
        "m.up.v_input.weight": sylvester(16),
        "m.wpe.weight": np.ones((2, 2)),
        "m.norm.weight": np.ones(2),
    }
    tensors, stored = rotated_model(rng, tmp_path, ["m.up", "m.down", "m.embed_tokens"], others, **use)
    rotations = {name[2:-7]: getattr(x, "rotation", 0) for name, x in tensors.items()}
    assert rotations == {"up": 16, "down": None, "embed_tokens": None, "wpe": 0, "norm": 0}
    np.testing.assert_allclose(tensors["m.up.weight"].dequantize(), unrotated(stored, 16), atol=1e-6)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"group": {"type": "random-hadamard"}}, "type is 'random-hadamard'"),
        ({"group": {"type": None}}, "type is"),
        ({"group": {"randomize": True}}, "randomize"),
        ({"group": {"requires_grad": True}}, "requires_grad"),
        ({"group": {"head_dim": 7}}, "head_dim is 7"),
        ({"group": {"head_dim": "16"}}, "head_dim"),
        ({"group": {"apply": [{"targets": ["Linear"], "location": "input"}] * 2}}, "twice"),
        ({"location": "q_attn"}, "q_attn"),
        ({"shuffle": True}, "shuffle"),
        ({"targets": ["LlamaMLP"]}, "not found"),
        ({"ignore": ["model.m.up"]}, "not found"),
        ({"targets": ["m"]}, "no matrix"),
        ({"tensors": {"m.up.v_input.weight": -sylvester(16)}}, "not Sylvester's"),
        ({"tensors": {"m.up.v_input.perm": np.arange(16)}}, "beside it"),
    ],
)
def test_any_other_transform_is_refused(rng, tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        rotated_model(rng, tmp_path, **arguments)[0]["m.up.weight"]


def test_layers_that_may_be_rotated_but_cannot_say_so(rng, tmp_path):
    tensors, _ = rotated_model(rng, tmp_path, ["m.up", "m.embedder"], {"m.float.weight": np.ones((2, 16))})
    assert tensors["m.up.weight"].rotation == 16
    for name, message in [("m.embedder", "may not be"), ("m.float", "only a quantized weight")]:
        with pytest.raises(ValueError, match=message):
            tensors[f"{name}.weight"]


def test_each_weight_keeps_its_rotation(rng, tmp_path):
    w, path = rng.standard_normal((256, 6), np.float32), tmp_path / "model.safetensors"
    schemes = [(2, {}), (64, INT4), (None, INT4), (256, {"format": "qoq", "axis": 0})]
    schemes += [(64, {"format": "nvfp4", "axis": 0})]
    tensors = {f"{i}.weight": quant.quantize(w, rotate=n, **kind).T for i, (n, kind) in enumerate(schemes)}
    quant.save(path, tensors | {"float.weight": w})
    for name, q in tensors.items():
        assert quant.load(path)[name].rotation == q.rotation
        assert_same_bits(quant.load(path)[name].dequantize(), q.dequantize())


def test_the_rotations_of_like_give_way_to_the_tensors_own(rng, tmp_path):
    old, _ = rotated_model(rng, tmp_path, ["m.up", "m.down"])
    path, q = tmp_path / "new" / "model.safetensors", old["m.up.weight"]
    quant.save(path, {"m.up.weight": q, "m.down.weight": q.dequantize()}, like=old)
    # Other programs go by config.json alone.
    path.write_bytes(path.read_bytes().replace(b"clgemm.", b"ignore."))
    assert_same_bits(quant.load(path)["m.up.weight"].dequantize(), quant.load(path)["m.down.weight"])
    quant.save(path, {"m.up.weight": q.dequantize()}, like=old)
    assert json.loads((path.parent / "config.json").read_text()) == {"model_type": "llama"}


def test_what_would_lose_a_rotation_is_refused(rng, tmp_path):
    q = quant.quantize(rng.standard_normal((64, 64)), rotate=32)
    quant.save(tmp_path / "model.safetensors", {})
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    for file, tensor, like, message in [
        ("a.gguf", q.T, None, "GGUF cannot say"),
        ("a.safetensors", q, None, r"save the \.T"),
        ("model.safetensors", q.T, tmp_path, "transformers would run the model without"),
    ]:
        with pytest.raises(ValueError, match=message):
            quant.save(tmp_path / "new" / file, {"up.weight": tensor}, like=like)


def test_a_rotated_model_that_the_first_release_saved():
    tensors = quant.load(RELEASED / "rotated.safetensors")
    q = tensors["m.up.weight"]
    assert (list(tensors), q.rotation) == (["m.up.weight"], 16)
    np.testing.assert_allclose(q.dequantize(), unrotated(q.values * q.params.scale[:, None], 16), atol=1e-6)
