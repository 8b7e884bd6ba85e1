"""Convolutions with quantized weights."""

import gc
import weakref

import numpy as np
import pytest
from convolution import CASES, EVERY_CASE, LAYOUTS, Case, convolve, to_layout, workspace_bytes
from reference import assert_same, random, relative_error
from tiers import thorough

import clgemm
from clgemm.quant import QParams, QuantizedArray, calibrate, conv2d, linear, quantize
from clgemm.quant._convolution import _matrix_of

pytestmark = pytest.mark.sweep


def integers(rng, case, layout, x_dtype="uint8", w_dtype="int8"):
    """x and w, each with zero points, and their exact sums."""
    x, w = random(rng, case.x, x_dtype), random(rng, case.w, w_dtype)
    zero_points = random(rng, case.filters, w_dtype) | 1
    sums = convolve(x.astype(int) - 77, w.astype(int) - zero_points[:, None, None, None], case)
    return (
        QuantizedArray(to_layout(x, layout), QParams(0.5, 77, x_dtype)),
        QuantizedArray(
            to_layout(w, layout),
            QParams(2.0 ** rng.integers(-3, 3, case.filters), zero_points, w_dtype, axis=0),
        ),
        np.int32(to_layout(sums, layout)),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", EVERY_CASE)
def test_sums_are_exact(rng, case, layout):
    x, w, sums = integers(rng, case, layout)
    assert_same(conv2d(x, w, layout=layout, output="int32", **case.options), sums)


@pytest.mark.parametrize(
    "kernel", ["tiled_32x32x16_packed/3", *map(thorough, [None, "blocks_4x8x4_packed", "cpu256_6_packed"])]
)
def test_the_other_signs_and_engines(rng, kernel):
    if kernel and kernel.split("/")[0] not in [each.name for each in clgemm.kernels("gemmlowp", "int8")]:
        pytest.skip("the device cannot run it")
    for case in (CASES[name] for name in ("uneven", "whole vectors", "several tiles", "groups")):
        for layout in LAYOUTS:
            x, w, sums = integers(rng, case, layout, "int8", "uint8")
            assert_same(conv2d(x, w, layout=layout, output="int32", kernel=kernel, **case.options), sums)


@pytest.mark.intel
def test_depthwise_windows_of_25_signed_bytes(rng):
    case = Case((2, 35, 8, 9), 35, (5, 5), padding=(2, 1, 0, 2), groups=35)
    x, w, sums = integers(rng, case, "NHWC", "int8", "uint8")
    assert_same(conv2d(x, w, layout="NHWC", output="int32", **case.options), sums)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [(11, 11), (17, 17)])
def test_the_largest_depthwise_sums_are_exact(layout, size):
    """The second window's sums are odd and past 2**24."""
    case = Case((1, 3, 17, 18), 3, size, padding=(0, 0, 0, 0), groups=3)
    x = QuantizedArray(to_layout(np.full(case.x, 255), layout), QParams(1.0, 0, "uint8"))
    w = QuantizedArray(to_layout(np.full(case.w, -128), layout), QParams(1.0, 127, "int8"))
    sums = conv2d(x, w, layout=layout, output="int32", **case.options)
    assert np.unique(sums).tolist() == [-255 * 255 * size[0] * size[1]]


@pytest.mark.parametrize("name", ["3x3", thorough("groups"), "depthwise times 3"])
def test_a_float_result_scales_each_channel(rng, name):
    case, bias = CASES[name], np.arange(CASES[name].filters, dtype=np.float32)
    x, w, sums = integers(rng, case, "NHWC")
    expected = np.maximum(np.float32(sums) * (0.5 * w.params.scale) + bias, 0)
    assert_same(conv2d(x, w, bias, layout="NHWC", activation="relu", **case.options), expected)


