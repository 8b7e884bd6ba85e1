"""The CPU kernels that multiply the codes of quantize_x="int8" by weights of bytes, block by block."""

import numpy as np
import pytest
from reference import HAS_FLOAT64, ON_GPU, assert_same, relative_error, small_integers

import clgemm
from clgemm.quant import QParams, QuantizedArray, linear, quantize

NAMES = [f"w4a8_{kind}{bits}_{rows}" for kind in ("cpu", "vnni") for bits in (256, 512) for rows in (1, 4)]
HAS_AVX2 = not ON_GPU and any(kernel.name == "cpu256_6" for kernel in clgemm.kernels("gemm", "float32"))


@pytest.fixture(params=NAMES)
def kernel(request):
    x = np.ones((1, 32), "f")
    try:
        linear(
            x, quantize(np.ones((32, 1)), bits=4, axis=0, block=16), quantize_x="int8", kernel=request.param
        )
    except ValueError as error:
        assert "does not fit" in str(error)
        is_sure_to_fit = HAS_AVX2 and request.param.startswith("w4a8_cpu256")
        assert not is_sure_to_fit
        pytest.skip("the device cannot run it")
    return request.param


def exact_rows(rng, m, k, block):
    """Each block's largest is 127 times a power of two, so quantizing changes nothing."""
    codes = rng.integers(-127, 128, (m, k))
    codes[:, ::block] = 127
    return (codes * (2.0 ** rng.integers(0, 2, (m, -(-k // block)))).repeat(block, 1)[:, :k]).astype("f")


def exact_weights(rng, k, n, bits, block):
    grid = (-(-k // block), n)
    values, zero_points = (rng.integers(0, 2**bits, shape) for shape in [(k, n), grid])
    params = QParams(2.0 ** rng.integers(0, 2, grid), zero_points, "uint8", bits=bits, axis=0, block=block)
    return QuantizedArray(values, params)


@pytest.mark.intel
def test_edges_and_splits(rng, kernel):
    for m, n, k, splits in [(1, 1, 17, 1), (3, 31, 47, 1), (4, 32, 64, 1), (9, 33, 1001, 1), (5, 17, 333, 3)]:
        x, w, bias = exact_rows(rng, m, k, 16), exact_weights(rng, k, n, 4, 16), small_integers(rng, n, "f")
        expected = x @ w.dequantize() + bias
        assert_same(linear(x, w, bias, quantize_x="int8", kernel=f"{kernel}/{splits}"), expected)


@pytest.mark.intel
@pytest.mark.parametrize("order", "CF")
def test_activations_are_quantized_bit_for_bit(rng, order):
    """The product quantizes contiguous rows itself, and the identity gives back what it made of them."""
    k = 100
    largest = (rng.uniform(1, 2, (300, 1)) * 2.0 ** rng.integers(-130, 120, (300, 1))).astype("f")
    scales = np.maximum(largest / np.float32(127), np.finfo("f").tiny)
    ties = np.clip(((rng.integers(-127, 127, (300, k)) + 0.5) * scales).astype("f"), -largest, largest)
    x = np.clip(ties + rng.integers(-1, 2, ties.shape).astype("f") * np.spacing(ties), -largest, largest)
    x[:, ::16] = largest
    x[0], x[1, 3], x[2, 99] = 0, np.inf, np.nan
    expected = np.rint(x / scales) * scales + np.float32(0)
    expected[1:3] = np.nan
    grid = np.ones((7, k))
    w = QuantizedArray(
        np.eye(k, dtype=int), QParams(grid, 0 * grid.astype(int), "uint8", bits=4, axis=0, block=16)
    )
    np.testing.assert_array_equal(linear(x.copy(order), w, quantize_x="int8"), expected)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", *["float64"] * HAS_FLOAT64])
def test_rows_of_other_floats_are_quantized_as_float32(rng, dtype):
    x, w = rng.standard_normal((3, 70)).astype(dtype), exact_weights(rng, 70, 9, 4, 16)
    assert_same(linear(x, w, quantize_x="int8").astype("f"), linear(x.astype("f"), w, quantize_x="int8"))


@pytest.mark.parametrize(("m", "n", "k"), [(70, 70, 6000), (7, 3, 50000)])
def test_rows_that_fill_local_memory_or_exceed_it(rng, m, n, k):
    x, w = exact_rows(rng, m, k, 16), exact_weights(rng, k, n, 4, 16)
    assert relative_error(linear(x, w, quantize_x="int8"), x.astype(np.float64) @ w.dequantize()) < 1e-5


@pytest.mark.parametrize("bits", [2, 4, 5, 6, 8])
@pytest.mark.parametrize("kernel", ["w4a8_cpu256_4", "w4a8_vnni512_4"], indirect=True)
def test_the_largest_codes_do_not_overflow_a_partial_sum(kernel, bits):
    x = np.float32([[127], [-127]]).repeat(256, 1)
    w = QuantizedArray(
        np.full((256, 2), 2**bits - 1), QParams(np.ones((2, 2)), 0, "uint8", bits=bits, axis=0, block=128)
    )
    assert_same(linear(x, w, quantize_x="int8", kernel=kernel), x @ w.dequantize())


@pytest.mark.intel
@pytest.mark.parametrize("name", ["mxfp4", "iq4_nl"])
@pytest.mark.parametrize("kernel", ["w4a8_cpu256_4", "w4a8_vnni512_4"], indirect=True)
def test_levels_that_are_looked_up(rng, kernel, name):
    """The identity shows each weight exactly, and rows of one sign fill the partial sums."""
    reals = np.column_stack([rng.standard_normal((96, 38)), np.ones(96), -np.ones(96)])
    w = quantize(reals, format=name, axis=0)
    x = np.vstack([np.eye(96), np.ones(96), -np.ones(96)]).astype("f") * 127
    expected = (x.astype(np.float64) @ w.dequantize()).astype("f")
    for order in "CF":
        result = linear(x.copy(order), w, quantize_x="int8", kernel=kernel)
        assert_same(result[:96], expected[:96])
        assert relative_error(result[96:], expected[96:]) < 1e-6


@pytest.mark.parametrize(
    ("levels", "are_bytes"),
    [([-128, 0, 127], True), ([0.25, 3, 63.75], True), ([-1, 255], False), ([0.1, 1], False)],
)
@pytest.mark.parametrize("kernel", ["w4a8_cpu256_4"], indirect=True)
def test_a_codebook_is_taken_only_if_bytes_hold_it_exactly(rng, kernel, levels, are_bytes):
    params = QParams(np.ones((2, 5)), codebook=levels, axis=0, block=32)
    x, w = exact_rows(rng, 5, 64, 32), QuantizedArray(rng.integers(0, len(levels), (64, 5)), params)
    if are_bytes:
        assert_same(linear(x, w, quantize_x="int8", kernel=kernel), x @ w.dequantize())
    else:
        with pytest.raises(ValueError, match="levels are no bytes"):
            linear(x, w, quantize_x="int8", kernel=kernel)


@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q5_0", "q8_0"])
def test_formats_batches_and_strides(rng, name):
    w, x = quantize(rng.standard_normal((200, 40)), format=name, axis=0), exact_rows(rng, 6, 200, 32)
    x = x.reshape(2, 3, 200)
    expected = x.astype(np.float64) @ w.dequantize()
    for result in (
        linear(np.asfortranarray(x), w, quantize_x="int8"),
        linear(clgemm.to_device(x), w, quantize_x="int8", out=clgemm.empty((40, 3, 2), "float32").T),
    ):
        assert relative_error(np.asarray(result), expected) < 1e-6


@pytest.mark.parametrize(("x_size", "w_size"), [(1e34, 1e-33), (1e-33, 1e30), (1e-15, 1e-15), (1e30, 1e-2)])
def test_extreme_scales(rng, x_size, w_size):
    w = quantize(rng.standard_normal((200, 40)) * w_size, bits=4, axis=0, block=16)
    for rows in (1, 5, 20):
        x = exact_rows(rng, rows, 200, 16) * np.float32(x_size / 254)
        assert relative_error(linear(x, w, quantize_x="int8"), x.astype(np.float64) @ w.dequantize()) < 2e-6


@pytest.mark.parametrize(("bits", "block", "rows"), [(4, 16, 5), (4, 32, 1), (6, 128, 70)])
@pytest.mark.parametrize("exponent", [105, 119])
def test_huge_weights_times_tiny_rows(rng, bits, block, rows, exponent):
    x, small = exact_rows(rng, rows, 203, block), exact_weights(rng, 203, 40, bits, block)
    scales = small.params.scale * 2.0 ** np.repeat([exponent, 0], 20)
    params = QParams(scales, small.params.zero_point, "uint8", bits=bits, axis=0, block=block)
    w = QuantizedArray(small.values, params)
    x *= np.float32(2.0**-110)
    assert_same(linear(x, w, quantize_x="int8"), x @ w.dequantize())


def test_a_kernel_whose_sums_would_overflow_is_refused():
    w = QuantizedArray(np.ones((64, 2), int), QParams(np.full((2, 2), 1e36), bits=4, axis=0, block=32))
    with pytest.raises(ValueError, match="a block's sum overflows"):
        linear(np.ones((1, 64), "f"), w, quantize_x="int8", kernel="w4a8_gemv_1x256")
