"""Every dtype, and every kernel that takes it, against numpy.matmul. Shapes are chosen to share programs."""

import ml_dtypes
import numpy as np
import pytest
from matmul_operands import assert_same, check, operand
from tiers import thorough

import clgemm
from clgemm import _core

pytestmark = pytest.mark.sweep

# The library has no type for these, so the host converts them.
FOREIGN = [np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4), np.dtype(ml_dtypes.float8_e4m3fnuz)]
DTYPES = [*_core.DTYPES, np.dtype(np.longlong), *FOREIGN]


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError) as error:
        return type(error)


def assert_same_outcome(got, expected):
    if isinstance(expected, type):
        assert got is expected
    else:
        assert_same(got, expected)


@pytest.mark.parametrize("a_dtype", DTYPES, ids=str)
def test_every_pair(rng, a_dtype):
    for b_dtype in DTYPES:
        m, n, k = rng.integers([13, 1, 1], [24, 16, 12])
        dtype = np.matmul.resolve_dtypes((a_dtype, b_dtype, None))[2]
        check(operand(rng, (m, k), a_dtype, dtype), operand(rng, (k, n), b_dtype, dtype))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_dtype_argument_and_every_out(rng, source):
    a, b = operand(rng, (14, 3), source, "float32"), operand(rng, (3, 5), source, "float32")
    for dtype in DTYPES:
        assert_same_outcome(outcome(clgemm.matmul, a, b, dtype=dtype), outcome(np.matmul, a, b, dtype=dtype))
        expected = outcome(np.matmul, a, b, np.zeros((14, 5), dtype))
        assert_same_outcome(outcome(clgemm.matmul, a, b, np.zeros((14, 5), dtype)), expected)
        if dtype in FOREIGN or dtype.name == "float8_e8m0fnu":
            continue
        got = outcome(clgemm.matmul, a, b, clgemm.empty((14, 5), dtype))
        if isinstance(expected, type):
            assert got is expected
        else:
            assert got.numpy().astype(complex).tobytes() == expected.astype(complex).tobytes()


def test_operands_are_converted_before_they_are_multiplied():
    a = np.full((14, 1), 2049, np.float32)
    assert clgemm.matmul(a, [[3]], dtype=np.float16)[0, 0] == 3 * 2048
    assert clgemm.matmul(a.astype(np.int64), [[3]], dtype=np.int8)[0, 0] == 3


def test_bools_do_not_wrap():
    """Neither 256 true pairs nor bytes other than 1 cancel out."""
    for k in 256, 65536:
        assert (
            clgemm.matmul(np.ones((14, k), bool), np.ones((k, 2), bool)).view(np.uint8).tolist()
            == [[1, 1]] * 14
        )
    mask = np.tile(np.uint8([255, 1]), (14, 1)).view(bool)
    assert clgemm.matmul(mask, np.ones((2, 2), bool)).all()


def test_sums_of_bytes_wrap_past_32_bits():
    check(np.full((14, 70001), 255, np.uint8), np.full((70001, 2), 255, np.uint8))


@pytest.mark.parametrize("dtype", ["bool", thorough("int16"), thorough("int64"), "complex64"])
def test_no_terms(dtype):
    out = np.ones((3, 2, 4), dtype)
    assert not clgemm.matmul(np.ones((3, 2, 0), "bool"), np.ones((0, 4), dtype), out).any()


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        ("tiled_32x32x16", "bool"),
        thorough("tiled_32x32x16_packed/3", "int16"),
        thorough("tiled_32x32x16", "uint32"),
        ("tiled_32x32x16_packed/3", "int64"),
        ("tiled_32x32x16_packed", "complex64"),
        thorough("blocks_4x8x4/3", "int8"),
        thorough("blocks_4x8x4_packed", "uint16"),
        thorough("blocks_4x8x4_both_packed", "int64"),
        ("blocks_4x8x4_both_packed", "complex64"),
    ],
)
def test_portable_kernels(rng, kernel, dtype):
    for b_dtype in dtype, "bool":
        check(operand(rng, (2, 35, 53), dtype), operand(rng, (53, 41), b_dtype), _kernel=kernel)
