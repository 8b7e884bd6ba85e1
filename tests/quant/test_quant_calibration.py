import numpy as np
import pytest
from reference import assert_same

import clgemm
from clgemm.quant import QParams, calibrate, quantize

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.unsanitized]

METHODS = ["minmax", "percentile", "mse"]


def squared_errors(x, **options):
    return np.square(quantize(x, **options).dequantize() - x.astype(np.float64))


@pytest.mark.parametrize(
    ("x", "options", "expected"),
    [
        ([-1, 2], {"dtype": "uint8", "bits": 2}, QParams(1, 1, "uint8", bits=2)),
        ([-10, 20], {"bits": 4}, QParams(2, -3, bits=4)),
        ([500, 510], {}, QParams(2, -128)),
        ([-510, -500], {"dtype": "uint8"}, QParams(2, 255, "uint8")),
        ([0, 0], {}, QParams(1, -128)),
        ([-254, 3], {"symmetric": True}, QParams(2)),
        ([1, 14], {"dtype": "uint8", "bits": 4, "symmetric": True}, QParams(2, 8, "uint8", bits=4)),
        ([65535], {"dtype": "uint16"}, QParams(1, 0, "uint16")),
        ([[127, 1e-9]], {"symmetric": True, "axis": 1, "min_scale": 0.25}, QParams([1, 0.25], axis=1)),
        ([-8, 1], {"dtype": "uint8", "min_scale": 2}, QParams(2, 4, "uint8")),
        (
            [1, -2, 3],
            {"bits": 2, "symmetric": True, "axis": 0, "block": 2},
            QParams([2, 3], bits=2, axis=0, block=2),
        ),
    ],
)
def test_min_max(x, options, expected):
    assert calibrate(x, **options) == expected


def test_later_data_saturates_to_the_full_range():
    assert_same(quantize([-9, 9], calibrate([1], bits=4, symmetric=True)).values, np.int8([-8, 7]))


@pytest.mark.parametrize("method", ["percentile", "mse"])
def test_narrow_keeps_off_the_lowest_value(rng, method):
    w = rng.laplace(size=(100000, 4))
    options = {"symmetric": True, "axis": 1, "method": method}
    assert quantize(w, **options).values.min() == -128
    assert quantize(w, narrow=True, **options).values.min() == -127


def test_narrow_holds_for_later_data():
    assert_same(
        quantize([-9, 9], calibrate([1], bits=4, symmetric=True, narrow=True)).values, np.int8([-7, 7])
    )
    assert calibrate([-127, 127], narrow=True) == QParams(1, 0, narrow=True) != QParams(1, 0)


