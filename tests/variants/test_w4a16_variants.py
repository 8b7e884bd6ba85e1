"""Every format of weights through every engine, and every variant around the edges of its tile."""

import gc
import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from reference import (
    HAS_FLOAT64,
    ON_GPU,
    assert_same,
    fitting,
    random,
    relative_error,
    small_integers,
    used_bytes,
)

import clgemm
from clgemm import _tuner
from clgemm.quant import QParams, QuantizedArray, formats, linear, quantize

DTYPES = ["float32", "float16", "bfloat16"]
SCHEMES = {name: {"format": name, "axis": 0 if form.block else 1} for name, form in formats().items()} | {
    **{f"{bits} bits": {"bits": bits, "dtype": "uint8", "axis": 0, "block": 64} for bits in (2, 3, 6, 7)},
    "11 bits": {"bits": 11, "dtype": "int16", "axis": 0, "block": 32},
    "codebook": {"codebook": [-3, -0.3, 0.1, 0.7, 2], "axis": 0, "block": 32},
}


def weight_kernels(dtype):
    return [kernel for kernel in clgemm.kernels("linear", dtype) if kernel.name.startswith("w4a16")]


def one_of_each_engine(dtype):
    """The engines that decode in registers, and None for the one that many rows take."""
    return [
        *{re.match("[a-z_]+", kernel.name)[0]: kernel.name for kernel in weight_kernels(dtype)}.values(),
        None,
    ]


def exact_weights(rng, k, n, bits=4, axis=0, block=32):
    """Scales are powers of two, so that products of small integers are exact in any order."""
    grid = () if axis is None else [(k, n)[axis]]
    if block:
        grid = [k, n]
        grid[axis] = -(-grid[axis] // block)
    values, zero_points = (
        rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), shape) for shape in [(k, n), grid]
    )
    params = QParams(2.0 ** rng.integers(-2, 2, grid), zero_points, bits=bits, axis=axis, block=block)
    return QuantizedArray(values, params)


def product(x, w, bias=0):
    return x.astype(np.float64) @ w.dequantize().astype(np.float64) + bias


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dtype", DTYPES if ON_GPU else DTYPES[:1])
def test_every_format_is_decoded_exactly(rng, scheme, dtype):
    """The identity picks out each weight. Two-byte floats may round a codebook's level before scaling."""
    k = fitting(200, SCHEMES[scheme])
    w = quantize(rng.standard_normal((k, 70)) * rng.uniform(0.1, 9, 70), **SCHEMES[scheme])
    for kernel in one_of_each_engine(dtype):
        try:
            result = linear(np.eye(k, dtype=dtype), w, kernel=kernel)
        except ValueError as error:
            assert "mma" in kernel and re.search("more than 8 bits|too short|span more", str(error))
            continue
        if dtype == "float32":
            assert_same(result, w.dequantize())
        else:
            eps = float(ml_dtypes.finfo(dtype).eps)
            # A scale and an offset, each of twice the dtype's digits, may all but cancel.
            slack = 1e-6 if w.params.offset is None else eps**2 * np.abs(w.dequantize()).max()
            np.testing.assert_allclose(result.astype("f"), w.dequantize(), rtol=eps, atol=slack)


@pytest.mark.skipif(ON_GPU, reason="for a CPU's decoding")
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float6_e2m3fn", "float6_e3m2fn"])
def test_every_minifloat_keeps_its_value_with_tiny_and_huge_rows(name):
    """Column i holds code i alone, so infinity and NaN stay in theirs."""
    levels = np.arange(2 ** ml_dtypes.finfo(name).bits, dtype=np.uint8).view(name)
    for x_size, scale in [(1, 1), (2.0**-145, 2.0**100), (2.0**120, 2.0**-100)]:
        w = QuantizedArray(np.tile(levels, (32, 1)), QParams(scale, dtype=name))
        result = linear(np.full(32, x_size, "f"), w)
        np.testing.assert_array_equal(result, levels.astype(np.float64) * (32 * x_size * scale))


