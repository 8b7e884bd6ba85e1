"""What save() writes gives the same outputs in transformers and in load(), or is refused."""

import numpy as np
import pytest
from torch_models import Q4_0, arrays, assert_close, kl, logits, model_of, quantize, samples_of, torch

from clgemm import quant
from clgemm.torch import load, save

gguf = pytest.importorskip("gguf")
pytest.importorskip("compressed_tensors")
pytestmark = pytest.mark.filterwarnings("ignore")

INT4 = {"bits": 4, "block": 32}


def on_meta(model):
    with torch.device("meta"):
        return type(model)(model.config)


def awq(name, module):
    return None if "embed" in name else Q4_0 | {"method": "gptq" if "o_proj" in name else "awq"}


@pytest.mark.parametrize(
    "kind, weights",
    [
        ("llama", None),
        ("llama", {"format": "nvfp4"}),
        (
            "llama",
            lambda name, _: {"format": "q8_0" if "0.mlp" in name else "q4_0"} if "proj" in name else None,
        ),
        ("tied", lambda *_: INT4),
        ("gpt2", INT4),
        ("gpt2", None),
        ("vit", Q4_0),
        ("whisper", INT4),
        ("falcon", Q4_0),
        ("falcon_h1", Q4_0),
        ("mixtral", Q4_0),
        ("mixtral", None),
        ("mixtral", INT4 | {"symmetric": True}),
        ("gpt_oss", lambda name, _: Q4_0 if "attn" in name else None),
        ("mixtral", lambda name, _: Q4_0 if "attn" in name else None),
        ("qwen3_moe", lambda name, _: Q4_0 if "experts" in name else {"axis": 1} if "attn" in name else None),
        ("qwen3_moe", lambda name, _: Q4_0 if "down_proj" in name else None),
        ("qwen3_moe", {"format": "fp8_e4m3", "axis": 1}),
        ("qwen3_moe", {"format": "fp8_e4m3"}),
    ],
)
def test_a_folder_gives_the_same_outputs(tmp_path, kind, weights):
    model, (sample,) = model_of(kind), samples_of(kind, 1)
    q = quantize(model, weights=weights)
    save(q, tmp_path)
    expected = logits(q, sample)
    tolerance = 0.05 if "nvfp4" in str(weights) else 2e-3
    assert_close(logits(type(model).from_pretrained(tmp_path), sample), expected, tolerance)
    loaded = load(on_meta(model), tmp_path)
    assert_close(logits(loaded, sample), expected)
    assert arrays(loaded).keys() == arrays(q).keys() and loaded.left_in_float.keys() == q.left_in_float.keys()


@pytest.mark.parametrize(
    "weights, activations", [(None, "int8"), (Q4_0, "int8"), ({"format": "fp8_e4m3"}, "fp8_e4m3")]
)
def test_activations_are_saved(tmp_path, weights, activations):
    model, (ids,) = model_of("llama"), samples_of("llama", 1)
    q = quantize(model, weights=weights, activations=activations)
    save(q, tmp_path)
    theirs, x = type(model).from_pretrained(tmp_path), torch.randn(8, 64)
    logits(theirs, ids)
    # A value that is far below its neighbour is lost, unless the inputs stay in float.
    x[:, 0], x[:, 1:32], x[:, 32:] = 1e7, x[:, 1:32].sign(), 0
    for layer in (each.model.layers[0].mlp.up_proj for each in (q, theirs)):
        assert torch.equal(layer(x), layer(x * (x > 1)))
    assert kl(logits(model, ids), logits(theirs, ids)) == pytest.approx(
        kl(logits(model, ids), logits(q, ids)), 0.2
    )
    assert_close(logits(load(model, tmp_path), ids), logits(q, ids))


@pytest.mark.parametrize("kind, weights", [("llama", awq), ("vit", INT4 | {"method": "smoothquant"})])
def test_input_scales_are_folded(tmp_path, kind, weights):
    model, samples = model_of(kind), samples_of(kind)
    q = quantize(model, samples, weights=weights, skip="*.fc2" if kind == "vit" else ())
    assert sum(array.input_scale is not None for array in arrays(q).values()) >= 10
    save(q, tmp_path)
    assert_close(logits(type(model).from_pretrained(tmp_path), samples[0]), logits(q, samples[0]), 3e-3)


