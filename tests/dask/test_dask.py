import functools
import pickle
import re
import runpy
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest
import reference
from reference import assert_same, random, small_integers

import clgemm

dask, da, distributed = map(pytest.importorskip, ["dask", "dask.array", "distributed"])
pytest.importorskip("clgemm.dask")

SHAPES = [
    ((7, 19), (19, 6)),
    ((19,), (19, 6)),
    ((7, 19), (19,)),
    ((19,), (19,)),
    ((3, 1, 5, 9), (4, 9, 6)),
    ((9,), (3, 9, 6)),
    ((3, 5, 9), (9,)),
    ((1, 1), (1, 1)),
    ((0, 9), (9, 6)),
    ((5, 9), (9, 0)),
    ((5, 0), (0, 6)),
    ((0, 0), (0, 0)),
    ((0, 5, 9), (1, 9, 6)),
]
# Each combination of kernel and options is compiled, so most tests keep to one kernel.
KERNEL = clgemm.Kernel("native", clgemm.LhsInfo(2, 2), clgemm.RhsInfo(2, 2))


def scatter(rng, x, whole_axis=None):
    """Chunk an array at random, with empty chunks among the others."""
    cuts = [np.sort(rng.integers(0, size, rng.integers(4), endpoint=True)) for size in x.shape]
    chunks = [tuple(np.diff([0, *at, size]).tolist()) for at, size in zip(cuts, x.shape, strict=True)]
    if whole_axis is not None:
        chunks[whole_axis] = -1
    return da.from_array(x, tuple(chunks))


def chunkings(rng, a, b):
    """Pairs of operands: with K whole, cut differently in the two, and cut in only one."""
    yield scatter(rng, a, -1), scatter(rng, b, max(b.ndim - 2, 0))
    yield scatter(rng, a), scatter(rng, b)
    yield a, da.from_array(b, 4)


def assert_computes(lazy, expected):
    """Also checks what the array declares, which later steps of a graph rely on."""
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_same(lazy.compute(), expected)
    chunks = dask.get(dict(lazy.__dask_graph__()), list(dask.core.flatten(lazy.__dask_keys__())))
    for at, chunk in zip(np.ndindex(lazy.numblocks), chunks, strict=True):
        assert chunk.shape == tuple(sizes[i] for sizes, i in zip(lazy.chunks, at, strict=True))
        assert chunk.dtype == lazy.dtype


def assert_selects(lazy, x, k, axis=-1, largest=True):
    values, indices = reference.topk(x, k, axis, largest)
    assert_computes(lazy.indices, indices)
    assert lazy.values.dtype == values.dtype and lazy.values.compute().tobytes() == values.tobytes()


def unreadable(shape, dtype, chunks=-1):
    def fail(chunk):
        raise AssertionError("the array was computed")

    return da.empty(shape, dtype=dtype, chunks=chunks).map_blocks(fail, meta=np.empty(0, dtype))


@pytest.mark.parametrize(("a_shape", "b_shape"), SHAPES, ids=str)
def test_gemm_shapes(rng, a_shape, b_shape):
    a, b = small_integers(rng, a_shape, "float32"), small_integers(rng, b_shape, "float32")
    shape = (a @ b).shape
    c_shapes = [shape, shape[-1:], tuple(size if d % 2 else 1 for d, size in enumerate(shape))]
    for c_shape, operands in zip(c_shapes, chunkings(rng, a, b), strict=True):
        c = np.asarray(small_integers(rng, c_shape, "float32"))
        lazy = clgemm.dask.gemm(*operands, scatter(rng, c), alpha=2, beta=-3, kernel=KERNEL)
        assert_computes(lazy, np.asarray(2 * (a @ b) - 3 * c, np.float32))


def test_float16_is_summed_and_activated_in_float32():
    a = da.from_array(np.array([[60000, 60000, -60000, -60000, 2048, 1, 0]], np.float16), 2)
    b = np.ones((7, 2), np.float16)
    multiply = functools.partial(clgemm.dask.gemm, a, b, kernel=KERNEL)
    assert_computes(multiply(out_dtype="float32"), np.float32([[2049, 2049]]))
    assert_computes(multiply([-2048, -2050]), np.float16([[1, -1]]))
    shrink = clgemm.Activation("linear", scale=1 / 64, offset=-2048)
    assert_computes(multiply(alpha=64, activation=shrink), np.float16([[1, 1]]))


