"""The convolution of floats."""

import pickle

import numpy as np
import pytest
from convolution import CASES, EVERY_CASE, LAYOUTS, Case, convolve, to_layout, workspace_bytes
from reference import HAS_FLOAT64, WRITABLE_FORMS, assert_same, small_integers
from tiers import thorough

import clgemm
from clgemm import PackedFilters, _pieces, conv2d

pytestmark = pytest.mark.sweep


def layer(rng, case, layout="NCHW", dtype="float32"):
    """x, w, the bias, and the float64 result."""
    x, w, bias = (small_integers(rng, shape, dtype) for shape in (case.x, case.w, case.filters))
    expected = convolve(x, w, case) + bias.astype(np.float64)[:, None, None]
    return to_layout(x, layout), to_layout(w, layout), bias, to_layout(expected, layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", EVERY_CASE)
def test_shapes(rng, case, layout):
    x, w, bias, expected = layer(rng, case, layout)
    for weights in w, PackedFilters(w, groups=case.groups, layout=layout):
        assert_same(conv2d(x, weights, bias, layout=layout, **case.options), np.float32(expected))


def test_random_shapes(rng):
    for _ in range(60):
        groups, size, stride, dilation = int(rng.choice([1, 1, 2, 5])), *rng.integers(1, 4, (3, 2)).tolist()
        sides = rng.integers(1, 20, 2) + (np.array(size) - 1) * dilation
        channels, filters = groups * rng.choice([1, 3, 4, 16, 21], 2)
        padding = rng.integers(0, 3, 4).tolist()
        case = Case((rng.integers(1, 3), channels, *sides), filters, size, stride, padding, dilation, groups)
        layout = str(rng.choice(LAYOUTS))
        x, w, bias, expected = layer(rng, case, layout)
        assert_same(conv2d(x, w, bias, layout=layout, **case.options), np.float32(expected))


@pytest.mark.parametrize("kernel", ["tiled_32x32x16/3", "tiled_32x32x16", "blocks_4x8x4", "cpu128_6"])
@pytest.mark.thorough
def test_other_engines(rng, kernel):
    if kernel.split("/")[0] not in [each.name for each in clgemm.kernels("gemm", "float32")]:
        pytest.skip("the device cannot run it")
    for name in ("uneven", "aligned channels", "several tiles", "groups", "depthwise times 3"):
        for layout in LAYOUTS:
            x, w, bias, expected = layer(rng, CASES[name], layout)
            result = conv2d(x, w, bias, layout=layout, kernel=kernel, **CASES[name].options)
            assert_same(result, np.float32(expected))


def test_a_kernel_that_has_no_im2col_says_so(rng):
    x, w, *_ = layer(rng, Case())
    with pytest.raises(ValueError, match="has no im2col"):
        conv2d(x, w, kernel="blocks_4x8x4_both_packed")


@pytest.mark.parametrize(
    ("x_dtype", "w_dtype"),
    [
        ("float16", "float16"),
        thorough("uint8", "float32"),
        thorough("bfloat16", "bfloat16"),
        thorough("float32", "float64"),
    ],
)
def test_dtypes_are_those_of_gemm(rng, x_dtype, w_dtype):
    if w_dtype == "float64" and not HAS_FLOAT64:
        pytest.skip("the device has no float64")
    for layout in LAYOUTS:
        x, w = rng.integers(0, 4, Case().x).astype(x_dtype), small_integers(rng, Case().w, w_dtype)
        result = conv2d(to_layout(x, layout), to_layout(w, layout), padding=1, layout=layout)
        assert_same(result, to_layout(convolve(x, w, Case()), layout).astype(w_dtype))


def test_activation(rng):
    x, w, bias, expected = layer(rng, Case())
    assert_same(conv2d(x, w, bias, padding=1, activation="relu6"), np.float32(expected.clip(0, 6)))


@pytest.mark.parametrize(
    ("options", "padding"),
    [
        ({"padding": "valid"}, (0, 0, 0, 0)),
        ({"padding": 2}, (2, 2, 2, 2)),
        ({"padding": np.array([2, 1])}, (2, 1, 2, 1)),
        ({"padding": "same"}, (1, 0, 1, 1)),
        ({"padding": "same", "stride": 2}, (1, 0, 1, 0)),
        ({"padding": "same", "stride": 4}, (0, 0, 0, 0)),
        ({"padding": "same", "dilation": 3}, (3, 1, 3, 2)),
    ],
)
def test_forms_of_padding(rng, options, padding):
    steps = {name: (options.get(name, 1),) * 2 for name in ("stride", "dilation")}
    x, w, bias, expected = layer(rng, Case(size=(3, 2), padding=padding, **steps))
    assert_same(conv2d(x, w, bias, **options), np.float32(expected))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", WRITABLE_FORMS.values(), ids=WRITABLE_FORMS)
def test_any_strides(rng, form, layout):
    for case in (CASES[name] for name in ("aligned channels", "1x1", "groups", "depthwise")):
        *operands, expected = layer(rng, case, layout)
        out = form(np.zeros(expected.shape, np.float32))
        assert conv2d(*map(form, operands), layout=layout, out=out, **case.options) is out
        assert_same(np.asarray(out, np.float32), np.float32(expected))


def test_channels_last_memory_and_broadcast_operands(rng):
    x, w, bias, expected = layer(rng, Case())
    x, w = (to_layout(each, "NHWC").transpose(0, 3, 1, 2) for each in (x, w))
    assert_same(conv2d(x, w, bias, padding=1), np.float32(expected))
    for case in CASES["groups"], CASES["groups of one filter"]:
        x, w, bias, _ = layer(rng, case)
        x, w = np.broadcast_to(x[:1, :, :, :1], x.shape), np.broadcast_to(w[:1], w.shape)
        assert_same(conv2d(x, w, 0 * bias, **case.options), np.float32(convolve(x, w, case)))


def test_a_resident_x_gives_a_resident_result_and_out_may_be_x(rng):
    x, w, bias, expected = layer(rng, Case(filters=5))
    resident = clgemm.to_device(x)
    assert_same(conv2d(resident, w, bias, padding=1).numpy(), np.float32(expected))
    for each in x, resident:
        assert_same(conv2d(each, w, bias, padding=1, out=each), np.float32(expected))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["3x3", "aligned channels", "stem", "depthwise"])