def test_a_float16_model_can_be_folded(tmp_path):
    model, (ids,) = model_of("llama", initializer_range=0.02).half(), samples_of("llama", 1)
    q = quantize(model, [ids], weights=awq)
    save(q, tmp_path)
    assert_close(logits(load(model, tmp_path), ids), logits(q, ids), 0.01)


@pytest.mark.parametrize(
    "kind, options, message",
    [
        (
            "llama",
            {"weights": Q4_0 | {"method": "awq"}},
            r"no layer before model\.layers\.\*\.self_attn\.o_proj can",
        ),
        ("gemma", {"weights": Q4_0 | {"method": "smoothquant"}}, "no layer before .*gate_proj"),
        ("llama", {"weights": Q4_0 | {"rotate": 32}}, r"rotated.* torch\.save"),
        ("llama", {"weights": Q4_0, "activations": "int4"}, "activations are 'int4'"),
        ("llama", {"weights": {"format": "nf4"}}, "no layout"),
        ("gpt_oss", {"weights": Q4_0}, "experts only as a matrix each"),
        ("laguna", {"weights": Q4_0}, "would misname .*shared_experts"),
        ("llama4", {"weights": Q4_0}, "a matrix for each expert"),
        ("mixtral", {"weights": INT4}, "takes experts in few schemes"),
        ("mixtral", {"weights": Q4_0, "activations": "int8"}, "would ignore for experts"),
        ("mixtral", {"weights": Q4_0 | {"method": "awq"}}, "no layer before .*experts"),
        ("gpt2", {"weights": {"format": "mxfp4"}}, "in a Conv1D, which must be integers"),
    ],
)
def test_what_transformers_would_get_wrong_is_refused(tmp_path, kind, options, message):
    with pytest.raises(ValueError, match=message):
        save(quantize(model_of(kind), samples_of(kind, 1), **options), tmp_path / "new")
    assert not list(tmp_path.iterdir())


def test_like_gives_the_tokenizer_and_another_model_is_refused(tmp_path):
    model = model_of("tied")
    model.save_pretrained(tmp_path / "float")
    (tmp_path / "float" / "merges.txt").write_text("a b")
    save(quantize(model), tmp_path / "int8", like=tmp_path / "float")
    assert (tmp_path / "int8" / "merges.txt").read_text() == "a b"

    for other, message in (
        ({"num_hidden_layers": 3}, "lacks 9"),
        ({"vocab_size": 8}, "shape"),
        ({"num_hidden_layers": 1}, "has no"),
    ):
        with pytest.raises(ValueError, match=message):
            load(model_of("tied", **other), tmp_path / "int8")


def test_a_plain_module_keeps_its_rotations_and_buffers(tmp_path):
    def built():
        return torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.BatchNorm1d(32))

    model, x = built(), torch.randn(8, 64)
    model(x)
    q = quantize(model.eval(), weights=Q4_0 | {"rotate": 32})
    save(q, tmp_path)
    with torch.device("meta"):
        empty = built()
    assert_close(load(empty, tmp_path)(x), q(x))


def test_a_buffer_that_nothing_fills_is_refused(tmp_path):
    model = model_of("llama")
    save(quantize(model), tmp_path)
    model.model.register_buffer("table", torch.ones(4, device="meta"), persistent=False)
    with pytest.raises(ValueError, match=r"the buffer 'model\.table' is on the meta device"):
        load(model, tmp_path)


def test_gpt_oss_loads_from_its_mxfp4_blocks(tmp_path):
    from safetensors.torch import save_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model, (ids,) = model_of("gpt_oss"), samples_of("gpt_oss", 1)
    tensors = model.state_dict()
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, k, n = (stack := tensors.pop(name)).shape
        blocks = tensors[f"{name}_blocks"] = torch.randint(256, (experts, n, k // 32, 16), dtype=torch.uint8)
        scales = tensors[f"{name}_scales"] = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
        stack.copy_(convert_moe_packed_tensors(blocks, scales))
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "mxfp4"}}')
    loaded = load(on_meta(model), tmp_path)
    assert [array.params.format for array in arrays(loaded).values()] == ["mxfp4"] * 2
    assert_close(logits(loaded, ids), logits(model, ids))