@pytest.mark.parametrize(
    ("dtype", "out_dtype"),
    [(ml_dtypes.bfloat16, None), (ml_dtypes.float8_e4m3fn, "bfloat16"), (ml_dtypes.float8_e5m2, None)],
)
def test_small_floats_are_summed_in_float32_and_narrowed_once(dtype, out_dtype):
    """bfloat16 lacks both 257, the first chunk's sum, and 259, the total."""
    a, b = da.from_array(np.array([[256, 1, 1, 0, 1]], dtype), 2), np.ones((5, 2), dtype)
    c = np.array([-256, 0], dtype)
    lazy = clgemm.dask.gemm(a, b, c, activation="identity", out_dtype=out_dtype, kernel=KERNEL)
    narrow = np.array([[3, 260]], ml_dtypes.bfloat16)
    assert_computes(lazy, np.float32([[3, 259]]) if dtype == ml_dtypes.float8_e5m2 else narrow)


@pytest.mark.skipif(not reference.HAS_FLOAT64, reason="the device lacks float64")
def test_a_small_float_beside_float64_is_summed_in_float64():
    a, b = da.from_array(np.ones(3, ml_dtypes.bfloat16), 2), np.array([2.0**40, 1, 1])
    assert_computes(clgemm.dask.gemm(a, b, kernel=KERNEL), np.asarray(2.0**40 + 2))


def test_c_is_not_read_when_beta_is_zero(rng):
    a = small_integers(rng, (4, 4), "float32")
    lazy = clgemm.dask.gemm(da.from_array(a, 2), a, unreadable(4, "float32"), beta=0, kernel=KERNEL)
    assert_computes(lazy, a @ a)


