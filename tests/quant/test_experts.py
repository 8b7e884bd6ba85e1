"""linear on a stack of experts, against float64 products of each dequantized expert."""

import pickle

import numpy as np
import pytest
from reference import HAS_FLOAT64, ON_GPU, assert_same, fitting, relative_error, small_integers, used_bytes
from tiers import thorough

import clgemm
from clgemm.quant import QParams, QuantizedArray, calibrate, formats, linear, quantize

# Few tokens look up their experts, and many are sorted.
FEW, MANY = 2, 150
HALF = "bfloat16" if ON_GPU else "float16"
SCHEMES = {name: {"format": name, "axis": 1 if form.block else 2} for name, form in formats().items()} | {
    "one scale": {},
    "a scale for each expert": {"format": "fp8_e4m3", "axis": 0},
    "a zero point for each expert": {"axis": 0},
    "a scale for each row": {"axis": 1},
    "blocks along N": {"bits": 4, "axis": 2, "block": 16},
    "blocks of 12": {"bits": 3, "axis": -2, "block": 12},
    "a codebook": {"codebook": [-3, -0.3, 0.1, 0.7, 2], "axis": 1, "block": 32},
    "rotated": {"format": "q4_0", "axis": 1, "rotate": 32},
}


def routed(rng, tokens, experts=5, each=2):
    return rng.random((tokens, experts)).argsort()[:, :each]


