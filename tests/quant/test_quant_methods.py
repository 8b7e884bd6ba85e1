"""GPTQ, AWQ and SmoothQuant."""

import pickle
import tracemalloc

import numpy as np
import pytest
from quantizing import INT4, layer, output_error
from reference import assert_same, fitting

import clgemm
from clgemm.quant import QuantizedArray, compare, formats, linear, quantize

pytestmark = pytest.mark.filterwarnings("error")

METHODS = ["gptq", "awq", "smoothquant"]
SCHEMES = [
    *({"format": name, "axis": 0} for name in formats() if formats()[name].block),
    {"format": "fp8_e4m3", "axis": 1},
    {"format": "fp8_e5m2"},
    {"format": "q4_1", "axis": -1},
    {"codebook": [-3, -1, 0, 1, 3], "axis": 0, "block": 1000},
    {"bits": 3, "axis": -2, "block": 16},
    {"bits": 4, "axis": 0},
    {"bits": 4, "symmetric": True, "narrow": True},
]
each_method = pytest.mark.parametrize("method", METHODS)


@pytest.mark.parametrize("method", ["gptq", "awq"])
@pytest.mark.parametrize("options", SCHEMES, ids=lambda options: "-".join(map(str, options.values())))
def test_beats_plain_rounding_and_stays_in_the_format(rng, method, options):
    w, train, test = layer(rng, fitting(72, options))
    plain, result = quantize(w, **options), quantize(w, method=method, inputs=train, **options)
    # Scaling a row gains nothing if its scales are its own, or if its errors are relative, as in FP8.
    can_gain = method == "gptq" or (plain.params.bits < 6 and plain.params.block and options["axis"] != -1)
    assert output_error(test, w, result) < (0.9 if can_gain else 1) * output_error(test, w, plain)
    assert result.params._scheme() == plain.params._scheme() and result._input_order is None
    assert (result.input_scale is None) == (method == "gptq")
    assert result.nbytes == plain.nbytes + 4 * len(w) * (method == "awq")
    assert_same(pickle.loads(pickle.dumps(result)).T.dequantize(), result.dequantize().T)


@pytest.mark.parametrize("alpha", [None, 0, 0.8, 1])
def test_smoothquant_follows_the_formula(rng, alpha):
    w, x, _ = layer(rng)
    result = quantize(w, method="smoothquant", inputs=x, alpha=alpha, symmetric=True, axis=1)
    power = 0.5 if alpha is None else alpha
    scale = np.abs(x).max(0) ** power / np.abs(w).max(1) ** (1 - power)
    np.testing.assert_allclose(result.input_scale, scale, 1e-6)
    scaled = quantize(w * result.input_scale[:, None], symmetric=True, axis=1)
    assert_same(result.values, scaled.values)
    assert_same(result.dequantize(), scaled.dequantize() / result.input_scale[:, None])


@pytest.mark.parametrize("name", formats())
def test_smoothquant_takes_any_format(rng, name):
    w, x, _ = layer(rng, fitting(72, {"format": name}))
    result = quantize(w, method="smoothquant", inputs=x, format=name, axis=0)
    assert result.params.format == name and compare(w, result).sqnr_db > 2.5 * result.params.bits


@pytest.mark.parametrize("rotate", [None, 8])
@pytest.mark.parametrize("rounding", ["minmax", "mse", "percentile", "gptq"])
@pytest.mark.parametrize("scalings", [("awq",), ("smoothquant",), ("smoothquant", "awq")], ids=str)
def test_a_sequence_scales_then_rotates_then_rounds(rng, scalings, rounding, rotate):
    w, x, _ = layer(rng)
    result = quantize(w, method=(*scalings, rounding), inputs=x, alpha=0.5, rotate=rotate, **INT4)
    scale = np.ones(72, np.float32)
    for name in scalings:
        scale *= quantize(w * scale[:, None], method=name, inputs=x / scale, alpha=0.5).input_scale
    np.testing.assert_allclose(result.input_scale, scale, 1e-5)
    scale = result.input_scale
    by_hand = quantize(
        w * scale[:, None],
        method=rounding,
        inputs=x / scale if rounding == "gptq" else None,
        rotate=rotate,
        **INT4,
    )
    if rounding == "gptq":
        # Its damping is of the inputs as they come.
        assert output_error(x, w, result) < 1.5 * output_error(x / scale, w * scale[:, None], by_hand)
    else:
        assert_same(result.values, by_hand.values)
    assert result.rotation == rotate


@each_method
def test_batches_count_as_their_concatenation(rng, method):
    w, x, _ = layer(rng, samples=4200)
    x[900:] *= 50

    def through_one_buffer():
        buffer = np.empty((2, 50, 72), np.float32)
        for batch in x.reshape(-1, *buffer.shape):
            buffer[:] = batch
            yield buffer

    expected = quantize(w, method=method, inputs=x, **INT4).dequantize()
    for batches in (
        np.split(x, [7, 7, 4096]),
        [*x[:5], x[5:]],
        (x[:9], clgemm.to_device(x[9:])),
        through_one_buffer(),
    ):
        assert_same(quantize(w, method=method, inputs=batches, **INT4).dequantize(), expected)


@each_method
def test_memory_does_not_grow_with_the_inputs(rng, method):
    w, x, _ = layer(rng)
    tracemalloc.start()
    try:
        quantize(w, method=method, inputs=(x.copy() for _ in range(50)), **INT4)
        assert tracemalloc.get_traced_memory()[1] < 10 * x.nbytes
    finally:
        tracemalloc.stop()


