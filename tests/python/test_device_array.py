"""DeviceArray as an array. NumPy is the reference throughout."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from reference import assert_same, random, small_integers

import clgemm

X = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)


@pytest.fixture
def d():
    return clgemm.to_device(X)


def allocations():
    return clgemm.default_device()._details["allocations"]


def random_keys(rng, shape):
    def bound(size):
        return None if rng.random() < 0.5 else int(rng.integers(-size - 2, size + 3))

    keys = [
        int(rng.integers(-size, size))
        if size and rng.random() < 0.2
        else slice(bound(size), bound(size), [None, 2, -1, -1, -3][rng.integers(5)])
        for size in shape
    ]
    first, end = sorted(rng.integers(len(keys) + 1, size=2))
    keys[first:end] = [...]
    keys.insert(rng.integers(len(keys) + 1), None)
    return tuple(keys)


@pytest.mark.intel
@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "complex128"])
def test_views_of_views(rng, dtype):
    whole = rng.integers(1, 100, (7, 3, 40)).astype(dtype)
    resident = clgemm.to_device(whole)
    for _ in range(60):
        expected, view = whole, resident
        for _ in range(2):
            keys, before = random_keys(rng, expected.shape), allocations()
            order = rng.permutation(expected[keys].ndim)
            expected, view = expected[keys].transpose(order), view[keys].transpose(order)
            assert allocations() == before
            assert (view.shape, view.size, view.nbytes) == (expected.shape, expected.size, expected.nbytes)
            assert_same(view, expected)
        assert_same(view.T, expected.T)
        assert_same(view.reshape(-1), expected.reshape(-1))


@pytest.mark.parametrize(
    "key", [(), ..., None, -1, np.int8(2), np.array(1), (1, 2, 3), np.s_[:: 10**30], np.s_[9:], np.s_[:, 3:1]]
)
def test_keys(d, key):
    assert isinstance(d[key], clgemm.DeviceArray)
    assert_same(d[key], np.asarray(X[key]))


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (4, IndexError, "index 4 is out of bounds for axis 0 with size 4"),
        ((None, 0, -6), IndexError, "index -6 is out of bounds for axis 1"),
        ((0, 0, 0, 0), IndexError, "too many indices"),
        ((..., 0, ...), IndexError, "one ellipsis"),
        (1.0, IndexError, "not by a float"),
        (True, IndexError, "not by a bool"),
        ([0, 1], IndexError, "not by a list"),
        (X > 3, IndexError, "not by a ndarray"),
        (np.s_[::0], ValueError, "zero"),
        (np.s_[:1.5], TypeError, "integers"),
        ((None,) * 30, ValueError, "is 32"),
    ],
)
def test_wrong_keys(d, key, error, message):
    with pytest.raises(error, match=message):
        d[key]


def test_a_view_keeps_the_memory_from_the_pool():
    view = clgemm.to_device(X)[1:][::-1]
    clgemm.to_device(np.zeros_like(X))
    assert_same(view, X[:0:-1])


def test_transposes(d):
    for order in [(), (None,), (1, 2, 0), ((2, 0, 1),), ([0, -1, 1],)]:
        assert_same(d[::-1].transpose(*order), X[::-1].transpose(*order))
    assert_same(d.mT, X.swapaxes(1, 2))
    assert d[0, 0, 0].transpose().shape == ()
    for order in [(0, 1), (0, 0, 1), (0, 1, 3)]:
        with pytest.raises(ValueError, match=r"ax[ei]s"):
            d.transpose(order)
    with pytest.raises(ValueError, match="two dimensions"):
        _ = d[0, 0].mT


def test_length_and_iteration(d):
    assert len(d) == 4 and len(d[:0]) == 0
    assert [float(x) for x in d[0, 1]] == X[0, 1].tolist()
    assert_same(np.array(list(d)), X)
    assert_same(np.array(list(reversed(d))), X[::-1])
    assert 45 in d and 0.5 not in d
    for function in (len, iter):
        with pytest.raises(TypeError, match="0-d"):
            function(d[0, 0, 0])


@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16, "int8", bool, complex])
def test_astype(d, dtype):
    converted = d[::-1, 1:, ::2].astype(dtype)
    assert isinstance(converted, clgemm.DeviceArray)
    assert_same(converted, X[::-1, 1:, ::2].astype(dtype))


def test_copies_are_their_own(d):
    assert d.astype("float32", copy=False) is d
    copies = [d.copy(), d.astype("float32"), copy.copy(d), copy.deepcopy(d)]
    clgemm.gemm(d, np.zeros((6, 6), np.float32), out=d)
    for each in copies:
        assert_same(each, X)
    with pytest.raises(TypeError, match="does not support"):
        d.astype(object)


def test_numbers(d):
    assert (float(d[1, 2, 3]), int(d[1, 2, 3]), complex(d[1, 2, 3])) == (45.0, 45, 45 + 0j)
    assert f"{d[1, 2, 3]:.2f} {d[0, 0]}" == f"45.00 {d[0, 0]!r}"
    assert d[1:2, 0, :1].item() == 30 and type(d.astype("int16")[0, 0, 1].item()) is int
    for place in [(7,), (-2,), (1, 2, -1), ((1, 2, 3),)]:
        assert d.T.item(*place) == X.T.item(*place)
    for place, error in [((), ValueError), ((120,), IndexError), ((0, 0), ValueError)]:
        with pytest.raises(error):
            d.item(*place)
    with pytest.raises(TypeError):
        float(d)


def enormous():
    """It takes 24 bytes on the device, and would take petabytes on the host."""
    row = clgemm.to_device(X[0, 0])
    return row._view((2**24, 2**24, 6), row.dtype, None, 0, (0, 0, 4))


def test_only_what_is_needed_is_downloaded():
    assert repr(enormous()).count("...") == 7
    assert enormous().item(2**24 - 1, 5, 4) == 4
    with pytest.raises(ValueError, match="ambiguous"):
        bool(enormous())


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (1001,), (7, 8, 1, 9, 6), (40, 50)])
@pytest.mark.parametrize("edge_items", [1, 3])
def test_repr_shows_what_numpy_does(rng, shape, edge_items):
    x = random(rng, shape, "int16")
    with np.printoptions(edgeitems=edge_items):
        text = repr(clgemm.to_device(np.flip(x))[(np.s_[::-1],) * len(shape)])
        assert text.startswith(f"<clgemm.DeviceArray {shape} int16 on {clgemm.default_device().name}")
        assert text.endswith(np.array2string(x, separator=", ") + ">")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pickling(d, dtype):
    view = d.astype(dtype)[::-1, 2]
    loaded = pickle.loads(pickle.dumps(view))
    assert isinstance(loaded, clgemm.DeviceArray)
    assert_same(loaded, X.astype(dtype)[::-1, 2])


def test_its_pickle_format_opens():
    """This is what the pickle holds. It must never change."""
    from clgemm._pickling import restore

    assert_same(restore(2, "DeviceArray", {"data": X}), X)
    with pytest.raises(ValueError, match="upgrade clgemm"):
        restore(4, "DeviceArray", {})


@pytest.mark.sweep
def test_the_operator_runs_on_the_device(rng, monkeypatch):
    a, b = small_integers(rng, (2, 6, 6), "float32")
    calls, matmul = [], clgemm.matmul
    monkeypatch.setattr(clgemm._core, "matmul", lambda *args, **kw: calls.append(1) or matmul(*args, **kw))
    lefts = [a, a.tolist(), clgemm.to_device(a), clgemm.reshape_lhs(a, clgemm.LhsInfo(2, 2))]
    rights = [b, clgemm.to_device(b), clgemm.prepare(b)]
    pairs = [(i, j) for i in range(4) for j in range(3) if i > 1 or j]
    for i, j in pairs:
        product = lefts[i] @ rights[j]
        assert type(product) is (clgemm.DeviceArray if i > 1 and j else np.ndarray)
        np.testing.assert_array_equal(np.asarray(product), a @ b)
    assert len(calls) == len(pairs)
    for target in (a.copy(), clgemm.to_device(a)):
        row = target[1]
        row @= rights[1]
        assert_same(target, np.vstack([a[0], a[1] @ b, a[2:]]))
        with pytest.raises(ValueError, match="two dimensions"):
            target @= rights[1][0]
    assert len(calls) == len(pairs) + 2


def test_the_operator_refuses_what_numpy_does(d):
    for wrong in (2.0, np.float32(2), X):
        with pytest.raises(ValueError):
            d @ wrong
        with pytest.raises(ValueError):
            wrong @ d


def test_an_array_with_a_product_of_its_own_keeps_it(d):
    class Lazy:
        def __rmatmul__(self, other):
            return "lazy"

    assert d @ Lazy() == "lazy"


@pytest.mark.sweep
def test_numpy_still_downloads_for_everything_else(d):
    assert_same(X + d, X + X)
    assert_same(np.float32(2) * d, 2 * X)
    assert_same(np.sqrt(d), np.sqrt(X))
    assert_same(np.sum(d, axis=1, where=d.astype(bool)), X.sum(axis=1))
    assert_same(np.concatenate([d, d]), np.concatenate([X, X]))
    product = np.matmul(d, d.mT)
    assert type(product) is np.ndarray
    assert_same(product, X @ X.swapaxes(1, 2))
    assert_same(np.asarray(clgemm.prepare(X)), X)
    for write in (lambda: np.negative(X, out=d), lambda: np.add.at(d, 0, 1), lambda: d + d):
        with pytest.raises(TypeError):
            write()
