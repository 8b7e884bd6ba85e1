"""Operands whose products are exact in any order of summing, and the comparison with NumPy."""

import numpy as np

import clgemm


def operand(rng, shape, dtype, exact_in=None):
    """Integers take their whole range, unless they will be summed as floats."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.2
    if dtype.kind in "iu" and np.dtype(exact_in or dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    if dtype.name == "float8_e8m0fnu":
        return (2.0 ** rng.integers(0, 3, shape)).astype(dtype)
    values = rng.integers(0 if dtype.name.startswith("u") else -3, 4, (2, *shape))
    return np.asarray(values[0] + 1j * values[1] if dtype.kind == "c" else values[0]).astype(dtype)


def assert_same(got, expected):
    assert type(got) is type(expected)
    assert got.dtype.char == expected.dtype.char
    if expected.dtype.isbuiltin == 2:
        # NumPy 1.26 does not know ml_dtypes' NaNs for equal.
        got, expected = got.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(got, expected, strict=True)


def check(a, b, **options):
    assert_same(clgemm.matmul(a, b, **options), np.matmul(a, b, dtype=options.get("dtype")))
