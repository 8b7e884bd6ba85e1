"""Weights are rounded to float16 only if it holds all of a column, which the spread of its scales tells."""

import contextlib

import numpy as np
import pytest

import clgemm
from clgemm import quant

# It takes dequantized weights, which are laid out in tiles where there are tensor cores.
HAS_TENSOR_CORES = any("mma" in kernel.name for kernel in clgemm.kernels("gemm", "float16"))
ROUNDING = "mma_128x128" if HAS_TENSOR_CORES else "blocks_4x8x4"


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("scale", "options", "fits"),
    [
        ([[1, 2**40], [2, 2**39]], {"axis": 0, "block": 32}, True),
        ([[1, 2], [2**40, 2**39]], {"axis": 0, "block": 32}, False),
        ([[1, 2**40]] * 64, {"axis": 1, "block": 1}, True),
        ([1, 2**40], {"axis": 1}, True),
    ],
)
def test_the_spread_is_that_of_the_widest_column(scale, options, fits, is_transposed):
    values = np.ones((64, 2), np.int8, order="F" if is_transposed else "C")
    w = quant.QuantizedArray(values, quant.QParams(np.float32(scale), **options))
    with contextlib.nullcontext() if fits else pytest.raises(ValueError, match="kernel"):
        assert not quant.linear(np.zeros((1, 64), np.float16), w, kernel=ROUNDING).any()


def layer(least_scale):
    """Only the block with the least scale meets terms that are not 0, and the result is 32."""
    params = quant.QParams(np.float32([[2.0**30], [least_scale]]), axis=0, block=32)
    x = np.float16([np.repeat([0, 1 / least_scale], 32)])
    return x, quant.QuantizedArray(np.ones((64, 1), np.int8), params)


def test_a_small_block_survives_beside_a_large_one():
    assert quant.linear(*layer(2.0**-14)) == 32


def test_a_kernel_that_would_flush_it_is_refused():
    assert quant.linear(*layer(2.0**14), kernel=ROUNDING) == 32
    with pytest.raises(ValueError, match="span more than x's dtype holds"):
        quant.linear(*layer(2.0**-14), kernel=ROUNDING)