def float_gguf(model, path, architecture="llama", interleaves=True):
    """As llama.cpp's converter writes it."""
    writer, config = gguf.GGUFWriter(path, architecture), model.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(64)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(getattr(config, "num_key_value_heads", 2))
    tensors = dict(model.named_parameters())
    for owner in [name.removesuffix(".gate_up_proj") for name in tensors if name.endswith("gate_up_proj")]:
        stacks = *tensors.pop(f"{owner}.gate_up_proj").chunk(2, 1), tensors.pop(f"{owner}.down_proj")
        tensors |= {
            f"{owner}.{x}_proj.weight": y for x, y in zip(("gate", "up", "down"), stacks, strict=True)
        }
    for name, tensor in tensors.items():
        x = tensor.detach().numpy()
        if interleaves and ("q_proj" in name or "k_proj" in name):
            x = np.stack(np.split(x.reshape(-1, 16, 64), 2, axis=1), axis=2).reshape(x.shape)
        x = x.T if ".c_" in name else x + 1 if architecture == "gemma" and "norm" in name else x
        writer.add_tensor(
            names.get_name(name, (".weight", ".bias")), x.astype("f2" if x.ndim > 1 else "f4", "C")
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    "kind, architecture, options",
    [
        ("tied", "llama", {"bits": 5}),
        ("llama", "llama", {"weights": awq}),
        ("gpt2", "gpt2", {"bits": 6}),
        ("gemma", "gemma", {"weights": Q4_0}),
        ("mixtral", "llama", {"weights": Q4_0, "skip": "*.gate_up_proj"}),
        ("qwen3_moe", "qwen3moe", {"bits": 6}),
    ],
)
def test_gguf_gives_the_same_outputs(tmp_path, kind, architecture, options):
    model, samples = model_of(kind), samples_of(kind)
    like = float_gguf(model, tmp_path / "float.gguf", architecture, architecture == "llama")
    q = quantize(model, samples, **options)
    save(q, tmp_path / "q.gguf", like=like)
    assert_close(logits(load(on_meta(model), tmp_path / "q.gguf"), samples[0]), logits(q, samples[0]), 3e-3)

    floats = quant.load(like)
    for tensor in gguf.GGUFReader(tmp_path / "q.gguf").tensors if "bits" in options else ():
        assert (
            quant.compare(floats[tensor.name], gguf.dequantize(tensor.data, tensor.tensor_type)).sqnr_db > 8
        )


@pytest.mark.parametrize("weights", [Q4_0, lambda *_: Q4_0], ids=["float", "quantized"])
@pytest.mark.parametrize("name", ["folder", "q.gguf"])
def test_a_head_that_is_stored_apart_is_untied(tmp_path, name, weights):
    model, (ids,) = model_of("llama"), samples_of("llama", 1)
    q = quantize(model, weights=weights)
    save(q, tmp_path / name, like=float_gguf(model, tmp_path / "float.gguf") if "gguf" in name else None)
    assert_close(logits(load(on_meta(model_of("tied")), tmp_path / name), ids), logits(q, ids), 3e-3)


def test_a_head_that_is_stored_twice_stays_tied(tmp_path):
    from safetensors.torch import save_file

    model = model_of("tied")
    save_file({name: x.clone() for name, x in model.state_dict().items()}, tmp_path / "model.safetensors")
    loaded = load(on_meta(model), tmp_path)
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight


def test_a_tie_that_the_config_lacks_is_refused(tmp_path):
    model = model_of("llama")
    model.lm_head.weight = model.model.embed_tokens.weight
    with pytest.raises(ValueError, match=r"'lm_head\.weight' is tied"):
        save(quantize(model), tmp_path / "new")


def test_a_gguf_that_llama_cpp_would_get_wrong_is_refused(tmp_path):
    model, path = model_of("llama"), tmp_path / "q.gguf"
    q, like = quantize(model, weights=Q4_0), float_gguf(model, tmp_path / "float.gguf")
    cases = [
        (q, None, "like must be the model's float GGUF"),
        (q, float_gguf(model, tmp_path / "unknown.gguf", "baichuan"), r"blk\.0\.attn_q.* does not know"),
        (q, float_gguf(model_of("tied"), tmp_path / "tied.gguf"), r"no tensor for 'lm_head\.weight'"),
        (quantize(model_of("llama", initializer_range=1.0), weights=Q4_0), like, "another model"),
        (quantize(model, weights=Q4_0, activations="int4"), like, "llama.cpp's are int8"),
    ]
    for each, source, message in cases:
        with pytest.raises(ValueError, match=message):
            save(each, path, like=source)
    assert not path.exists()
    with pytest.raises(ValueError, match="architecture is 'baichuan'"):
        load(model, tmp_path / "unknown.gguf")