POOR_INPUTS = {
    "dead": lambda x: x * (np.arange(72) % 3 > 0),
    "nearly dead": lambda x: x * np.where(np.arange(72) == 3, 1e-25, 1),
    "all zero": np.zeros_like,
    "one sample": lambda x: x[0],
    "five samples": lambda x: x[:5],
    "equal inputs": lambda x: x[:, :1].repeat(72, 1),
    "equal samples": lambda x: x[:1].repeat(2000, 0),
    "huge": lambda x: x * 1e35,
    "tiny": lambda x: x * 1e-40,
}


@each_method
@pytest.mark.parametrize("kind", POOR_INPUTS)
def test_poor_inputs_give_sound_weights(rng, method, kind):
    w, x, _ = layer(rng)
    w[7] = 0
    inputs = POOR_INPUTS[kind](x)
    for options in (INT4, {"format": "q4_1", "axis": 0}):
        result = quantize(w, method=method, inputs=inputs, **options)
        assert compare(w, result).sqnr_db > 6
        if method != "smoothquant":
            assert output_error(inputs, w, result) <= 1.05 * output_error(inputs, w, quantize(w, **options))


@each_method
@pytest.mark.parametrize("size", [0, 1e-44, 1e-30, 1e30, np.finfo(np.float32).max])
def test_round_trips_are_finite(rng, method, size):
    w, x, _ = layer(rng, k=33, n=4, samples=50)
    w = np.clip(w, -1, 1) * np.float32(size)
    for options in [INT4, {"bits": 2}, {"symmetric": True, "axis": 1}, *SCHEMES]:
        if fitting(33, options) > 33:
            continue
        if not size or "format" not in options or formats()[options["format"]].scale_dtype != np.float16:
            assert np.isfinite(quantize(w, method=method, inputs=x, **options).dequantize()).all(), options
    if size >= 1e-30:
        assert compare(w, quantize(w, method=method, inputs=x, axis=1)).sqnr_db > 25


@each_method
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1)])
def test_the_smallest_weights(method, shape):
    result = quantize(np.ones(shape), method=method, inputs=np.ones((2, shape[0])), **INT4)
    np.testing.assert_allclose(result.dequantize(), np.ones(shape), 1e-6)


@each_method
def test_arguments_are_left_alone_and_may_be_resident(rng, method):
    w, x, _ = layer(rng)
    w.flags.writeable = x.flags.writeable = False
    expected = quantize(np.asfortranarray(w), method=method, inputs=x, **INT4)
    result = quantize(clgemm.to_device(w), method=method, inputs=clgemm.to_device(x), **INT4)
    assert type(result.values) is type(result.dequantize()) is clgemm.DeviceArray
    assert_same(result.dequantize(), expected.dequantize())
    rebuilt = QuantizedArray(expected.values, expected.params, input_scale=expected.input_scale)
    assert_same(rebuilt.dequantize(), expected.dequantize())


@each_method
def test_linear_multiplies_by_the_dequantized_weights(rng, method):
    w, x, _ = layer(rng)
    result = quantize(w, method=method, inputs=x, **INT4)
    expected = x[:3].astype(np.float64) @ result.dequantize()
    np.testing.assert_allclose(linear(x[:3], result), expected, atol=1e-5 * np.abs(expected).max())


X = np.ones((5, 4))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "gptq"}, ValueError, "needs inputs"),
        ({"inputs": X}, ValueError, "inputs needs a method among gptq"),
        ({"method": "mse", "alpha": 0.5}, ValueError, "alpha needs a method"),
        ({"method": ("gptq", "awq"), "inputs": X}, ValueError, "then at most one that rounds"),
        ({"method": ("awq", "awq"), "inputs": X}, ValueError, "once each"),
        ({"method": ("awq", "hqq"), "inputs": X}, ValueError, "must be one of minmax"),
        ({"method": ()}, ValueError, "must be one of minmax"),
        ({"method": "gptq", "inputs": X, "alpha": 0.5}, ValueError, "alpha is for"),
        ({"method": "awq", "inputs": X, "alpha": 2}, ValueError, "from 0 to 1"),
        ({"method": "awq", "inputs": X, "percentile": 99}, ValueError, "percentile needs"),
        ({"method": "awq", "inputs": X, "group": 32}, TypeError, "'group'"),
        ({"method": "awq", "inputs": X, "axis": 2}, ValueError, "no axis 2"),
        ({"method": "awq", "inputs": X[:, :3]}, ValueError, r"must be \(..., 4\).*transpose"),
        ({"method": "awq", "inputs": [X, X * np.nan]}, ValueError, "batch 1 of inputs holds NaN"),
        ({"method": "smoothquant", "inputs": X * 1e300}, ValueError, "infinite in float32"),
        ({"method": "gptq", "inputs": X * np.nan}, ValueError, "quantize: inputs holds NaN"),
        ({"method": "gptq", "inputs": X[:0]}, ValueError, "no samples"),
        ({"method": "gptq", "inputs": iter([])}, ValueError, "already used"),
        ({"method": "gptq", "inputs": X, "x": np.ones(4)}, ValueError, r"\(K, N\) weight"),
        ({"method": "gptq", "inputs": X, "x": X.T * np.inf}, ValueError, "x holds a value that is infinite"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        quantize(**{"x": np.ones((4, 3))} | options)
