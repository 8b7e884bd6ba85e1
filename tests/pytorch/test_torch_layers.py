"""A quantized model is a module like any other."""

import copy
import gc
import io
import weakref

import numpy as np
import pytest
from torch_models import (
    MODELS,
    Q4_0,
    arrays,
    assert_close,
    dequantized,
    logits,
    model_of,
    quantize,
    samples_of,
    torch,
)

import clgemm
from clgemm import quant

nn = torch.nn
on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICES = ["cpu", pytest.param("cuda", marks=on_cuda)]


def everywhere(name, module):
    return Q4_0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", MODELS)
def test_it_gives_the_outputs_of_its_dequantized_weights(kind, device):
    model, (sample,) = model_of(kind).to(device), samples_of(kind, 1)
    sample = torch.utils._pytree.tree_map(lambda x: x.to(device), sample)
    before, q = logits(model, sample), quantize(model, weights=everywhere)
    assert_close(logits(q, sample), logits(dequantized(model, q), sample), 1e-3)
    assert torch.equal(logits(model, sample), before) and not arrays(model)
    for name, array in arrays(q).items():
        weight, axis = model.get_submodule(name).weight, 0 if ".c_" in name else 1
        expected = quant.quantize(weight.cpu(), format="q4_0", axis=axis)
        assert (array._on_host().dequantize() == expected.dequantize()).all()


def test_it_shares_what_is_left_and_changes_alone():
    model = model_of("tied")
    q = quantize(model, weights=Q4_0)
    assert q.lm_head.weight.data_ptr() == model.lm_head.weight.data_ptr()
    q.requires_grad_(False).to(torch.bfloat16)
    assert all(p.requires_grad and p.dtype == torch.float32 for p in model.parameters())
    assert quantize(model, weights=Q4_0, inplace=True) is model and len(arrays(model)) == 14


def test_a_weight_frees_its_array():
    q = quantize(nn.Linear(64, 32), weights=Q4_0)
    q(torch.ones(64))
    array = weakref.ref(q.weight.array)
    del q
    gc.collect()
    assert array() is None


def test_activations_are_quantize_x():
    layer, x = nn.Linear(64, 32), torch.randn(2, 3, 64)
    q = quantize(layer, weights=Q4_0, activations="int4")
    expected = quant.linear(x, q.weight.array.T, layer.bias, quantize_x="int4")
    assert (q(x).detach().numpy() == expected).all()


@pytest.mark.parametrize("device", DEVICES)
def test_it_follows_to_and_copies_and_pickles(device):
    (ids,) = samples_of("tied", 1)
    q = quantize(model_of("tied"), weights=everywhere)
    expected, file = logits(q, ids), io.BytesIO()
    moved = copy.deepcopy(q).to(device)
    torch.save(moved, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False, map_location="cpu")
    other = quantize(model_of("tied", initializer_range=1.0), weights=everywhere)
    other.load_state_dict(moved.state_dict())
    for same in (moved, loaded, other, copy.deepcopy(moved).cpu().share_memory()):
        assert same.lm_head.weight is same.model.embed_tokens.weight and len(arrays(same)) == 16
        assert_close(logits(same, ids.to(same.device)).cpu(), expected)
    assert len(file.getvalue()) < 1.5 * sum(p.numel() for p in q.parameters())
    with torch.autocast(device, torch.bfloat16):
        assert logits(moved, ids.to(device)).dtype == torch.bfloat16
    assert_close(logits(moved.to(torch.bfloat16), ids.to(device)).cpu().float(), expected, 0.1)
    assert q.dtype == torch.float32


def test_it_generates_under_inference_mode():
    model, prompt = model_of("llama"), torch.tensor([[1, 5, 9]])
    with torch.inference_mode():
        q = quantize(model, samples_of("llama"), weights=Q4_0)
        tokens = q.generate(prompt, max_new_tokens=4)
        assert len(arrays(copy.deepcopy(q).to(torch.bfloat16))) == 14
    assert torch.equal(tokens, dequantized(model, q).generate(prompt, max_new_tokens=4))


