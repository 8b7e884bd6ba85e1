"""Each part of GPTQ and AWQ, against its formula or on a layer where nothing else can make up for it."""

import numpy as np
import pytest
from quantizing import INT4, correlated, damped_hessian, layer, output_error, output_errors, papers_gptq
from tiers import thorough

import clgemm
from clgemm.quant import Statistics, quantize

Q4_0 = {"format": "q4_0", "axis": 0}


def gathered(x, gradients=None):
    statistics = Statistics(x.shape[-1])
    statistics.add(x, gradients)
    return statistics


def gptq(w, x, gradients=None, **options):
    return quantize(w, method="gptq", inputs=gathered(x, gradients), **options)


def nearest(params, shape):
    """How integers round in each row."""
    scale, zero = (np.broadcast_to(a, params.scale.shape) for a in (params.scale, params.zero_point))
    if params.block:
        scale, zero = (a.repeat(params.block, params.axis)[: shape[0], : shape[1]] for a in (scale, zero))
    elif params.axis == 0:
        scale, zero = scale[:, None], zero[:, None]
    scale, zero = np.broadcast_to(scale, shape), np.broadcast_to(zero, shape)
    return lambda k, row: (
        (np.clip(np.rint(row / scale[k]) + zero[k], params.qmin, params.qmax) - zero[k]) * scale[k]
    )


