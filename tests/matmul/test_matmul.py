"""matmul's shapes, kinds of array and errors, and the ways in which complex products are laid out."""

import numpy as np
import pytest
from matmul_operands import assert_same, check, operand
from tiers import thorough

import clgemm
from clgemm import _core, _pieces


def disguised(rng, x):
    """The same values, lying in one of the ways that NumPy allows."""
    way = rng.integers(7) if x.ndim else 0
    if way == 1:
        return np.asfortranarray(x)
    if way == 2:
        return np.repeat(x, 2, -1)[..., ::2]
    if way == 3:
        return np.flip(np.flip(x).copy())
    if way == 4:
        return x.astype(x.dtype.newbyteorder())
    if way == 5:
        return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)
    return x.swapaxes(-1, -2).copy().swapaxes(-1, -2) if way == 6 and x.ndim > 1 else x


def random_shapes(rng):
    m, n, k = (int(size) for size in rng.choice([0, 1, 2, 5, 17, 70], 3, p=[0.05, 0.2, 0.15, 0.2, 0.2, 0.2]))
    batches = rng.integers(1, 4, rng.integers(4))
    of_a, of_b = (np.where(rng.random(len(batches)) < 0.3, 1, batches)[rng.integers(2) :] for _ in "ab")
    return (k,) if rng.random() < 0.15 else (*of_a, m, k), (k,) if rng.random() < 0.15 else (*of_b, k, n)


@pytest.mark.parametrize(
    ("a_dtype", "b_dtype"), [thorough("f4", "f4"), ("c8", "c8"), ("c8", "i2"), ("f4", "c8")]
)
def test_shapes_and_strides(rng, a_dtype, b_dtype):
    for _ in range(150):
        a_shape, b_shape = random_shapes(rng)
        a, b = (
            disguised(rng, operand(rng, *each, "f4")) for each in [(a_shape, a_dtype), (b_shape, b_dtype)]
        )
        expected = np.matmul(a, b)
        assert_same(clgemm.matmul(a, b), expected)
        out = disguised(rng, np.ones(expected.shape, expected.dtype))
        assert clgemm.matmul(a, b, out) is out
        np.testing.assert_array_equal(out, expected)


def test_shapes_of_out_are_taken_and_refused_as_by_numpy(rng):
    taken = 0
    for _ in range(3000):
        a, b, out = (
            operand(rng, rng.choice([1, 2, 0], rng.integers(4), p=[0.5, 0.45, 0.05]), "c8") for _ in range(3)
        )
        if out.ndim == 0 and b.ndim > 1:
            continue  # NumPy then takes b's last axis for K.
        try:
            expected = np.matmul(a, b, out.copy())
        except ValueError:
            with pytest.raises(ValueError, match=r"^matmul: "):
                clgemm.matmul(a, b, out)
        else:
            assert_same(clgemm.matmul(a, b, out), expected)
            taken += 1
    assert taken > 100


def test_out_may_be_an_operand_or_a_tuple(rng):
    a = operand(rng, (17, 17), "c8")
    expected, resident = a @ a, clgemm.to_device(a)
    assert clgemm.matmul(a, a, out=(a,)) is a
    assert clgemm.matmul(resident, resident, resident) is resident
    assert_same(a, expected)
    assert_same(resident.numpy(), expected)
    assert_same(clgemm.matmul(a[:1, :1], [np.complex64(1)], out=(None,)), a[0, :1])
    assert clgemm.matmul(np.float32([2]), np.float32([3]), np.empty((), object)).item() == 6


def test_the_result_is_resident_if_neither_operand_is_on_the_host(rng):
    x = operand(rng, (17, 17), "f4")
    resident, prepared = clgemm.to_device(x), clgemm.prepare(x)
    for b in resident, prepared:
        assert_same(clgemm.matmul(x, b), x @ x)
        assert_same(clgemm.matmul(resident, b).numpy(), x @ x)
    assert_same(clgemm.matmul(resident, x), x @ x)
    assert_same(clgemm.matmul(resident, prepared, np.empty_like(x)), x @ x)
    assert_same(clgemm.matmul(x, x, clgemm.empty(x.shape, "complex128").T).numpy(), (x @ x).astype(complex))
    vector = clgemm.to_device(x[0])
    assert clgemm.matmul(vector, vector).shape == ()


