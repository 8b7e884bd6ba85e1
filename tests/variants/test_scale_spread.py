"""Weights are rounded to float16 only if it holds all of a column, which the spread of its scales tells."""

import numpy as np
import pytest

from clgemm import quant
from clgemm.quant._operands import _scale_spread


@pytest.mark.parametrize(
    ("scale", "options", "spread"),
    [
        ([[1, 64], [8, 2]], {"axis": 0, "block": 32}, 32),
        ([[1, 64], [8, 2]], {"axis": 1, "block": 32}, 32),
        ([1, 4, 1024], {"axis": 0}, 1024),
        ([1, 4, 1024], {"axis": 1}, 1),
        (3, {}, 1),
    ],
)
def test_the_spread_is_that_of_the_widest_column(scale, options, spread):
    assert _scale_spread(quant.QParams(np.float32(scale), **options)) == spread


def layer(least_scale):
    """Only the block with the least scale meets terms that are not 0, and the result is 32."""
    params = quant.QParams(np.float32([[2.0**30], [least_scale]]), axis=0, block=32)
    x = np.float16([np.repeat([0, 1 / least_scale], 32)])
    return x, quant.QuantizedArray(np.ones((64, 1), np.int8), params)


def test_a_small_block_survives_beside_a_large_one():
    assert quant.linear(*layer(2.0**-14)) == 32


def test_a_kernel_that_would_flush_it_is_refused():
    assert quant.linear(*layer(2.0**14), kernel="blocks_4x8x4") == 32
    with pytest.raises(ValueError, match="span more than x's dtype holds"):
        quant.linear(*layer(2.0**-14), kernel="blocks_4x8x4")