def test_one_pixel_filters_are_linear(rng):
    x, w, _ = integers(rng, CASES["1x1"], "NHWC")
    params = QParams(w.params.scale, w.params.zero_point, axis=1)
    matrix, bias = QuantizedArray(w.values[:, 0, 0].T, params), 1000 * rng.standard_normal(9)
    options = {"output": QParams(300.0, 3), "activation": "relu", "rounding": "single"}
    result = conv2d(x, w, bias, layout="NHWC", **options)
    assert result.params == options["output"] and len(np.unique(result.values)) > 20
    assert_same(result.values, linear(x, matrix, bias, **options).values)


@pytest.mark.parametrize(
    ("name", "x_dtype", "x_scheme", "w_scheme"),
    [
        ("3x3", "float32", None, {"bits": 4, "axis": 0}),
        ("groups", "float32", None, {"bits": 4, "axis": 0}),
        ("depthwise", "float32", None, {"bits": 4, "axis": -4}),
        ("3x3", "float32", {"axis": 1}, {"bits": 4, "axis": 0}),
        ("3x3", "float32", {"dtype": "int16"}, {"bits": 4, "axis": 0}),
        thorough("groups", "float16", None, {"bits": 4, "axis": 0}),
        thorough("3x3", "float16", None, {"format": "fp8_e5m2"}),
        thorough("groups", "float32", {"format": "fp8_e4m3"}, {"format": "fp8_e4m3", "axis": 0}),
    ],
)
def test_any_pairing_convolves_the_dequantized_operands(rng, name, x_dtype, x_scheme, w_scheme):
    case = CASES[name]
    x, w = random(rng, case.x, x_dtype), quantize(rng.standard_normal(case.w), **w_scheme)
    x = quantize(x, **x_scheme) if x_scheme else x
    expected = convolve(x.dequantize() if x_scheme else x, w.dequantize(), case)
    result = conv2d(x, w, **case.options)
    assert result.dtype == x_dtype
    assert relative_error(result, expected) < (1e-3 if x_dtype == "float16" else 1e-6)


def test_output_quantizes_a_float_result(rng):
    x, w = random(rng, Case().x, "float32"), quantize(rng.standard_normal(Case().w), bits=4, axis=0)
    reals = conv2d(x, w)
    output = calibrate(reals, "uint8")
    assert_same(conv2d(x, w, output=output).values, quantize(reals, output).values)


def test_resident_operands(rng):
    x, w, sums = integers(rng, CASES["groups"], "NHWC")
    x, w = (QuantizedArray(clgemm.to_device(each.values), each.params) for each in (x, w))
    assert_same(conv2d(x, w, layout="NHWC", output="int32", **CASES["groups"].options).numpy(), sums)


def test_one_w_serves_both_layouts_and_any_groups(rng):
    x, w, _ = integers(rng, Case((1, 3, 6, 6), 6), "NCHW")
    x, centred = (
        np.tile(x.values, (1, 2, 1, 1)),
        w.values - np.int64(w.params.zero_point)[:, None, None, None],
    )
    for groups, layout in (1, "NCHW"), (2, "NCHW"), (1, "NHWC"), (2, "NHWC"):
        case, part = Case(groups=groups), x[:, : 3 * groups]
        expected = convolve(
            part.astype(int) - 9, centred.transpose(0, 3, 1, 2) if layout == "NHWC" else centred, case
        )
        part = QuantizedArray(to_layout(part, layout), QParams(1.0, 9, "uint8"))
        result = conv2d(part, w, layout=layout, output="int32", **case.options)
        assert_same(result, np.int32(to_layout(expected, layout)))


def test_weights_are_packed_once_and_go_with_w(rng):
    x, w, sums = integers(rng, Case(), "NCHW")
    assert _matrix_of(w) is _matrix_of(w)
    assert_same(conv2d(x, w, padding=1, output="int32"), sums)
    values = weakref.ref(w.values)
    del w
    gc.collect()
    assert values() is None


