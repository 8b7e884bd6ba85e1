"""The usual layers, built with the optimizer. The other tests of this folder are sweeps."""

import numpy as np
import pytest
from convolution import CASES, convolve, to_layout
from reference import assert_same, random, small_integers
from tiers import thorough

import clgemm
from clgemm.quant import QParams, QuantizedArray, conv2d

pytestmark = pytest.mark.intel


@pytest.mark.parametrize("name", ["several tiles", thorough("depthwise")])
def test_floats(rng, name):
    case = CASES[name]
    x, w = small_integers(rng, case.x, "float32"), small_integers(rng, case.w, "float32")
    assert_same(clgemm.conv2d(x, w, **case.options), np.float32(convolve(x, w, case)))


@pytest.mark.parametrize("name", ["several tiles", thorough("depthwise")])
def test_integers(rng, name):
    case = CASES[name]
    x, w = random(rng, case.x, "uint8"), random(rng, case.w, "int8")
    sums = to_layout(convolve(x - np.int64([77]), w, case), "NHWC")
    images = QuantizedArray(to_layout(x, "NHWC"), QParams(1.0, 77, "uint8"))
    filters = QuantizedArray(to_layout(w, "NHWC"), QParams(1.0))
    assert_same(conv2d(images, filters, layout="NHWC", output="int32", **case.options), np.int32(sums))
