"""The kernels behind clgemm.quant: weight-only products, and quantizing on the device."""

from types import SimpleNamespace

import numpy as np
import pytest
from reference import assert_same, random, relative_error, small_integers

import clgemm
from clgemm.quant import _device


def random_params(rng, shape, dtype="int8", bits=8, axis=None, block=None):
    """Scales are powers of two, so that products of small integers are exact in any order."""
    grid = () if axis is None else (shape[axis],)
    if block:
        grid = list(shape)
        grid[axis] = -(-shape[axis] // block)
    qmin = -(2 ** (bits - 1)) if np.dtype(dtype).kind == "i" else 0
    return SimpleNamespace(
        scale=np.array(2.0 ** rng.integers(-2, 2, grid), np.float32),
        zero_point=np.array(rng.integers(qmin, qmin + 2**bits, grid), dtype),
        **{"qmin": qmin, "qmax": qmin + 2**bits - 1, "bits": bits, "axis": axis, "block": block},
    )


def spread(params, shape):
    """The scale and the zero point of each element."""
    for each in (params.scale, params.zero_point.astype(np.float32)):
        if params.block:
            yield each.take(np.arange(shape[params.axis]) // params.block, params.axis)
        else:
            yield np.moveaxis(each.reshape(-1, *[1] * (len(shape) - 1)), 0, params.axis or 0)


def random_weights(rng, shape, dtype, params):
    values = rng.integers(params.qmin, params.qmax + 1, shape).astype(dtype)
    scale, zero_point = spread(params, shape)
    packed = _device.PackedWeights(values, params, clgemm.default_device())
    return packed, (values - zero_point).astype(np.float64) * scale


@pytest.mark.parametrize(
    ("dtype", "bits", "axis", "block"),
    [
        ("int8", 4, 0, 32),
        ("uint8", 3, 0, 64),
        ("uint8", 2, 0, 16),
        ("int8", 4, -2, 24),
        ("int8", 4, None, None),
        ("int8", 4, 0, 1000),
        ("int8", 4, 0, 7),
        ("int8", 4, 0, None),
        ("int8", 4, 1, 5),
        ("int8", 8, 1, None),
        ("uint8", 5, 0, 32),
        ("int16", 16, 0, 32),
    ],
)
def test_every_form_of_weights(rng, dtype, bits, axis, block):
    for k, n in [(1, 1), (31, 33), (96, 64), (333, 31)]:
        packed, weights = random_weights(
            rng, (k, n), dtype, random_params(rng, (k, n), dtype, bits, axis, block)
        )
        # One row takes the fused kernel where the blocks allow it, and many rows never do.
        for x in [small_integers(rng, k, "float32"), np.eye(k + 70, k, dtype=np.float32)]:
            result = packed.multiply(x, None, None)
            if bits == 16 and x.ndim == 1:
                np.testing.assert_allclose(result, x @ weights, atol=1e-6 * np.abs(weights).sum(0).max())
            else:
                assert_same(result, (x @ weights).astype(np.float32))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_rows_batches_strides_and_the_epilogue(rng, dtype):
    packed, weights = random_weights(
        rng, (1120, 70), "int8", random_params(rng, (1120, 70), "int8", 4, 0, 32)
    )
    bias = small_integers(rng, 70, "float32")
    for rows in [(1,), (3,), (4,), (9,), (2, 5), (17,), (33,), (65,), (128,), (129,), (0,)]:
        x = small_integers(rng, (*rows, 1120), dtype)
        expected = np.maximum(x @ weights + bias, 0).astype(dtype)
        for form in [x, x.copy("F"), clgemm.to_device(x)]:
            result = packed.multiply(form, bias, "relu")
            assert type(result) is type(form)
            assert_same(result, expected)


@pytest.mark.parametrize(
    ("dtype", "bits", "block"),
    [
        ("uint8", 8, 16),
        ("uint8", 4, 128),
        ("int8", 4, 96),
        ("int8", 4, 999),
        ("int8", 4, 16),
        ("int16", 9, 5),
    ],
)
def test_other_forms_in_float16(rng, dtype, bits, block):
    packed, weights = random_weights(
        rng, (333, 70), dtype, random_params(rng, (333, 70), dtype, bits, 0, block)
    )
    for rows in (3, 200):
        x = small_integers(rng, (rows, 333), "float16") / 8
        assert_same(
            packed.multiply(x, np.zeros(70, "f"), "relu"), np.maximum(x @ weights, 0).astype("float16")
        )


def test_no_terms_leave_the_bias(rng):
    packed, _ = random_weights(rng, (0, 3), "int8", random_params(rng, (0, 3), axis=1))
    assert_same(
        packed.multiply(np.ones((2, 0), "f"), np.float32([1, -2, 3]), "relu"), np.float32([[1, 0, 3]] * 2)
    )


@pytest.mark.parametrize(("weight_size", "x_size"), [(1e-8, 1e4), (1e5, 1e-4)])
def test_weights_beyond_the_range_of_float16(rng, weight_size, x_size):
    params = random_params(rng, (64, 40), "int8", 4, 0, 32)
    params.scale *= np.float32(weight_size)
    packed, weights = random_weights(rng, (64, 40), "int8", params)
    for rows in (1, 100):
        x = (np.abs(rng.standard_normal((rows, 64))) * x_size).astype(np.float16)
        assert (
            relative_error(packed.multiply(x, np.zeros(40, "f"), "relu"), np.maximum(x @ weights, 0)) < 1e-3
        )


def test_four_bits_are_stored_two_to_a_byte(rng):
    packed, _ = random_weights(rng, (1024, 256), "int8", random_params(rng, (1024, 256), "int8", 4, 0, 128))
    assert packed.nbytes == 1024 * 256 // 2 + 8 * 256 * 5


def test_refusals(rng):
    packed, _ = random_weights(rng, (8, 3), "int8", random_params(rng, (8, 3)))
    with pytest.raises(ValueError, match="9 columns but b has 8 rows"):
        packed.multiply(np.ones(9, "f"), None, None)
    with pytest.raises(TypeError, match="x is int8, but must be plain float16 or float32"):
        packed.multiply(np.ones(8, "i1"), None, None)
    with pytest.raises(ValueError, match=r"scale has shape \(8,\), but must have \(3,\)"):
        _device.quantize(clgemm.empty((3, 8), "f"), random_params(rng, (8, 3), axis=0))


def quantized(x, params):
    scale, zero_point = spread(params, x.shape)
    with np.errstate(over="ignore"):
        levels = np.rint(x.astype(np.float32) / scale) + zero_point
    return levels.clip(params.qmin, params.qmax).astype(params.zero_point.dtype)


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("block", [None, 1, 3, 8, 16, 10**6])
def test_quantizing_along_any_axis(rng, axis, block):
    for shape in [(5, 9, 43), (3, 2, 1), (2, 1, 9000), (4, 0, 3)]:
        params = random_params(rng, shape, "int8", 5, axis, None if axis is None else block)
        x = 9 * random(rng, shape, "float32")
        values = _device.quantize(clgemm.to_device(x.T).T, params)
        assert_same(values, quantized(x, params))
        scale, zero_point = spread(params, shape)
        assert_same(_device.dequantize(values, params), (values.numpy() - zero_point) * scale)


def test_quotients_next_to_every_tie_round_as_in_ieee(rng):
    params = random_params(rng, (600, 1), "int16", 16, 0)
    params.scale = (2.0 ** rng.uniform(-110, 105, 600)).astype(np.float32)
    params.zero_point[:] = 0
    midpoints = np.r_[np.arange(-40, 40), rng.integers(-(2**15), 2**15, 80)] + 0.5
    ties = (params.scale[:, None] * midpoints).astype(np.float32).view(np.int32)
    x = np.hstack([(ties + step).view(np.float32) for step in range(-2, 3)])
    x[:, :4] = [np.inf, -np.inf, 3e38, 0]
    assert_same(_device.quantize(clgemm.to_device(x), params), quantized(x, params))


def test_float16_and_nan(rng):
    params, x = random_params(rng, (50,), "uint8"), 30 * random(rng, 50, "float16")
    assert_same(_device.quantize(clgemm.to_device(x), params), quantized(x, params))
    x[17] = -np.nan
    with pytest.raises(ValueError, match="NaN"):
        _device.quantize(clgemm.to_device(x), params)
