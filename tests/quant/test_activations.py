"""linear() with quantized rows: those that it quantizes itself, and any pairing of formats."""

import ml_dtypes
import numpy as np
import pytest
from reference import HAS_FLOAT64, ON_GPU, assert_same, relative_error, rotation_matrix

import clgemm
from clgemm.quant import QParams, QuantizedArray, calibrate, linear, quantize

K, N = 296, 40
PER_COLUMN, BLOCKS = {"axis": 1}, {"bits": 4, "axis": 0, "block": 32}
BLOCK_SCALED = ["nvfp4", "mxfp8", "mxfp6", "mxfp4", "mxint8"]


@pytest.fixture
def x(rng):
    return (rng.standard_normal((2, 3, K)) * 10.0 ** rng.integers(-3, 3, (2, 3, 1))).astype(np.float32)


@pytest.fixture
def weights(rng):
    return rng.standard_normal((K, N), np.float32)


def by_rows(x, name, block):
    """What quantize_x makes of float32 rows, dequantized, from the formula."""
    if name in BLOCK_SCALED:
        rows = [quantize(row, format=name, axis=-1).dequantize() for row in x.reshape(-1, x.shape[-1])]
        return np.reshape(rows, x.shape).astype(np.float64)
    largest = np.float32({"int8": 127, "int4": 7, "fp8_e4m3": 448}[name])
    parts = []
    for part in np.split(x, range(block, x.shape[-1], block), -1):
        scale = np.abs(part).max(-1, keepdims=True) / largest
        steps = part / np.where(scale == 0, np.float32(1), scale)
        levels = np.rint(steps) if "int" in name else steps.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
        parts.append(levels * scale)
    return np.concatenate(parts, -1).astype(np.float64)


def assert_rows_close(actual, expected, tolerance=2e-6):
    for row, expected_row in zip(np.asarray(actual).reshape(-1, N), expected.reshape(-1, N), strict=True):
        assert relative_error(row, expected_row) < tolerance


@pytest.mark.parametrize("name", ["int8", "int4", "fp8_e4m3", "nvfp4", "mxfp8", "mxint8"])
@pytest.mark.parametrize("scheme", [PER_COLUMN, BLOCKS], ids=["columns", "blocks"])
def test_scales_come_from_the_rows(rng, x, weights, name, scheme):
    w, bias = quantize(weights, **scheme), rng.normal(0, 1e-3, N)
    x[0, 1], x[1, 1, :32] = 0, 0
    expected = by_rows(x, name, scheme.get("block", K)) @ w.dequantize() + bias
    for form in (x, np.asfortranarray(x), clgemm.to_device(x)):
        result = linear(form, w, bias, quantize_x=name)
        assert type(result) is type(form) and result.dtype == np.float32
        assert_rows_close(result, expected)


