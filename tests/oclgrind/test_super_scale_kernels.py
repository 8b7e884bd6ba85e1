"""The kernels that pack, read and unpack two levels of scales. conftest.py fails a test on any report."""

import itertools

import numpy as np
import pytest
from reference import ON_GPU, assert_same, random, relative_error

import clgemm
from clgemm import quant

GPU_KERNELS = ["w4a16_gemv_4x256", "tiled_16x128x16", "w4a8_gemv_4x256", "w4a8_tiled_64x64", "blocks_4x8x4"]
CPU_KERNELS = ["w4a16_gemv512_4", "cpu512_12", "w4a8_cpu512_4"]


def twins(rng, name, shape, axis):
    q = quant.quantize(random(rng, shape, "float32"), format=name, axis=axis)
    return q, quant.QuantizedArray(clgemm.to_device(q.values), q.params)


@pytest.mark.parametrize(
    ("kernel", "name"),
    list(zip(GPU_KERNELS if ON_GPU else CPU_KERNELS, itertools.cycle(["q4_k", "q2_k", "q6_k", "qoq"]))),
)
def test_products(rng, kernel, name):
    x, (on_host, w) = random(rng, (2, 512), "float32"), twins(rng, name, (512, 3), 0)
    quantize_x = "int8" if "w4a8" in kernel else None
    result = quant.linear(x, w, quantize_x=quantize_x, kernel=kernel)
    assert relative_error(result, x.astype("d") @ on_host.dequantize()) < (0.02 if quantize_x else 2e-6)


@pytest.mark.parametrize(("name", "shape", "axis"), [("q2_k", (256, 3), 0), ("q3_k", (3, 256), 1)])
def test_unpacking(rng, name, shape, axis):
    on_host, w = twins(rng, name, shape, axis)
    quant.linear(np.ones((1, shape[0]), "float32"), w)
    index = np.s_[:, [2, 0]] if axis == 0 else np.s_[:]
    assert_same(w[index].dequantize(), on_host[index].dequantize())
