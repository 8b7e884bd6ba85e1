"""Whatever NumPy can hand over, `out`, and DeviceArray."""

import numpy as np
import pytest
import reference
from reference import WRITABLE_FORMS, assert_same, integer_product, random, small_integers

import clgemm

# Runtimes differ in how they treat host memory.
pytestmark = pytest.mark.intel


class HasArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def read_only(x):
    view = x.view()
    view.flags.writeable = False
    return view


FORMS = {**WRITABLE_FORMS, "read-only": read_only, "__array__": HasArray}


@pytest.mark.parametrize("form", FORMS.values(), ids=list(FORMS))
def test_inputs_in_any_form(rng, form):
    a, b, c = (small_integers(rng, shape, "float32") for shape in [(21, 34), (34, 19), (21, 19)])
    given = [form(x) for x in (a, b, c)]
    assert_same(clgemm.gemm(*given), a @ b + c)
    assert_same(clgemm.topk(given[0], 3).indices, reference.topk(a, 3)[1])
    assert_same(clgemm.to_device(given[1]), b)
    for array, original in zip(given, (a, b, c), strict=True):
        np.testing.assert_array_equal(np.asarray(array), original)
    qa, qb = random(rng, (21, 34), "uint8"), random(rng, (34, 19), "int8")
    assert_same(
        clgemm.gemmlowp(form(qa), form(qb), a_zero_point=1, b_zero_point=2), integer_product(qa, qb, 0, 1, 2)
    )


def test_broadcast_mapped_and_listed_inputs(rng, tmp_path):
    a = np.broadcast_to(small_integers(rng, 9, "float32"), (2, 5, 9))
    b = np.broadcast_to(small_integers(rng, (9, 1), "float32"), (9, 4))
    assert_same(clgemm.gemm(a, b), a @ b)
    np.save(tmp_path / "a.npy", a)
    assert_same(clgemm.gemm(np.load(tmp_path / "a.npy", mmap_mode="r"), b), a @ b)
    assert clgemm.topk([[1, 5, 2]], 1).indices.tolist() == [[1]]


def test_masked_arrays_are_refused():
    masked = np.ma.masked_less(np.eye(2, dtype=np.float32), 1)
    for call in [
        lambda: clgemm.gemm(masked.data, masked),
        lambda: clgemm.topk(masked, 1),
        lambda: clgemm.to_device(masked),
        lambda: clgemm.prepare(masked),
    ]:
        with pytest.raises(TypeError, match="masked"):
            call()


@pytest.mark.parametrize("form", WRITABLE_FORMS.values(), ids=list(WRITABLE_FORMS))
def test_out_in_any_form(rng, form):
    a, b = small_integers(rng, (21, 34), "float32"), small_integers(rng, (34, 19), "float32")
    for first in [a, clgemm.to_device(a)]:
        out = form(np.full((21, 19), 7, np.float32))
        assert clgemm.gemm(first, b, out=out) is out
        np.testing.assert_array_equal(np.asarray(out), a @ b)
    pair = form(np.zeros((21, 3), np.float32)), form(np.zeros((21, 3), np.int64))
    clgemm.TopK(a, 3)(a, out=pair)
    for out, expected in zip(pair, reference.topk(a, 3), strict=True):
        np.testing.assert_array_equal(np.asarray(out), expected)


def test_out_leaves_its_surroundings_alone():
    ones = np.ones((3, 3), np.float32)
    for index in [np.s_[1:4, 1:4], np.s_[::2, ::2]]:
        whole, expected = np.zeros((2, 5, 5), np.float32)
        clgemm.gemm(ones, ones, out=whole[index])
        expected[index] = 3
        assert_same(whole, expected)


