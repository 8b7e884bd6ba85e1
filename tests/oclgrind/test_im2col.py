"""Convolutions, which must read nothing of the padding. conftest.py fails a test on any report."""

import numpy as np
import pytest
from convolution import LAYOUTS, Case, convolve, to_layout
from reference import assert_same, random, small_integers
from test_kernels import at_the_end

import clgemm
from clgemm import quant

CASES = [
    (Case((1, 3, 4, 9), 5, stride=(1, 2)), None),
    (Case((1, 16, 3, 6), 3, (2, 2)), None),
    (Case((1, 4, 3, 3), 6, groups=2), "blocks_4x8x4"),
    (Case((1, 6, 3, 7), 6, groups=6), None),
    (Case((1, 17, 3, 4), 17, groups=17), None),
]


def place(x):
    """At the start of a buffer, a read before the array shows, and at the end one past it."""
    return clgemm.to_device(x), at_the_end(x)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("case", "kernel"), CASES)
def test_floats(rng, case, kernel, layout):
    x, w = (small_integers(rng, shape, "float32") for shape in (case.x, case.w))
    expected = np.float32(to_layout(convolve(x, w, case), layout))
    for images in place(to_layout(x, layout)):
        filters, out = at_the_end(to_layout(w, layout)), at_the_end(0 * expected)
        assert_same(
            clgemm.conv2d(images, filters, layout=layout, out=out, kernel=kernel, **case.options), expected
        )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", [case for case, _ in CASES])
def test_integers(rng, case, layout):
    x, w = random(rng, case.x, "uint8"), random(rng, case.w, "int8")
    zero_points = np.arange(case.filters)
    expected = np.int32(
        to_layout(convolve(x - np.int64([7]), w - zero_points[:, None, None, None], case), layout)
    )
    filters = quant.QuantizedArray(
        to_layout(w, layout), quant.QParams(np.ones(case.filters), zero_points, axis=0)
    )
    for images in place(to_layout(x, layout)):
        images = quant.QuantizedArray._holding(images, quant.QParams(1.0, 7, "uint8"))
        assert_same(quant.conv2d(images, filters, layout=layout, output="int32", **case.options), expected)
