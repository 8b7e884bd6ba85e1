"""Which layers get what, calibration, the budget and the reports."""

import itertools
import pickle

import numpy as np
import pytest
from torch_models import Q4_0, arrays, dequantized, kl, logits, model_of, quantize, samples_of, torch

import clgemm
from clgemm import quant
from clgemm.torch import _calibration, compare, sensitivity

nn = torch.nn
THREE = [{"format": name} for name in ("q4_0", "q5_0", "q8_0")]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")),
]


@pytest.mark.parametrize(
    "kind, skip, left",
    [
        (
            "llama",
            "*.1.*.up_proj",
            {"model.embed_tokens": "embedding", "lm_head": "head", "model.layers.1.mlp.up_proj": "skip"},
        ),
        ("gpt2", [], {"transformer.wte": "tied", "lm_head": "tied", "transformer.wpe": "embedding"}),
        ("vit", [], {"classifier": "head", "vit.embeddings.patch_embeddings.projection": "Conv2d is not"}),
        ("mixtral", "*.down_proj", {"model.layers.0.mlp.experts.down_proj": "skip"}),
    ],
)
def test_what_stays_in_float_is_named(kind, skip, left):
    q = quantize(model_of(kind), weights=Q4_0, skip=skip)
    assert all(why in q.left_in_float[name] for name, why in left.items())
    matrices = {name.removesuffix(".weight") for name, x in q.state_dict().items() if x.ndim > 1}
    assert sorted([*arrays(q), *q.left_in_float]) == sorted(matrices)


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"skip": ["*.up_proj", "attn"]}, ValueError, "skip has 'attn', which matches none"),
        ({"weights": {"format": "q4_k"}}, ValueError, r"layers\.0\.self_attn\.q_proj.*256"),
        ({"weights": {"fromat": "q4_0"}}, TypeError, "fromat"),
        ({"weights": {"method": "gptq"}}, ValueError, "needs samples"),
        ({"weights": "q4_0"}, TypeError, "dicts"),
        ({"weights": THREE}, TypeError, "list of dicts with bits"),
        ({"weights": lambda name, _: THREE["lm_head" in name]}, ValueError, "lm_head.* are tied"),
        ({"activations": "static"}, ValueError, "activations is 'static'"),
        ({"bits": 5}, ValueError, "bits needs samples"),
        ({"samples": iter([])}, ValueError, "samples is empty"),
        ({"samples": torch.ones(2, 8, dtype=torch.long)}, TypeError, "list or an iterator"),
        ({"samples": ["Once upon a time"]}, TypeError, "not a str"),
        (
            {"samples": samples_of("tied"), "bits": 3},
            ValueError,
            r"bits is 3, .* take 4\.\d+; .* 'model\.layers",
        ),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        quantize(model_of("tied"), **options)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.last, self.unused = (nn.Linear(64, 64) for _ in range(3))

    def forward(self, x):
        x = x.clone()
        x += self.used(x).relu_()
        return self.last(x)


def test_a_layer_that_no_sample_reached_is_named_and_the_others_get_their_own_inputs():
    model, x = Branches(), torch.randn(512, 16) @ torch.randn(16, 64)
    with pytest.warns(UserWarning, match="unused  no sample reached it"):
        q = quantize(model, [x], weights=Q4_0)
    assert dict(q.left_in_float) == {"unused": "no sample reached it"}
    expected = quant.quantize(model.used.weight.T, format="q4_0", axis=0, method="gptq", inputs=x)
    np.testing.assert_array_equal(q.used.weight.array.T.dequantize(), expected.dequantize())
    report = compare(model, q, [x])
    assert report.kl is None and report.top1_agreement is None
    assert "no sample reached it" in repr(report)


def test_a_layer_without_gradients_is_not_said_to_be_uncalled():
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
    model[0].register_forward_hook(lambda module, args, y: y.detach())
    with pytest.warns(UserWarning, match=r"stay in float\n.*no gradient reached it"):
        quantize(model, [torch.randn(256, 64)], bits=24)


class Recurrent(torch.nn.Linear):
    """As RWKV, it rescales a parameter when it first runs. As HRM, it has gradients only in its last step."""

    def forward(self, x):
        with torch.no_grad():
            self.bias.div_(2)
            x = super().forward(x)
        return {"logits": super().forward(x)}


def test_a_model_that_changes_itself_and_runs_a_layer_twice():
    model, x = Recurrent(64, 64), torch.randn(256, 64)
    bias, q = model.bias.clone(), quantize(model, [x], weights=Q4_0)
    assert compare(model, q, [x]).kl < 0.01 and not q.left_in_float
    assert torch.equal(model.bias, bias)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_a_failure_leaves_the_model_as_it_was(error):
    model, samples = model_of("gpt2").train(), samples_of("gpt2")
    before = [(p, p.clone()) for p in model.parameters()]

    def failing():
        yield from samples
        raise error

    with pytest.raises(error):
        quantize(model, failing(), weights=Q4_0, inplace=True)
    assert all(module.training and not module._forward_hooks for module in model.modules())
    for now, (p, values) in zip(model.parameters(), before, strict=True):
        assert now is p and p.requires_grad and p.grad is None and torch.equal(p, values)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["tied", "gpt2", "falcon", "vit", "whisper"])