@pytest.mark.parametrize(
    "scheme", [name for name in SCHEMES if name not in formats() or not formats()[name].super_block]
)
def test_storage_is_near_the_formats_own(rng, scheme):
    w = quantize(rng.standard_normal((1024, 64)), **SCHEMES[scheme])
    gc.collect()
    before = used_bytes()
    linear(np.ones(1024, np.float32), w)
    assert used_bytes() - before <= 1.15 * w.nbytes + 4096


@pytest.mark.parametrize(
    ("dtype", "kernel"),
    [
        pytest.param(dtype, kernel, id=f"{dtype}-{kernel.name}")
        for dtype in (DTYPES if ON_GPU else DTYPES[:1])
        for kernel in weight_kernels(dtype)
    ],
)
def test_edges(rng, dtype, kernel):
    tile_m, tile_n, tile_k = kernel._tile
    for n, k in itertools.product([1, tile_n - 1, tile_n + 1, 64], [1, tile_k - 1, tile_k, 70 * tile_k + 1]):
        w = exact_weights(rng, k, n)
        for m in {1, tile_m, 2 * tile_m + 1}:
            x = small_integers(rng, (m, k), dtype)
            assert_same(linear(x, w, kernel=f"{kernel.name}/1"), product(x, w).astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "kernel"), [(d, k) for d in DTYPES[:2] for k in one_of_each_engine(d)[:-1]]
)
def test_split_k(rng, dtype, kernel):
    w, x, bias = (
        exact_weights(rng, 1500, 70),
        small_integers(rng, (3, 1500), dtype),
        small_integers(rng, 70, "f"),
    )
    assert _tuner._Linear(x, w, f"{kernel}/5").workspace_bytes >= 5 * 3 * 70 * 4
    assert_same(linear(x, w, bias, kernel=f"{kernel}/5"), product(x, w, bias).astype(dtype))


TILED = [kernel for kernel in weight_kernels("float16") if "mma" in kernel.name]


@pytest.mark.parametrize("kernel", TILED, ids=lambda kernel: kernel.name)
def test_splits_meet_in_one_launch(rng, kernel):
    """A last wave is split alone. Splits of more than a wave leave their shares to the last that arrives."""
    (tile_m, tile_n, _), units = kernel._tile, clgemm.default_device()._details["compute_units"]
    for m, tiles_n, splits in [(tile_m - 1, units + 3, 4), (2 * tile_m + 1, units - 1, 5), (1, 2, 32)]:
        few, columns = exact_weights(rng, 128 * splits - 32, 96), np.arange(tiles_n * tile_n - 8) % 96
        w, rows = few[:, columns], [small_integers(rng, (m, len(few.values)), "float16") for _ in range(2)]
        for x in rows * 2:
            expected = product(x, few).astype("float16")[:, columns]
            assert_same(linear(x, w, kernel=f"{kernel.name}/{splits}"), expected)


@pytest.mark.parametrize("kernel", [kernel.name for kernel in TILED if kernel._tile[:2] == (128, 128)])
@pytest.mark.parametrize(("bits", "spread"), [(2, 13), (3, 12), (4, 11), (4, 15), (6, 9), (8, 7), (8, 11)])
def test_weights_are_rounded_once_at_any_spread(rng, kernel, bits, spread):
    """Up to a spread of 2^(15 - bits), scales of float16 multiply the codes as subnormal numbers."""
    scales = rng.uniform(1, 2, (8, 40)) * 2.0 ** rng.integers(-10, spread - 10, (8, 40))
    scales[:2] = [[2.0**-10], [2.0 ** (spread - 10)]]
    values = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (256, 40))
    w = QuantizedArray(values, QParams(np.float16(scales), bits=bits, axis=0, block=32))
    assert_same(linear(np.eye(256, dtype="float16"), w, kernel=kernel), w.dequantize().astype("float16"))


