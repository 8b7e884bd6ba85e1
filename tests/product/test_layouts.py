"""Reshaping, and products on the caller's own block sizes."""

import itertools

import numpy as np
import pytest
from reference import assert_same, integer_product, pack_blocks, random, run_guarded, small_integers

import clgemm
from clgemm import Kernel, LhsInfo, Packed, RhsInfo, TensorInfo

SIZES = [2, 3, 4, 8, 16]
FLAGS = list(itertools.product([False, True], repeat=2))


def numbers(text):
    return np.array([row.split() for row in text.split("/")], np.int32)


def counting(rows, columns, dtype=np.int32):
    return np.arange(1, rows * columns + 1, dtype=dtype).reshape(rows, columns)


@pytest.mark.parametrize(
    ("flags", "lhs", "rhs"),
    [
        ((False, False), "1 2 4 5 7 8 10 11 3 0 6 0 9 0 12 0", "1 2 5 6 3 4 7 8 9 10 0 0 11 12 0 0"),
        ((False, True), "1 2 7 8 4 5 10 11 3 0 9 0 6 0 12 0", "1 2 3 4 5 6 7 8 9 10 11 12 0 0 0 0"),
        ((True, False), "1 4 2 5 7 10 8 11 3 6 0 0 9 12 0 0", "1 5 2 6 3 7 4 8 9 0 10 0 11 0 12 0"),
        ((True, True), "1 4 7 10 2 5 8 11 3 6 9 12 0 0 0 0", "1 5 3 7 2 6 4 8 9 0 11 0 10 0 12 0"),
    ],
)
def test_worked_examples(flags, lhs, rhs):
    assert_same(clgemm.reshape_lhs(counting(4, 3), LhsInfo(2, 2, 2, *flags)).numpy(), numbers(lhs))
    assert_same(clgemm.reshape_rhs(counting(3, 4), RhsInfo(2, 2, 2, *flags)).numpy(), numbers(rhs))


def test_all_block_sizes(rng):
    matrix = random(rng, (35, 37), "int32")
    resident = clgemm.to_device(matrix)
    for width, k0, group, flags in itertools.product([*range(1, 9), 16], [1, *SIZES], [1, 3], FLAGS):
        lhs, rhs = LhsInfo(width, k0, group, *flags), RhsInfo(width, k0, group, *flags)
        assert_same(clgemm.reshape_lhs(resident, lhs).numpy(), pack_blocks(matrix, lhs))
        assert_same(clgemm.reshape_rhs(resident.T, rhs).numpy(), pack_blocks(matrix.T, rhs))


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "float16", "uint32", "float64", "complex64", "complex128"]
)
def test_any_dtype_and_batches(rng, dtype):
    batches = np.broadcast_to(rng.integers(0, 99, (2, 1, 7, 5)).astype(dtype), (2, 3, 7, 5))
    info = LhsInfo(3, 4, 2, True, True)
    packed = clgemm.reshape_lhs(batches, info)
    assert (packed.shape, packed.dtype, packed.info) == (batches.shape, batches.dtype, info)
    assert_same(packed.numpy(), np.array([[pack_blocks(matrix, info) for matrix in row] for row in batches]))


