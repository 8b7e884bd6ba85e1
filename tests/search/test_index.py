import copy
import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from neighbours import METRICS, check_search
from reference import assert_same

import clgemm
from clgemm import Index, _index
from clgemm._pickling import restore
from clgemm.quant import QParams, QuantizedArray, quantize

# Ways to store vectors, each with a metric. Between them they have every part that a store can have.
STORES = {
    "float64": (np.float64, "cosine"),
    "float16": (np.float16, "l2"),
    "bfloat16": (lambda x: x.astype("bfloat16"), "dot"),
    "fp8": (lambda x: x.astype("float8_e4m3fn"), "cosine"),
    "fp4": (lambda x: x.astype("float4_e2m1fn"), "cosine"),
    "int8": (functools.partial(quantize, axis=0, symmetric=True), "cosine"),
    "uint8": (functools.partial(quantize, axis=0, dtype="uint8", symmetric=False), "l2"),
    "int8 per term": (functools.partial(quantize, axis=1, symmetric=False), "dot"),
    "3 bits in odd blocks": (functools.partial(quantize, axis=1, block=20, bits=3, symmetric=False), "l2"),
    "q8_0": (functools.partial(quantize, axis=1, format="q8_0"), "dot"),
    "q4_1": (functools.partial(quantize, axis=1, format="q4_1"), "cosine"),
    "nf4": (functools.partial(quantize, axis=1, format="nf4"), "l2"),
}


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def rows_of(vectors, rows):
    if not isinstance(vectors, QuantizedArray):
        return vectors[rows]
    old = vectors.params
    if old.axis == 1 and not old.block:
        return QuantizedArray(vectors.values[rows], old)
    arrays = {
        name: getattr(old, name) if np.ndim(getattr(old, name)) == 0 else getattr(old, name)[rows]
        for name in ("scale", "zero_point", "offset")
    }
    options = {name: getattr(old, name) for name in ("dtype", "bits", "axis", "block", "codebook")}
    return QuantizedArray(vectors.values[rows], QParams(**arrays, **options))


def added_in_parts(vectors, metric, *cuts):
    index = Index(rows_of(vectors, slice(cuts[0])), metric)
    for rows in map(slice, cuts, [*cuts[1:], None]):
        index.add(rows_of(vectors, rows))
    return index


def assert_same_results(a, b):
    for left, right in zip(a, b, strict=True):
        assert_same(np.asarray(left), np.asarray(right))


@pytest.mark.parametrize("name", STORES)
def test_every_format_however_it_is_added(rng, name):
    convert, metric = STORES[name]
    x, queries = normal(rng, 403, 125), normal(rng, 5, 125)
    x[7] = queries[1] = 0
    vectors = convert(x)
    index = added_in_parts(vectors, metric, 1, 2, 37, 37, 300)
    assert len(index) == 403 and index.nbytes < 2 * vectors.nbytes + (32 << 10)
    for k in (3, 403):
        found = index.search(queries, k)
        check_search(found, vectors, queries, metric)
        assert_same_results(pickle.loads(pickle.dumps(index)).search(queries, k), found)


@pytest.mark.parametrize("name", ["float16", "uint8", "bfloat16"])
def test_a_result_does_not_depend_on_the_other_queries(rng, name):
    convert, metric = STORES[name]
    vectors, queries = convert(normal(rng, 700, 300)), normal(rng, 500, 300)
    index = Index(vectors, metric)
    few = index.search(queries[:2], 4)
    check_search(few, vectors, queries[:2], metric)
    assert_same_results([part[:2] for part in index.search(queries, 4)], few)