def exact_stack(rng, experts=5, k=96, n=70):
    """Scales are powers of two, so that products of small integers are exact in any order."""
    grid = (experts, -(-k // 32), n)
    params = QParams(2.0 ** rng.integers(-2, 1, grid), rng.integers(-8, 8, grid), bits=4, axis=1, block=32)
    return QuantizedArray(rng.integers(-8, 8, (experts, k, n)), params)


def expected(x, w, ids, bias=None):
    x, weights, ids = (np.asarray(each) for each in (x, w.dequantize(), ids))
    rows = np.broadcast_to(x if x.ndim > ids.ndim else x[..., None, :], (*ids.shape, x.shape[-1]))
    result = np.empty((*ids.shape, w.shape[-1]))
    for expert in np.unique(ids):
        result[ids == expert] = rows[ids == expert].astype(float) @ weights[expert].astype(float)
    return result if bias is None else result + np.asarray(bias, float)[ids]


def resident(w):
    return QuantizedArray(clgemm.to_device(w.values), w.params)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_format(rng, scheme):
    k = fitting(96, SCHEMES[scheme])
    w = quantize(rng.standard_normal((5, k, 48)) * rng.uniform(0.1, 9, (5, 1, 48)), **SCHEMES[scheme])
    for tokens in (FEW, MANY) if ON_GPU or " " in scheme else (FEW,):
        x, ids = rng.standard_normal((tokens, k), np.float32), routed(rng, tokens)
        assert relative_error(linear(x, w, experts=ids), expected(x, w, ids)) < 2e-6


@pytest.mark.parametrize("tokens", [FEW, MANY])
@pytest.mark.parametrize("dtype", ["float32", HALF, *["float64"] * HAS_FLOAT64])
def test_dtypes_with_a_bias_and_an_activation(rng, tokens, dtype):
    w, ids, bias = exact_stack(rng), routed(rng, tokens), small_integers(rng, (5, 70), "float32")
    for shape in (tokens, 96), (tokens, 2, 96), (tokens, 1, 96):
        x = small_integers(rng, shape, dtype)
        right = np.maximum(expected(x, w, ids, bias), 0).astype(dtype)
        assert_same(linear(x, w, bias, experts=ids, activation="relu"), right)
        assert_same(linear(x, w, clgemm.to_device(bias), experts=ids, activation="relu"), right)


@pytest.mark.parametrize(
    "kernel",
    [thorough(k.name) if i % 3 else k.name for i, k in enumerate(clgemm.kernels("linear", "float16"))],
)
def test_every_variant_takes_a_stack_or_says_that_it_cannot(rng, kernel):
    """The first expert fills more than a tile, the third gets one row, and the last none."""
    w, bias = exact_stack(rng, k=320, n=200), small_integers(rng, (5, 200), "float32")
    quantize_x = "int8" if kernel.startswith("w4a8") else None
    many = rng.permutation(np.repeat([0, 1, 2, 3], [290, 70, 1, 39])).reshape(-1, 2)
    for ids in many, many[:1]:
        x = small_integers(rng, (len(ids), 320), "float16")
        x[:, ::32] = 127 if quantize_x else 1
        try:
            result = linear(x, w, bias, experts=ids, quantize_x=quantize_x, kernel=kernel)
        except ValueError as error:
            assert not kernel.startswith("w4a16") and "does not fit" in str(error)
            return
        assert_same(result, expected(x, w, ids, bias).astype("float16"))


@pytest.mark.parametrize("tokens", [FEW, MANY])
@pytest.mark.parametrize(
    ("scheme", "quantize_x"),
    [
        ({"format": "q4_0", "axis": 1}, "int8"),
        ({"symmetric": True, "axis": 2}, "int8"),
        (SCHEMES["nvfp4"], "nvfp4"),
    ],
    ids=str,
)
def test_quantized_rows_are_those_of_each_expert_alone(rng, tokens, scheme, quantize_x):
    w, ids = quantize(rng.standard_normal((5, 96, 48)), **scheme), routed(rng, tokens)
    x = (rng.standard_normal((tokens, 96)) * rng.uniform(0.01, 99, (tokens, 1))).astype("float32")
    alone = np.stack([linear(x, w[expert], quantize_x=quantize_x) for expert in range(5)])
    right = alone[ids, np.arange(tokens)[:, None]]
    np.testing.assert_allclose(
        linear(x, w, experts=ids, quantize_x=quantize_x) / np.abs(x).max(1)[:, None, None],
        right / np.abs(x).max(1)[:, None, None],
        atol=1e-4,
    )


@pytest.mark.parametrize("tokens", [FEW, MANY])
def test_input_scales_a_quantized_x_and_a_quantized_result(rng, tokens):
    plain, ids = exact_stack(rng), routed(rng, tokens)
    x = small_integers(rng, (tokens, 96), "float16")
    scaled = QuantizedArray(plain.values, plain.params, input_scale=2.0 ** rng.integers(-1, 2, 96))
    assert_same(linear(x, scaled, experts=ids), expected(x, scaled, ids).astype("float16"))
    right = expected(x, plain, ids).astype("float32")
    output = calibrate(right)
    result = linear(quantize(x, QParams(1.0)), plain, experts=ids, output=output)
    assert_same(result.values, quantize(right, output).values)


@pytest.mark.parametrize("tokens", [FEW, MANY])
def test_views_batches_and_any_integers(rng, tokens):
    w, ids = exact_stack(rng), routed(rng, 2 * tokens, each=4).reshape(2, tokens, 4)
    x = small_integers(rng, (2, tokens, 192), "float32")
    right = expected(x[..., ::2], w, ids[..., 1:3]).astype("float32")
    for place, dtype in (np.asarray, "uint8"), (clgemm.to_device, "int64"), (clgemm.to_device, "int16"):
        whole = place(np.zeros((2, tokens, 3, 70), "float32"))
        linear(place(x)[..., ::2], w, experts=place(ids.astype(dtype))[..., 1:3], out=whole[:, :, :2])
        assert_same(np.asarray(whole)[:, :, :2], right)
        assert not np.asarray(whole)[:, :, 2].any()
    assert_same(linear(x[0, 0, :96], w, experts=[4, 0]), expected(x[0, 0, :96], w, [4, 0]).astype("float32"))


@pytest.mark.parametrize("tokens", [FEW, MANY])
@pytest.mark.parametrize(("dtype", "activation"), [("float32", None), (HALF, "relu"), ("float32", "relu6")])
def test_resident_ids_outside_the_stack_give_rows_of_nan(rng, tokens, dtype, activation):
    w, ids, x = exact_stack(rng), routed(rng, tokens), small_integers(rng, (tokens, 96), dtype)
    right = linear(x, w, experts=ids, activation=activation)
    for place, wrong in zip([(0, 0), (1, 1), (-1, 0)], [5, -1, 2**32 + 1], strict=True):
        ids[place], right[place] = wrong, np.nan
    result = linear(x, w, experts=clgemm.to_device(ids), activation=activation)
    np.testing.assert_array_equal(result.astype("float32"), right.astype("float32"))


@pytest.mark.parametrize(("experts", "tokens"), [(1, 300), (600, 700), (2049, 1500)])
def test_any_number_of_experts_and_any_routing(rng, experts, tokens):
    w, x = exact_stack(rng, experts, 32, 8), small_integers(rng, (tokens, 32), "float32")
    for ids in rng.integers(0, experts, (tokens, 3)), np.full((tokens, 3), experts - 1):
        assert_same(linear(x, w, experts=ids), expected(x, w, ids).astype("float32"))


def test_a_row_has_the_same_bits_wherever_it_is_sorted_to(rng):
    w, ids = quantize(rng.standard_normal((5, 512, 64)), format="q4_0", axis=1), routed(rng, 400)
    x, order = rng.standard_normal((400, 512)).astype(HALF), rng.permutation(400)
    assert_same(linear(x[order], w, experts=ids[order]), linear(x, w, experts=ids)[order])


@pytest.mark.parametrize("experts", [3, 2048])
def test_more_rows_than_a_work_group_sorts_at_once(rng, experts):
    rows = 2100 * clgemm.default_device()._details["compute_units"]
    w = QuantizedArray(small_integers(rng, (experts, 8, 2), "int8"), QParams(1.0))
    x, ids = small_integers(rng, (rows, 8), "float32"), rng.integers(0, experts, (rows, 1))
    assert_same(linear(x, w, experts=ids), expected(x, w, ids).astype("float32"))


def test_nothing_to_multiply(rng):
    ids, bias = routed(rng, MANY), small_integers(rng, (5, 7), "float32")
    for k, n, rows in (0, 7, MANY), (32, 0, MANY), (32, 7, 0):
        w, x = QuantizedArray(np.ones((5, k, n), "int8"), QParams(1.0)), np.ones((rows, k), "float32")
        assert_same(linear(x, w, bias[:, :n], experts=ids[:rows]), bias[ids[:rows], :n])


@pytest.mark.parametrize("scheme", ["q4_0", "q4_k", "nvfp4", "blocks along N", "a scale for each expert"])
def test_a_resident_stack_is_still_read_whole_once_it_is_packed(rng, scheme):
    w = quantize(rng.standard_normal((3, 256, 48)), **SCHEMES[scheme])
    on_device, x = resident(w), rng.standard_normal((1, 256), np.float32)
    assert_same(linear(x, on_device, experts=[[2, 0]]), linear(x, w, experts=[[2, 0]]))
    for view in (
        lambda q: q,
        lambda q: q[1],
        lambda q: q[[2, 0], :, 16:32],
        lambda q: q.T[..., 1:],
        lambda q: q.mT,
    ):
        assert_same(np.asarray(view(on_device).dequantize()), view(w).dequantize())
    assert_same(np.asarray(pickle.loads(pickle.dumps(on_device)).dequantize()), w.dequantize())


def test_a_resident_stack_is_held_once(rng):
    w = quantize(clgemm.to_device(rng.standard_normal((8, 512, 512), np.float32)), format="q4_0", axis=1)
    before = used_bytes()
    linear(np.ones((1, 512), "float32"), w, experts=[[0]])
    assert used_bytes() - before < w.nbytes / 8


def test_mt_swaps_the_last_two_axes(rng):
    stored = quantize(rng.standard_normal((3, 40, 64)), format="q4_0", axis=2)
    w, x = stored.mT, rng.standard_normal((1, 64), np.float32)
    assert w is stored.mT and w.params.axis == 1 and stored[0].mT.shape == (64, 40)
    assert_same(w.dequantize(), stored.dequantize().swapaxes(1, 2))
    reversed_axes = quantize(np.ascontiguousarray(w.dequantize().T), format="q4_0", axis=1).T
    for stack in w, reversed_axes, resident(reversed_axes):
        assert relative_error(linear(x, stack, experts=[[2, 1]]), expected(x, stack, [[2, 1]])) < 2e-6
    with pytest.raises(ValueError, match="two dimensions"):
        _ = quantize([1.0]).mT


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"experts": [[0, 5]]}, ValueError, "experts holds 5, but w has experts 0 to 4"),
        ({"experts": [[-1, 0]]}, ValueError, "experts holds -1"),
        ({"experts": np.uint64([[2**63, 0]])}, ValueError, f"experts holds {2**63}"),
        ({"experts": [[0.0, 1.0]]}, TypeError, "must be integers"),
        ({"experts": [[True]]}, TypeError, "experts"),
        ({"experts": [[0], [1]]}, ValueError, r"x has shape \(1, 96\) and experts \(2, 1\)"),
        ({"experts": 0}, ValueError, r"experts must be \(\.\.\., T\)"),
        ({"experts": None}, ValueError, "experts=ids"),
        ({"bias": np.ones((4, 70))}, ValueError, r"must be \(E, N\), which is \(5, 70\)"),
        ({"x": np.ones((1, 70), "float32")}, ValueError, r"did you mean w\.mT"),
        ({"w": quantize(np.ones((96, 70)))}, ValueError, "must be a stack"),
        ({"w": quantize(np.ones((32, 96, 70)), format="q4_0", axis=0)}, ValueError, "with axis=1"),
        ({"w": quantize(np.ones((5, 32, 96)), rotate=32).mT}, ValueError, r"pass w\.mT"),
        (
            {
                "w": QuantizedArray(np.ones((0, 96, 70), "int8"), QParams(1.0)),
                "experts": np.ones((1, 0), int),
            },
            ValueError,
            "at least 1",
        ),
    ],
)
def test_refusals(rng, change, error, message):
    with pytest.raises(error, match=message):
        linear(**{"x": np.ones((1, 96), "float32"), "w": exact_stack(rng), "experts": [[0, 1]], **change})
