"""The tensor-core kernels in a convolution's implicit GEMM."""

import numpy as np
import pytest
from convolution import Case, convolve, to_layout
from reference import assert_same, random, small_integers

import clgemm
from clgemm import quant

CASES = [
    Case((1, 16, 1, 1), 1),
    Case((3, 48, 11, 9), 70, (2, 4), (2, 3), (0, 3, 2, 1), (3, 1)),
    Case((2, 16, 30, 40), 24, (3, 2), padding=(20, 0, 0, 25), dilation=(18, 24)),
    Case((2, 80, 5, 6), 264, (1, 1), (2, 2), (0, 0, 0, 0)),
    # More tiles than any card has compute units.
    Case((40, 16, 31, 33), 16),
]


def readers(operation, dtype):
    names = [kernel.name for kernel in clgemm.kernels(operation, dtype)]
    return [name for name in names if name.startswith(("mma_1", "mma_6", "wgmma_"))]


def floats(rng, case, dtype):
    x, w, bias = (small_integers(rng, shape, dtype) for shape in (case.x, case.w, case.filters))
    expected = convolve(x, w, case) + bias.astype(float)[:, None, None]
    return to_layout(x, "NHWC"), to_layout(w, "NHWC"), bias, to_layout(expected, "NHWC").astype(dtype)


@pytest.mark.parametrize("kernel", readers("gemm", "float16"))
def test_floats(rng, kernel):
    for case in [*CASES, Case((2, 24, 6, 5), 15, groups=3)]:
        x, w, bias, expected = floats(rng, case, "float16")
        assert_same(clgemm.conv2d(x, w, bias, layout="NHWC", kernel=f"{kernel}/1", **case.options), expected)


@pytest.mark.parametrize("kernel", readers("gemmlowp", "int8")[::2])
@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 201), ("int8", -3), ("int8", 0)])
def test_integers_are_padded_with_their_zero_point(rng, kernel, dtype, zero_point):
    for case, splits in [*((case, 1) for case in CASES), (CASES[1], 3)]:
        x, w = random(rng, case.x, dtype), random(rng, case.w, "int8")
        sums = quant.conv2d(
            quant.QuantizedArray(to_layout(x, "NHWC"), quant.QParams(1.0, zero_point, dtype)),
            quant.QuantizedArray(to_layout(w, "NHWC"), quant.QParams(1.0)),
            layout="NHWC",
            output="int32",
            kernel=f"{kernel}/{splits}",
            **case.options,
        )
        assert_same(sums, np.int32(to_layout(convolve(x.astype(int) - zero_point, w, case), "NHWC")))


@pytest.mark.parametrize("kernel", [name for name in readers("gemm", "float16") if name.endswith("a_64x64")])
def test_splits_views_and_nan(rng, kernel):
    case = CASES[1]
    x, w, bias, _ = floats(rng, case, "float16")
    x[0, 0, 0, 0] = x[-1, -1, -1, -1] = np.nan
    expected = to_layout(convolve(*(each.transpose(0, 3, 1, 2) for each in (x, w)), case), "NHWC") + bias
    wider = clgemm.to_device(np.pad(x, [(0, 0), (1, 0), (2, 1), (8, 16)], constant_values=np.nan))
    for each in x, wider[:, 1:, 2:-1, 8:-16]:
        result = clgemm.conv2d(each, w, bias, layout="NHWC", kernel=f"{kernel}/3", **case.options)
        assert_same(result, np.float16(expected))
