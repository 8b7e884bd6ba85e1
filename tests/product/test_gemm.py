import math

import numpy as np
import pytest
from reference import FLOATS, HAS_FLOAT64, as_sweep, assert_same, random, relative_error, small_integers

import clgemm

SHAPES = [
    ((37, 53), (53, 29)),
    ((300, 700), (700, 290)),
    ((1, 300), (300, 500)),
    ((9, 100), (100, 700)),
    ((53,), (53, 29)),
    ((37, 53), (53,)),
    ((53,), (53,)),
    ((53,), (3, 53, 7)),
    ((4, 37, 53), (53,)),
    ((3, 17, 13), (3, 13, 21)),
    ((17, 13), (3, 13, 21)),
    ((2, 3, 5, 13), (13, 21)),
    ((6, 1, 13), (13, 21)),
    ((2, 1, 3, 1, 2, 5, 7), (1, 2, 1, 3, 1, 7, 4)),
    ((0, 5), (5, 3)),
    ((4, 5), (5, 0)),
    ((2, 0), (0, 3)),
    ((0, 4, 5), (5, 3)),
]


@pytest.mark.parametrize("dtype", ["float32", *(as_sweep(dtype) for dtype in FLOATS[::2])])
def test_shapes_follow_matmul(rng, dtype):
    for a_shape, b_shape in SHAPES:
        a, b = small_integers(rng, a_shape, dtype), small_integers(rng, b_shape, dtype)
        expected = np.matmul(a, b, dtype=np.float64).astype(dtype)
        assert type(clgemm.gemm(a, b)) is type(a @ b)
        assert_same(clgemm.gemm(a, b), expected)
        assert_same(clgemm.gemm(clgemm.to_device(a), clgemm.prepare(b)), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_accuracy_on_random_data(rng, dtype):
    a, b, c = (random(rng, shape, dtype) for shape in [(200, 1000), (1000, 180), (200, 180)])
    expected = 0.3 * np.matmul(a, b, dtype=np.float64) - 1.7 * c.astype(np.float64)
    limit = {"float16": 3e-4, "float32": 1e-6, "float64": 2e-15}[dtype]
    assert relative_error(clgemm.gemm(a, b, c, alpha=0.3, beta=-1.7), expected) < limit


@pytest.mark.parametrize("k", [3, 64, 4096])
def test_precision_levels(rng, k):
    a, b = random(rng, (260, k), "float32"), random(rng, (k, 300), "float32")
    expected = np.matmul(a, b, dtype=np.float64)
    highest = relative_error(clgemm.gemm(a, b), expected)
    for prepared_as in ["highest", "high", "fast"]:
        weights = clgemm.prepare(b, precision=prepared_as)
        assert_same(weights.numpy(), b)
        assert relative_error(clgemm.gemm(a, weights), expected) < 2e-6
        assert relative_error(clgemm.gemm(a, weights, precision="high"), expected) < 4 * highest
        assert relative_error(clgemm.gemm(a, weights, precision="fast"), expected) < 1e-3


@pytest.mark.parametrize(
    "c_shape", [(), (21,), (1, 21), (17, 1), (17, 21), (3, 1, 1), (3, 1, 21), (3, 17, 21)]
)
def test_c_broadcasts(rng, c_shape):
    a, c = small_integers(rng, (3, 17, 13), "float32"), small_integers(rng, c_shape, "float32")
    for b in [small_integers(rng, (13, 21), "float32"), small_integers(rng, (3, 13, 21), "float32")]:
        assert_same(clgemm.gemm(a, b, c, alpha=2, beta=0.5), np.float32(2) * (a @ b) + np.float32(0.5) * c)


def test_c_follows_a_result_that_lacks_an_axis(rng):
    a, v = small_integers(rng, (3, 5, 7), "float32"), small_integers(rng, 7, "float32")
    c = small_integers(rng, (3, 5), "float32")
    assert_same(clgemm.gemm(a, v, c), a @ v + c)
    assert_same(clgemm.gemm(v, a.swapaxes(1, 2), c), a @ v + c)


@pytest.mark.parametrize("c", [2.5, [1, 2], np.float16([0.5, 4]), np.array([True, False])])
@pytest.mark.sweep
def test_c_does_not_set_the_dtype(c):
    identity = np.eye(2, dtype=np.float32)
    assert_same(clgemm.gemm(identity, identity, c), identity + np.asarray(c, np.float32))


def test_c_is_not_read_when_beta_is_zero_but_a_tiny_beta_counts():
    identity = np.eye(3, dtype=np.float32)
    assert_same(clgemm.gemm(identity, identity, np.full((3, 3), np.nan, np.float32), beta=0), identity)
    assert_same(clgemm.gemm(identity, identity, identity * 2**30, beta=2**-30), 2 * identity)


def test_an_empty_k_still_runs_the_epilogue():
    out = np.full((2, 3), 7, np.float32)
    clgemm.gemm(
        np.ones((2, 0), "f4"), np.ones((0, 3), "f4"), np.float32([-1, 0, 2]), activation="relu", out=out
    )
    assert_same(out, np.float32([[0, 0, 2]] * 2))


def test_negative_strides():
    v = np.arange(16, dtype=np.float32).reshape(4, 4)[::-2, ::-2]
    assert clgemm.gemm(v, v).tolist() == [[316, 260], [140, 116]]


def test_half_is_summed_in_float32():
    ones = np.ones((1, 4097), np.float16)
    assert_same(clgemm.gemm(ones[:, 1:], ones.T[1:]), np.float16([[4096]]))
    assert_same(clgemm.gemm(ones, ones.T, out_dtype="float32"), np.float32([[4097]]))


@pytest.mark.parametrize(
    "dtypes", [("f2", "f4"), ("f4", "f2"), ("i1", "f2"), ("f2", "i2"), ("?", "f4"), ("f4", "i8")]
)
@pytest.mark.sweep
def test_mixed_dtypes_follow_result_type(rng, dtypes):
    if np.result_type(*dtypes) == np.float64 and not HAS_FLOAT64:
        pytest.skip("the device has no float64")
    a, b = small_integers(rng, (2, 19, 23), dtypes[0]), small_integers(rng, (23, 40), dtypes[1])
    assert_same(clgemm.gemm(a, b), a @ b)
    if b.dtype.kind == "f":
        assert_same(clgemm.gemm(clgemm.to_device(a), clgemm.prepare(b)), a @ b)


def test_nan_and_infinity_stay_in_their_rows(rng):
    a, b = small_integers(rng, (33, 17), "float32"), np.ones((17, 65), np.float32)
    a[3, 16], a[32, 0] = np.nan, np.inf
    assert_same(clgemm.gemm(a, b), np.repeat(a.sum(1, keepdims=True), 65, 1))


@pytest.mark.parametrize("kernel", [None, "blocks_4x8x4_both_packed"])
@pytest.mark.parametrize("shape", [(60, 1, 13), (2, 30, 1, 13), (2, 5, 6, 13)], ids=str)
def test_batches_that_share_b_are_planned_as_one_tall_product(shape, kernel):
    """Apart, single rows would get a CPU's kernel for one row, and a packed `a` would pad each matrix."""
    b = clgemm.TensorInfo((13, 8), "float32")
    batched, tall = (
        clgemm.Gemm(clgemm.TensorInfo(a, "float32"), b, kernel=kernel) for a in [shape, (60, 13)]
    )
    assert (batched.kernel, batched.workspace_bytes) == (tall.kernel, tall.workspace_bytes)


def test_a_reshaped_resident_operand_keeps_its_batches(rng):
    a, b = small_integers(rng, (2, 5, 6, 13), "float32"), small_integers(rng, (13, 8), "float32")
    deep = clgemm.gemm(clgemm.to_device(a).reshape(2, 30, 13), b).reshape(2, 5, -1, 8)
    assert_same(deep, a @ b)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


ACTIVATIONS = {
    "identity": lambda x: x,
    clgemm.Activation("linear", scale=2, offset=-1): lambda x: 2 * x - 1,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    clgemm.Activation("clip", min=2, max=8): lambda x: np.clip(x, 2, 8),
    clgemm.Activation("clip", min=1, max=1): lambda x: np.clip(x, 1, 1),
    clgemm.Activation("clip", max=3): lambda x: np.minimum(x, 3),
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
    clgemm.Activation("leaky_relu", slope=2): lambda x: np.where(x < 0, 2 * x, x),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    clgemm.Activation("elu", alpha=0.5): lambda x: np.where(x < 0, 0.5 * np.expm1(x), x),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    clgemm.Activation("tanh", scale=3, input_scale=0.5): lambda x: 3 * np.tanh(0.5 * x),
    "softplus": lambda x: np.logaddexp(0, x),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "abs": np.abs,
    "square": np.square,
    "sqrt": np.sqrt,
}
GATES = ["hard_swish", "silu", "gelu", "softplus", "sigmoid"]


@pytest.mark.parametrize(
    ("activation", "dtype"),
    [
        *((name, "float32") if name in GATES else as_sweep(name, "float32") for name in ACTIVATIONS),
        *(as_sweep("gelu", dtype) for dtype in FLOATS[::2]),
    ],
    ids=str,
)
def test_activations(activation, dtype):
    x = np.concatenate([np.linspace(-10, 10, 81), [np.nan, -200, 200, np.inf]]).astype(dtype)[None]
    with np.errstate(all="ignore"):
        expected = ACTIVATIONS[activation](x.astype(np.float64))
    tolerance = 16 * np.finfo(dtype).eps
    result = clgemm.gemm(np.ones((1, 1), dtype), x, activation=activation)
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance / 16)