@pytest.mark.parametrize("factor", [1, 2])
def test_interleave_4x4_is_a_special_case(factor):
    a, height = counting(13, 8), 4 * factor
    m, k = np.indices(a.shape)
    expected = np.zeros((-(-13 // height), 8 * height), a.dtype)
    expected[m // height, k * height + m % height] = a
    assert_same(clgemm.reshape_lhs(a, LhsInfo(4, 4, factor, True, True)).numpy(), expected)
    unpadded = clgemm.reshape_lhs(counting(5, 2), LhsInfo(4, 1, 1, True, True))
    assert_same(unpadded.numpy(), numbers("1 3 5 7 2 4 6 8 / 9 0 0 0 10 0 0 0"))


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 1), ("float16", 4), ("uint8", 2)])
def test_transpose_1xw_is_a_special_case(dtype, factor):
    b = counting(3, 41, dtype)
    length = factor * 16 // b.itemsize
    k, n = np.indices(b.shape)
    expected = np.zeros((-(-41 // length), 3 * length), dtype)
    expected[n // length, k * length + n % length] = b
    assert_same(clgemm.reshape_rhs(b, RhsInfo(16 // b.itemsize, 1, factor)).numpy(), expected)


@pytest.mark.parametrize(("height", "width"), [(2, 2), (1, 5), (12, 7)])
def test_blocked_interleave_is_a_special_case(height, width):
    x = counting(13, 9, np.uint8)
    m, k = np.indices(x.shape)
    expected = np.zeros((-(-13 // height), -(-9 // width) * height * width), x.dtype)
    expected[m // height, k // width * height * width + m % height * width + k % width] = x
    assert_same(clgemm.reshape_lhs(x, LhsInfo(height, width)).numpy(), expected)


def test_every_legal_size_validates():
    a, b = TensorInfo((17, 13), "float32"), TensorInfo((13, 21), "float32")
    for family, m0, n0, k0 in itertools.product(
        ["native", "reshaped_only_rhs", "reshaped"], range(1, 9), SIZES, SIZES
    ):
        assert clgemm.Gemm.validate(
            a, b, kernel=Kernel(family, LhsInfo(m0, k0), RhsInfo(n0, k0, transpose=True))
        )


# Each triple is a program, so these cover every pair of an m0 or a k0 with an n0, rather than every triple.
BLOCK_SIZES = [(m0, n0, SIZES[(m0 + i) % 5]) for m0 in range(1, 9) for i, n0 in enumerate(SIZES)]


@pytest.mark.sweep
@pytest.mark.parametrize(("m0", "n0", "k0"), BLOCK_SIZES)
def test_the_callers_block_sizes(rng, m0, n0, k0):
    dtype = ["float32", "uint8", "float16", "int8"][(m0 + n0) % 4]
    layouts = [
        ("native", 1, FLAGS[0]),
        *((family, 2, flags) for family in ["reshaped_only_rhs", "reshaped"] for flags in FLAGS),
    ]
    for family, group, (transpose, interleave) in layouts:
        kernel = Kernel(
            family,
            LhsInfo(m0, k0, group, not transpose, interleave),
            RhsInfo(n0, k0, group + 1, transpose, interleave),
        )
        for m, n, k in [
            (1, 1, 1),
            (m0, n0, k0),
            (m0 + 1, n0 - 1, k0 + 1),
            (5 * m0 - 1, 7 * n0 + 1, 3 * k0 - 1),
        ]:
            if dtype.startswith("float"):
                a, b = small_integers(rng, (2, m, k), dtype), small_integers(rng, (k, n), dtype)
                op, expected = clgemm.Gemm(a, b, kernel=kernel), a @ b
            else:
                a, b = random(rng, (2, m, k), dtype), random(rng, (k, n), dtype)
                op, expected = (
                    clgemm.GemmLowp(a, b, a_zero_point=3, b_zero_point=5, kernel=kernel),
                    integer_product(a, b, 0, 3, 5),
                )
            assert (op.kernel.family, op.kernel.name) == (family, kernel.name)
            assert_same(run_guarded(op, a, b), expected)


@pytest.mark.parametrize(
    ("lhs", "rhs", "family"),
    [
        (LhsInfo(4, 4, 2, False, True), RhsInfo(4, 4, 3, True, True), "reshaped"),
        (LhsInfo(4, 4), None, "reshaped"),
        (None, RhsInfo(4, 4), "reshaped_only_rhs"),
        (LhsInfo(11, 5), RhsInfo(7, 2), "reshaped"),
    ],
)
def test_packed_operands_feed_products(rng, lhs, rhs, family):
    a, b = random(rng, (2, 17, 13), "uint8"), random(rng, (2, 13, 21), "int8")
    left = clgemm.reshape_lhs(a, lhs) if lhs else a
    wrapped = (
        Packed(np.stack([pack_blocks(matrix, rhs) for matrix in b]), b.shape, rhs)
        if rhs
        else clgemm.prepare(b)
    )
    op = clgemm.GemmLowp(left, wrapped, a_zero_point=9, b_zero_point=-2)
    assert op.kernel.family == family
    assert_same(op(left, wrapped), integer_product(a, b, 0, 9, -2))


def test_packed_is_a_snapshot():
    one, b = np.float32([[1]]), np.float32([[2]])
    data = clgemm.to_device(pack_blocks(b, RhsInfo(4, 4)))
    snapshots = [clgemm.prepare(b), Packed(data, (1, 1), RhsInfo(4, 4))]
    assert clgemm.gemm(one, b).item() == 2
    b[0, 0] = 5
    clgemm.gemm(one, np.zeros((1, 16), np.float32), out=data)
    assert [clgemm.gemm(one, weights).item() for weights in [b, *snapshots]] == [5, 2, 2]


COMMON = LhsInfo(4, 4, 1, False, True), RhsInfo(4, 4, 1, True, True)
ODD = LhsInfo(4, 2, 4), RhsInfo(2, 2, 1, True)


# Arm Compute Library's conformance table for its reshaped kernel, with M, N, K = 17, 21, 13. Its rows 4 and 5
# leave the sizes at zero, and are repeated with the true ones.
@pytest.mark.parametrize(
    ("dtype", "a_shape", "b_shape", "c_shape", "infos", "sizes", "options", "refusal"),
    [
        ("float32", (2, 5, 64), (2, 6, 64), (21,), COMMON, (17, 21, 13), {}, None),
        ("float16", (2, 5, 64), (2, 6, 64), (21,), COMMON, (17, 21, 13), {}, None),
        ("uint8", (2, 5, 64), (2, 5, 64), (21,), COMMON, (17, 20, 13), {}, "use gemmlowp"),
        ("float32", (2, 5, 10), (2, 6, 64), (21,), ODD, (0, 0, 0), {}, r"has shape \(2, 0, 0\)"),
        ("float32", (2, 5, 64), (2, 11, 48), (21,), ODD, (0, 0, 0), {}, r"has shape \(2, 0, 0\)"),
        ("float16", (2, 5, 64), (2, 6, 64), (17, 21), COMMON, (17, 21, 13), {}, None),
        ("float16", (2, 5, 64), (2, 6, 64), (17, 21), COMMON, (17, 21, 13), {"precision": "highest"}, None),
        (
            "float16",
            (2, 5, 64),
            (2, 3, 128),
            (2, 17, 21),
            (COMMON[0], RhsInfo(4, 4, 2, True)),
            (17, 21, 13),
            {},
            None,
        ),
        ("float32", (2, 5, 10), (2, 6, 64), (21,), ODD, (17, 21, 13), {}, r"has shape \(2, 2, 224\)"),
        ("float32", (2, 5, 64), (2, 11, 48), (21,), ODD, (17, 21, 13), {}, r"has shape \(2, 2, 224\)"),
        ("float32", (2, 2, 224), (2, 11, 48), (21,), ODD, (17, 21, 13), {}, r"has shape \(2, 11, 28\)"),
    ],
)
def test_validation_table(dtype, a_shape, b_shape, c_shape, infos, sizes, options, refusal):
    def configure():
        m, n, k = sizes
        a, b = (
            Packed(np.ones(a_shape, dtype), (2, m, k), infos[0]),
            Packed(np.ones(b_shape, dtype), (2, k, n), infos[1]),
        )
        activation = clgemm.Activation("clip", min=0, max=0)
        return clgemm.Gemm(
            a,
            b,
            TensorInfo(c_shape, dtype),
            kernel=Kernel("reshaped", *infos),
            activation=activation,
            **options,
        )

    if refusal:
        with pytest.raises((TypeError, ValueError), match=refusal):
            configure()
    else:
        assert configure().result == TensorInfo((2, 17, 21), dtype)


ONES = np.ones((8, 8), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: LhsInfo(0, 4), ValueError, "m0, k0, v0 = 0, 4, 1"),
        (lambda: RhsInfo(4, 4, 2**40), ValueError, "out of range"),
        (lambda: LhsInfo(4.0, 4), TypeError, "integer"),
        (lambda: Kernel("tiled"), ValueError, "family"),
        (lambda: Kernel("reshaped", RhsInfo(4, 4)), TypeError, "lhs must be LhsInfo"),
        (lambda: clgemm.reshape_lhs(ONES, RhsInfo(4, 4)), TypeError, "must be LhsInfo"),
        (lambda: clgemm.prepare(ONES.astype(np.int32)), TypeError, "b is int32"),
        (lambda: clgemm.gemm(ONES, ONES, kernel=Kernel("native", LhsInfo(9, 4))), ValueError, "m0 is 9"),
        (lambda: clgemm.gemm(ONES, ONES, kernel=Kernel("native", rhs=RhsInfo(5, 4))), ValueError, "n0 is 5"),
        (lambda: clgemm.gemm(ONES, ONES, kernel=Kernel("native", rhs=RhsInfo(4, 6))), ValueError, "k0 is 6"),
        (
            lambda: clgemm.gemm(ONES, ONES, kernel=Kernel("reshaped", LhsInfo(4, 2), RhsInfo(4, 4))),
            ValueError,
            "equal",
        ),
        (lambda: clgemm.gemm(ONES, clgemm.prepare(ONES), kernel="native"), ValueError, "b is packed"),
        (lambda: clgemm.gemm(clgemm.prepare(ONES), ONES), ValueError, "a is packed as a right operand"),
        (
            lambda: clgemm.gemm(clgemm.reshape_lhs(ONES, LhsInfo(4, 4)), ONES, kernel="reshaped_only_rhs"),
            ValueError,
            "a is packed",
        ),
        (
            lambda: clgemm.gemm(
                ONES, clgemm.reshape_rhs(ONES, RhsInfo(4, 4)), kernel=Kernel("reshaped", rhs=RhsInfo(8, 4))
            ),
            ValueError,
            r"b is packed as \(4, 4, 1",
        ),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
