"""bfloat16, FP8 and the narrower floats, wherever float16 is taken. ml_dtypes is the reference."""

import pickle

import numpy as np
import pytest
import reference
from reference import HAS_FLOAT64, SMALL_FLOATS, around_every_tie, assert_same, every_code, small_integers

import clgemm

pytestmark = pytest.mark.sweep
BF16, E4M3, E5M2 = "bfloat16", "float8_e4m3fn", "float8_e5m2"


def test_the_types_of_ml_dtypes_are_found():
    assert {BF16, E4M3, E5M2} <= set(SMALL_FLOATS)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (BF16, BF16, BF16),
        (E4M3, E4M3, "float32"),
        (E4M3, E5M2, "float32"),
        (E5M2, BF16, "float32"),
        (BF16, "float16", "float32"),
        ("float16", E4M3, "float32"),
        ("float32", BF16, "float32"),
        ("int8", E4M3, "float32"),
        (BF16, "int64", "float32"),
        *[(E4M3, "float64", "float64")] * HAS_FLOAT64,
    ],
)
def test_pairs(rng, a, b, result):
    x, y = small_integers(rng, (2, 37, 70), a), small_integers(rng, (70, 45), b)
    expected = (x.astype(np.float64) @ y.astype(np.float64)).astype(result)
    assert_same(clgemm.gemm(x, y), expected)
    if b in SMALL_FLOATS:
        assert_same(clgemm.gemm(clgemm.to_device(x), clgemm.prepare(y)), expected)


def test_a_pair_keeps_the_range_and_the_digits_of_both():
    large, fine = np.array([[2.0**100]], BF16), np.array([[1 + 2.0**-10]], "float16")
    assert_same(clgemm.gemm(large, fine), np.float32([[2.0**100 + 2.0**90]]))


@pytest.mark.parametrize("dtype", [BF16, "float16"])
def test_results_round_every_tie_to_even(dtype):
    """A product without terms is its c."""
    c = np.append(around_every_tie(dtype), np.float32([np.inf, -np.inf, np.nan, 3.4e38, 65520]))
    c = np.append(c, np.uint32([0x7F800001, 0xFFFFFFFF]).view(np.float32))
    with np.errstate(all="ignore"):
        expected = c.astype(dtype)
    assert_same(clgemm.gemm(np.ones(0, BF16), np.ones((0, c.size), BF16), c, out_dtype=dtype), expected)


def test_the_epilogue_takes_small_floats(rng):
    a, b, c = (small_integers(rng, shape, E4M3) for shape in [(20, 64), (64, 40), 40])
    expected = np.maximum(2 * a.astype("f") @ b.astype("f") + c.astype("f"), 0).astype(BF16)
    for precision in ("highest", "fast"):
        out = clgemm.empty((20, 40), BF16)
        options = {"alpha": 2, "activation": "relu", "out_dtype": BF16, "precision": precision}
        assert clgemm.gemm(a, clgemm.prepare(b, precision=precision), c, out=out, **options) is out
        assert_same(out, expected)


def test_fp8_tensor_cores_are_used_only_when_asked_for(rng):
    """Their short sums would lose the small terms."""
    a, b = small_integers(rng, (130, 300), E4M3), small_integers(rng, (300, 270), E5M2)
    a[:, 0], b[0] = 448, 512
    expected = a.astype(np.float32) @ b.astype(np.float32)
    wgmma = [k for k in clgemm.kernels("gemm", E4M3) if k.name in ("wgmma_128x256", "wgmma_64x64")]
    for kernel in [None, *wgmma]:
        for x, y in [(a, b), (a, clgemm.prepare(b)), (a.copy("F"), b.copy("F"))]:
            assert_same(clgemm.gemm(x, y, kernel=kernel), expected)


def test_dequantize_gives_bfloat16(rng):
    acc = rng.integers(-(2**20), 2**20, (9, 33), np.int32)
    stage = clgemm.Dequantize(rng.uniform(0.1, 1, 33).astype(BF16), BF16, bias=rng.standard_normal(33))
    assert_same(clgemm.requantize(acc, stage), reference.apply_stage(acc, stage))
    assert pickle.loads(pickle.dumps(stage)) == stage


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_topk_orders_every_code(rng, dtype):
    x = rng.permutation(np.tile(every_code(dtype), 2))
    for largest in (True, False):
        values, indices = clgemm.topk(x, x.size, largest=largest)
        assert_same(indices, reference.topk(x.astype(np.float32), x.size, largest=largest)[1])
        assert values.tobytes() == x[indices].tobytes()


@pytest.mark.parametrize("dtype", [BF16, E5M2])
def test_they_stay_narrow_on_the_device(dtype):
    x = np.resize(every_code(dtype), (512, 256))
    resident, prepared = clgemm.to_device(x), clgemm.prepare(x)
    assert resident.nbytes == clgemm.TensorInfo.of(prepared).nbytes == x.nbytes
    for copy in (resident, pickle.loads(pickle.dumps(prepared))):
        assert copy.dtype == dtype and copy.numpy().tobytes() == x.tobytes()


@pytest.mark.parametrize(
    ("a", "out_dtype", "message"),
    [
        (E4M3, E4M3, "gives bfloat16, float16 or float32"),
        (BF16, "float64", "gives bfloat16, float16 or float32"),
        ("float16", BF16, "float16 operands give float16 or float32"),
        ("float8_e8m0fnu", None, "a is float8_e8m0fnu"),
        ("float8_e4m3fnuz", None, "does not support"),
    ],
)
def test_refusals(a, out_dtype, message):
    with pytest.raises(TypeError, match=message):
        clgemm.gemm(np.ones(2, a), np.ones(2, a), out_dtype=out_dtype)