def test_other_uses_of_a_weight_get_its_values():
    block = nn.TransformerEncoderLayer(64, 2, 128, batch_first=True).eval()
    q, x = quantize(block, weights=Q4_0), torch.randn(2, 5, 64)
    with torch.no_grad():
        assert_close(q(x), dequantized(block, q)(x))
    assert dict(q.left_in_float) == {"self_attn.in_proj_weight": "MultiheadAttention is not a layer"}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_product_by_the_transpose_is_the_layers(mode):
    q, x = quantize(nn.Linear(64, 64, bias=False), weights=Q4_0, activations="int4"), torch.randn(3, 64)
    w, values = q.weight, q.weight.dequantize()
    with mode():
        for transpose in (w.T, w.t(), w.mT, w.transpose(0, 1), w.permute(1, 0).to(torch.float32)):
            assert torch.equal(x @ transpose, q(x)) and torch.equal(transpose + 0, values.T)
        assert torch.equal(copy.deepcopy(w.T) + 0, values.T) and torch.equal(w.T.T + 0, values)
        assert torch.equal(w[1], values[1]) and torch.equal(q.state_dict()["weight"] + 0, values)
        assert_close(x @ w, x @ values)
        assert_close(w @ w.T, values @ values.T)
        assert np.asarray(w).tolist() == w.detach().numpy().tolist() == w.tolist() == values.tolist()
        assert_close(torch.as_tensor(w @ values.T.numpy()), values @ values.T)
        assert_close(nn.functional.linear(x, w.T), x @ values)


def test_closures_and_keywords_reach_the_copys_layers():
    model, x = nn.Sequential(*(nn.Linear(64, 64) for _ in range(3))), torch.randn(256, 64)
    first, second, third = model
    plain, patched = quantize(model, weights=Q4_0), first.forward
    first.forward = lambda x: patched(x)
    second.forward = lambda x, own=second: nn.functional.linear(x, bias=own.bias, weight=own.weight)
    third.register_forward_hook(lambda _, args, y: third.forward(*args))
    assert torch.equal(quantize(model, weights=Q4_0)(x), plain(x))
    assert not quantize(model, [x], weights=Q4_0).left_in_float


def test_what_cannot_work_is_refused():
    q = quantize(nn.Embedding(8, 64), weights=everywhere)
    for index in (-1, 8):
        with pytest.raises(IndexError, match=f"index {index} is out of bounds"):
            q(torch.tensor([index]))
    assert q(torch.zeros(2, 0, dtype=torch.long)).shape == (2, 0, 64)
    with pytest.raises(RuntimeError, match="quantized weight cannot be changed"):
        q.weight.data += 1
    with pytest.raises(RuntimeError, match="quantized weight cannot be changed"):
        q.weight.data = torch.zeros(8, 64)
    with pytest.raises(RuntimeError, match="quantized weight cannot be changed"):
        q.load_state_dict({"weight": torch.zeros(8, 64)})
    with pytest.raises(ValueError, match="CPU or on CUDA, not on meta"):
        q.to("meta")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind, is_compiled", [("gpt2", False), ("tied", True), ("falcon", True)])
def test_gradients_are_those_of_the_dequantized_model(kind, is_compiled, device):
    model, ids = model_of(kind, num_hidden_layers=1).to(device), samples_of(kind)[0].to(device)
    q = quantize(model, weights=everywhere)
    reference = dequantized(model, q)
    for each in (torch.compile(q, fullgraph=True, backend="aot_eager") if is_compiled else q, reference):
        each(ids).logits.square().mean().backward()
    learned = {name: p.grad for name, p in q.named_parameters() if p.requires_grad}
    assert learned
    for name, gradient in learned.items():
        assert_close(gradient, reference.get_parameter(name).grad, 1e-3)


def test_compiled_code_serves_other_weights_of_the_same_shape():
    x = torch.randn(3, 64)
    function = torch.compile(lambda layer: layer(x), fullgraph=True, backend="aot_eager")
    for stance in ("default", "fail_on_recompile"):
        q = quantize(nn.Linear(64, 32), weights=Q4_0, activations="int4")
        with torch.compiler.set_stance(stance), torch.no_grad():
            assert torch.equal(function(q), q(x))


@on_cuda
@pytest.mark.parametrize("weights", [Q4_0, everywhere])
def test_it_is_compiled_into_cuda_graphs(weights):
    model = nn.Sequential(nn.Embedding(96, 64), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32)).cuda()
    q = quantize(model, weights=weights)
    compiled = torch.compile(q, fullgraph=True, mode="reduce-overhead")
    for ids in torch.randint(96, (5, 8), device="cuda"):
        with torch.no_grad():
            assert_close(compiled(ids), q(ids), 1e-3)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_lora_trains_on_top(tmp_path):
    peft = pytest.importorskip("peft")
    (ids,) = samples_of("llama", 1)
    q = quantize(model_of("llama"), weights=Q4_0)
    adapted = peft.get_peft_model(q, peft.LoraConfig(target_modules=["q_proj", "down_proj"]))
    optimizer, losses = torch.optim.Adam(adapted.parameters(), 0.01), []
    for _ in range(5):
        optimizer.zero_grad()
        losses.append(adapted(input_ids=ids, labels=ids).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] - 0.2
    with pytest.raises(ValueError, match=r"config does not describe .*down_proj.*adapter"):
        clgemm.torch.save(q, tmp_path)
    with pytest.raises(RuntimeError, match="quantized weight cannot be changed"):
        adapted.merge_and_unload()