@pytest.mark.parametrize("dtype", DTYPES[1:] if ON_GPU else [])
@pytest.mark.parametrize("scheme", ["q4_1", "q4_k", "q6_k", "q8_0", "iq4_xs", "nvfp4", "mxfp4", "3 bits"])
def test_formats_at_every_number_of_rows(rng, dtype, scheme):
    w = quantize(rng.standard_normal((1280, 200)) * rng.uniform(0.01, 9, 200), **SCHEMES[scheme])
    for kernel in (each for each in TILED if each._tile[:2] in [(8, 32), (16, 128), (64, 64), (256, 128)]):
        x = random(rng, (kernel._tile[0], 1280), "f").astype(dtype)
        error = relative_error(linear(x, w, kernel=kernel).astype("f"), product(x, w))
        assert error < float(ml_dtypes.finfo(dtype).eps), kernel


@pytest.mark.parametrize(
    ("bits", "axis", "block"),
    [
        (4, 0, 16),
        (4, -2, 24),
        (4, None, None),
        (4, 0, 1000),
        (4, 0, 7),
        (4, 0, None),
        (4, 1, 5),
        (8, 1, None),
    ],
)
def test_every_granularity(rng, bits, axis, block):
    for k, n in [(1, 1), (31, 33), (96, 64), (333, 31)]:
        w = exact_weights(rng, k, n, bits, axis, block)
        # One row is decoded in registers where the blocks allow it, and many rows never are.
        for x in [small_integers(rng, k, "float32"), np.eye(k + 70, k, dtype=np.float32)]:
            assert_same(linear(x, w), product(x, w).astype(np.float32))


@pytest.mark.parametrize("dtype", [*DTYPES, "float8_e4m3fn", *["float64"] * HAS_FLOAT64])
def test_rows_batches_strides_and_the_epilogue(rng, dtype):
    w, bias = exact_weights(rng, 1120, 70), small_integers(rng, 70, "float32")
    for rows in [(1,), (3,), (4,), (9,), (2, 5), (17,), (33,), (65,), (128,), (129,), (0,)]:
        x = small_integers(rng, (*rows, 1120), dtype)
        expected = np.maximum(product(x, w, bias), 0).astype(dtype if x.itemsize > 1 else "float32")
        for form in [x, x.copy("F"), clgemm.to_device(x)]:
            result = linear(form, w, bias, activation="relu")
            assert type(result) is type(form)
            assert_same(result, expected)


@pytest.mark.parametrize(("bits", "block"), [(8, 16), (4, 128), (4, 96), (4, 192), (4, 999), (4, 16), (7, 5)])
def test_other_forms_in_float16(rng, bits, block):
    w = exact_weights(rng, 333, 70, bits, 0, block)
    for rows in (3, 20, 200):
        x = small_integers(rng, (rows, 333), "float16") / 8
        assert_same(linear(x, w), product(x, w).astype("float16"))


@pytest.mark.parametrize("dtype", DTYPES[1:] if ON_GPU else [])
@pytest.mark.parametrize("scheme", ["nf4", "nvfp4", "q4_1", "q5_0", "mxfp8", "3 bits", "11 bits"])
def test_tensor_cores_dequantize_nothing(rng, dtype, scheme):
    w = quantize(rng.standard_normal((1024, 1024)), **SCHEMES[scheme])
    for rows in (40, 2500) if any("mma" in kernel.name for kernel in weight_kernels(dtype)) else ():
        x = random(rng, (rows, 1024), "f").astype(dtype)
        assert _tuner._Linear(x, w, None).workspace_bytes < 1024 * 1024
        assert relative_error(linear(x, w).astype("f"), product(x, w)) < float(ml_dtypes.finfo(dtype).eps)


def test_an_empty_k_leaves_the_bias(rng):
    w = exact_weights(rng, 0, 3, axis=1, block=None)
    assert_same(linear(np.ones((2, 0), "f"), w, [1, -2, 3], activation="relu"), np.float32([[1, 0, 3]] * 2))


ROW_COUNTS = (1, 2, 65, 200, 1100)


@pytest.mark.parametrize(("weight_size", "x_size"), [(1e-8, 1e4), (1e5, 1e-4)])
def test_weights_beyond_the_range_of_float16(rng, weight_size, x_size):
    w = quantize(rng.standard_normal((64, 40)) * weight_size, bits=4, axis=0, block=32)
    for rows in ROW_COUNTS:
        x = (random(rng, (rows, 64), "f") * x_size).astype(np.float16)
        assert relative_error(linear(x, w), product(x, w)) < 1e-3


