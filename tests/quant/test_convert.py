"""Quantizing and dequantizing on the device."""

import ml_dtypes
import numpy as np
import pytest
from reference import SMALL_FLOATS, around_every_tie, assert_same, every_code, random

import clgemm
from clgemm.quant import QParams, QuantizedArray, quantize

MINIFLOATS = [name for name in SMALL_FLOATS if np.dtype(name).itemsize == 1]


def random_params(rng, shape, dtype="int8", bits=8, axis=None, block=None):
    grid = () if axis is None else (shape[axis],)
    if block:
        grid = list(shape)
        grid[axis] = -(-shape[axis] // block)
    qmin = -(2 ** (bits - 1)) if np.dtype(dtype).kind == "i" else 0
    zero_point = rng.integers(qmin, qmin + 2**bits, grid)
    return QParams(rng.uniform(0.25, 2, grid), zero_point, dtype, bits=bits, axis=axis, block=block)


def on_device(x, params):
    return quantize(clgemm.to_device(x), params).values


def spread(params, shape):
    """The scale and the zero point of each element."""
    for each in (params.scale, params.zero_point.astype(np.float32)):
        if params.block:
            yield each.take(np.arange(shape[params.axis]) // params.block, params.axis)
        else:
            yield np.moveaxis(each.reshape(-1, *[1] * (len(shape) - 1)), 0, params.axis or 0)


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
        q = quantize(clgemm.to_device(x.T).T, params)
        assert_same(q.values, quantized(x, params))
        scale, zero_point = spread(params, shape)
        assert_same(q.dequantize(), (q.values.numpy() - zero_point) * scale)


@pytest.mark.parametrize(("axis", "block"), [(None, None), (0, None), (0, 3), (1, 16), (1, 40), (1, 128)])
def test_the_host_converts_runs_of_one_scale(rng, axis, block):
    for bits in range(2, 9):
        params = random_params(rng, (7, 5003), "uint8", bits, axis, block)
        x = 2**bits * random(rng, (7, 5003), "float32") / 4
        q = quantize(x, params)
        assert_same(q.values, quantized(x, params))
        scale, zero_point = spread(params, x.shape)
        assert_same(q.dequantize(), (q.values - zero_point) * scale)


@pytest.mark.parametrize("length", [1000, 600_000])
def test_the_host_names_the_first_nan(length):
    for first in (0, 255, 256, length - 1):
        x = np.full(length, np.inf, np.float32)
        x[[first, -1]] = -np.nan
        with pytest.raises(ValueError, match=rf"NaN at \({first},\)"):
            quantize(x, QParams(1))


def test_quotients_next_to_every_tie_round_as_in_ieee(rng):
    params = QParams(2.0 ** rng.uniform(-110, 105, 600) * rng.choice([-1, 1], 600), 0, "int16", axis=0)
    midpoints = np.r_[np.arange(-40, 40), rng.integers(-(2**15), 2**15, 80)] + 0.5
    ties = (params.scale[:, None] * midpoints).astype(np.float32).view(np.int32)
    x = np.hstack([(ties + step).view(np.float32) for step in range(-2, 3)])
    x[:, :4] = [np.inf, -np.inf, 3e38, 0]
    assert_same(on_device(x, params), quantized(x, params))


def test_float16_and_nan(rng):
    params, x = random_params(rng, (50,), "uint8"), 30 * random(rng, 50, "float16")
    assert_same(on_device(x, params), quantized(x, params))
    x[17] = -np.nan
    with pytest.raises(ValueError, match="NaN"):
        on_device(x, params)


@pytest.mark.parametrize("dtype", MINIFLOATS)
def test_minifloats_round_every_tie_and_saturate(rng, dtype):
    params = QParams(np.r_[1, 2.0 ** rng.uniform(-90, 90, 40)], dtype=dtype, axis=0)
    steps = np.append(around_every_tie(dtype), np.float32([1e6, -1e6, np.inf, -np.inf, -0.0, -1e-9]))
    x, largest = params.scale[:, None] * steps, float(ml_dtypes.finfo(dtype).max)
    expected = (x / params.scale[:, None]).clip(-largest, largest).astype(dtype)
    assert on_device(x, params).numpy().tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", MINIFLOATS)
def test_every_code_is_dequantized(dtype):
    codes = every_code(dtype)
    reals = QuantizedArray(clgemm.to_device(codes), QParams(0.3, dtype=dtype)).dequantize().numpy()
    assert_same(reals, codes.astype(np.float32) * np.float32(0.3))
    assert_same(np.signbit(reals)[reals == 0], [False, True])


@pytest.mark.parametrize("size", [2, 5, 256])
def test_a_codebook_in_any_order_gives_the_nearest_level(rng, size):
    codebook = rng.permutation(np.arange(size, dtype=np.float32) ** 2 - 9)
    levels = np.sort(codebook)
    midpoints = (levels[:-1] + levels[1:]) / 2
    q = quantize(
        clgemm.to_device(np.r_[midpoints, midpoints + 0.25, -1e9, 1e9]), QParams(1, codebook=codebook)
    )
    assert_same(q.dequantize(), np.r_[levels[:-1], levels[1:], levels[0], levels[-1]])
