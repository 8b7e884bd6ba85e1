import gc
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import HAS_FLOAT64, apply_stage, assert_same, integer_product, relative_error, used_bytes

import clgemm
from clgemm.quant import QParams, QuantizedArray, calibrate, linear, quantize

pytestmark = pytest.mark.filterwarnings("error")

# Square, so that a scale on the wrong axis would still fit. One size keeps the kernels to compile few.
SIZE = 24


@pytest.fixture
def layer(rng):
    x, w = rng.uniform(-1, 2, (SIZE, SIZE)), rng.standard_normal((SIZE, SIZE)) * rng.uniform(0.1, 1, SIZE)
    return x.astype(np.float32), w.astype(np.float32), rng.standard_normal(SIZE, np.float32)


@pytest.fixture
def quantized(layer):
    x, w, bias = layer
    return quantize(x), quantize(w, symmetric=True, axis=1), bias


def in_float64(x, w, bias=0):
    reals = x.dequantize() if isinstance(x, QuantizedArray) else x
    return np.asarray(reals, np.float64) @ w.dequantize() + bias


def in_integers(x, w, bias, output, rounding="even", **clamp):
    precision = np.float32 if rounding == "even" else np.float64
    steps = np.rint(bias.astype(np.float64) / (x.params.scale * w.params.scale))
    sums = integer_product(x.values, w.values, steps, x.params.zero_point, w.params.zero_point)
    multiplier = precision(x.params.scale) * precision(w.params.scale) / precision(output.scale)
    stage = clgemm.Requantize(multiplier, output.zero_point, "int32", rounding=rounding, **clamp)
    return apply_stage(sums, stage).clip(output.qmin, output.qmax).astype(output.dtype)


def resident(x):
    return QuantizedArray(clgemm.to_device(x.values), x.params)


@pytest.mark.parametrize(
    "of_x", [{}, {"axis": 0}, {"axis": -1, "block": SIZE}, {"axis": 1, "block": 99}], ids=str
)
@pytest.mark.parametrize("of_w", [{}, {"axis": -1}, {"axis": 0, "block": SIZE, "bits": 4}], ids=str)
def test_float_result(layer, of_x, of_w):
    x, w, bias = quantize(layer[0], **of_x), quantize(layer[1], **of_w), layer[2]
    result = linear(x, w, bias)
    assert result.dtype == np.float32 and relative_error(result, in_float64(x, w, bias)) < 1e-6


@pytest.mark.parametrize("shape", [(SIZE,), (2, 12, SIZE), (0, SIZE)])
@pytest.mark.parametrize("of_x", [{}, {"axis": -1, "block": SIZE}], ids=str)
def test_shapes_follow_matmul(rng, quantized, shape, of_x):
    (_, w, bias), x = quantized, quantize(rng.uniform(-1, 2, shape), **of_x)
    result = linear(x, w, bias)
    assert result.shape == shape
    np.testing.assert_allclose(result, in_float64(x, w, bias), atol=1e-5)


@pytest.mark.parametrize(("k", "n"), [(0, 2), (2, 0)])
def test_empty_weights(k, n):
    x, w = quantize(np.ones((3, k))), quantize(np.ones((k, n)), symmetric=True, axis=1)
    assert_same(linear(x, w, np.full(n, 5.0), output=QParams(1)).values, np.full((3, n), 5, np.int8))


@pytest.mark.parametrize("rounding", ["even", "double", "single", "float64"])
def test_integer_only(quantized, rounding):
    output = calibrate(in_float64(*quantized) / 2)
    result = linear(*quantized, output=output, rounding=rounding)
    assert result.params == output
    assert_same(result.values, in_integers(*quantized, output, rounding))


@pytest.mark.parametrize(
    ("activation", "clamp"),
    [
        ("identity", {}),
        ("relu", {"min": -20}),
        ("relu6", {"min": -20, "max": 76}),
        (clgemm.Activation("clip", min=-1, max=1e30), {"min": -36}),
        (clgemm.Activation("clip", min=50), {"min": 127}),
    ],
    ids=str,
)
def test_activations_become_clamps(quantized, activation, clamp):
    output = QParams(1 / 16, -20)
    result = linear(*quantized, activation=activation, output=output)
    assert_same(result.values, in_integers(*quantized, output, **clamp))