@pytest.mark.parametrize("rows", [3, 70, 300])
@pytest.mark.parametrize("scheme", [{"format": "fp8_e4m3", "axis": 1}, {"format": "fp8_e5m2"}], ids=str)
def test_sums_of_fp8_products_do_not_drift(rng, rows, scheme):
    """Terms of one sign, which the short sums inside FP8 tensor cores would lose more of as K grows."""
    x, w = rng.uniform(1, 2, (rows, 8192)).astype("f"), quantize(rng.uniform(1, 2, (8192, N)), **scheme)
    expected = by_rows(x, "fp8_e4m3", 8192) @ w.dequantize()
    assert_rows_close(linear(x, w, quantize_x="fp8_e4m3"), expected, 1e-3 if ON_GPU else 2e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rows", [2, 70])
def test_blocks_of_two_byte_rows(rng, weights, dtype, rows):
    """Tensor cores take the dequantized rows in their own dtype."""
    x, w = (rng.standard_normal((rows, K)) * 100).astype(dtype), quantize(weights, **BLOCKS)
    result = linear(x, w, quantize_x="int8")
    assert result.dtype == dtype
    expected = by_rows(x.astype("f"), "int8", 32) @ w.dequantize()
    assert_rows_close(result.astype("f"), expected, float(ml_dtypes.finfo(dtype).eps))


def test_a_row_with_more_blocks_than_a_work_group_takes(rng):
    k = 1030 * 32 + 5
    x, w = rng.standard_normal((2, k), np.float32), quantize(rng.standard_normal((k, N)), **BLOCKS)
    assert_rows_close(linear(x, w, quantize_x="int8"), by_rows(x, "int8", 32) @ w.dequantize(), 1e-5)


def test_it_equals_quantizing_first(x, weights):
    w, params = quantize(weights, **PER_COLUMN), calibrate(x, "uint8")
    assert_same(linear(x, w, quantize_x="int8"), linear(quantize(x, symmetric=True, axis=-1, block=K), w))
    assert_same(linear(x, w, quantize_x=params), linear(quantize(x, params), w))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", *["float64"] * HAS_FLOAT64])
def test_the_result_has_the_dtype_of_x(x, weights, dtype):
    x, w = x.astype(dtype), quantize(weights, **PER_COLUMN)
    assert_same(linear(x, w, quantize_x="int8"), linear(x.astype("f"), w, quantize_x="int8").astype(dtype))


@pytest.mark.parametrize(
    "quantize_x", ["int8", "int4", "fp8_e4m3", "nvfp4", "mxfp4", "mxint8", QParams(0.1)], ids=str
)
@pytest.mark.parametrize("scheme", [PER_COLUMN, BLOCKS], ids=["columns", "blocks"])
def test_a_row_that_is_not_finite_gives_nan(x, weights, quantize_x, scheme):
    x[0, 0, 7], x[0, 2, K - 1], x[1, 1, 100] = np.nan, np.inf, -np.inf
    result = linear(x, quantize(weights, **scheme), np.zeros(N), quantize_x=quantize_x)
    assert_same(np.isnan(result), np.broadcast_to(~np.isfinite(x).all(-1, keepdims=True), result.shape))


@pytest.mark.parametrize("size", [1e-34, 1e34])
def test_extreme_rows(x, weights, size):
    x, w = x / np.abs(x).max(-1, keepdims=True) * np.float32(size), quantize(weights, **PER_COLUMN)
    assert_rows_close(linear(x, w, quantize_x="int8"), by_rows(x, "int8", K) @ w.dequantize())


@pytest.mark.parametrize("shape", [(K,), (0, K), (2, 0, K)])
def test_vectors_and_empty_rows(weights, shape):
    x, w = np.ones(shape, np.float32), quantize(weights, **PER_COLUMN)
    np.testing.assert_allclose(linear(x, w, quantize_x="int8"), x @ w.dequantize(), atol=1e-4)


@pytest.mark.parametrize(
    "of_x",
    [
        {"axis": -1, "block": 32},
        {"axis": -1},
        {"axis": 0},
        {"axis": 1, "block": 2},
        {"dtype": "int16"},
        {"format": "fp8_e4m3"},
        {"format": "nf4", "axis": -1},
        {"format": "q4_1", "axis": -1},
    ],
    ids=str,
)
@pytest.mark.parametrize("of_w", [PER_COLUMN, BLOCKS], ids=["columns", "blocks"])
def test_every_pairing_multiplies_the_dequantized_operands(x, weights, of_x, of_w):
    w = quantize(weights, **of_w)
    for q in (quantize(x, **of_x), quantize(clgemm.to_device(x), **of_x)):
        result = linear(q, w)
        assert result.dtype == np.float32
        assert relative_error(result, np.asarray(q.dequantize(), np.float64) @ w.dequantize()) < 2e-6


def test_signed_and_zero_scales_multiply_as_integers_too(rng):
    scales, output = np.float32([0.5, -0.25, 0]), QParams(8.0)
    x = QuantizedArray(rng.integers(-9, 9, (3, 8)), QParams(scales, axis=0))
    w = QuantizedArray(rng.integers(-9, 9, (8, 3)), QParams(scales, [1, 2, 3], axis=1))
    assert_same(linear(x, w), x.dequantize() @ w.dequantize())
    x = QuantizedArray(x.values, QParams(2))
    assert_same(linear(x, w, output=output).values, quantize(x.dequantize() @ w.dequantize(), output).values)


@pytest.mark.parametrize("has_order", [False, True])
def test_inputs_are_divided_and_reordered_first(rng, x, weights, has_order):
    q, scale = quantize(weights, **BLOCKS), rng.uniform(0.1, 10, K).astype(np.float32)
    order = rng.permutation(K) if has_order else np.arange(K)
    w = QuantizedArray._holding(q.values, q.params, scale, order if has_order else None)
    assert_rows_close(linear(x, w), x.astype(np.float64) @ w.dequantize())
    assert_rows_close(
        linear(x, w, quantize_x="int8"), by_rows((x / scale)[..., order], "int8", 32) @ q.dequantize()
    )
    rows = quantize(x, axis=-1, block=K)
    assert_rows_close(linear(rows, w), rows.dequantize().astype(np.float64) @ w.dequantize())


@pytest.mark.parametrize("rows", [2, 200])
def test_a_quotient_beyond_float16_is_no_harm(rng, weights, rows):
    q = quantize(weights * 1e-7, **BLOCKS)
    w = QuantizedArray(q.values, q.params, input_scale=np.full(K, 1e-6))
    x = rng.uniform(-100, 100, (rows, K)).astype(np.float16)
    assert_rows_close(linear(x, w), x.astype(np.float64) @ w.dequantize(), 2e-3)


def identity(k):
    return QuantizedArray(np.eye(k, dtype=np.int8), QParams(1.0))


@pytest.mark.parametrize("name", BLOCK_SCALED)
@pytest.mark.parametrize("k", [K, 288])
def test_block_scaled_rows_have_the_bits_of_quantize(rng, name, k):
    """Multiples of a quarter make ties, and the rows span all of float32's range."""
    x = np.float32(rng.standard_normal((9, k)) * 10.0 ** rng.integers(-3, 3, (9, 10)).repeat(32, 1)[:, :k])
    x[0], x[1], x[2, 32:64] = 0, rng.integers(-24, 25, k) / 4, 0
    x[3:6] *= np.float32([[1e-26], [1e30], [3e38 / np.abs(x[5]).max(initial=1)]])
    assert_same(linear(x, identity(k), quantize_x=name), np.float32(by_rows(x, name, None)))


@pytest.mark.parametrize("name", ["nvfp4", "mxfp8", "mxint8"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rows", [3, 70])
def test_two_byte_rows_are_rounded_only_by_their_format(rng, name, dtype, rows):
    x = (
        rng.uniform(-65000, 65000, (rows, 288)) * 0.1 ** rng.integers(0, 11, (rows, 9)).repeat(32, 1)
    ).astype(dtype)
    result, expected = linear(x, identity(288), quantize_x=name), by_rows(x.astype("f"), name, None)
    if name == "nvfp4":
        np.testing.assert_allclose(
            result.astype("d"), expected, 0.501 * float(ml_dtypes.finfo(dtype).eps), 2**-25
        )
    else:
        assert_same(result, expected.astype(dtype))


def test_a_long_row_of_nvfp4_has_one_tensor_scale(rng):
    k = 1030 * 16
    x, w = rng.standard_normal((2, k), np.float32), quantize(rng.standard_normal((k, N)), **BLOCKS)
    x[0, -1] = 1000
    assert_rows_close(linear(x, w, quantize_x="nvfp4"), by_rows(x, "nvfp4", None) @ w.dequantize(), 1e-5)


@pytest.mark.parametrize(
    ("name", "of_w"),
    [("mxint8", "q8_0"), ("mxint8", "q6_k"), ("mxint8", "qoq"), ("mxfp8", "mxfp8"), ("nvfp4", "nvfp4")],
)
@pytest.mark.parametrize("rows", [2, 70])
def test_block_scaled_rows_beside_weights_with_other_blocks(rng, name, of_w, rows):
    x = np.float32(rng.standard_normal((rows, 512)) * rng.uniform(0.1, 10, (rows, 16)).repeat(32, 1))
    w = quantize(rng.standard_normal((512, N)), format=of_w, axis=0)
    tolerance = 1e-3 if ON_GPU and name == "mxfp8" else 2e-6
    assert_rows_close(linear(x, w, quantize_x=name), by_rows(x, name, None) @ w.dequantize(), tolerance)


@pytest.mark.parametrize(("rows", "k"), [(2, 512), (70, 512), (300, 512), (2, K)])
def test_qoq_weights_give_each_row_one_scale(rng, rows, k):
    x, w = (
        rng.standard_normal((rows, k), np.float32),
        quantize(rng.standard_normal((k, N)), format="qoq", axis=0),
    )
    x[:, 5] *= 20
    for form, name in [(x, "int8"), (np.asfortranarray(x), "int8"), (x, "int4")]:
        assert_rows_close(linear(form, w, quantize_x=name), by_rows(x, name, k) @ w.dequantize())


ENGINES = {kernel.name.rstrip("x_0123456789"): kernel.name for kernel in clgemm.kernels("linear", "int8")}


@pytest.mark.parametrize("kernel", [name for name in ENGINES.values() if name.startswith("w4a8")])
def test_every_w4a8_engine_takes_scales_that_are_not_the_weights(rng, kernel):
    x = rng.integers(-99, 100, (5, 512)).astype(np.float32) * 2 ** rng.integers(0, 4, 16, np.int8).repeat(32)
    for of_w, size, name, block in [
        ("qoq", None, "int8", 512),
        ("qoq", 64, "int4", 512),
        ("q4_0", 64, "mxint8", 32),
    ]:
        w, stored = rotated_weights(rng, 512, size, format=of_w, axis=0)
        expected = by_rows(np.float32(rotated(x, size or 1)), name, block) @ stored
        assert_rows_close(linear(x, w, quantize_x=name, kernel=kernel), expected)


def rotated(x, size):
    """In float64."""
    return (x.astype(np.float64).reshape(-1, size) @ rotation_matrix(size, size)).reshape(x.shape)


def rotated_weights(rng, k, size, scale=None, **scheme):
    """A rotated array, and the values that it stores."""
    q = quantize(rng.standard_normal((k, N)), **scheme)
    return QuantizedArray(q.values, q.params, input_scale=scale, rotation=size), q.dequantize()


@pytest.mark.parametrize(
    ("size", "k"),
    [(2, 70), (4, 300), (8, 64), (16, 48), (32, 96), (64, 192), (128, 128), (512, 1536), (1024, 17 * 1024)],
)
def test_x_is_rotated_as_the_weights_were(rng, size, k):
    x, (w, stored) = rng.standard_normal((2, 3, k), np.float32), rotated_weights(rng, k, size, **BLOCKS)
    assert_rows_close(linear(x, w), rotated(x, size) @ stored, 1e-5)


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float8_e4m3fn", *["float64"] * HAS_FLOAT64]
)
@pytest.mark.parametrize("rows", [3, 70])
def test_x_is_divided_and_then_rotated(rng, dtype, rows):
    scale = rng.uniform(0.1, 10, 384).astype(np.float32)
    w, stored = rotated_weights(rng, 384, 128, scale, **BLOCKS)
    x = rng.standard_normal((2, rows, 384)).astype(dtype)
    tolerance = {"float16": 2e-3, "bfloat16": 1e-2}.get(dtype, 2e-6)
    for form in (x, np.asfortranarray(x), clgemm.to_device(np.repeat(x, 2, -1))[..., ::2]):
        assert_rows_close(linear(form, w), rotated(x.astype("d") / scale, 128) @ stored, tolerance)


@pytest.mark.skipif(not HAS_FLOAT64, reason="the device has no float64")
def test_float64_is_rotated_in_float64(rng):
    x, eye = rng.standard_normal((3, 128)), identity(128)
    result = linear(x, QuantizedArray(eye.values, eye.params, rotation=128))
    assert relative_error(result, rotated(x, 128)) < 1e-15


def test_a_quantized_x_is_rotated(rng):
    x, (w, stored) = rng.standard_normal((5, 192), np.float32), rotated_weights(rng, 192, 64, **PER_COLUMN)
    for q in (quantize(x), quantize(x, symmetric=True, axis=0)):
        assert_rows_close(linear(q, w), rotated(q.dequantize(), 64) @ stored)


@pytest.mark.parametrize(
    ("name", "block", "size", "k"),
    [
        ("int8", None, 64, 192),
        ("int8", None, 64, 17 * 1024),
        ("fp8_e4m3", None, 64, 192),
        ("int8", 32, 64, 33 * 1024),
        ("int4", 32, 64, 192),
        ("int8", 128, 4, 300),
        ("int8", 16, 256, 512),
        ("int8", 48, 1024, 17 * 1024),
        ("int8", 7, 1024, 8 * 1024),
        ("nvfp4", 32, 64, 17 * 1024),
        ("mxfp4", 32, 16, 48),
        ("mxint8", 32, 64, 192),
    ],
)
def test_x_is_rotated_and_then_quantized(rng, name, block, size, k):
    """Integers rotate exactly where the size is a square, so no code lies on the other side of a tie."""
    w, stored = rotated_weights(rng, k, size, **({**BLOCKS, "block": block} if block else PER_COLUMN))
    x = rng.integers(-999, 1000, (3, k)).astype(np.float32)
    expected = by_rows(np.float32(rotated(x, size)), name, block or k) @ stored
    assert_rows_close(linear(x, w, quantize_x=name), expected, 1e-3 if ON_GPU and "fp8" in name else 1e-5)


def test_x_is_rotated_before_it_takes_a_static_scale(rng):
    x, params = rng.integers(-99, 100, (3, 192)).astype(np.float32), QParams(2.0, 3)
    w, stored = rotated_weights(rng, 192, 64, **PER_COLUMN)
    expected = quantize(rotated(x, 64), params).dequantize().astype(np.float64) @ stored
    assert_rows_close(linear(x, w, quantize_x=params), expected)


@pytest.mark.parametrize("quantize_x", [None, "int8", "nvfp4", "mxfp8"])
@pytest.mark.parametrize("rows", [4, 200])
def test_rotated_float16_neither_overflows_nor_vanishes(rng, quantize_x, rows):
    """A constant row gathers in one element, 16 times as large, and a lone element spreads as thinly."""
    x = np.zeros((rows, 256), np.float16)
    x[0], x[1, 3], x[2, 9], x[3, 200] = 60000, 3 * 2.0**-24, np.nan, np.inf
    for row, size in [(0, 1e-3), (1, 1e4)]:
        q = quantize(rng.standard_normal((256, N)) * size, **BLOCKS)
        result = linear(x, QuantizedArray(q.values, q.params, rotation=256), quantize_x=quantize_x)
        exact = np.float32(rotated(x[row], 256))
        expected = (by_rows(exact, quantize_x, 32) if quantize_x else exact) @ q.dequantize()
        assert relative_error(result[row], expected) < 2e-3
        assert not np.isfinite(result[2:4]).any() and not result[4:].any()
