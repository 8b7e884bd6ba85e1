"""The CPU kernel's ways of reading its operands, and the ways in which it cuts a product into blocks."""

import numpy as np
import pytest
from reference import HAS_FLOAT64, assert_same, integer_product, random, small_integers
from tiers import thorough

import clgemm
from clgemm import _tuner
from clgemm.quant import QParams, QuantizedArray, linear


def native_kernels(operation, dtype):
    kernels = clgemm.kernels(operation, dtype)
    return [k.name for k in kernels if k.name.startswith(("cpu", "vnni", "amx")) and k.family == "native"]


FLOAT_KERNELS = native_kernels("gemm", "float32")
pytestmark = pytest.mark.skipif(not FLOAT_KERNELS, reason="the device is no CPU")


def layouts(x):
    """Row-major, column-major, each of those with gaps, and neither."""
    rows, columns = x.shape
    gapped = [np.full((rows + 3, columns + 5), 77, x.dtype, order)[:rows, :columns] for order in "CF"]
    spread = np.full((2 * rows, 3 * columns), 77, x.dtype)[::2, ::3]
    for view in (*gapped, spread):
        view[...] = x
    return [x, x.copy("F"), *gapped, spread, x[::-1].copy()[::-1]]


def in_every_layout(a, b):
    rights = layouts(b)
    return zip(layouts(a), rights[1:] + rights[:1], strict=True)


# One column, one row, half a panel, short tiles, tails of K, several ranges of it, and a wide b.
SHAPES = [(37, 1, 150), (1, 70, 150), (29, 9, 37), (7, 41, 64), (61, 35, 1100), (17, 270, 40)]


@pytest.mark.parametrize("kernel", FLOAT_KERNELS)
@pytest.mark.parametrize("dtype", ["float32", *["float64"] * HAS_FLOAT64])
def test_every_layout_of_floats(rng, dtype, kernel):
    for m, n, k in SHAPES:
        a, b = small_integers(rng, (m, k), dtype), small_integers(rng, (k, n), dtype)
        for left, right in in_every_layout(a, b):
            assert_same(clgemm.gemm(left, right, kernel=kernel), a @ b)


def test_every_layout_of_bfloat16(rng):
    """Some processors multiply these in pairs."""
    for m, n, k in SHAPES[2:]:
        a, b = small_integers(rng, (m, k), "bfloat16"), small_integers(rng, (k, n), "bfloat16")
        for left, right in [*in_every_layout(a, b), (a, clgemm.prepare(b))]:
            assert_same(clgemm.gemm(left, right, out_dtype="float32"), np.float32(a) @ np.float32(b))


@pytest.mark.parametrize(("a_unit", "b_unit"), [(-133, 100), (100, -133), (-63, -80), (-63, -64), (-63, -63)])
def test_bfloat16_keeps_subnormal_elements_and_sums(a_unit, b_unit):
    """One element is subnormal, or two products cancel to one unit in their last place."""
    for row, column, k in [(0, 0, 0), (13, 17, 30), (28, 40, 599)]:
        a, b = np.zeros((29, 601)), np.zeros((601, 41))
        a[row, k : k + 2] = np.ldexp([129, 128] if a_unit > -133 else [1, 0], a_unit)
        b[k : k + 2, column] = np.ldexp([129, -130] if b_unit > -133 else [1, 0], b_unit)
        result = clgemm.gemm(a.astype("bfloat16"), b.astype("bfloat16"), out_dtype="float32")
        assert result[row, column] != 0
        assert_same(result, np.float32(a @ b))


@pytest.mark.parametrize("kernel", native_kernels("gemmlowp", "int8"))
def test_every_layout_of_bytes(rng, kernel):
    """With VNNI, this pair has the sums of both operands corrected."""
    for m, n, k in SHAPES:
        a, b = random(rng, (m, k), "int8"), random(rng, (k, n), "uint8")
        for left, right in in_every_layout(a, b):
            assert_same(clgemm.gemmlowp(left, right, kernel=kernel), integer_product(a, b))