def test_infinities_and_zeros_pass_without_warnings():
    a = da.from_array(np.float32([[np.inf, -np.inf], [3e38, 3e38], [0, 0]]), (3, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        lazy = clgemm.dask.gemm(a, np.ones(2, np.float32), alpha=-1, activation="identity", kernel=KERNEL)
        result = lazy.compute()
    assert_same(result, np.float32([np.nan, -np.inf, 0]))
    assert np.signbit(result[2])


@pytest.mark.parametrize(("a_shape", "b_shape"), SHAPES, ids=str)
def test_gemmlowp_shapes(rng, a_shape, b_shape):
    a, b = random(rng, a_shape, "uint8"), random(rng, b_shape, "int8")
    n = b.shape[-1] if b.ndim > 1 else 1
    bias = rng.integers(-1000, 1000, n)
    a_zero_point = rng.integers(1, 256, (*a.shape[:-1], 1) if a.ndim > 1 else ())
    expected = reference.integer_product(a, b, bias if b.ndim > 1 else bias[0], a_zero_point)
    for operands in chunkings(rng, a, b):
        lazy = clgemm.dask.gemmlowp(
            *operands, scatter(rng, bias), a_zero_point=a_zero_point, b_zero_point=[[0]], kernel=KERNEL
        )
        assert_computes(lazy, np.asarray(expected))


STAGES = [
    clgemm.Requantize(np.linspace(1e-4, 1e-3, 6), 3, "uint8", min=2, max=200),
    clgemm.FixedPoint(2**30 + 12345, np.arange(6, 12).reshape(1, 1, 1, 6), dtype="int16"),
    clgemm.IntegerScale(np.arange(6) * 1000, [3], 11),
    clgemm.Dequantize(np.arange(1, 7), row_scale=np.arange(1, 7) / 7, bias=np.arange(6), activation="relu"),
]


@pytest.mark.parametrize(
    ("stage", "k_chunk"), [*((stage, 4) for stage in STAGES), (STAGES[-1], -1)], ids=lambda x: str(x)[:12]
)
def test_a_stage_is_cut_to_its_chunk_and_applied_once(rng, stage, k_chunk):
    a, b, bias = random(rng, (2, 6, 37), "uint8"), random(rng, (37, 6), "int8"), rng.integers(-999, 999, 6)
    zero_points = {"a_zero_point": rng.integers(1, 256, 6), "b_zero_point": rng.integers(1, 128, 6)}
    operands = da.from_array(a, (1, 4, k_chunk)), da.from_array(b, (-1, 4)), bias
    lazy = clgemm.dask.gemmlowp(*operands, **zero_points, output=stage, kernel=KERNEL)
    assert_computes(
        lazy,
        reference.apply_stage(reference.integer_product(a, b, bias, **zero_points), stage).reshape(2, 6, 6),
    )


@pytest.mark.parametrize("k_chunk", [4, -1])
@pytest.mark.parametrize("bias_shape", [(3, 1, 6), (1, 6)], ids=str)
def test_parameters_per_batch_are_cut_with_their_batch(rng, bias_shape, k_chunk):
    a, b, bias = (
        random(rng, (6, 9), "uint8"),
        random(rng, (3, 9, 6), "int8"),
        random(rng, bias_shape, "int16"),
    )
    zero_points = {"a_zero_point": rng.integers(1, 256, 6), "b_zero_point": rng.integers(1, 128, (3, 1, 6))}
    stage = clgemm.Dequantize(rng.random((3, 1, 6)), bias=rng.random(6), activation="relu")
    operands = a, da.from_array(b, (2, k_chunk, 4)), da.from_array(bias, 5)
    lazy = clgemm.dask.gemmlowp(*operands, **zero_points, output=stage, kernel=KERNEL)
    assert_computes(lazy, reference.apply_stage(reference.integer_product(a, b, bias, **zero_points), stage))


def test_sums_wrap_before_the_bias_saturates():
    k, bias = 70000, np.array([0, -(2**31)])
    a, b = np.full((1, k), 255, np.uint8), np.full((k, 2), 127, np.int8)
    options = {"a_zero_point": da.ones(1, dtype=int), "kernel": KERNEL}
    with pytest.raises(ValueError, match=r"K = 70000 can overflow .* the largest safe K is 66052"):
        clgemm.dask.gemmlowp(da.from_array(a, 7000), b, bias, **options)
    lazy = clgemm.dask.gemmlowp(da.from_array(a, 7000), b, bias, overflow="wrap", **options)
    assert_computes(lazy, np.int32([[254 * 127 * k - 2**32, -(2**31)]]))


@pytest.mark.parametrize(
    "convert",
    [
        clgemm.prepare,
        lambda b: clgemm.Packed(reference.pack_blocks(b, KERNEL.rhs), b.shape, KERNEL.rhs),
        clgemm.to_device,
        lambda b: da.from_array(b[::-1].T, 2).T[::-1],
    ],
    ids=["prepared", "reshaped", "resident", "strided"],
)
def test_other_kinds_of_b(rng, convert):
    a, b = small_integers(rng, (4, 9), "float32"), small_integers(rng, (9, 4), "float32")
    swapped = da.from_array(a.astype(">f4"), 4)
    lazy = clgemm.dask.gemm(swapped, convert(b), kernel=KERNEL, device=clgemm.default_device())
    assert_computes(lazy, a @ b)
    assert b"Packed" not in pickle.dumps(lazy)


def special_floats(rng, shape):
    nans = np.uint32([0x7FC00001, 0xFFC00002]).view(np.float32)
    return rng.choice(np.concatenate([nans, np.float32([np.inf, -np.inf, 0.0, -0.0, 1, -1])]), shape)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("shape", "axis"), [((90,), 0), ((5, 23), -1), ((23, 5), 0), ((3, 11, 2), -2)])
def test_topk_keeps_the_order_of_ties_nans_and_zeros(rng, shape, axis, largest):
    x = special_floats(rng, shape)
    for k, chunked in [(1, scatter(rng, x)), (7, da.from_array(x, 4)), (shape[axis], scatter(rng, x))]:
        assert_selects(clgemm.dask.topk(chunked, k, axis, largest=largest), x, k, axis, largest)


@pytest.mark.parametrize(("shape", "k"), [((4, 9), 0), ((4, 0), 0), ((0, 9), 3), ((0,), 0)])
def test_empty_topk(rng, shape, k):
    x = np.zeros(shape, np.float32)
    assert_selects(clgemm.dask.topk(scatter(rng, x), k), x, k)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_topk_of_small_floats(rng, dtype):
    x = rng.choice(np.array([np.nan, 0.0, -0.0, 1, -1, 1.5], dtype), 30)
    values, indices = dask.compute(*clgemm.dask.topk(da.from_array(x, 7), 20))
    assert_same(indices, reference.topk(x.astype(np.float32), 20)[1])
    assert values.dtype == dtype and values.tobytes() == x[indices].tobytes()


def test_unsorted_topk_of_swapped_bytes(rng):
    x = special_floats(rng, 50)
    lazy = clgemm.dask.topk(da.from_array(x.astype(">f4"), 6), np.int8(20), sorted=False)
    assert lazy.values.dtype == np.float32
    assert set(lazy.indices.compute()) == set(reference.topk(x, 20)[1])


def test_no_task_merges_more_than_a_few_chunks():
    x = da.ones((1, 100), dtype=np.float32, chunks=1)
    for lazy in (clgemm.dask.topk(x, 3).values, clgemm.dask.gemm(x, x.T)):
        assert max(map(len, lazy.dask.get_all_dependencies().values())) == 4


def ones(shape, dtype="float32"):
    return np.ones(shape, dtype)


FLOATS, BYTES = (ones((5, 7)), ones((7, 3))), (ones((5, 7), "uint8"), ones((7, 3), "int8"))
REFUSED = [
    ("gemm", (ones((5, 7)), ones((3, 7))), {}),
    ("gemm", (ones((2, 5, 7)), ones((3, 7, 3))), {}),
    ("gemm", (ones(()), ones(3)), {}),
    ("gemm", (ones(3, object), ones(3)), {}),
    ("gemm", (np.ma.ones(3), ones(3)), {}),
    ("gemm", (None, ones(3)), {}),
    ("gemm", BYTES, {}),
    ("gemm", (clgemm.TensorInfo(3, "float32"), ones(3)), {}),
    ("gemm", (*FLOATS, ones((2, 5, 3))), {}),
    ("gemm", (*FLOATS, ones(5)), {"beta": 0}),
    ("gemm", FLOATS, {"alpha": "2"}),
    ("gemm", FLOATS, {"activation": "rellu"}),
    ("gemm", FLOATS, {"out_dtype": "float16"}),
    ("gemm", FLOATS, {"kernel": "single"}),
    ("gemmlowp", FLOATS, {}),
    ("gemmlowp", (*BYTES, ones(2, int)), {}),
    ("gemmlowp", (*BYTES, ones(3)), {}),
    ("gemmlowp", (*BYTES, [0, 0, 2**31]), {}),
    ("gemmlowp", BYTES, {"a_zero_point": [0, 0, 0, 0, 256]}),
    ("gemmlowp", BYTES, {"a_zero_point": [0, 0]}),
    ("gemmlowp", BYTES, {"b_zero_point": 0.5}),
    ("gemmlowp", BYTES, {"output": clgemm.Requantize([1, 1])}),
    ("gemmlowp", BYTES, {"output": clgemm.Dequantize(row_scale=[1, 1, 1])}),
    ("gemmlowp", BYTES, {"output": "int8"}),
    ("gemmlowp", BYTES, {"overflow": "ignore"}),
    ("topk", (ones((9, 4)), 5), {}),
    ("topk", (ones((9, 4)), -1), {}),
    ("topk", (ones((9, 4)), 1.0), {}),
    ("topk", (ones((9, 4)), 1, 2), {}),
    ("topk", (ones((9, 4)), 1, None), {}),
    ("topk", (ones(9, bool), 1), {}),
    ("topk", (ones(9), 1), {"kernel": "native"}),
    ("topk", (None, 1), {}),
]


@pytest.mark.parametrize(("operation", "arguments", "options"), REFUSED)
def test_errors_are_those_of_the_plain_functions(operation, arguments, options):
    with pytest.raises((TypeError, ValueError)) as plain:
        getattr(clgemm, operation)(*arguments, **options)
    chunked = [da.from_array(x, 2) if isinstance(x, np.ndarray) else x for x in arguments]
    with pytest.raises(plain.type, match=f"^{re.escape(str(plain.value))}$"):
        getattr(clgemm.dask, operation)(*chunked, **options)


def test_a_device_is_looked_for_where_the_task_runs():
    lazy = clgemm.dask.gemm(*FLOATS, device="abacus")
    with pytest.raises(ValueError, match="abacus"):
        lazy.compute()


def test_unknown_chunk_sizes_are_refused():
    x = da.ones((4, 4), chunks=2)
    with pytest.raises(ValueError, match=r"gemm: b has shape \(nan, 4\).*b\.compute_chunk_sizes\(\)"):
        clgemm.dask.gemm(x, x[x[:, 0] > 0])


def test_graphs_are_lazy_and_free_of_the_limits_of_one_device():
    long = 3 * 10**10
    tall, weights = unreadable((7000, long, 64), "uint8"), ones((64, 5), "int8")
    assert clgemm.dask.gemmlowp(tall, weights, unreadable(5, "int32")).shape == (7000, long, 5)
    assert clgemm.dask.gemmlowp(weights.T, tall[0].T, unreadable(long, "int64")).shape == (5, long)
    assert clgemm.dask.topk(tall, 10**10, 1).indices.shape == (7000, 10**10, 64)
    per_row = clgemm.Dequantize(row_scale=ones(2**21))
    assert clgemm.dask.gemmlowp(tall[:, : 2**21], weights, output=per_row).shape == (7000, 2**21, 5)
    wide = unreadable((10**6, long), "float32")
    assert clgemm.dask.gemm(wide, wide.T).shape == (10**6, 10**6)
    with pytest.raises(ValueError, match=rf"does not broadcast to the result's \({long}, 2\)"):
        clgemm.dask.gemm(wide.T, wide[:, :2], ones(3))
    with pytest.raises(ValueError, match=f"K = {long} can overflow"):
        clgemm.dask.gemmlowp(tall[0].T, tall[0])


def test_a_missing_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask.array", None)
    with pytest.raises(ImportError, match=r"pip install 'clgemm\[dask\]'"):
        runpy.run_path(clgemm.dask.__file__)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster


def test_on_worker_processes(rng, cluster):
    a, b, x = random(rng, (6, 37), "uint8"), random(rng, (37, 6), "int8"), special_floats(rng, (40, 6))
    options = {"a_zero_point": np.arange(1, 7), "b_zero_point": np.arange(1, 7)}
    floats = da.from_array(random(rng, (8, 90), "float32"), (4, 16))
    product = clgemm.dask.gemm(floats, floats.T, kernel=KERNEL)
    threaded = product.compute()
    with distributed.Client(cluster):
        operands = da.from_array(a, (4, 20)), da.from_array(b, (15, 4)), np.arange(6)
        lazy = clgemm.dask.gemmlowp(*operands, **options, output=STAGES[0], kernel=KERNEL)
        sums = reference.integer_product(a, b, np.arange(6), **options)
        assert_same(lazy.compute(), reference.apply_stage(sums, STAGES[0]))
        best = dask.compute(*clgemm.dask.topk(da.from_array(x, 7), 9, 0, device=clgemm.default_device()))
        assert [y.tobytes() for y in best] == [y.tobytes() for y in reference.topk(x, 9, 0)]
        assert product.compute().tobytes() == threaded.tobytes()


NAMES = """
import dask, dask.array as da, numpy as np, clgemm.dask
x = da.from_array(np.arange(16, dtype=np.int8).reshape(4, 4), 2)
with dask.config.set({"tokenize.ensure-deterministic": True}):
    results = [
        *(clgemm.dask.gemmlowp(x, x, output=clgemm.Requantize([1, 1, 1, s])) for s in (1, 2)),
        *(clgemm.dask.gemmlowp(x, clgemm.to_device(np.full((4, 4), v, np.int8))) for v in (1, 2)),
        *(clgemm.dask.gemm(x, x.astype("f4"), activation=clgemm.Activation("elu", alpha=v)) for v in (1, 2)),
        clgemm.dask.gemm(x, x.astype("f4"), kernel=clgemm.Kernel("native"), device=clgemm.default_device()),
        *clgemm.dask.topk(x, 2), *clgemm.dask.topk(x, 2, 0), *clgemm.dask.topk(x, 2, largest=False),
    ]
"""


def test_names_depend_only_on_the_arguments(cluster):
    def names():
        variables = {}
        exec(NAMES, variables)
        return [result.name for result in variables["results"]]

    here = names()
    assert len(set(here)) == len(here)
    with distributed.Client(cluster) as client:
        assert list(client.run(names).values()) == [here, here]


CLIENT = """
import sys, clgemm
print("dask" in sys.modules)
import dask, dask.array as da, distributed, clgemm.dask
x = da.arange(9, dtype="float32", chunks=2)
kernel = clgemm.Kernel("native", clgemm.LhsInfo(2, 2), clgemm.RhsInfo(2, 2))
results = clgemm.dask.gemm(x, x, kernel=kernel), *clgemm.dask.topk(x, 2)
with distributed.Client(sys.argv[1]):
    print(hasattr(x, "expr"), *dask.compute(*results))
clgemm.dask.topk(x, 10)
"""


def test_a_client_without_a_device_and_with_query_planning(run_python, cluster, tmp_path):
    """Also that clgemm alone does not import Dask."""
    hidden = {"OCL_ICD_VENDORS": str(tmp_path), "CLGEMM_DEVICE": "abacus"}
    result = run_python("-c", CLIENT, cluster.scheduler_address, DASK_ARRAY__QUERY_PLANNING="True", **hidden)
    assert result.stdout == "False\nTrue 204.0 [8. 7.] [8 7]\n", result.stderr
    assert "ValueError: topk: k is 10, but must be from 0 to 9" in result.stderr


@pytest.mark.parametrize("k_chunk", [2, 4])
def test_a_bias_beyond_int32_is_named_by_its_place_in_the_whole(k_chunk):
    b, bias = (
        da.ones((4, 6), chunks=(k_chunk, 2), dtype="int8"),
        da.from_array(np.int64([0, 0, 0, 2**31, 0, 0]), 2),
    )
    with pytest.raises(ValueError, match="element 3 of bias"):
        clgemm.dask.gemmlowp(b.T, b, bias).compute()
