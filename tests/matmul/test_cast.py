"""The cast on the device, against NumPy's astype."""

import warnings

import ml_dtypes
import numpy as np
import pytest
from matmul_operands import operand

import clgemm
from clgemm import _core

DTYPES = _core.DTYPES


def hard_values(dtype):
    """Every value of a narrow dtype. Of a wide one, the ties of every narrower float and their neighbours."""
    if dtype == np.bool_:
        return np.array([0, 1, 2, 255], np.uint8).view(dtype)
    if dtype.itemsize <= 2:
        bits = dtype.itemsize * 8 if dtype.kind in "iu" else ml_dtypes.finfo(dtype).bits
        return np.arange(2**bits).astype(f"u{dtype.itemsize}").view(dtype)
    if dtype.kind == "c":
        parts = hard_values(np.finfo(dtype).dtype)
        values = np.zeros((3, len(parts)), dtype)
        values.real[:2], values.imag[1:] = parts, parts[::-1]
        return values.ravel()
    rng = np.random.default_rng(0)
    if dtype.kind in "iu":
        short = rng.integers(0, 2**25, 4000, np.uint64) >> rng.integers(0, 25, 4000, np.uint64)
        ties = (short << rng.integers(0, 8 * dtype.itemsize, 4000, np.uint64)).astype(dtype)
        ties = np.append(ties, np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype))
        return np.concatenate([ties, ties + 1, ties - 1, -ties])
    ties = np.ldexp(np.arange(32.0)[:, None], np.arange(-140, 124, 1)).ravel()
    longer = np.ldexp(rng.integers(0, 2**25, 3000) >> rng.integers(0, 18, 3000), rng.integers(-40, 45, 3000))
    ties = np.concatenate([ties, longer, [np.inf, np.nan, 65520, 2.0**63, 2.0**127 * 1.5]]).astype(dtype)
    values = np.concatenate([ties, np.nextafter(ties, dtype.type(0)), np.nextafter(ties, dtype.type(np.inf))])
    return np.concatenate([values, -values])


def is_defined(x, dtype):
    """C leaves a float outside an integer's range undefined.

    Before 0.7, ml_dtypes rounded to float32 first, and took float32's subnormals up to float8_e8m0fnu.
    """
    if dtype.isbuiltin == 2 and np.lib.NumpyVersion(ml_dtypes.__version__) < "0.7.0":
        single = x.real.astype(np.float32)
        is_subnormal = (dtype.name == "float8_e8m0fnu") & (np.abs(single) < 2.0**-126)
        return (single.astype(x.real.dtype) == x.real) & ~is_subnormal
    if dtype.kind not in "iu" or x.dtype.kind in "iub":
        return np.ones(x.shape, bool)
    real = x.astype(np.complex128).real
    return (real > np.iinfo(dtype).min - 1.0) & (real < np.iinfo(dtype).max + 1.0)


def astype(x, dtype):
    """ml_dtypes lacks some casts between its own types, and float32 holds all of them."""
    if x.dtype == np.bool_ != dtype:
        x = x.view(np.uint8) != 0
    return x.astype(dtype) if np.can_cast(x.dtype, dtype, "unsafe") else x.astype(np.float32).astype(dtype)


@pytest.mark.parametrize("source", DTYPES, ids=str)
@pytest.mark.unsanitized
def test_every_pair_of_dtypes(source):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        x = hard_values(source)
        resident = clgemm.to_device(x)
        for dtype in DTYPES:
            got, expected = _core.cast(resident, dtype).numpy(), astype(x, dtype)
            assert got.dtype == dtype
            real = got.real.dtype
            same_bits = got.view(f"u{real.itemsize}") == expected.view(f"u{real.itemsize}")
            both_nan = np.isnan(got.view(real).astype(np.float64)) & np.isnan(
                expected.view(real).astype(float)
            )
            wrong = ~(same_bits | both_nan).reshape(len(x), -1).all(1) & is_defined(x, dtype)
            assert not wrong.any(), (dtype, wrong.sum(), x[wrong][:5], got[wrong][:5], expected[wrong][:5])


@pytest.mark.parametrize(
    ("source", "dtype"), [("i2", "f8"), ("f4", "c8"), ("c8", "c16"), ("c16", "?"), ("c8", "c8"), ("f4", "f4")]
)
def test_any_strides(rng, source, dtype):
    for _ in range(40):
        shape = rng.choice([1, 2, 3, 17, 40], rng.integers(4))
        x = operand(rng, shape, source)
        order, out_order = rng.permutation(x.ndim), rng.permutation(x.ndim)
        spread = (
            np.repeat(x.transpose(order), 2, -1)[..., ::2]
            if x.ndim and rng.random() < 0.5
            else x.transpose(order).copy()
        )
        out = clgemm.empty(shape[out_order], dtype).T if x.ndim == 2 and out_order[0] else None
        got = _core.cast(spread.transpose(np.argsort(order)), dtype, out)
        np.testing.assert_array_equal(got.numpy(), x.astype(dtype), strict=True)


SWIZZLED, TF32_PAIRS, PREPARED = 1, 2, 3
SPLIT = (PREPARED, 64, 32, 1, True, False, SWIZZLED | TF32_PAIRS)


@pytest.mark.parametrize(
    "layout",
    [
        clgemm.LhsInfo(3, 2, 2, interleave=True)._layout,
        clgemm.RhsInfo(4, 3, 2, transpose=True)._layout,
        (PREPARED, 32, 1, 1, False, False, 0),
        (PREPARED, 64, 32, 1, True, False, SWIZZLED),
        SPLIT,
    ],
)
def test_packed_sources(rng, layout):
    x = rng.standard_normal((2, 37, 70), np.float32)
    x[0, 0, :3] = np.inf, -np.inf, np.uint32(0x7FC00001).view(np.float32)
    packed = _core.pack(x, layout)
    for dtype in "float32", "float16", "complex128":
        np.testing.assert_array_equal(_core.cast(packed, dtype).numpy(), x.astype(dtype), strict=True)


def test_the_parts_of_a_split_float_add_up_to_it():
    """The first part is rounded to TF32, which may carry into the exponent, or all the way to infinity."""
    tops = np.uint32([0, 1 << 23, 0x3F800000, 0x3FFFE000, 0x7F7FE000, 0x7F800000, 0x7FFFE000])
    bits = (tops[:, None] + np.uint32([0, 1, 0xFFF, 0x1000, 0x1001, 0x1FFF])).ravel()
    x = np.stack([bits, bits | np.uint32(1 << 31)]).view(np.float32)
    np.testing.assert_array_equal(_core.cast(_core.pack(x, SPLIT), "float32").numpy(), x, strict=True)


def test_an_out_of_another_shape_or_dtype_is_refused():
    x = np.ones(4, np.float32)
    with pytest.raises(ValueError, match=r"out has shape \(5,\)"):
        _core.cast(x, out=clgemm.empty(5, "int8"))
    with pytest.raises(TypeError, match="out is int8 but the result is int16"):
        _core.cast(x, "int16", clgemm.empty(4, "int8"))