@pytest.mark.parametrize("size", [2, 999])
@pytest.mark.parametrize("place", [np.copy, clgemm.to_device])
def test_out_may_overlap_an_input(rng, size, place):
    a = small_integers(rng, (size, size), "float32")
    x = place(a)
    assert_same(clgemm.gemm(x, x, out=x), a @ a)
    x = place(a)
    assert_same(clgemm.gemm(a, a, x, out=x.T), a @ a + a)


def test_empty_resident_arrays_do_not_overlap():
    b, out = clgemm.empty((3, 0), "float32"), clgemm.empty((3, 0), "float32")
    assert clgemm.gemm(np.ones((3, 3), np.float32), b, out=out) is out
    assert clgemm.gemm(b, np.ones((0, 0), np.float32), out=b) is b
    pair = out, clgemm.empty((3, 0), "int64")
    assert clgemm.TopK(b, 0)(b, out=pair).indices is pair[1]


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (
            np.full((2, 3), 7, np.float32),
            ValueError,
            r"out has shape \(2, 3\) but the result has shape \(2, 2\)",
        ),
        (np.full((2, 2), 7, np.float16), TypeError, "out is float16 but the result is float32"),
        (read_only(np.full((2, 2), 7, np.float32)), ValueError, "read-only"),
        ([[7.0, 7.0], [7.0, 7.0]], TypeError, "not list"),
    ],
)
def test_a_refused_out_is_untouched(out, error, message):
    with pytest.raises(error, match=message):
        clgemm.gemm(np.eye(2, dtype=np.float32), np.eye(2, dtype=np.float32), out=out)
    assert (np.asarray(out) == 7).all()


def test_the_first_operand_decides_where_the_result_is():
    host = np.eye(3, dtype=np.float32)
    resident = clgemm.to_device(host)
    assert isinstance(clgemm.gemm(resident, host), clgemm.DeviceArray)
    assert isinstance(clgemm.gemm(host, resident), np.ndarray)
    assert all(isinstance(x, clgemm.DeviceArray) for x in clgemm.topk(resident, 1))


def test_host_inputs_have_been_read_when_a_call_returns(rng):
    a, b = small_integers(rng, (2, 1200, 1200), "float32")
    expected = a @ b
    result = clgemm.gemm(clgemm.to_device(a), b)
    b[...] = np.nan
    assert_same(result, expected)


def test_results_reuse_memory_but_never_share_it():
    ones = np.ones((600, 1), np.float32)
    first = clgemm.gemm(ones, ones.T)
    address, view = first.ctypes.data, first[1:]
    del first
    second = clgemm.gemm(ones, ones.T, alpha=2)
    assert (view == 1).all() and second.flags.owndata
    del view
    third = clgemm.gemm(ones, ones.T, alpha=3)
    assert third.ctypes.data == address and (second == 2).all()
    third.resize(10**6, refcheck=False)
    assert third[0] == 3


def test_device_array(rng):
    x = random(rng, (2, 3, 4), "int16")
    resident = clgemm.to_device(x)
    assert (resident.shape, resident.dtype, resident.nbytes) == (x.shape, x.dtype, x.nbytes)
    assert resident.device is clgemm.default_device() and clgemm.to_device(resident) is resident
    assert_same(resident.T, x.T)
    assert_same(resident.reshape(6, -1), x.reshape(6, 4))
    assert_same(resident.T.reshape((24,)), x.T.reshape(24))
    assert_same(np.asarray(resident, np.float32), x.astype(np.float32))
    assert "(2, 3, 4) int16" in repr(resident)
    assert clgemm.empty((0, 5), "uint8").numpy().shape == (0, 5)
    with pytest.raises(ValueError, match="cannot reshape"):
        resident.reshape(5)
    with pytest.raises(MemoryError, match="at most"):
        clgemm.empty(2**50, "uint8")


@pytest.mark.parametrize("size", [(4 << 20) - 1, 4 << 20, (37 << 20) + 13])
def test_large_transfers(rng, size):
    x = random(rng, size, "uint8")
    assert np.array_equal(clgemm.to_device(x).numpy(), x)