@pytest.mark.parametrize("samples", [150, 5000])
@pytest.mark.parametrize(
    "granularity",
    [
        {},
        {"axis": 0},
        {"axis": 1},
        {"axis": 1, "block": 8},
        {"axis": 0, "block": 100},
        {"axis": 0, "block": 32},
        {"axis": 0, "block": 16},
    ],
    ids=str,
)
def test_gptq_is_the_papers_update_with_the_documented_order_and_damping(rng, granularity, samples):
    w, x, _ = layer(rng, k=300, n=20, samples=samples)
    block = granularity.get("block")
    if block in (16, 32):
        x[:, ::17] /= 20
    result, hessian = gptq(w, x, bits=4, **granularity), damped_hessian(x)
    energy = hessian.diagonal()
    order = np.argsort(-energy)
    if block in (16, 32):
        of_blocks = np.bincount(np.arange(300) // block, energy)
        of_blocks[-1] = 0
        order = order[np.argsort(-of_blocks[order // block], kind="stable")]
    expected = papers_gptq(w, hessian, order, nearest(result.params, w.shape))
    # One near tie that falls the other way changes the rest of its column. A GPU's TF32 has more of those.
    is_same = np.isclose(result.dequantize(), expected, 1e-5, 1e-6)[order]
    assert is_same.cumprod(0).mean() > 0.6


@pytest.mark.parametrize("kind", ["heavy tails", "one huge token", "offsets", "little noise", "no noise"])
def test_the_damping_follows_the_samples(rng, kind):
    w, x, _ = layer(rng, k=128, samples=200)
    if kind == "heavy tails":
        x *= rng.lognormal(0, 0.8, x.shape)
    elif kind == "one huge token":
        x[0] *= 300
    elif kind == "offsets":
        x[:, ::3] += 10
    else:
        x = np.float32(correlated(rng, 200, 128, noise=kind == "little noise" and 0.7))
    result, hessian = gptq(w, x, bits=4, axis=1), damped_hessian(x)
    expected = papers_gptq(w, hessian, np.argsort(-hessian.diagonal()), nearest(result.params, w.shape))
    least = 0.95 if clgemm.default_device().type == "cpu" else 0.5
    assert np.isclose(result.dequantize(), expected, 1e-5, 1e-6).mean() > least


@pytest.mark.parametrize("options", [Q4_0, {"format": "nvfp4", "axis": 0}, {"bits": 4, "axis": 1}], ids=str)
@pytest.mark.parametrize(
    ("samples", "rank", "noise", "outliers", "spread"),
    [(600, 100, 0, 20, 0), (128, 24, 1, 20, 0), (64, 8, 0.1, 1, 0), (128, 64, 0, 1, 1)],
)
def test_inputs_of_low_rank_do_as_well_as_with_the_usual_order_and_damping(
    rng, samples, rank, noise, outliers, spread, options
):
    """Each block of 32 may have outliers, which must not wait for their block's turn."""
    w, x = rng.standard_normal((256, 128), np.float32), correlated(rng, samples + 1000, 256, rank, noise)
    x[:, ::17] *= outliers
    x *= rng.lognormal(0, spread, 256)
    x, unseen = np.split(x, [samples])
    result, hessian = gptq(w, x, **options), x.T @ x
    np.fill_diagonal(hessian, hessian.diagonal() * (1.01 + 0.2 * 256 / samples))
    plain = quantize(w, method="mse", **options).params

    def rounded(k, row):
        return quantize(np.broadcast_to(row, w.shape), plain).dequantize()[k]

    usual = papers_gptq(w, hessian, np.argsort(-hessian.diagonal()), rounded)
    assert output_error(unseen, w, result) < 1.1 * np.square(unseen @ (usual - w)).sum()


def test_gptq_weighs_the_errors_of_a_range_by_the_pivots(rng):
    """Input 0 has much energy, but its twins, which are rounded later, make up for all of its error."""
    w, x = rng.standard_normal((64, 40), np.float32), rng.standard_normal((5000, 64), np.float32)
    x[:, :8] = x[:, :1] * np.linspace(3, 2, 8)
    w[0] = 8
    result = gptq(w, x, bits=3, symmetric=True, axis=1)
    assert result.dequantize()[0].mean() < 4.5


@pytest.mark.parametrize(
    ("name", "share"),
    [("q4_0", 0.9), ("q4_1", 0.9), ("iq4_nl", 0.9), ("q4_k", 0.9), ("q3_k", 0.9), ("nvfp4", 0.9)],
)
def test_short_blocks_choose_their_qparams_in_the_sweep(rng, name, share):
    """Along the other axis, the same format keeps those that it had before the sweep."""
    w, x = rng.standard_normal((256, 256), np.float32), correlated(rng, 3000, 256, 100)
    swept, fixed = (output_error(x, w, gptq(w, x, format=name, axis=axis)) for axis in (0, 1))
    assert swept < share * fixed


def test_an_attention_sink_counts_as_much_as_all_samples(rng):
    w, x = rng.standard_normal((128, 40), np.float32), rng.standard_normal((1024, 128), np.float32)
    x[::512] = rng.standard_normal(128) / 4
    assert output_error(x[:1], w, gptq(w, x, **Q4_0)) < 0.3 * output_error(
        x[:1], w, gptq(w, x[1:512], **Q4_0)
    )


def test_one_huge_token_does_not_drown_the_others(rng):
    w, x, unseen = layer(rng, k=128)
    alone = output_error(unseen, w, gptq(w, x, **Q4_0))
    x[0] *= 300
    assert output_error(unseen, w, gptq(w, x, **Q4_0)) < 6 * alone


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_gradients_favour_the_samples_that_matter(rng, method):
    w, x, _ = layer(rng, k=128, samples=2000)
    x[:200] = np.roll(x[:200], 5, 1) / 3
    gradients = rng.standard_normal((2000, 40)) * np.where(np.arange(2000) < 200, 30, 1)[:, None]
    favouring, plain = (quantize(w, method=method, inputs=gathered(x, g), **Q4_0) for g in (gradients, None))
    assert output_error(x[:200], w, favouring) < 0.7 * output_error(x[:200], w, plain)


def test_outputs_make_up_for_each_others_errors(rng):
    w, x, _ = layer(rng, n=250, samples=2000)
    gradients = correlated(rng, 2000, 250, 4)

    def loss(g):
        return np.square((output_errors(x, w, gptq(w, x, g, **Q4_0)) * gradients).sum(1)).sum()

    assert loss(gradients) < 0.6 * loss(rng.permuted(gradients, axis=0))


def test_awq_clips_an_outlier_that_the_inputs_hardly_use(rng):
    w, x = rng.standard_normal((32, 8), np.float32), rng.standard_normal((5000, 32), np.float32)
    w[5], x[:, 5] = 20, x[:, 5] / 100
    result = quantize(w, method="awq", alpha=0, inputs=x, **INT4)
    assert result.dequantize()[5].max() < 18
    assert output_error(x, w, result) < 0.7 * output_error(x, w, quantize(w, method="mse", **INT4))


@pytest.mark.parametrize("signs", [[1], [1, -1]], ids=["positive", "mixed"])
def test_awq_clips_as_well_as_its_paper_where_the_inputs_have_a_mean(rng, signs):
    """The paper tries ten ranges for each block, on that block's output."""
    w = rng.standard_normal((32, 256), np.float32)
    x = np.float32((rng.standard_normal((4000, 32)) + 2) * rng.choice(signs, 32))
    steps = np.abs(w).max(0) / 7 * np.linspace(1, 0.55, 10)[:, None, None]
    papers = np.square(x @ (np.round(w / steps).clip(-7, 7) * steps - w)).sum(1).min(0).sum()
    result = quantize(w, method="awq", alpha=0, inputs=x, symmetric=True, **INT4)
    assert output_error(x, w, result) < papers


@pytest.mark.parametrize("options", [INT4, {"bits": 4}, {"bits": 4, "axis": 1, "block": 32}], ids=str)
def test_awq_finds_a_good_alpha(rng, options):
    w, x, _ = layer(rng, k=512, n=1100)
    errors = {}
    for alpha in (None, 0, 0.25, 0.5, 1):
        result = quantize(w, method=("awq", "minmax"), inputs=x, alpha=alpha, **options)
        errors[alpha] = output_error(x, w, result)
        if alpha is not None:
            ratios = result.input_scale / np.abs(x).mean(0) ** alpha
            np.testing.assert_allclose(ratios, ratios[0], 1e-5)
    assert errors[None] < 1.1 * min(errors.values())


HARD_TO_GAIN_ON = {
    "white inputs": lambda rng: (rng.standard_normal((32, 150)), rng.standard_normal((20000, 32))),
    "many columns": lambda rng: (rng.standard_normal((512, 600)), rng.standard_normal((9000, 512))),
    "two samples": lambda rng: (rng.standard_normal((32, 3)), rng.standard_normal((2, 32))),
    "heavy tails": lambda rng: (rng.standard_t(2, (64, 5)), correlated(rng, 40, 64, 1)),
    "exact weights": lambda rng: (rng.integers(-1, 2, (32, 150)) * 1.0, correlated(rng, 100, 32)),
}


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (thorough if kind == "many columns" and method != "gptq" else pytest.param)(kind, method)
        for kind in HARD_TO_GAIN_ON
        for method in ["gptq", "awq", ("awq", "gptq")]
    ],
    ids=str,
)
def test_no_method_is_worse_than_mse_or_plain_rounding(rng, kind, method):
    w, x = (array.astype(np.float32) for array in HARD_TO_GAIN_ON[kind](rng))
    for options in (
        Q4_0,
        {"codebook": [-1, 1], "axis": 1},
        {"bits": 2},
        {"bits": 2, "axis": 0, "rotate": 8},
        {"format": "mxfp4", "axis": 0},
    ):
        least = min(output_error(x, w, quantize(w, method=simple, **options)) for simple in ("mse", "minmax"))
        assert output_error(x, w, quantize(w, method=method, inputs=x, **options)) <= 1.0001 * least, options