@pytest.mark.intel
@pytest.mark.parametrize(
    ("m", "n", "k"), [(300, 1100, 400), (900, 3, 1100), (48, 1100, 600), (1, 9000, 40), (1, 40, 20000)]
)
def test_blocks_that_fill_their_room(rng, m, n, k):
    a, b = small_integers(rng, (m, k), "float32"), small_integers(rng, (k, n), "float32")
    assert_same(clgemm.gemm(a, b), a @ b)
    assert_same(clgemm.gemm(a.copy("F"), b.copy("F")), a @ b)
    assert_same(clgemm.gemmlowp(a.astype("int8"), b.astype("int8")), (a @ b).astype("int32"))


def test_what_lies_beside_an_operand_stays_out_of_the_result(rng):
    whole = np.full((40, 40), np.nan, "float32")
    whole[:, :9] = small_integers(rng, (40, 9), "float32")
    b = whole[:, :9]
    assert_same(clgemm.gemm(b.T, b), b.T @ b)


@pytest.mark.parametrize("n", [1, 5])
def test_a_narrow_product_keeps_its_epilogue_when_turned(rng, n):
    a, b = (
        small_integers(rng, (2, 50, 270), "float32").swapaxes(1, 2),
        small_integers(rng, (2, 50, n), "float32"),
    )
    for c in (small_integers(rng, shape, "float32") for shape in [(n,), (270, 1), (2, 270, n)]):
        out = np.zeros((2, 270, n + 2), "float32")[..., 1:-1]
        assert_same(clgemm.gemm(a, b, c, alpha=2, beta=-1, out=out), 2 * (a @ b) - c)


@pytest.mark.intel
@pytest.mark.parametrize("dtype", ["float32", *map(thorough, ["float16", "int16", "int64"])])
@pytest.mark.parametrize(("m", "n", "k"), [(3, 3, 3), (9, 13, 5), (2, 3, 83)])
def test_batches_of_small_matrices(rng, dtype, m, n, k):
    """They are more than one work-group takes, in two dimensions, of which `a` repeats one."""
    a, b = small_integers(rng, (101, m, k), dtype), small_integers(rng, (3, 101, k, n), dtype)
    for right in b, b.swapaxes(2, 3).copy().swapaxes(2, 3):
        assert_same(clgemm.matmul(a, right), a @ b)


def test_small_matrices_keep_their_epilogue(rng):
    a, b, c = (small_integers(rng, shape, "float32") for shape in [(20, 2, 19), (20, 3, 19), (20, 2, 3)])
    for right in b.swapaxes(1, 2), b.swapaxes(1, 2).copy():
        out = np.zeros((20, 3, 2), "float32").swapaxes(1, 2)
        assert_same(clgemm.gemm(a, right, c, alpha=2, beta=-1, out=out), 2 * (a @ right) - c)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 2), (40, 1)])
def test_few_results_split_a_long_k(rng, m, n):
    a, b = small_integers(rng, (m, 50_003), "float32"), small_integers(rng, (50_003, n), "float32")
    assert clgemm.Gemm(a, b).workspace_bytes > 0
    for right in b, b.copy("F"):
        assert_same(clgemm.gemm(a, right), a @ b)


@pytest.mark.parametrize("kernel", [None, *FLOAT_KERNELS])
def test_quantized_weights_are_never_dequantized_whole(rng, kernel):
    params = QParams(
        2.0 ** rng.integers(-2, 2, (10, 70)), rng.integers(-8, 8, (10, 70)), bits=4, axis=0, block=32
    )
    w, x = QuantizedArray(rng.integers(-8, 8, (300, 70)), params), small_integers(rng, (99, 300), "float32")
    assert _tuner._Linear(x, w, kernel).workspace_bytes == 0
    assert_same(linear(x, w, kernel=kernel), x @ w.dequantize())