@pytest.mark.parametrize("metric", METRICS)
def test_any_shape_and_k(rng, metric):
    for n, d, m in [(1, 1, 2), (17, 3, 2), (1000, 1, 3), (1531, 33, 14), (200, 600, 2)]:
        x, queries = normal(rng, n, d), normal(rng, m, d)
        index = Index(x, metric)
        for k in {0, 1, min(n, 10), n // 2, n}:
            check_search(index.search(queries, k), x, queries, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_a_large_k_that_still_rules_chunks_out(rng, metric):
    x, queries = normal(rng, 24_001, 9), normal(rng, 3, 9)
    check_search(Index(x, metric).search(queries, 700), x, queries, metric)


@pytest.mark.parametrize("name", ["float64", "float16", "bfloat16", "int8", "uint8", "nf4"])
def test_a_large_k_starts_with_the_bits_of_a_small_one(rng, name):
    """With the large one a CPU scans, in parts or in blocks, and tensor cores keep runners-up."""
    convert, metric = STORES[name]
    x, queries = normal(rng, 12_021, 21), normal(rng, 150, 21)
    x[[40, 41, 47, 70, -1]] = queries[0] + normal(rng, 5, 21) / 64
    vectors = convert(x)
    index = Index(vectors, metric)
    found = index.search(queries, 60)
    check_search(found, vectors, queries, metric)
    assert_same_results(index.search(queries, 5), [part[:, :5] for part in found])
    assert_same_results(index.search(queries[:3], 400)[0][:, :60], found.values[:3])
    assert_same_results(index.search(queries[:3], 60), [part[:3] for part in found])


@pytest.mark.parametrize(("metric", "dtype"), [("dot", "float32"), ("l2", "float32"), ("l2", "float16")])
def test_ties_go_to_the_lower_index(rng, metric, dtype):
    few = np.float32(rng.integers(-1, 2, (5000, 4)))
    rising = np.arange(5000, dtype=np.float32)[:, None] // 3 * np.float32([1, 0, 0, 0])
    queries = np.float32([[1, 1, 1, 1], [0, 0, 0, 0], [2, -1, 0, 1]])
    for x in (few, rising, rising[::-1], np.ones_like(few)):
        for k in (1, 20, 40, 300):
            check_search(Index(x.astype(dtype), metric).search(queries, k), x, queries, metric, exactly=True)


@pytest.mark.parametrize("offset", [0, 30, 1e4])
def test_distances_survive_far_from_the_origin(rng, offset):
    x = normal(rng, 1500, 24) / 8 + np.float32(offset)
    queries = np.vstack([x[[3, 1499]], x[:2] + np.float32(0.05)])
    found = Index(x, "l2").search(queries, 5)
    check_search(found, x, queries, "l2")
    assert found.indices[:2, 0].tolist() == [3, 1499] and found.values[:2, 0].tolist() == [0, 0]


def test_cosines_ignore_any_length_and_a_zero_vector_has_0(rng):
    x = np.abs(normal(rng, 500, 8)) * np.float32(10.0 ** rng.integers(-30, 30, (500, 1)))
    x[[40, 7]] = 0
    queries = np.float32([[-1] * 8, [0] * 8, [1e25] * 8, [1e-25] * 8])
    found = Index(x, "cosine").search(queries, 3)
    check_search(found, x, queries, "cosine")
    assert found.indices[0, :2].tolist() == [7, 40] and found.indices[1].tolist() == [0, 1, 2]


def test_scores_are_ranked_before_any_rounding_to_float16():
    x = np.float16([[2048, i % 400 / 1024] for i in range(500)])
    assert Index(x, "l2").search([[2048, 1]] * 2, 2).indices.tolist() == [[399, 398]] * 2
    assert Index(x).search([[1, 1]] * 2, 2).indices.tolist() == [[399, 398]] * 2


def test_queries_are_not_confined_to_the_range_of_the_vectors(rng):
    x, queries = normal(rng, 600, 256), normal(rng, 3, 256)
    queries /= np.linalg.norm(queries, axis=1, keepdims=True)
    queries[0, 5] = 100
    for name in ("fp4", "fp8", "float16", "int8"):
        convert, metric = STORES[name]
        asked = np.vstack([queries, 1e6 * queries, 1e-9 * queries])
        check_search(Index(convert(x), metric).search(asked, 3), convert(x), asked, metric)


def test_vectors_with_an_offset_term_find_themselves(rng):
    x = normal(rng, 600, 16)
    x[:, 3] += 1000
    vectors = STORES["int8 per term"][0](x)
    distances, indices = Index(vectors, "l2").search(vectors.dequantize()[:100], 1)
    assert indices[:, 0].tolist() == list(range(100)) and not distances.any()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("name", ["float16", "bfloat16", "int8", "uint8"])
def test_what_rounding_takes_from_a_query_can_decide(rng, name, metric):
    """In the product, the last vector is behind a few, a list's worth, or all of the others."""
    convert, _ = STORES[name]
    half_step = {"float16": 2**-5, "bfloat16": 2**-2}.get(name, 0.5)
    query = np.float32([127, 100 + 0.9 * half_step, 100 - 0.9 * half_step, 2**-7 * half_step])
    for rivals in (1, 10, 100):
        x = np.full((3232, 4), -127, np.float32)
        x[: 32 * rivals : 32] = [127, -100, 100, 50]
        x[-1] = [127, 100, -100, -50]
        found = Index(convert(x), metric).search(query, 1)
        check_search(found, convert(x), query, metric)
        assert found.indices == [3231]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("name", ["float16", "bfloat16", "int8", "uint8", "fp8", "q8_0"])
def test_clusters_as_tight_as_the_rounding_of_a_query(rng, name, metric):
    centres = normal(rng, 4, 32)
    for spread in (0.003, 0.03, 0.3):
        x = centres[rng.integers(0, 4, 3000)] + spread * normal(rng, 3000, 32)
        vectors, queries = STORES[name][0](x), x[:20] + spread * normal(rng, 20, 32)
        check_search(Index(vectors, metric).search(queries, 4), vectors, queries, metric)


INTERRUPTED_SWEEP = """
import clgemm, itertools, numpy as np, signal
x = np.random.default_rng(0).standard_normal((16384, 512), "f") + 10_000
index = clgemm.Index(x, "l2")
# A query that is among the vectors would end its sweep there.
queries = 0.5 + np.resize(x, (1000 * index.device._details["compute_units"], 512))
index.search(queries[:2], 1)

# Signals that arrive during one launch make one call, so this counts the chances to stop.
chances = itertools.count()
def handler(number, frame):
    if next(chances) == 7:
        raise KeyboardInterrupt
signal.signal(signal.SIGALRM, handler)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
try:
    index.search(queries, 1)
except KeyboardInterrupt:
    print(index.search(x[7], 1).indices)
signal.setitimer(signal.ITIMER_REAL, 0)
"""


@pytest.mark.unsanitized
def test_a_search_that_scores_every_vector_is_interrupted(run_python):
    if clgemm.default_device().type == "gpu":
        pytest.skip("a GPU is done before it is asked")
    assert run_python("-c", INTERRUPTED_SWEEP).stdout == "[7]\n"


def test_a_base_in_several_buffers(rng):
    """A scale for each term, which the vectors of a buffer share, is a cheap way to start another."""
    parts = [
        QuantizedArray(rng.integers(-2, 3, (n, 4)), QParams([scale, 1, 1, 1], axis=1))
        for n, scale in [(3, 1), (400, 2), (500, 1), (1, 2)]
    ]
    queries, index = np.float32([[127, 0, 3, -127], [0, 0, 0, 0]]), Index(parts[0])
    for part in parts[1:]:
        index.add(part)
    for k in (5, 450, 904):
        whole = np.vstack([part.dequantize() for part in parts])
        check_search(index.search(queries, k), whole, queries, "dot", exactly=True)


def test_more_vectors_than_a_buffer_takes_need_bounded_scratch_memory(rng):
    x = np.float32(rng.integers(0, 50_000, ((1 << 20) + 77, 1)))
    index, queries = added_in_parts(x, "dot", 99), np.float32([[1], [-1]])
    check_search(index.search(queries, 30), x, queries, "dot", exactly=True)
    for m, k in [(1, 1), (1000, 10), (10**7, 100)]:
        assert index._vectors.summary(np.broadcast_to(queries[0], (m, 1)), k)[1] <= 128 << 20


def test_many_queries_go_in_blocks_and_host_arrays_in_pieces(rng, monkeypatch):
    x, queries = np.float32([[1], [-1], [0]]), normal(rng, (1 << 16) + 5, 1)
    assert_same(Index(x).search(queries, 1).indices, np.int64(queries < 0))
    monkeypatch.setattr(_index, "_PIECE_BYTES", 4000)
    x, queries = normal(rng, 700, 70), normal(rng, 30, 70)
    for vectors in (x, STORES["int8"][0](x)):
        check_search(copy.deepcopy(Index(vectors, "cosine")).search(queries, 4), vectors, queries, "cosine")


def test_adding_one_at_a_time_seldom_copies():
    index, sizes = Index(np.empty((0, 1), np.float32)), set()
    for _ in range(100):
        index.add(np.ones((128, 1), np.float32))
        sizes.add(index.nbytes)
    assert len(sizes) < 14


def test_resident_strided_and_single_queries(rng):
    x, queries = normal(rng, 300, 9), normal(rng, 6, 18)
    expected = Index(x).search(queries[1:, ::-2].copy(), 2)
    index = Index(clgemm.to_device(x.T.copy()).T)
    resident = index.search(clgemm.to_device(queries)[1:, ::-2], 2)
    assert all(isinstance(part, clgemm.DeviceArray) for part in resident)
    assert_same_results(resident, expected)
    assert_same_results(index.search(queries.astype(">f8")[1:, ::-2], 2), expected)
    assert_same_results(index.search(queries[1, ::-2], 2), [part[0] for part in expected])
    assert index.search(queries[:0, :9], 2).values.shape == (0, 2)
    assert np.isnan(index.search(clgemm.to_device(np.full(9, np.inf, np.float32)), 2).values.numpy()).all()


def test_threads_share_an_index(rng):
    x = normal(rng, 400, 5)
    index = Index(x, "l2")

    def use(i):
        index.add(x[:9] + 100)
        return index.search(x[i : i + 2], 1 + i % 11).indices[0, 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(40))) == list(range(40))
    assert len(index) == 760


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_failed_add_adds_nothing(rng, monkeypatch, bad):
    monkeypatch.setattr(_index, "_PIECE_BYTES", 4000)
    x, more = normal(rng, 200, 5), 10 * normal(rng, 900, 5)
    more[850, 4] = bad
    index = Index(x)
    with pytest.raises(ValueError, match="vector 1050 is not finite"):
        index.add(more)
    index.add(x[:50])
    check_search(copy.copy(index).search(x[:3], 4), np.vstack([x, x[:50]]), x[:3], "dot")


X = np.ones((3, 2), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Index(X, "L2"), ValueError, "metric"),
        (lambda: Index(X, None), TypeError, "metric"),
        (lambda: Index(X[0]), ValueError, r"shape \(2,\)"),
        (lambda: Index(X[:, :0]), ValueError, "d at least 1"),
        (lambda: Index(np.int8(X)), TypeError, "floats or a QuantizedArray"),
        (
            lambda: Index(QuantizedArray(np.int8(X), QParams(1), input_scale=[1, 2, 3])),
            ValueError,
            "input scales",
        ),
        (lambda: Index(X).add(X.T), ValueError, "3 columns, but the index has 2"),
        (lambda: Index(X).add(np.float64(X)), TypeError, "float64, but the index holds float32"),
        (lambda: Index(quantize(X[:0], QParams(1))).add(quantize(X, bits=4)), ValueError, "4 bits"),
        (lambda: Index(X).search(X, 4), ValueError, "k is 4, but must be from 0 to 3"),
        (lambda: Index(X).search(X, -(2**70)), ValueError, "k is -118"),
        (lambda: Index(X).search(X, 1.0), TypeError, "k must be an integer"),
        (lambda: Index(X).search(X.T, 1), ValueError, r"must be \(2,\) or \(m, 2\)"),
        (lambda: Index(X).search(X[None], 1), ValueError, r"shape \(1, 3, 2\)"),
        (lambda: Index(X).search(X * 1j, 1), TypeError, "real numbers"),
        (lambda: Index(X).search(np.float32([[1, 1], [1, np.nan]]), 1), ValueError, "query 1 .* NaN"),
        (lambda: restore(99, "Index", {}), ValueError, "upgrade clgemm"),
        (lambda: Index(X).search([1e39, 0], 1), ValueError, "overflows"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_format_1_opens():
    """This is what a pickle of format 1 holds. It must never change."""
    index = restore(1, "Index", {"metric": "l2", "parts": [("float32", (2, 1), 32, b"\0\0\x80?\0\0\x80@")]})
    assert repr(index) == f"<Index (2, 1) float32, by l2, on {index.device.name}>"
    assert_same_results(index.search(np.float32([3]), 2), [np.float32([1, 4]), np.int64([1, 0])])


def test_a_large_k_where_every_vector_beats_all_before_it():
    vectors = np.arange(30_000, 0, -1, dtype=np.float32)[:, None]
    found = clgemm.Index(vectors, "l2").search([0], 1000)
    assert found.indices.tolist() == list(range(29_999, 28_999, -1))
    assert found.values.tolist() == [i * i for i in range(1, 1001)]