@pytest.mark.sweep
@pytest.mark.parametrize(("a_dtype", "b_dtype"), [("c8", "f4"), ("c8", "c8"), ("i1", "i1"), ("f4", "i1")])
@pytest.mark.thorough
def test_packed_operands(rng, a_dtype, b_dtype):
    a, b = operand(rng, (2, 19, 37), a_dtype), operand(rng, (37, 41), b_dtype)
    left, right = (
        clgemm.reshape_lhs(a, clgemm.LhsInfo(3, 3, 2)),
        clgemm.reshape_rhs(b, clgemm.RhsInfo(3, 3, 2)),
    )
    assert_same(clgemm.matmul(left, right).numpy(), a @ b)
    if b_dtype != "c8":
        assert_same(clgemm.matmul(a, clgemm.prepare(b)), a @ b)


def test_array_likes_and_subclasses():
    class Tagged(np.ndarray):
        def __array_finalize__(self, source):
            self.tag = getattr(source, "tag", None)

    x = np.float32([[1, 2], [3, 4]])
    check([x[0], x[1]], memoryview(x))
    tagged = x.view(Tagged)
    tagged.tag = "kept"
    check(x, tagged)
    check(tagged[0], tagged[1])
    assert clgemm.matmul(x, tagged).tag == "kept"
    check(tagged, x.view(np.matrix))
    check(x.view(np.matrix), x[0])


@pytest.mark.parametrize(
    ("a", "options", "error", "message"),
    [
        (np.ones(2, object), {}, TypeError, "dtype object, which no device has"),
        (np.ones(2, np.clongdouble), {}, TypeError, "which no device has"),
        (np.ones(2), {"dtype": object}, TypeError, "which no device has"),
        (np.array(["a", "b"]), {}, TypeError, "did not contain a loop"),
        (np.ones(2, "m8[s]"), {}, TypeError, "did not contain a loop"),
        (np.ma.ones(2), {}, TypeError, "masked array"),
        (2.0, {}, ValueError, "a is a scalar"),
        (np.ones(3), {}, ValueError, "a has 3 columns but b has 2 rows"),
        (np.ones(2), {"dtype": "int8"}, TypeError, "Cannot cast ufunc 'matmul' input 0"),
        (np.ones(2), {"dtype": "nonsense"}, TypeError, "nonsense"),
        (np.ones(2), {"out": [0.0]}, TypeError, "out must be a NumPy array or a DeviceArray"),
        (np.ones(2), {"out": ()}, ValueError, "a tuple of 0"),
        (np.ones(2), {"out": np.broadcast_to(0.0, ())}, ValueError, "read-only"),
        (np.ones(2), {"axes": []}, TypeError, "axes"),
    ],
)
def test_errors(a, options, error, message):
    with pytest.raises(error, match=message):
        clgemm.matmul(a, np.ones(2), **options)


@pytest.mark.parametrize("dtype", ["bool", "int32", "complex64"])
def test_gemm_and_prepare_still_refuse(dtype):
    x = np.ones((2, 2), dtype)
    for call in lambda: clgemm.gemm(x, x), lambda: clgemm.prepare(x):
        with pytest.raises(TypeError, match=dtype):
            call()


@pytest.mark.intel
@pytest.mark.parametrize(
    "dtype", ["int32", "complex64", *map(thorough, ["bool", "int8", "int16", "int64", "complex128"])]
)
def test_the_chosen_kernels(rng, dtype):
    check(operand(rng, (50, 300), dtype), operand(rng, (300, 45), dtype))


# Shapes for joining the parts and for expanding b, whole and in halves.
COMPLEX_WAYS = [
    (3, 300, 260, "C"),
    (300, 3, 260, "F"),
    (300, 40, 33, "C"),
    (140, 261, 253, "C"),
    (260, 259, 261, "F"),
]


@pytest.mark.parametrize(("m", "n", "k", "order"), COMPLEX_WAYS)
def test_complex_parts_are_as_accurate_as_the_plain_formula(rng, m, n, k, order):
    """Three multiplications, in place of four, would lose an imaginary part that is this small."""
    a, b = ((rng.random(shape) + 1e-6j * rng.random(shape)).astype("c8") for shape in [(m, k), (k, n)])
    got, exact = clgemm.matmul(a.copy(order), b), a.astype("c16") @ b.astype("c16")
    np.testing.assert_allclose(got.view("f4"), np.ascontiguousarray(exact).view("f8"), rtol=2e-6)


@pytest.mark.parametrize(("m", "n", "k", "order"), COMPLEX_WAYS)
def test_infinity_and_nan_reach_only_their_own_row_and_column(m, n, k, order):
    a, b = np.full((m, k), 1 + 2j, "c8", order), np.full((k, n), 3 - 1j, "c8")
    a[1, 5], b[7, 2] = complex(np.inf, 1), complex(1, np.nan)
    expected = np.full((m, n), k * (5 + 5j), "c8")
    expected[1], expected[:, 2] = complex(np.inf, -np.inf), complex(np.nan, np.nan)
    np.testing.assert_array_equal(clgemm.matmul(a, b).view("f4"), expected.view("f4"))