def test_a_nan_reaches_only_the_windows_that_hold_it(rng, name, layout):
    case = CASES[name]
    x, w, bias, _ = layer(rng, case)
    x[0, 0, 2, 0] = x[-1, -1, 0, -1] = np.nan
    result = conv2d(to_layout(x, layout), to_layout(w, layout), 0 * bias, layout=layout, **case.options)
    assert_same(result, np.float32(to_layout(convolve(x, w, case), layout)))


def test_empty_operands(rng):
    x, w, bias, _ = layer(rng, Case())
    assert conv2d(x[:0], w, bias).shape == (0, 7, 5, 4)
    assert conv2d(x, w[:0]).shape == (2, 0, 5, 4)
    assert_same(conv2d(x[:, :0], w[:, :0], bias), np.broadcast_to(bias[:, None, None], (2, 7, 5, 4)))
    assert_same(conv2d(x[:, :, :0], w, bias, padding=2), np.broadcast_to(bias[:, None, None], (2, 7, 2, 8)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["several tiles", "depthwise", thorough("1x1"), thorough("groups")])
def test_scratch_memory_does_not_grow_with_the_batch(name, layout):
    case = CASES[name]
    w = to_layout(np.zeros(case.w, np.float32), layout)
    sizes = [workspace_bytes("conv2d", case, layout, images, "float32", w) for images in (1024, 2048)]
    assert sizes[0] == sizes[1] < 1 << 20


@pytest.mark.parametrize("place", [np.array, clgemm.to_device])
def test_a_batch_that_is_too_large_goes_in_pieces(rng, monkeypatch, place):
    x, w, bias, expected = layer(rng, Case((5, 5, 7, 6), 5))
    x = place(x)
    monkeypatch.setattr(_pieces, "_SMALLEST_BYTES", 0)
    window = False, (0, 0), 1, 1, 1, 1
    for out in None, place(np.zeros(x.shape, np.float32)), x[::-1]:
        arguments = (x, w, bias, window, None, "highest", out, None, None)
        result = _pieces.retry("conv2d", arguments, None, MemoryError(), clgemm.default_device())
        assert type(result) is type(x)
        assert_same(result, np.float32(expected))


@pytest.mark.parametrize("name", ["3x3", "groups"])
def test_packed_filters_are_a_snapshot_that_pickles(rng, name):
    case = CASES[name]
    x, w, bias, expected = layer(rng, case, "NHWC")
    source = w.copy()
    packed = [
        PackedFilters(each, groups=case.groups, layout="NHWC") for each in (source, clgemm.to_device(w))
    ]
    source[...] = 0
    for each in (*packed, pickle.loads(pickle.dumps(packed[0]))):
        assert_same(each.numpy(), w)
        assert f"{w.shape} float32, layout='NHWC', groups={case.groups}" in repr(each)
        assert_same(conv2d(x, each, bias, layout="NHWC", **case.options), np.float32(expected))


X, W = np.ones((1, 3, 8, 8), np.float32), np.ones((4, 3, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": X[0]}, ValueError, r"x has shape \(3, 8, 8\), but layout 'NCHW' takes \(batch, channels"),
        ({"w": W[0, 0]}, ValueError, r"w has shape \(3, 3\), but layout 'NCHW' takes \(filters, channels"),
        ({"layout": "NHWC"}, ValueError, r"x has 8 channels, but w takes 3 .* 'NHWC' takes x \(1, 3, 8, 8\)"),
        ({"groups": 3}, ValueError, "x has 3 channels, but w takes 9 with groups=3; layout 'NCHW'"),
        ({"w": W[:, :1], "groups": 3}, ValueError, "4 filters, which groups=3 does not divide; layout"),
        ({"dilation": (1, 4)}, ValueError, "a filter spans 9, but x's padded width is 8; layout 'NCHW'"),
        ({"w": W[:, :, :0]}, ValueError, "the filters have no height; layout 'NCHW'"),
        ({"bias": np.ones(3)}, ValueError, r"one value per filter, \(4,\); layout 'NCHW'"),
        ({"out": X.copy()}, ValueError, r"the result has shape \(1, 4, 6, 6\)"),
        ({"layout": "nchw"}, ValueError, "must be 'NCHW' or 'NHWC'"),
        ({"stride": 0}, ValueError, "stride holds 0"),
        ({"stride": 2**70}, ValueError, "stride holds"),
        ({"stride": (1, 1, 1)}, ValueError, "a number or a pair"),
        ({"stride": np.array(1.5)}, TypeError, "stride holds .*, but takes only integers"),
        ({"dilation": 1.0}, TypeError, "dilation holds 1.0, but takes only integers"),
        ({"groups": 0}, ValueError, "groups holds 0"),
        ({"padding": -1}, ValueError, "padding holds -1"),
        ({"padding": "full"}, ValueError, "'same' or 'valid'"),
        ({"padding": 2**30}, ValueError, "padded height is 2147483656"),
        ({"padding": 2**16}, ValueError, "the number of pixels in the result"),
        ({"x": X.astype("u1"), "w": W.astype("i1")}, TypeError, "quant.conv2d takes integers"),
        ({"x": X.astype("c8")}, TypeError, "must be real"),
        ({"w": clgemm.quant.quantize(W)}, TypeError, "use clgemm.quant.conv2d"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=f"^conv2d: .*{message}"):
        conv2d(**{"x": X, "w": W, **arguments})


def test_packed_weights_must_suit_the_call():
    with pytest.raises(ValueError, match="packed for layout='NCHW' and groups=1, but"):
        conv2d(X, PackedFilters(W), layout="NHWC")
    with pytest.raises(ValueError, match=r"layout 'NCHW' takes .* w \(4, 2, 3, 3\)"):
        conv2d(X, PackedFilters(W[:, :2]))
    with pytest.raises(ValueError, match="layout 'NCHW' takes"):
        PackedFilters(W[0])
    with pytest.raises(ValueError, match="groups is 3, but must divide the 4 filters"):
        PackedFilters(W, groups=3)
    with pytest.raises(TypeError, match="PackedFilters: w is complex64"):
        PackedFilters(W.astype("c8"), groups=2)
    with pytest.raises(TypeError, match="use PackedFilters"):
        conv2d(X, clgemm.prepare(W))