def test_samples_lower_the_loss(kind, device):
    model, samples = model_of(kind).to(device), samples_of(kind)
    plain, calibrated = (quantize(model, given, weights=Q4_0) for given in (None, samples))
    assert arrays(plain).keys() == arrays(calibrated).keys()
    assert compare(model, calibrated, samples).kl < 0.8 * compare(model, plain, samples).kl


def test_some_layers_at_a_time_give_the_same_model(monkeypatch):
    model, samples = model_of("tied", num_hidden_layers=1), samples_of("tied")
    whole = arrays(quantize(model, samples, bits=6, weights=THREE))
    monkeypatch.setattr(_calibration, "_room_bytes", lambda *_: 400_000)
    for name, array in arrays(quantize(model, iter(samples), bits=6, weights=THREE)).items():
        np.testing.assert_array_equal(array.dequantize(), whole[name].dequantize())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["tied", "llama"])
def test_a_budget_is_kept_and_beats_one_format(kind, device):
    model, samples = model_of(kind).to(device), samples_of(kind)
    uniform = compare(model, quantize(model, samples, weights=lambda *_: {"format": "q5_0"}), samples)
    q = quantize(model, samples, bits=uniform.bits_per_value)
    report = compare(model, q, samples)
    assert uniform.bits_per_value - 0.02 < report.bits_per_value <= uniform.bits_per_value
    assert report.kl < 0.9 * uniform.kl and not q.left_in_float
    assert all(name.endswith("down_proj") for name, scheme in report.schemes.items() if "_k" in scheme)


def test_a_budget_is_near_the_best_of_all_mixes():
    torch.manual_seed(0)
    model, x = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(4))), torch.randn(1024, 64)
    model[1].weight.data[:2] *= 30
    model[2].weight.data[:, :2] /= 30
    plain = [options | {"method": "minmax"} for options in THREE]

    def error(q):
        return (dequantized(model, q)(x) - model(x)).square().mean().item()

    mixes = [
        mix for mix in itertools.product(range(3), repeat=4) if sum((4.5, 5.5, 8.5)[i] for i in mix) <= 23
    ]
    best = min(
        error(quantize(model, weights=lambda name, _, mix=mix: plain[mix[int(name)]])) for mix in mixes
    )
    assert error(quantize(model, [x], weights=plain, bits=23 / 4)) < 1.05 * best


def test_the_report_against_its_definitions():
    model, samples = model_of("llama"), samples_of("llama")
    q = quantize(model, weights=lambda name, _: THREE[0 if "v_proj" in name else 1])
    report, ids = compare(model, q, iter(samples)), torch.cat(samples)
    expected, actual = logits(model, ids), logits(q, ids)
    assert report.kl == pytest.approx(kl(expected, actual), 1e-3)
    assert report.top1_agreement == (expected.argmax(-1) == actual.argmax(-1)).double().mean()
    sizes = [
        (p.numel(), 32 if p.ndim == 1 else 4.5 if "v_proj" in name else 5.5)
        for name, p in model.named_parameters()
    ]
    assert report.bits_per_value == pytest.approx(
        np.average([b for _, b in sizes], weights=[n for n, _ in sizes])
    )
    assert report.layers["lm_head"].sqnr_db == pytest.approx(quant.compare(expected, actual).sqnr_db, 1e-3)

    alone, losses = sensitivity(model, q, samples), {}
    for name in arrays(q):
        single = quantize(
            model, weights=lambda own, _, name=name: {"format": report.schemes[name]} if own == name else None
        )
        losses[name] = kl(expected, actual := logits(single, ids))
        assert alone[name].sqnr_db == pytest.approx(quant.compare(expected, actual).sqnr_db, 1e-3)
    assert report.shares == pytest.approx(
        {name: x / sum(losses.values()) for name, x in losses.items()}, rel=0.6
    )

    worst = max(losses, key=losses.get)
    assert repr(pickle.loads(pickle.dumps(report))).splitlines()[2].startswith(worst)
    assert worst in report._repr_html_()
    with pytest.raises(ValueError, match="q is model itself"):
        compare(q, q, samples)


def test_the_plot_has_a_bar_for_each_layer():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    model = model_of("tied")
    report = compare(model, quantize(model, weights=lambda *_: Q4_0), samples_of("tied"))
    heights = [bar.get_height() for bar in report.plot(ax=figure.subplots()).patches]
    assert heights == pytest.approx([100 * share for share in report.shares.values()])
    assert len(heights) == 16 and min(heights) > 0


def test_padding_does_not_count():
    model, (ids,) = model_of("llama"), samples_of("llama", 1)
    padded = {"input_ids": ids, "attention_mask": (torch.arange(32) < 10).expand(8, -1).long()}
    q = clgemm.torch.quantize(model, [padded], weights=Q4_0)
    assert compare(model, q, [padded]).kl == pytest.approx(compare(model, q, [ids[:, :10]]).kl, 1e-3)
