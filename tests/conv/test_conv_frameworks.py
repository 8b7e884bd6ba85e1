"""Convolutions bit for bit against real runs of ONNX Runtime and LiteRT, borders included."""

import numpy as np
import pytest
from convolution import CASES, EVERY_CASE, LAYOUTS, Case, convolve, to_layout
from reference import assert_same, random, small_integers
from test_frameworks import run_litert_node, run_onnx
from tiers import thorough

import clgemm
from clgemm.quant import QParams, QuantizedArray, calibrate, conv2d, quantize

pytestmark = pytest.mark.sweep


def attributes(case):
    return {"strides": case.stride, "pads": case.padding, "dilations": case.dilation, "group": case.groups}


def relaid(q, layout):
    return QuantizedArray(to_layout(q.values, layout), q.params)


def calibrated_layer(rng, case, dtype, **w_scheme):
    """x, w, the float bias, the int32 bias that a model stores, and the output's parameters."""
    x, w, bias = rng.uniform(-1, 2, case.x), rng.standard_normal(case.w), random(rng, case.filters, "float32")
    output = calibrate(0.8 * (convolve(x, w, case) + bias[:, None, None]), dtype)
    x, w = quantize(x, dtype=dtype), quantize(w, dtype=dtype, **w_scheme)
    return x, w, bias, np.int32(np.rint(np.float64(bias) / (x.params.scale * w.params.scale))), output


@pytest.mark.parametrize("case", EVERY_CASE)
def test_conv(rng, case):
    x, w, bias = (small_integers(rng, shape, "float32") for shape in (case.x, case.w, case.filters))
    expected = run_onnx("Conv", x, [w, bias], "float32", **attributes(case))
    assert_same(clgemm.conv2d(x, w, bias, **case.options), expected)


# Without VNNI, ONNX Runtime's uint8 x int8 saturates its pairs of products, so it is no reference for those.
@pytest.mark.parametrize("case", EVERY_CASE)
def test_conv_integer(rng, case):
    x, w = random(rng, case.x, "uint8"), random(rng, case.w, "uint8")
    expected = run_onnx("ConvInteger", x, [w, np.uint8(77), np.uint8(201)], "int32", **attributes(case))
    x, w = QuantizedArray(x, QParams(0.3, 77, "uint8")), QuantizedArray(w, QParams(0.7, 201, "uint8"))
    assert_same(conv2d(x, w, output="int32", **case.options), expected)


@pytest.mark.parametrize(
    "w_scheme", [{"symmetric": True, "axis": 0}, thorough({})], ids=["channel", "tensor"]
)
@pytest.mark.parametrize(
    "name", ["uneven", "several tiles", "stem", thorough("1x1"), thorough("groups"), "depthwise strided"]
)
def test_qlinear_conv(rng, name, w_scheme):
    case = CASES[name]
    x, w, bias, stored_bias, output = calibrated_layer(rng, case, "uint8", **w_scheme)
    constants = [x.params.scale, x.params.zero_point, w.values, w.params.scale, w.params.zero_point]
    constants += [output.scale, output.zero_point, stored_bias]
    expected = run_onnx("QLinearConv", x.values, constants, "uint8", **attributes(case))
    for layout, given in zip(LAYOUTS, (bias, stored_bias), strict=True):
        result = conv2d(
            relaid(x, layout), relaid(w, layout), given, layout=layout, output=output, **case.options
        )
        assert_same(result.values, to_layout(expected, layout))


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    "case",
    [
        Case((2, 5, 9, 8)),
        Case((1, 3, 12, 15), 20, (4, 3), stride=(2, 3)),
        Case((1, 16, 9, 8), 5, (3, 2), dilation=(2, 3)),
        Case((2, 19, 9, 8), 19, stride=(2, 2), groups=19),
        Case((1, 6, 9, 8), 18, (2, 3), dilation=(3, 1), groups=6),
    ],
)
def test_litert(rng, case, padding):
    x, w, bias, stored_bias, output = calibrated_layer(rng, case, "int8", symmetric=True, axis=0)
    x, w = relaid(x, "NHWC"), relaid(w, "NHWC")
    options = case.options | {"padding": padding, "layout": "NHWC", "activation": "relu6"}
    result = conv2d(x, w, bias, output=output, rounding="double", **options).values

    names = ("strideH", "strideW", "dilationHFactor", "dilationWFactor")
    fields = dict(zip(names, (*case.stride, *case.dilation), strict=True))
    fields |= {"padding": ["same", "valid"].index(padding), "fusedActivationFunction": 3}
    node, filters = ("CONV_2D", "Conv2DOptions", fields), (w.values, w.params.scale, 0)
    if case.groups > 1:
        fields["depthMultiplier"] = case.filters // case.groups
        node = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", fields
        filters = w.values.transpose(3, 1, 2, 0), w.params.scale, 3
    x_pair, y_pair = ((params.scale, int(params.zero_point)) for params in (x.params, output))
    assert_same(result, run_litert_node(*node, x.values, x_pair, *filters, stored_bias, y_pair))
