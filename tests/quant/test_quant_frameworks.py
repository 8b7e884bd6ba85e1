"""clgemm.quant bit for bit against real runs of ONNX Runtime and LiteRT."""

import numpy as np
import pytest
from reference import assert_same
from test_frameworks import K, M, N, run_litert

from clgemm.quant import QParams, calibrate, linear, quantize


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
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return runtime.InferenceSession(model.SerializeToString()).run(None, {"x": x})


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