def test_empty_operands():
    def ones(*shape):
        return QuantizedArray(np.ones(shape, np.int8), QParams(1.0, 3))

    assert conv2d(ones(0, 2, 4, 4), ones(3, 2, 3, 3)).shape == (0, 3, 2, 2)
    assert conv2d(ones(1, 2, 4, 4), ones(0, 1, 3, 3), groups=2).shape == (1, 0, 2, 2)
    for groups in 1, 2:
        assert_same(
            conv2d(ones(1, 0, 3, 3), ones(2, 0, 3, 3), [4, 5], groups=groups).ravel(), np.float32([4, 5])
        )
    assert_same(conv2d(ones(1, 2, 0, 1), ones(1, 2, 2, 3), padding=1, output="int32").ravel(), np.int32([0]))


def test_a_batch_that_is_too_large_goes_in_pieces(rng, monkeypatch):
    x, w, sums = integers(rng, Case((5, 5, 7, 6)), "NCHW")
    whole = clgemm._core.quant_conv2d

    def limited(*args, **kwargs):
        if len(args[0]) <= 3:
            return whole(*args, **kwargs)
        return clgemm._pieces.retry("quant.conv2d", args, kwargs, MemoryError(), clgemm.default_device())

    monkeypatch.setattr("clgemm._pieces._SMALLEST_BYTES", 0)
    monkeypatch.setattr(clgemm._core, "quant_conv2d", limited)
    assert_same(conv2d(x, w, padding=1, output="int32"), sums)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["several tiles", "depthwise", thorough("1x1"), thorough("groups")])
def test_scratch_memory_does_not_grow_with_the_batch(rng, name, layout):
    case = CASES[name]
    x, w, _ = integers(rng, case, layout)
    layer = _matrix_of(w)
    sizes = [
        workspace_bytes("quant.conv2d", case, layout, n, "uint8", layer, **x._as_activations)
        for n in (1024, 2048)
    ]
    assert sizes[0] == sizes[1] < 1 << 20


@pytest.mark.large
def test_floats_for_a_large_batch_are_made_a_part_at_a_time(rng):
    images = rng.integers(-9, 9, (400, 64, 64, 64), np.int16)
    x = QuantizedArray(clgemm.to_device(images), QParams(1.0, dtype="int16"))
    w = QuantizedArray(np.ones((1, 64, 1, 1), np.int8), QParams(1.0))
    clgemm.release_memory()
    result = conv2d(x, w)
    assert result.device._details["pooled_bytes"] <= 2 * (64 << 20) < 4 * images.size
    assert_same(result, images.sum(1, np.float32, keepdims=True))


X, W = quantize(np.ones((1, 3, 8, 8))), quantize(np.ones((4, 3, 3, 3)))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"w": W.dequantize()}, TypeError, "w must be a QuantizedArray"),
        ({"x": X.values}, TypeError, "x is int8, but must be floats or a QuantizedArray"),
        ({"w": quantize(np.ones((4, 3)))}, ValueError, r"w has shape \(4, 3\), but layout 'NCHW' takes"),
        ({"w": quantize(W.dequantize(), axis=1)}, ValueError, r"one per output channel \(axis=0\)"),
        ({"w": quantize(W.dequantize(), axis=0, block=2)}, ValueError, "scales per block of 2"),
        ({"layout": "NHWC"}, ValueError, r"x has 8 channels, .* 'NHWC' takes .* w \(4, 3, 3, 3\)"),
        ({"bias": np.ones(5)}, ValueError, r"one value per filter, \(4,\); layout 'NCHW'"),
        ({"bias": np.ones(4, np.int32)}, TypeError, "must be the float bias"),
        ({"rounding": "up"}, ValueError, "rounding is 'up'"),
        ({"output": "int8"}, TypeError, "output must be a QParams"),
        ({"output": "int32", "activation": "relu"}, ValueError, "the sums alone"),
        ({"output": "int32", "x": X.dequantize()}, ValueError, "needs x and w of 8-bit integers"),
        ({"output": QParams(1.0), "bias": np.full(4, 1e30)}, ValueError, "beyond int32"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=f"^quant.conv2d: .*{message}"):
        conv2d(**{"x": X, "w": W, **arguments})