@pytest.mark.parametrize("activation", GATES)
def test_gates_close_at_minus_infinity(activation):
    assert clgemm.gemm(np.float32([[1]]), np.float32([[-np.inf, 0]]), activation=activation)[0, 0] == 0


A, B = np.ones((3, 64), np.float32), np.ones((64, 48), np.float32)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((A, B.T), {}, ValueError, r"gemm: a has 64 columns but b has 48 rows \(did you mean b.T\?\)"),
        ((A[0, 0], B), {}, ValueError, "a is a scalar"),
        ((np.stack([A] * 2), np.stack([B] * 3)), {}, ValueError, "do not broadcast"),
        ((A.astype("i1"), B.astype("i4")), {}, TypeError, "gemmlowp"),
        ((A.astype("c8"), B), {}, TypeError, "a is complex64"),
        ((A, None), {}, TypeError, "b .* object"),
        ((A, B, np.ones(3)), {}, ValueError, r"c has shape \(3,\)"),
        ((A, B, np.ones((2, 3, 48))), {"beta": 0}, ValueError, "does not broadcast"),
        ((A, B), {"alpha": "2"}, TypeError, "real number"),
        ((A, B), {"out_dtype": "float16"}, TypeError, "out_dtype is float16"),
        ((A, B), {"activation": "Relu"}, ValueError, "'relu'"),
        ((A, B), {"activation": np.tanh}, TypeError, "activation"),
        ((A, B), {"precision": "low"}, ValueError, "'highest', 'high', 'fast'"),
        ((A, B), {"kernel": '"\n#error'}, ValueError, "is unknown"),
        ((A, B), {"kernel": "select"}, ValueError, "family must be"),
        ((A, B), {"kernel": 3}, TypeError, "kernel must be"),
        (
            (np.broadcast_to(A[0], (2**22, 64)), np.broadcast_to(B[:, :1], (64, 2**22))),
            {},
            MemoryError,
            "at most",
        ),
    ],
)
def test_refusals(arguments, options, error, message):
    with pytest.raises(error, match=message):
        clgemm.gemm(*arguments, **options)
    status = clgemm.Gemm.validate(*arguments, **options)
    with pytest.raises(error) as refusal:
        clgemm.Gemm(*arguments, **options)
    assert not status and status.message == str(refusal.value)


def test_activation_refusals():
    with pytest.raises(TypeError, match="no parameter 'slope'"):
        clgemm.Activation("relu", slope=1)
    with pytest.raises(ValueError, match="min 8 above max 2"):
        clgemm.Activation("clip", min=8, max=2)
    with pytest.raises(ValueError, match="NaN"):
        clgemm.Activation("elu", alpha=np.nan)
