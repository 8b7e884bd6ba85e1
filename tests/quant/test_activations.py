"""linear() with quantized rows: those that it quantizes itself, and any pairing of formats."""

import ml_dtypes
import numpy as np
import pytest
from reference import HAS_FLOAT64, ON_GPU, assert_same, relative_error

import clgemm
from clgemm.quant import QParams, QuantizedArray, calibrate, linear, quantize

K, N = 296, 40
PER_COLUMN, BLOCKS = {"axis": 1}, {"bits": 4, "axis": 0, "block": 32}


@pytest.fixture
def x(rng):
    return (rng.standard_normal((2, 3, K)) * 10.0 ** rng.integers(-3, 3, (2, 3, 1))).astype(np.float32)


@pytest.fixture
def weights(rng):
    return rng.standard_normal((K, N), np.float32)


def by_rows(x, name, block):
    """What quantize_x makes of float32 rows, dequantized, from the formula."""
    largest = np.float32({"int8": 127, "fp8_e4m3": 448}[name])
    parts = []
    for part in np.split(x, range(block, x.shape[-1], block), -1):
        scale = np.abs(part).max(-1, keepdims=True) / largest
        steps = part / np.where(scale == 0, np.float32(1), scale)
        levels = (
            np.rint(steps) if name == "int8" else steps.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
        )
        parts.append(levels * scale)
    return np.concatenate(parts, -1).astype(np.float64)


def assert_rows_close(actual, expected, tolerance=2e-6):
    for row, expected_row in zip(np.asarray(actual).reshape(-1, N), expected.reshape(-1, N), strict=True):
        assert relative_error(row, expected_row) < tolerance


@pytest.mark.parametrize("name", ["int8", "fp8_e4m3"])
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


@pytest.mark.parametrize("quantize_x", ["int8", "fp8_e4m3", QParams(0.1)], ids=str)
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