@pytest.mark.parametrize(("dtype", "bits"), [("int8", 3), ("uint16", 16)])
@pytest.mark.parametrize("place", [lambda x: x, resident], ids=["host", "device"])
def test_output_widths(quantized, dtype, bits, place):
    x, w, bias = quantized
    output = calibrate(in_float64(x, w, bias) / 2, dtype, bits=bits)
    result = linear(place(x), w, bias, output=output)
    assert isinstance(result.values, clgemm.DeviceArray) == (place is resident)
    assert_same(result.values, in_integers(x, w, bias, output))


def test_other_outputs_quantize_the_float_result(layer, quantized):
    (x, w, bias), output = quantized, QParams(0.05, -100)
    for operand, activation in [(x, "abs"), (quantize(layer[0], axis=0), None), (layer[0], "abs")]:
        floats, exact = linear(operand, w, bias, activation=activation), in_float64(operand, w, bias)
        assert relative_error(floats, np.abs(exact) if activation else exact) < 1e-6
        result = linear(operand, w, bias, activation=activation, output=output)
        assert_same(result.values, quantize(floats, output).values)


def test_a_bias_beyond_int32():
    x, w = quantize([[1, 1]], QParams(0.5, 1)), QuantizedArray([[1, 1], [1, 1]], QParams([1, 1e-9], axis=1))
    np.testing.assert_allclose(linear(x, w, [5, 5]), [[7, 5]], rtol=1e-6)
    with pytest.raises(ValueError, match="column 1, 5, is beyond int32") as refusal:
        linear(x, w, [5, 5], output=QParams(0.1))
    advised = float(re.search(r"min_scale=(\S+),", str(refusal.value))[1])
    w = quantize(w.dequantize(), symmetric=True, axis=1, min_scale=advised)
    assert_same(linear(x, w, [5, 5], output=QParams(0.1)).values, np.int8([[70, 50]]))


def test_dead_channels_give_their_bias(layer):
    x, w, bias = layer
    w[:, :2], bias[1] = [0, 1e-44], 0
    x, w, output = quantize(x), quantize(w, symmetric=True, axis=1), QParams(0.1, 1)
    assert_same(linear(x, w, bias)[0, :2], bias[:2])
    np.testing.assert_allclose(linear(x, w, bias, output=output).dequantize()[0, :2], bias[:2], atol=0.06)


@pytest.mark.parametrize("rounding", ["even", "double"])
@pytest.mark.parametrize("min_scale", [0, 1e-6])
def test_a_dead_channel_keeps_a_bias_finer_than_the_input(rng, rounding, min_scale):
    x, w, bias = rng.integers(0, 256, (SIZE, SIZE)), rng.normal(0, 1e-3, (SIZE, SIZE)), np.full(SIZE, 0.4)
    w[:, 3] = 0
    x, w = quantize(x, QParams(1, 0, "uint8")), quantize(w, symmetric=True, axis=1, min_scale=min_scale)
    output = calibrate(in_float64(x, w, bias))
    result = linear(x, w, bias, output=output, rounding=rounding)
    np.testing.assert_allclose(result.dequantize()[:, 3], 0.4, atol=output.scale)
    live = np.arange(SIZE) != 3
    assert_same(result.values[:, live], in_integers(x, w, bias.astype("f"), output, rounding)[:, live])


def test_a_bias_that_the_input_scale_loses_is_reported():
    x, w = quantize(np.zeros((1, 2))), quantize([[1, 2], [3, 4]], symmetric=True, axis=1)
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="column 0, coarser than the output's 0.0001"):
            linear(x, w, [0.003, 0.002], output=QParams(1e-4))


