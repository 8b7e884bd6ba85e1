"""Looking up, sorting and gathering the rows of experts. conftest.py fails a test on any report."""

import numpy as np
import pytest
from reference import ON_GPU, random, relative_error

import clgemm
from clgemm import quant

GPU_KERNELS = ["w4a16_gemv_4x256", "tiled_16x128x16"]
CPU_KERNELS = ["w4a16_gemv512_4", "cpu512_12"]
SORTED_TOKENS = 99 if ON_GPU else 7


@pytest.mark.parametrize(
    ("kernel", "tokens"), list(zip(GPU_KERNELS if ON_GPU else CPU_KERNELS, [2, SORTED_TOKENS], strict=True))
)
def test_products(rng, kernel, tokens):
    w = quant.quantize(random(rng, (3, 16, 3), "float32"), bits=4, axis=1, block=8)
    x, ids = random(rng, (tokens, 16), "float32"), rng.integers(0, 3, (tokens, 2))
    expected = (x[:, None, None].astype("d") @ w.dequantize()[ids])[:, :, 0]
    ids[0, 0] = -1
    result = quant.linear(x, w, experts=clgemm.to_device(ids), kernel=kernel).reshape(-1, 3)
    assert np.isnan(result[0]).all() and relative_error(result[1:], expected.reshape(-1, 3)[1:]) < 2e-6
