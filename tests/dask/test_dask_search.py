import numpy as np
import pytest
from neighbours import check_search

import clgemm

dask, da = map(pytest.importorskip, ["dask", "dask.array"])
pytest.importorskip("clgemm.dask")


@pytest.mark.parametrize("metric", ["dot", "l2"])
@pytest.mark.parametrize("k", [0, 3, 70])
def test_chunks_give_what_one_index_does(rng, metric, k):
    x, queries = (np.float32(rng.integers(-2, 3, (rows, 6))) for rows in (200, 5))
    vectors = da.from_array(x, ((1, 0, 40, 9, 30, 100, 20), (4, 2)))
    for asked, shape in [(queries, (5, k)), (da.from_array(queries, 3), (5, k)), (queries[0], (k,))]:
        lazy = clgemm.dask.search(vectors, asked, k, metric)
        assert [(part.shape, part.dtype) for part in lazy] == [(shape, np.float32), (shape, np.int64)]
        check_search(dask.compute(*lazy), x, np.asarray(asked), metric, exactly=True)


def test_whole_arrays_are_one_chunk(rng):
    x = rng.standard_normal((9, 1), np.float32)
    for vectors in (x, x[:1], clgemm.quant.quantize(x, axis=0, symmetric=True)):
        check_search(dask.compute(*clgemm.dask.search(vectors, x, 1)), vectors, x, "dot")


def test_only_candidates_leave_a_chunk(rng):
    sizes = {}
    vectors = da.from_array(rng.standard_normal((4000, 6), np.float32), (500, 6))
    with dask.callbacks.Callback(
        posttask=lambda key, result, *_: sizes.update({key: dask.sizeof.sizeof(result)})
    ):
        dask.compute(*clgemm.dask.search(vectors, np.ones((2, 6), np.float32), 3), optimize_graph=False)
    ours = [size for key, size in sizes.items() if key[0].startswith("clgemm")]
    assert len(ours) > 8 and max(ours) < 500


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"metric": "l1"}, ValueError, "metric is 'l1'"),
        ({"k": 10}, ValueError, "from 0 to 9"),
        ({"queries": np.ones(3)}, ValueError, r"must be \(2,\)"),
        ({"vectors": da.ones(9)}, ValueError, r"must be \(n, d\)"),
        ({"vectors": da.ones((9, 2), dtype="int8")}, TypeError, "must be floats"),
    ],
)
def test_bad_arguments_are_refused_while_the_graph_is_built(arguments, error, message):
    with pytest.raises(error, match=message):
        clgemm.dask.search(**{"vectors": da.ones((9, 2)), "queries": np.ones(2), "k": 1, **arguments})


@pytest.mark.parametrize("name", ["vector", "query"])
def test_an_error_counts_from_the_start_of_the_whole_array(name):
    arrays = {"vector": np.ones((6, 6), np.float32), "query": np.ones((6, 6), np.float32)}
    arrays[name][3, 1] = np.nan
    with pytest.raises(ValueError, match=f"^search: {name} 3 .* NaN"):
        dask.compute(*clgemm.dask.search(*(da.from_array(x, 2) for x in arrays.values()), 1))