@pytest.fixture
def in_pieces(monkeypatch):
    """Gives matmul as on a device that takes no array over 400 bytes."""
    whole = _core.matmul

    def limited(a, b, out=None, **options):
        result = whole(a, b, **options)
        if any(isinstance(x, np.ndarray) and x.nbytes > 400 for x in (a, b, result)):
            return _pieces.retry("matmul", (a, b, out), options, MemoryError(), clgemm.default_device())
        return whole(a, b, out, **options)

    monkeypatch.setattr(_core, "matmul", limited)
    monkeypatch.setattr(_pieces, "_SMALLEST_BYTES", 0)
    return limited


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["int64", *map(thorough, ["bool", "int8", "complex64"])])
@pytest.mark.parametrize(
    "shapes", [((23, 9), (9, 31)), ((3, 1, 7, 25), (2, 25, 6)), ((900,), (900,))], ids=str
)
def test_in_pieces(rng, in_pieces, shapes, dtype):
    a, b = (operand(rng, shape, dtype) for shape in shapes)
    expected = a @ b
    assert_same(in_pieces(a, b), expected)
    wider = np.empty((2, *expected.shape), np.complex128)
    assert in_pieces(a, b, (wider,)) is wider
    np.testing.assert_array_equal(wider, [expected.astype(complex)] * 2)
    assert_same(in_pieces(clgemm.to_device(a), b), expected)
    assert_same(in_pieces(a, b, clgemm.empty(expected.shape, complex)).numpy(), np.asarray(expected, complex))


@pytest.mark.thorough
def test_pieces_of_float16_are_rounded_first_and_summed_in_float32(in_pieces):
    a = np.r_[2049, 1, np.full(1022, 2.0**-10)].astype(np.float32)
    assert_same(in_pieces(a, np.ones(1024, np.float32), dtype=np.float16), np.float16(2050))
    a[2:] = 2.0**-9
    a[1] = 0.5
    assert_same(in_pieces(a, np.ones(1024, np.float32), dtype=np.float16), np.float16(2050))


SMALL_DEVICE = """
import clgemm, numpy as np
column = (np.arange(6000)[:, None] % 100 * (1 + 2j)).astype("c8")
assert np.array_equal(clgemm.matmul(column, column.T), column * column.T)
"""


@pytest.mark.thorough
@pytest.mark.skipif(
    clgemm.default_device().platform != "Portable Computing Language", reason="only PoCL can be made small"
)
def test_a_result_beyond_one_buffer(run_python):
    result = run_python("-c", SMALL_DEVICE, POCL_MEMORY_LIMIT="1")
    assert (result.returncode, result.stderr) == (0, "")


INTERRUPTED = """
import clgemm, numpy as np, signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
endless = np.broadcast_to(np.int32(1), (2**13, 2**22))
small = np.ones((50, 50), np.int32)
clgemm.matmul(small, small, _kernel="blocks_4x8x4")
signal.setitimer(signal.ITIMER_REAL, 0.3)
try:
    clgemm.matmul(endless, endless.T, _kernel="blocks_4x8x4")
except KeyboardInterrupt:
    print(clgemm.matmul(small, small)[0, 0])
"""


@pytest.mark.thorough
def test_a_long_product_is_interrupted(run_python):
    assert run_python("-c", INTERRUPTED).stdout == "50\n"


@pytest.mark.sweep
@pytest.mark.parametrize("kernel", ["tiled_32x32x16/1", thorough("tiled_32x32x16_packed/1")])
def test_scratch_memory_is_at_most_a_copy_of_each_operand(rng, kernel):
    for _ in range(300):
        m, n, k = (int(size) for size in np.exp(rng.uniform(np.log(200), np.log(5000), 3)))
        dtypes = rng.choice(["c8", "f4", "i2"], 2, p=[0.6, 0.2, 0.2])
        a, b = (
            np.empty(shape, dtype, rng.choice(["C", "F"]))
            for shape, dtype in zip([(m, k), (k, n)], dtypes, strict=True)
        )
        if "c8" in dtypes:
            workspace_bytes = _core.configure("matmul", (a, b), {"_kernel": kernel}).summary()[1]
            assert workspace_bytes <= 8 * (m + n + 128) * (k + 4) + (1 << 20)
