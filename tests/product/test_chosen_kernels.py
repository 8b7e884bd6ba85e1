"""What the rules choose, built with the optimizer. CI builds the sweeps over all variants without it."""

import itertools

import numpy as np
import pytest
from reference import FLOATS, SMALL_FLOATS, assert_same, fitting, integer_product, random, small_integers

import clgemm
from clgemm import quant

# With one row, with a few, and with enough that packing b pays. No size is a multiple of a tile's.
SHAPES = [(1, 203, 77), (37, 203, 77), (1100, 203, 77)]


def check(rng, dtype, shape, prepare=lambda b: b, kernel=None):
    m, n, k = shape
    if dtype == "uint8":
        a, b = random(rng, (m, k), dtype), random(rng, (k, n), "int8")
        assert_same(clgemm.gemmlowp(a, prepare(b), kernel=kernel), integer_product(a, b))
    else:
        a, b = small_integers(rng, (m, k), dtype), small_integers(rng, (k, n), dtype)
        result = clgemm.gemm(a, prepare(b), kernel=kernel)
        assert_same(result, (a.astype(np.float64) @ b.astype(np.float64)).astype(result.dtype))


@pytest.mark.intel
@pytest.mark.parametrize("dtype", ["uint8", *FLOATS])
def test_products(rng, dtype):
    for shape in SHAPES:
        check(rng, dtype, shape)
        check(rng, dtype, shape, clgemm.prepare)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_products_of_small_floats(rng, dtype):
    check(rng, dtype, SHAPES[0])
    check(rng, dtype, SHAPES[1], clgemm.prepare)


def check_linear(rng, row_counts, **scheme):
    k = fitting(96, scheme)
    w = quant.quantize(random(rng, (k, 70), "float32"), **scheme)
    for rows in row_counts:
        x = random(rng, (rows, k), "float32")
        np.testing.assert_allclose(quant.linear(x, w), x @ w.dequantize(), atol=1e-4)


@pytest.mark.intel
@pytest.mark.parametrize("bits", [4, 8])
def test_integer_weights(rng, bits):
    check_linear(rng, [1, 70], bits=bits, axis=0, block=32)


def test_activations_that_are_quantized_in_blocks(rng):
    w, x = quant.quantize(random(rng, (96, 70), "f"), bits=4, axis=0, block=32), random(rng, (7, 96), "f")
    rows = quant.quantize(x, symmetric=True, axis=1, block=32).dequantize()
    np.testing.assert_allclose(quant.linear(x, w, quantize_x="int8"), rows @ w.dequantize(), atol=1e-4)


@pytest.mark.parametrize(("name", "rows"), list(zip(quant.formats(), itertools.cycle([70, 1]))))
def test_weights_in_every_format(rng, name, rows):
    """The kernel for one row and the one that expands the weights share their decoders."""
    check_linear(rng, [rows], format=name, axis=0 if quant.formats()[name].block else 1)


TILED = [kernel.name for kernel in clgemm.kernels("gemmlowp", "uint8") if kernel.name.startswith("tiled")]


# Intel's runtime always optimizes, in a third of the time that PoCL takes over these.
@pytest.mark.intel
@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kernel", "dtype"), list(zip(TILED, itertools.cycle(["float32", "uint8", "float16"])))
)
def test_the_tiles_of_the_rules_for_any_gpu(rng, kernel, dtype):
    check(rng, dtype, (300, 203, 77), kernel=kernel)