@pytest.mark.parametrize("options", [{"symmetric": True}, {}, {"bits": 2}, {"min_scale": 2e38}], ids=str)
def test_the_largest_float_comes_back(options):
    x = np.float32([np.finfo(np.float32).min, 1, 2])
    assert quantize(x, **options).dequantize()[0] == pytest.approx(x[0], rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("size", [1e-45, 1e-38, 1e-20, 1e20, 3e38])
def test_extreme_magnitudes(size, symmetric, method):
    x = np.float32([-size, 0, size])
    result = quantize(x, symmetric=symmetric, method=method)
    assert result.params.scale >= np.finfo(np.float32).tiny
    assert np.abs(result.dequantize() - x).max() <= result.params.scale < max(size / 100, 1e-37)
    assert result.dequantize()[1] == 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("symmetric", [False, True])
def test_each_scale_sees_only_its_own_values(rng, method, symmetric):
    x = rng.laplace(size=(2, 40, 3)).astype(np.float32)
    options = {"bits": 3, "method": method, "symmetric": symmetric}
    per_index, per_block = calibrate(x, axis=-1, **options), calibrate(x, axis=1, block=16, **options)
    cases = [(per_index, j, x[..., j]) for j in range(3)]
    cases += [(per_block, (i, b, j), x[i, 16 * b : 16 * b + 16, j]) for i, b, j in np.ndindex(2, 3, 3)]
    for params, index, values in cases:
        assert QParams(params.scale[index], params.zero_point[index], bits=3) == calibrate(values, **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("axis", [None, 1])
def test_batches_count_as_their_concatenation(rng, method, axis):
    x = rng.laplace(size=(30, 4)).astype(np.float32)

    def through_one_buffer():
        buffer = np.empty((10, 4), np.float32)
        for batch in np.split(x, 3):
            buffer[:] = batch
            yield buffer

    expected = calibrate(x, bits=4, axis=axis, method=method)
    for batches in (np.split(x, [7, 7]), (x[:9], clgemm.to_device(x[9:])), through_one_buffer(), x.tolist()):
        assert calibrate(batches, bits=4, axis=axis, method=method) == expected


def test_blocks_of_several_batches():
    batches = [np.float32([1, 2, 3]), np.float32([-4, 0, 1])]
    assert_same(calibrate(batches, bits=2, symmetric=True, axis=0, block=2).scale, np.float32([4, 3]))


@pytest.mark.parametrize("granularity", [{}, {"axis": 0}, {"axis": 1}, {"axis": -1, "block": 50}], ids=str)
def test_min_max_reduces_on_the_device(rng, granularity):
    x = rng.standard_normal((50, 40), np.float32)
    assert calibrate(clgemm.to_device(x).T, **granularity) == calibrate(x.T, **granularity)


def test_percentile():
    x = np.arange(-300, 701)
    assert calibrate(x, "uint8", bits=2, method="percentile", percentile=80) == QParams(
        200, 0, "uint8", bits=2
    )
    assert calibrate(x, bits=2, symmetric=True, method="percentile", percentile=90).scale == 600
    assert calibrate(x, method="percentile", percentile=100) == calibrate(x)
    assert calibrate(np.append(np.ones(99999), 1e6), method="percentile") == calibrate([1])


def test_percentile_of_sparse_data_keeps_its_scale():
    assert calibrate(np.eye(200) / 100, method="percentile", percentile=99) == calibrate([0.01])


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_least_squares_is_never_worse_than_min_max(rng, bits, symmetric):
    x = rng.standard_t(3, (200, 32)).astype(np.float32)
    mse, min_max = (
        squared_errors(x, bits=bits, symmetric=symmetric, axis=0, method=method).sum(1)
        for method in ("mse", "minmax")
    )
    assert (mse <= min_max * 1.0001).all() and mse.sum() < min_max.sum()


@pytest.mark.parametrize("draw", ["laplace", "lognormal"])
def test_least_squares_is_close_to_an_exhaustive_search(rng, draw):
    x = (getattr(rng, draw)(size=2000) - 0.5).astype(np.float32)
    scales = np.ptp(x) / 15 * np.linspace(0.05, 1, 100)
    least = min(squared_errors(x, params=QParams(s, z, bits=4)).sum() for s in scales for z in range(-8, 8))
    assert squared_errors(x, bits=4, method="mse").sum() < 1.05 * least


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        ([1, np.inf], {}, ValueError, "infinite"),
        ([-1e300], {"method": "percentile"}, ValueError, "infinite in float32"),
        ([np.ones(2), np.float32([np.nan])], {}, ValueError, "batch 1 of x holds NaN"),
        ([np.ones((2, 3)), np.ones((2, 4))], {"axis": 1}, ValueError, "agree along axis 1"),
        ([np.ones(3), np.ones(4)], {"axis": 0, "block": 2}, ValueError, "equal shapes"),
        (iter([]), {}, ValueError, "no batches"),
        ({"a": np.ones(2)}, {}, TypeError, "a dict"),
        (None, {}, TypeError, "real numbers"),
        ([1], {"axis": -2}, ValueError, "no axis -2"),
        ([1], {"block": 2}, ValueError, "needs the axis"),
        ([1], {"dtype": "float32"}, TypeError, "dtype is float32"),
        ([1], {"method": "entropy"}, ValueError, "minmax, percentile, mse"),
        ([1], {"symmetric": "no"}, TypeError, "True or False"),
        ([1], {"percentile": 99}, ValueError, 'needs method="percentile"'),
        ([1], {"method": "percentile", "percentile": 0.999}, ValueError, "from 50 to 100"),
        ([1], {"min_scale": np.nan}, ValueError, "min_scale is nan"),
        ([1], {"min_scale": "1"}, TypeError, "must be a number"),
    ],
)
def test_refusals(x, options, error, message):
    with pytest.raises(error, match=message):
        calibrate(x, **options)


@pytest.mark.parametrize("scale_dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "options", [{"bits": 4}, {"symmetric": True}, {"codebook": [-1, 0, 0.5, 1]}], ids=str
)
def test_narrow_scales_are_the_nearest_and_half_the_size(rng, scale_dtype, options):
    w, options = rng.standard_normal((64, 6)), options | {"axis": 0, "block": 32}
    wide, narrow = quantize(w, **options), quantize(w, scale_dtype=scale_dtype, **options)
    assert_same(narrow.params.scale, wide.params.scale.astype(scale_dtype).astype(np.float32))
    assert narrow.nbytes == wide.nbytes - 2 * 12
    assert (
        quantize(clgemm.to_device(np.float32(w)), scale_dtype=scale_dtype, **options).params == narrow.params
    )


def test_subnormal_float16_scales_do_not_clip_and_overflowing_ones_are_refused():
    x = np.float32([127 * 1.4 * 2.0**-24])
    assert calibrate(x, symmetric=True, scale_dtype="float16").scale == 2.0**-23
    with pytest.raises(ValueError, match="keep float32 scales"):
        calibrate([1e8], scale_dtype="float16")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "options", [{}, {"axis": 0, "block": 4}, {"rotate": 4}, {"method": "mse", "axis": 0, "block": 4}], ids=str
)
def test_nan_is_reported_where_the_caller_has_it(order, options):
    x = np.ones((8, 3), np.float32, order)
    x[6, 1] = np.nan
    with pytest.raises(ValueError, match=r"NaN at \(6, 1\)"):
        quantize(x, **options)


def test_an_overflow_in_rotating_is_named():
    with pytest.raises(ValueError, match="overflows float32 when it is rotated"):
        quantize(np.full((8, 2), 3e38), rotate=8)
