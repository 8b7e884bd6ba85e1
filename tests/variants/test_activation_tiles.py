"""The tensor-core kernels that multiply the codes of quantize_x, by blocks or with the quantizing fused."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from reference import assert_same, relative_error, small_integers

import clgemm
from clgemm.quant import QParams, QuantizedArray, linear, quantize

DOTS = [kernel for kernel in clgemm.kernels("linear", "int8") if "mma" in kernel.name]
HAS_WGMMA = any("wgmma" in kernel.name for kernel in DOTS)
BYTES = [(16, 64), (32, 64), (64, 64), (64, 128), (128, 128)] if HAS_WGMMA else []
ONE_OF_EACH = [kernel.name for kernel in DOTS if kernel._tile[:2] in [(16, 128), (64, 256), (128, 128)]]


def quantized_rows(x, name, block):
    """What docs/linear.md says that quantize_x does, as float64."""
    rows = np.pad(x.astype("f"), [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    scales = np.abs(rows).max(-1, keepdims=True) / np.float32(127 if name == "int8" else 448)
    steps = rows / np.where(scales == 0, 1, scales)
    levels = np.rint(steps) if name == "int8" else steps.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    return (levels.astype("d") * scales).reshape(len(x), -1)[:, : x.shape[1]]


def exact_rows(rng, m, k, block):
    """Each block's largest is 127 times a power of two, so quantizing changes nothing."""
    codes = rng.integers(-20, 21, (m, k))
    codes[:, ::block] = 127
    return (codes * (2.0 ** rng.integers(0, 2, (m, -(-k // block)))).repeat(block, 1)[:, :k]).astype("f")


def exact_weights(rng, k, n, block):
    grid = (-(-k // block), n)
    values, zero_points = (rng.integers(0, 16, shape) for shape in [(k, n), grid])
    params = QParams(2.0 ** rng.integers(0, 2, grid), zero_points, "uint8", bits=4, axis=0, block=block)
    return QuantizedArray(values, params)


@pytest.mark.parametrize("kernel", DOTS, ids=lambda kernel: kernel.name)
def test_edges(rng, kernel):
    """A few rows in whole pieces are quantized in the product's kernel, and any others before it."""
    tile_m, tile_n, _ = kernel._tile
    for n, k in itertools.product([1, tile_n + 1], [129, 160, 384, 128 * 41 + 32]):
        w, bias = exact_weights(rng, k, n, 128), small_integers(rng, n, "f")
        for m in {1, tile_m, 2 * tile_m + 1}:
            x = exact_rows(rng, m, k, 128)
            assert_same(
                linear(x, w, bias, quantize_x="int8", kernel=f"{kernel.name}/1"), x @ w.dequantize() + bias
            )


@pytest.mark.parametrize("kernel", ONE_OF_EACH)
def test_splits_batches_and_strides(rng, kernel):
    w, x = exact_weights(rng, 1504, 70, 128), exact_rows(rng, 6, 1504, 128).reshape(2, 3, 1504)
    expected = x @ w.dequantize()
    assert_same(linear(x, w, quantize_x="int8", kernel=f"{kernel}/5"), expected)
    assert_same(linear(np.asfortranarray(x), w, quantize_x="int8", kernel=f"{kernel}/1"), expected)
    out = clgemm.empty((70, 3, 2), "float32").T
    assert_same(linear(clgemm.to_device(x), w, quantize_x="int8", kernel=f"{kernel}/1", out=out), expected)


@pytest.mark.parametrize("kernel", ONE_OF_EACH[::2])
@pytest.mark.parametrize(
    ("scheme", "block", "quantize_x"),
    [
        *[({"format": name}, 32, "int8") for name in ("q4_0", "q5_0", "q8_0")],
        ({"bits": 3, "block": 96}, 96, "int8"),
        ({"bits": 7, "block": 256}, 256, "int8"),
        ({"format": "mxfp8"}, 32, "fp8_e4m3"),
        ({"format": "fp8_e4m3", "block": 128}, 128, "fp8_e4m3"),
    ],
)
def test_formats(rng, kernel, scheme, block, quantize_x):
    w, x = quantize(rng.standard_normal((800, 70)), axis=0, **scheme), rng.standard_normal((9, 800), "f")
    expected = quantized_rows(x, quantize_x, block) @ w.dequantize()
    error = relative_error(linear(x, w, quantize_x=quantize_x, kernel=f"{kernel}/1"), expected)
    assert error < (1e-6 if quantize_x == "int8" else 5e-4)


@pytest.mark.parametrize(("tile_m", "tile_n"), BYTES)
def test_the_fused_quantizer_gives_the_bits_of_a_kernel_of_its_own(rng, tile_m, tile_n):
    for m, n, k, splits in [
        (1, 1, 32, 1),
        (tile_m, tile_n + 1, 4256, 1),
        (3, 200 * tile_n, 160, 1),
        (9, 70, 992, 3),
        (tile_m, 40 * tile_n, 160, 1),
        (100, 16 * tile_n, 1024, 2),
        (2, tile_n, 3 * 8192 + 32, 1),
    ]:
        w = quantize(rng.standard_normal((k, n), "f"), symmetric=True, axis=1)
        x, bias = rng.standard_normal((m, k)).astype("float16"), rng.standard_normal(n, "f")
        fused = linear(x, w, bias, quantize_x="int8", kernel=f"w8a8_wgmma_{tile_m}x{tile_n}/{splits}")
        assert_same(fused, linear(x, w, bias, quantize_x="int8", kernel="wgmma_64x64/1"))
        assert relative_error(fused, quantized_rows(x, "int8", k) @ w.dequantize() + bias) < 1e-3


@pytest.mark.parametrize("kernel", ONE_OF_EACH)
def test_qoq_is_summed_in_integers(rng, kernel):
    """The extremes of a level times its integer scale are -128 and 112."""
    for m, k, splits in [(3, 256, 1), (4, 1280, 3), (300, 640, 1)]:
        values = rng.standard_normal((k, 200)) * rng.uniform(0.05, 1, (k // 128, 200)).repeat(128, 0)
        w, x = quantize(values, format="qoq", axis=0), rng.standard_normal((m, k), "f")
        result = linear(x, w, quantize_x="int8", kernel=f"{kernel}/{splits}")
        assert relative_error(result, quantized_rows(x, "int8", k) @ w.dequantize()) < 3e-7


@pytest.mark.skipif(not DOTS, reason="the device has no such tensor cores")
@pytest.mark.parametrize("block", [None, 128])
@pytest.mark.parametrize(
    ("quantize_x", "scheme"), [("int8", {"symmetric": True}), ("fp8_e4m3", {"format": "fp8_e4m3"})]
)
def test_range_and_accuracy_do_not_depend_on_the_rows(rng, quantize_x, scheme, block):
    for x_size, w_size in [(1e33, 1e-33), (1e-33, 1e30), (1e-15, 1e-15)]:
        w = quantize(rng.standard_normal((384, 40)) * w_size, axis=0 if block else 1, block=block, **scheme)
        for rows in (4, 60, 128, 300):
            x = (rng.standard_normal((rows, 384)) * x_size).astype("f")
            x[2] = 0
            expected = quantized_rows(x, quantize_x, block or 384) @ w.dequantize()
            x[0, 200], x[1, 3] = np.inf, np.nan
            result = linear(x, w, quantize_x=quantize_x)
            assert np.isnan(result[:2]).all()
            assert relative_error(result[2:], expected[2:]) < (1e-6 if quantize_x == "int8" else 5e-4)


@pytest.mark.skipif(not HAS_WGMMA, reason="the device fuses nothing")
def test_fused_activations_are_never_those_of_the_call_before(rng):
    w = exact_weights(rng, 1024, 2048, 128)
    rows = [exact_rows(rng, 16, 1024, 128) for _ in range(2)]
    resident = [clgemm.to_device(x) for x in rows]
    results = [linear(resident[i % 2], w, quantize_x="int8") for i in range(200)]
    expected = [x @ w.dequantize() for x in rows]
    for i, result in enumerate(results):
        assert_same(result, expected[i % 2])