@pytest.mark.parametrize("dtype", DTYPES[1:] if ON_GPU else [])
@pytest.mark.parametrize("size", [1e-7, 1, 1e4])
def test_every_tensor_core_kernel_keeps_the_range(rng, dtype, size):
    w = quantize(rng.standard_normal((512, 300)) * size, bits=4, axis=0, block=128)
    x = (random(rng, (150, 512), "f") / max(size, 1e-4)).astype(dtype)
    for kernel in weight_kernels(dtype):
        error = relative_error(linear(x, w, kernel=kernel).astype("f"), product(x, w))
        assert error < float(ml_dtypes.finfo(dtype).eps), kernel


@pytest.mark.parametrize(
    ("dtype", "exponent"), [("float16", 0), ("bfloat16", -120), ("bfloat16", 0), ("bfloat16", 125)]
)
def test_every_byte_keeps_its_value_at_any_scale(dtype, exponent):
    """Each column has its own zero point. The largest scale leaves room only for the levels next to it."""
    zero_points = np.arange(256)
    values = np.add.outer(np.arange(256), zero_points) % 256
    if exponent > 0:
        values = np.clip(values, zero_points - 3, zero_points + 3)
    w = QuantizedArray(values, QParams(np.full(256, 2.0**exponent), zero_points, dtype="uint8", axis=1))
    x = (np.eye(256) * 2.0**-exponent).astype(dtype)
    for kernel in one_of_each_engine(dtype):
        assert_same(linear(x, w, kernel=kernel), (values - zero_points).astype(dtype))


@pytest.mark.parametrize("block", [None, 32, 5])
@pytest.mark.parametrize("neighbour", [0, 1e4])
def test_small_weights_survive_beside_large_scales(rng, block, neighbour):
    """The neighbours are a column and, with blocks, part of the same column. Zeros have a scale of 1."""
    weights = rng.uniform(1e-5, 2e-5, (160, 2))
    weights[:, 1] = neighbour
    if block:
        weights[:32, 0] = neighbour
    w = quantize(weights, dtype="int16", symmetric=True, axis=0 if block else 1, block=block)
    for rows in ROW_COUNTS:
        x = rng.uniform(1, 2, (rows, 160)).astype(np.float16)
        x[:, :35] = 0
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(linear(x, w)[:, 0], product(x, w)[:, 0], rtol=2e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("x_size", "scale"), [(1e30, 1e-3), (3e38, 1e-30), (1e30, 1e-37), (1e-30, 1e30)])
def test_a_row_does_not_depend_on_its_batch(dtype, x_size, scale):
    w = QuantizedArray(np.full((32, 3), 7), QParams(scale, bits=4))
    for rows in ROW_COUNTS:
        x = np.full((rows, 32), x_size, dtype)
        eps = float(ml_dtypes.finfo(dtype).eps)
        np.testing.assert_allclose(linear(x, w).astype("f"), product(x, w), rtol=eps + 2e-6)


def test_infinity_and_nan_stay_in_their_rows(rng):
    w, x = quantize(np.abs(rng.standard_normal((64, 8))) + 1, bits=4, axis=1), np.ones((3, 64), "bfloat16")
    x[0, 5], x[1, 40] = np.inf, np.nan
    for rows in (x[:1], x):
        result = linear(rows, w).astype("f")
        assert np.isposinf(result[0]).all() and np.isnan(result[1:2]).all() and np.isfinite(result[2:]).all()


def test_a_kernel_that_cannot_read_the_weights_says_why(rng):
    x = np.ones((2, 64), "f")
    with pytest.raises(ValueError, match="no multiple of 8"):
        linear(x, exact_weights(rng, 64, 8, block=7), kernel="w4a16_gemv128_4")
    with pytest.raises(ValueError, match="only the quantized weights"):
        clgemm.gemm(x, x.T, kernel="w4a16_gemv128_4")