@pytest.mark.parametrize(
    ("rounding", "bound"), [("even", 2), ("away", 3), ("double", 3), ("single", 3), ("float64", 3)]
)
def test_a_clamps_bound_rounds_as_its_framework_does(rounding, bound):
    x, w = quantize([[5], [-5]], QParams(1)), quantize([[10]], QParams(1))
    for activation, lower in [("relu6", 0), (clgemm.Activation("clip", min=-6, max=6), -bound)]:
        result = linear(x, w, activation=activation, output=QParams(2.4), rounding=rounding)
        assert result.values.tolist() == [[bound], [lower]]


def test_an_int32_bias_is_used_as_it_is(rng, quantized):
    (x, w, _), output = quantized, QParams(0.1)
    steps = rng.integers(-9999, 9999, SIZE, np.int32)
    expected = in_integers(x, w, steps * (x.params.scale * w.params.scale).astype(np.float64), output)
    for bias in (steps, steps[None], clgemm.to_device(steps)):
        assert_same(linear(x, w, bias, output=output).values, expected)


def test_a_bias_may_be_a_row(layer, quantized):
    for x in (layer[0], layer[0][0], quantized[0]):
        for row in (layer[2][None], clgemm.to_device(layer[2][None])):
            assert_same(linear(x, quantized[1], row), linear(x, quantized[1], layer[2]))


def test_a_k_that_could_overflow_int32_is_summed_in_floats():
    x, w = (QuantizedArray(np.full(shape, 255), QParams(1, 0, "uint8")) for shape in [(1, 40000), (40000, 2)])
    np.testing.assert_allclose(linear(x, w), 255**2 * 40000, rtol=1e-3)
    with pytest.raises(ValueError, match="largest safe K"):
        linear(x, w, output=QParams(1e8))


@pytest.mark.parametrize(
    ("dtype", "scheme"),
    [
        ("float16", {"bits": 4, "axis": 0, "block": 16}),
        ("float32", {"axis": 0}),
        ("float64", {"bits": 3, "axis": 1, "block": 5}),
    ][: 2 + HAS_FLOAT64],
    ids=str,
)
def test_weight_only(layer, dtype, scheme):
    x, w, bias = layer[0].astype(dtype), quantize(layer[1], **scheme), layer[2]
    result = linear(x, w, bias, activation="abs")
    assert type(result) is np.ndarray and result.dtype == dtype
    assert relative_error(result, np.abs(in_float64(x, w, bias))) < 10 * np.finfo(dtype).eps


def test_a_repeated_resident_call_is_still_checked(layer):
    x, w, bias = clgemm.to_device(layer[0]), quantize(layer[1], axis=1), clgemm.to_device(layer[2])
    first = linear(x, w, bias).numpy()
    assert_same(linear(x, w, bias), first)
    assert_same(linear(x, w, clgemm.to_device(0 * layer[2])), np.asarray(linear(x, w)))
    assert isinstance(linear(x, w, bias, output=calibrate(first)), QuantizedArray)
    with pytest.raises(ValueError, match="x has 12 columns but w has 24 rows"):
        linear(x.reshape(-1, 12), w, bias)
    with pytest.raises(ValueError, match="one value per column"):
        linear(x, w, x)


def test_layers_stay_on_the_device(layer, quantized):
    (_, w, bias), output = quantized, QParams(0.1, -3)

    def network(x, w, bias):
        first = linear(quantize(x), w, bias, output=output)
        second = linear(linear(first, w, bias), w, bias)
        return linear(quantize(second, axis=0), w, bias)

    result = network(clgemm.to_device(layer[0]), resident(w), clgemm.to_device(bias))
    assert isinstance(result, clgemm.DeviceArray)
    assert_same(result, network(layer[0], w, bias))


@pytest.mark.parametrize("is_weight_only", [False, True])
def test_arguments_are_cached_by_value(layer, quantized, is_weight_only):
    x, w, bias = quantized
    x, on_device = layer[0] if is_weight_only else x, clgemm.to_device(bias)
    for _ in range(2):
        for given in (bias, on_device):
            assert relative_error(linear(x, w, given), in_float64(x, w, bias)) < 1e-6
        bias += 1
        clgemm._core.pack(bias, None, out=on_device)


