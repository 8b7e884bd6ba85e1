"""clgemm.quant bit for bit against real runs of ONNX Runtime, LiteRT and the gguf package."""

import numpy as np
import pytest
from reference import assert_same
from test_frameworks import K, M, N, run_litert

from clgemm.quant import QParams, QuantizedArray, calibrate, linear, quantize


def run_onnx(operator, x, constants, result_dtypes, **attributes):
    runtime, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    helper = onnx.helper

    def value(name, dtype):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)

    tensors = [onnx.numpy_helper.from_array(np.asarray(c), f"c{i}") for i, c in enumerate(constants)]
    results = [value(f"y{i}", dtype) for i, dtype in enumerate(result_dtypes)]
    node = helper.make_node(
        operator, ["x", *(t.name for t in tensors)], [result.name for result in results], **attributes
    )
    graph = helper.make_graph([node], "test", [value("x", x.dtype)], results, tensors)
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    return runtime.InferenceSession(model.SerializeToString()).run(None, {"x": x})


def blocks_for_gguf(rng):
    """Ordinary blocks, ties of every format, opposite peaks, zeros of both signs, and subnormal scales."""
    ordinary = rng.standard_t(3, (64, 32)) * 10.0 ** rng.integers(-9, 4, (64, 1))
    ties = np.concatenate([rng.integers(-2 * top, 2 * top + 1, (40, 32)) / 2 for top in (8, 16, 127)])
    ties[:, 20] = np.repeat([8, -16, 127], 40)
    unsigned = np.append(rng.integers(0, 31, (20, 30)) / 2, np.tile([0, 15], (20, 1)), 1) - 3
    near = [np.nextafter(np.float32(ties), np.float32(side)) for side in (-200, 200)]
    zeros = [[0.0] * 32, [-0.0] * 32, [3.0] * 32, [1, -1] * 16, [-1, 1] * 16, [127, 0.49999997] * 16]
    return np.concatenate([ordinary, ties, unsigned, *near, zeros], dtype=np.float32).reshape(-1, 64)


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q4_1", "q5_0"])
def test_gguf_formats(rng, name):
    gguf = pytest.importorskip("gguf")
    x, kind = blocks_for_gguf(rng), gguf.GGMLQuantizationType[name.upper()]
    packed = gguf.quantize(x, kind)
    result = quantize(x, format=name, axis=1)
    assert result.nbytes == packed.nbytes
    assert result.dequantize().tobytes() == gguf.dequantize(packed, kind).tobytes()

    # With a scale of 1 and no offset, the package's decoder gives the codes.
    fields = packed.reshape(*result.params.scale.shape, -1).view(np.float16)
    scale, offset = fields[..., 0].copy(), fields[..., 1].copy() if name == "q4_1" else None
    assert result.params.scale.tobytes() == scale.astype(np.float32).tobytes()
    fields[..., : 1 + (name == "q4_1")] = [1, 0][: 1 + (name == "q4_1")]
    codes = gguf.dequantize(packed, kind).astype(result.values.dtype)
    assert_same(result.values, codes)

    assert (scale == 0).any() and (scale < 0).any() == (name in ("q4_0", "q5_0"))
    described = QuantizedArray(codes, QParams(scale, 0, codes.dtype, axis=1, block=32, offset=offset))
    assert_same(described.dequantize(), result.dequantize())


def test_mxfp4_equals_gguf_away_from_ties(rng):
    gguf = pytest.importorskip("gguf")
    x, kind = rng.standard_normal((20, 64), np.float32), gguf.GGMLQuantizationType.MXFP4
    expected = gguf.dequantize(gguf.quantize(x, kind), kind)
    np.testing.assert_array_equal(quantize(x, format="mxfp4", axis=1).dequantize(), expected)


