"""Stacked experts, against transformers' own forward on the dequantized weights."""

import copy
import io

import numpy as np
import pytest
from torch_models import (
    MIXTURES,
    Q4_0,
    arrays,
    assert_close,
    dequantized,
    kl,
    logits,
    model_of,
    quantize,
    samples_of,
    torch,
)

import clgemm.torch
from clgemm import quant

on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICES = ["cpu", pytest.param("cuda", marks=on_cuda)]
EXPERTS = "model.layers.0.mlp.experts"
UP, DOWN = f"{EXPERTS}.gate_up_proj", f"{EXPERTS}.down_proj"


def only_experts(name, module):
    return Q4_0 if ".experts." in name else None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", MIXTURES)
def test_outputs_and_gradients_are_those_of_the_dequantized_model(kind, device):
    model, ids = model_of(kind).to(device), samples_of(kind)[0].to(device)
    before, q = logits(model, ids), quantize(model, weights=only_experts)
    reference = dequantized(model, q)
    assert arrays(q).keys() == {UP, DOWN} and torch.equal(logits(model, ids), before)
    assert torch.equal(q.get_parameter(UP).dequantize(), reference.get_parameter(UP))
    for tokens in ids, ids[:1, :1]:
        assert_close(logits(q, tokens), logits(reference, tokens), 1e-3)
    for each in q, reference:
        each(ids).logits.square().mean().backward()
    for name, parameter in q.named_parameters():
        if name not in (UP, DOWN):
            assert_close(parameter.grad, reference.get_parameter(name).grad, 1e-3)


@pytest.mark.parametrize(
    "options", [Q4_0, {"symmetric": True, "axis": 1}, {"axis": -2}, {"format": "fp8_e4m3"}], ids=str
)
def test_each_expert_is_quantized_as_a_matrix_is(options):
    model = model_of("qwen3_moe")
    array = arrays(quantize(model, weights=lambda name, _: options if name == DOWN else None))[DOWN]
    for matrix, actual in zip(model.get_parameter(DOWN).detach(), array.dequantize(), strict=True):
        expected = quant.quantize(matrix.T, **options, **{"axis": 0} if options is Q4_0 else {})
        np.testing.assert_array_equal(actual, expected.dequantize())


def test_one_stack_may_stay_in_float_and_routers_do():
    model, (ids,) = model_of("mixtral"), samples_of("mixtral", 1)
    model.model.layers[0].mlp.shared_expert_gate = torch.nn.Linear(64, 1)
    q = quantize(model, weights=Q4_0, skip=["*.down_proj", "*_attn.*"])
    assert arrays(q).keys() == {UP} and "model.layers.0.mlp.gate" in q.left_in_float
    assert q.left_in_float["model.layers.0.mlp.shared_expert_gate"] == "it is a router"
    assert_close(logits(q, ids), logits(dequantized(model, q), ids))


@pytest.mark.parametrize("device", DEVICES)
def test_it_follows_to_and_copies_and_pickles_and_compiles(device):
    (ids,), file = samples_of("mixtral", 1), io.BytesIO()
    q = quantize(model_of("mixtral"), weights=only_experts)
    expected, moved = logits(q, ids), copy.deepcopy(q).to(device)
    torch.save(moved, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False, map_location="cpu")
    other = quantize(model_of("mixtral", initializer_range=1.0), weights=only_experts)
    other.load_state_dict(moved.state_dict())
    for same in moved, loaded, other:
        assert same.get_submodule(EXPERTS).config._experts_implementation == "clgemm"
        assert_close(logits(same, ids.to(same.device)).cpu(), expected, 1e-3)
    block, x = moved.model.layers[0].mlp, torch.randn(8, 32, 64, device=device, requires_grad=True)
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    assert_close(compiled(x), block(x))
    assert_close(*(torch.autograd.grad(each(x).square().sum(), x)[0] for each in (compiled, block)))


@on_cuda
def test_it_is_captured_in_a_cuda_graph():
    q = quantize(model_of("qwen3_moe").to("cuda", torch.bfloat16), weights=only_experts)
    block, graph = q.model.layers[0].mlp, torch.cuda.CUDAGraph()
    x = torch.randn(1, 4, 64, device="cuda", dtype=torch.bfloat16)
    with torch.no_grad():
        block(x)
        with torch.cuda.graph(graph):
            y = block(x)
        x.normal_()
        graph.replay()
        assert_close(y, block(x), 1e-2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["mixtral", "qwen3_moe"])
def test_calibration_loses_less_than_rounding(kind, device):
    model, samples = model_of(kind).to(device), samples_of(kind, 4)
    ids, q = samples[0].to(device), quantize(model, samples, weights=only_experts)
    report = clgemm.torch.compare(model, q, [ids])
    assert report.kl == pytest.approx(kl(logits(model, ids), logits(q, ids)), rel=1e-2)
    assert report.kl < 0.9 * kl(logits(model, ids), logits(quantize(model, weights=only_experts), ids))
    assert report.schemes == {UP: "q4_0", DOWN: "q4_0"} and min(report.shares.values()) > 0.1
    assert not report.unreached_experts
    assert clgemm.torch.sensitivity(model, q, [ids]).keys() == {UP, DOWN}


def test_an_expert_that_no_sample_reached_is_rounded_and_named():
    model, samples = model_of("gpt_oss"), samples_of("gpt_oss")
    model.model.layers[0].mlp.router.bias.data[2] = -100
    with pytest.warns(UserWarning, match=f"plain rounding\n{UP}: 2\n{DOWN}: 2$"):
        q = quantize(model, samples, weights=only_experts)
    plain = quantize(model, weights=only_experts)
    for name in UP, DOWN:
        is_same = (arrays(q)[name].dequantize() == arrays(plain)[name].dequantize()).all((1, 2))
        assert is_same.tolist() == [False, False, True, False]
    report = clgemm.torch.compare(model, q, samples[:1])
    assert report.unreached_experts == {UP: (2,), DOWN: (2,)} and "unreached experts: 2" in repr(report)


def test_a_budget_takes_in_the_stacks():
    model, samples = model_of("mixtral"), samples_of("mixtral")
    options = {"weights": [Q4_0, {"format": "q8_0"}], "skip": ["*_attn.*", "*embed*", "lm_head"]}
    with pytest.raises(ValueError, match=r"smallest candidates .* take 18\.3"):
        quantize(model, samples, bits=18, **options)
    report = clgemm.torch.compare(model, quantize(model, samples, bits=19.1, **options), samples[:1])
    assert report.schemes == {UP: "q4_0", DOWN: "q8_0"} and report.bits_per_value <= 19.1


def test_an_error_leaves_the_model_as_it_was():
    model = model_of("mixtral")
    with pytest.raises(TypeError, match="a sample must be a tensor"):
        quantize(model, [*samples_of("mixtral", 1), None], weights=only_experts, inplace=True)
    assert not arrays(model) and model.get_submodule(EXPERTS).config is model.config


def test_a_layer_is_two_products_of_the_arrays_that_it_holds(monkeypatch):
    q, calls, linear = quantize(model_of("mixtral"), weights=only_experts), [], quant.linear
    monkeypatch.setattr(
        quant, "linear", lambda x, w, *a, **k: calls.append((x.shape, w)) or linear(x, w, *a, **k)
    )
    logits(q, torch.tensor([[1, 5, 9]]))
    assert calls == [((3, 64), arrays(q)[UP]), ((3, 2, 32), arrays(q)[DOWN])]