def test_packs_once_and_frees_with_the_weights(rng):
    x, w = rng.standard_normal((20, 512), np.float32), quantize(rng.standard_normal((512, 64)), axis=1)
    gc.collect()
    gc.disable()
    try:
        before = used_bytes()
        # Each length of x is another operator.
        for rows in range(1, 20):
            linear(x[:rows], w)
        assert w.nbytes <= used_bytes() - before < 1.2 * w.nbytes
        values = weakref.ref(w.values)
        del w
        assert values() is None and used_bytes() == before
    finally:
        gc.enable()


def test_a_repeated_resident_call_allocates_and_builds_nothing(layer):
    x, w = clgemm.to_device(layer[0]), quantize(layer[1], bits=4, axis=0, block=8)
    out = clgemm.empty(x.shape, x.dtype)
    counts = []
    for _ in range(2):
        assert linear(x, w, layer[2].copy(), out=out) is out
        counts.append([x.device._details[name] for name in ("allocations", "programs_built")])
    assert counts[0] == counts[1] and relative_error(out, in_float64(layer[0], w, layer[2])) < 1e-6


def test_threads_share_weights(layer, quantized):
    _, w, bias = quantized
    inputs = [quantize(layer[0] * (1 + i % 12)) for i in range(48)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: linear(x, w, bias), inputs))
    assert max(relative_error(y, in_float64(x, w, bias)) for x, y in zip(inputs, results, strict=True)) < 1e-6


ONES = np.ones((4, 4), np.float32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": ONES.astype(np.int8)}, TypeError, "x is int8"),
        ({"x": 1.0}, ValueError, "no dimensions"),
        ({"w": ONES}, TypeError, "w must be a QuantizedArray"),
        ({"w": quantize(ONES[0])}, ValueError, "must be a matrix"),
        ({"w": quantize(ONES[:3])}, ValueError, r"x has 4 columns but w has 3 rows \(did you mean"),
        ({"bias": np.ones(3)}, ValueError, r"bias has shape \(3,\)"),
        ({"bias": np.ones(4, np.int32)}, TypeError, "must be the float bias"),
        ({"bias": [0, 0, np.nan, 0], "output": QParams(1)}, ValueError, "nan in column 2"),
        ({"output": "int8"}, TypeError, "output must be a QParams"),
        ({"output": calibrate(ONES, axis=1)}, ValueError, "output has scales per index"),
        ({"output": QParams(1e-30)}, ValueError, "output's scale, 1e-30"),
        ({"activation": "rleu"}, ValueError, "rleu"),
        ({"activation": np.tanh}, TypeError, "activation is .* but must be one of"),
        ({"rounding": "floor"}, ValueError, "even, away"),
        ({"bias": np.ones(4, np.int64), "output": QParams(1)}, TypeError, "bias is int64"),
        ({"bias": np.ones(1)}, ValueError, "one value per column"),
        ({"quantize_x": "int8"}, TypeError, "x is quantized already"),
        ({"x": ONES, "quantize_x": "nf4"}, ValueError, "'int8', 'int4', 'fp8_e4m3', 'nvfp4'"),
        ({"x": ONES, "quantize_x": calibrate(ONES, axis=0)}, ValueError, "quantize_x has scales per index"),
        ({"out": np.empty((4, 4), np.int8), "output": QParams(1)}, TypeError, "out cannot go with output"),
        (
            {"w": QuantizedArray(np.ones((4, 4), int), QParams(1), input_scale=[1] * 4).T},
            ValueError,
            "pass w.T",
        ),
    ],
)
def test_refusals(changes, error, message):
    with pytest.raises(error, match=message):
        linear(**{"x": quantize(ONES), "w": quantize(ONES), **changes})


def test_operands_on_two_devices_are_refused(run_python):
    if "Portable" not in clgemm.default_device().platform:
        pytest.skip("PoCL supplies the second device")
    script = (
        "import clgemm, clgemm.quant as q\n"
        "x, bias = (clgemm.to_device([1.0], device) for device in clgemm.devices()[:2])\n"
        "q.linear(x, q.quantize([[1.0]]), bias)"
    )
    stderr = run_python("-c", script, POCL_DEVICES="pthread basic").stderr
    assert re.search("ValueError: linear: x is on .* and bias is on", stderr)