def test_nf4_equals_matmul_bnb4(rng):
    core = pytest.importorskip("onnxruntime.capi._pybind_state")
    w = rng.standard_normal((128, 30), np.float32)
    w[:64, 0] = 0
    result = quantize(w, format="nf4", axis=0)
    packed, absmax = np.zeros(w.size // 2, np.uint8), np.zeros(w.size // 64, np.float32)
    core.quantize_matmul_bnb4(packed, np.ascontiguousarray(w.T), absmax, 64, 1, 30, 128)
    assert_same(result.T.values.ravel(), np.stack([packed >> 4, packed & 15], 1).ravel())
    assert_same(result.T.params.scale.ravel(), absmax)
    attributes = {"domain": "com.microsoft", "K": 128, "N": 30, "block_size": 64, "quant_type": 1}
    (reals,) = run_onnx("MatMulBnb4", np.eye(128, dtype=np.float32), [packed, absmax], ["f4"], **attributes)
    np.testing.assert_array_equal(result.dequantize(), reals)


@pytest.mark.parametrize("name", ["fp8_e4m3", "fp8_e5m2"])
def test_fp8_equals_quantize_linear(rng, name):
    runtime, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    x = rng.standard_t(2, (200, 6)).astype(np.float32)
    params = calibrate(0.8 * x, format=name, axis=1)
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        round_trip (float[200, 6] x) => (float[200, 6] y) {
            q = QuantizeLinear <axis = 1> (x, scale, zero_point)
            y = DequantizeLinear <axis = 1> (q, scale, zero_point)
        }""")
    for constant in ("scale", "zero_point"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(getattr(params, constant), constant))
    (expected,) = runtime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert_same(quantize(x, params).dequantize(), expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize(("axis", "block"), [(None, None), (0, None), (-1, None), (1, 8), (-1, 4), (0, 2)])
def test_quantize_and_dequantize_linear(rng, dtype, axis, block):
    x = rng.standard_normal((5, 24, 10), np.float32)
    params = calibrate(0.8 * x, dtype, axis=axis, block=block)
    # Halfway between two levels, the last bit of the quotient decides.
    x[1::2] = (quantize(x, params).dequantize() / 2)[1::2]
    result, constants = quantize(x, params), [params.scale, params.zero_point]
    (values,) = run_onnx("QuantizeLinear", x, constants, [dtype], axis=axis, block_size=block)
    (reals,) = run_onnx("DequantizeLinear", values, constants, ["float32"], axis=axis, block_size=block)
    assert_same(result.values, values)
    assert_same(result.dequantize(), reals)


@pytest.mark.parametrize("offset", [-9, -0.3, 0, 1, 9])
@pytest.mark.parametrize("size", [0, 1e-6, 1, 300])
def test_dynamic_quantize_linear(rng, offset, size):
    x = np.float32(size * (rng.standard_normal(500) + offset))
    result = quantize(x, dtype="uint8")
    expected = run_onnx("DynamicQuantizeLinear", x, [], ["uint8", "float32", "uint8"])
    for actual, wanted in zip(
        [result.values, result.params.scale, result.params.zero_point], expected, strict=True
    ):
        assert_same(actual, wanted)


def float_layer(rng):
    return rng.uniform(-1, 2, (M, K)), rng.standard_normal((K, N)), rng.standard_normal(N).astype(np.float32)


def stored_bias(bias, x, w):
    return np.rint(bias.astype(np.float64) / (x.params.scale * w.params.scale)).astype(np.int32)


def test_linear_equals_a_1x1_qlinear_conv(rng):
    """QLinearConv is the standard operator that has a bias."""
    x, w, bias = float_layer(rng)
    output = calibrate(x @ w + bias, "uint8")
    x, w = quantize(x, dtype="uint8"), quantize(w, dtype="uint8", symmetric=True, axis=1)
    constants = [x.params.scale, x.params.zero_point, w.values.T.reshape(N, K, 1), w.params.scale]
    constants += [w.params.zero_point, output.scale, output.zero_point, stored_bias(bias, x, w)]
    (expected,) = run_onnx("QLinearConv", x.values.reshape(M, K, 1), constants, ["uint8"])
    assert_same(linear(x, w, bias, output=output).values, expected.reshape(M, N))


@pytest.mark.parametrize(("operator", "rounding"), [("CONV_2D", "double"), ("FULLY_CONNECTED", "float64")])
def test_linear_equals_litert(rng, operator, rounding):
    x, w, bias = float_layer(rng)
    x, w, output = quantize(x), quantize(w, symmetric=True, axis=1), QParams(0.11, 5)
    x_pair, output_pair = ((p.scale, int(p.zero_point)) for p in (x.params, output))
    expected = run_litert(
        operator, x.values, w.values, stored_bias(bias, x, w), x_pair, w.params.scale, output_pair
    )
    assert_same(linear(x, w, bias, output=output, rounding=rounding).values, expected)
