import numpy as np
import pytest
from reference import SIGN_PAIRS, assert_same, integer_product, random

import clgemm


@pytest.mark.parametrize(("a_dtype", "b_dtype"), SIGN_PAIRS)
@pytest.mark.sweep
def test_sign_pairs_with_zero_points_and_bias(rng, a_dtype, b_dtype):
    for m, n, k in [(37, 29, 53), (200, 300, 1100), (1, 500, 301), (5, 3, 0), (0, 3, 5)]:
        a, b, bias = random(rng, (m, k), a_dtype), random(rng, (k, n), b_dtype), rng.integers(-9999, 9999, n)
        zero_points = {"a_zero_point": random(rng, m, a_dtype), "b_zero_point": random(rng, n, b_dtype)}
        expected = integer_product(a, b, bias, **zero_points)
        assert_same(clgemm.gemmlowp(a, b, bias, **zero_points), expected)
        assert_same(clgemm.gemmlowp(clgemm.to_device(a), clgemm.prepare(b), bias, **zero_points), expected)


@pytest.mark.parametrize("a_zero_point", [0, 200, np.uint8([7])])
@pytest.mark.parametrize("b_zero_point", [0, np.int8(-128)])
@pytest.mark.sweep
def test_single_zero_points(rng, a_zero_point, b_zero_point):
    a, b = random(rng, (40, 70), "uint8"), random(rng, (70, 50), "int8")
    zero_points = {"a_zero_point": a_zero_point, "b_zero_point": b_zero_point}
    expected = integer_product(a, b, **zero_points)
    assert_same(clgemm.gemmlowp(a, b, **zero_points), expected)
    assert_same(clgemm.gemmlowp(np.asfortranarray(a), np.asfortranarray(b), **zero_points), expected)


@pytest.mark.parametrize("b_shape", [(9, 6), (3, 9, 6), (2, 1, 9, 6)])
def test_zero_points_per_row_broadcast_over_batches(rng, b_shape):
    a, b = random(rng, (2, 3, 5, 9), "uint8"), random(rng, b_shape, "int8")
    for shape in [(5,), (5, 1), (3, 5, 1), (2, 1, 5, 1), (2, 3, 5, 1), (3, 1, 1)]:
        zero_points = {"a_zero_point": random(rng, shape, "uint8"), "b_zero_point": 5}
        expected = integer_product(a, b, **zero_points)
        assert_same(clgemm.gemmlowp(a, b, **zero_points), expected)
        assert_same(clgemm.gemmlowp(a, clgemm.prepare(b), **zero_points), expected)


@pytest.mark.sweep
def test_vectors(rng):
    matrix, vector = random(rng, (9, 9), "uint8"), random(rng, 9, "int8")
    for a, b in [(matrix, vector), (vector, matrix), (vector, vector)]:
        assert_same(clgemm.gemmlowp(a, b, a_zero_point=3, b_zero_point=4), integer_product(a, b, 0, 3, 4))


@pytest.mark.parametrize(
    ("a", "b", "options", "expected"),
    [
        (np.uint8([[130, 126]]), np.uint8([[5], [1]]), {"a_zero_point": 128, "b_zero_point": 3}, [[8]]),
        (np.uint8([[255, 255]]), np.int8([[127], [127]]), {}, [[64770]]),
        (np.full((1, 1041), 127, "i1"), np.full((1041, 1), 127, "i1"), {}, [[16790289]]),
        (np.int8([[-2, 127]]), np.uint8([[200], [255]]), {}, [[31985]]),
        (np.ones((1, 3), "i1"), np.ones((3, 5), "i1"), {}, [[3] * 5]),
        (np.int8([[100]]), np.int8([[2]]), {"output": clgemm.Requantize(1)}, [[127]]),
        (
            np.int8([[3, 5], [7, 9]]),
            np.int8([[1, 2], [3, 4]]),
            {"a_zero_point": [1, 4]},
            [[14, 20], [18, 26]],
        ),
        (np.full((1, 33025), 255, "u1"), np.full((33025, 1), 255, "u1"), {}, [[2147450625]]),
    ],
)
@pytest.mark.sweep
def test_known_values(a, b, options, expected):
    assert clgemm.gemmlowp(a, b, **options).tolist() == expected


def test_overflow_is_refused_or_wraps():
    a, b = np.full((20, 70000), 255, np.uint8), np.full((70000, 40), 255, np.uint8)
    with pytest.raises(ValueError, match="largest safe K is 33025"):
        clgemm.gemmlowp(a[:, :33026], b[:33026])
    wrapped = np.full((20, 40), 70000 * 255 * 255).astype(np.int32)
    assert_same(clgemm.gemmlowp(a, b, overflow="wrap"), wrapped)
    centred = {"a_zero_point": 128, "b_zero_point": 128}
    assert_same(clgemm.gemmlowp(a, b, **centred), integer_product(a, b, **centred))


def test_bias_saturates(rng):
    a, b = random(rng, (70, 64), "int8"), random(rng, (64, 512), "int8")
    bias = rng.integers(-100, 100, 512)
    bias[[5, 300]] = 2**31 - 1, -(2**31)
    assert_same(clgemm.gemmlowp(a, clgemm.prepare(b), bias), integer_product(a, b, bias))


def test_sums_are_computed_only_for_a_zero_point():
    a, b = clgemm.TensorInfo((500, 64), "uint8"), clgemm.TensorInfo((64, 3000), "int8")
    weights = clgemm.prepare(np.ones(b.shape, b.dtype))

    def workspace(b, kernel, **zero_points):
        return clgemm.GemmLowp(a, b, kernel=kernel, **zero_points).workspace_bytes

    assert workspace(b, "blocks_4x8x4", a_zero_point=np.zeros(500, int)) == 0
    assert 4 * 500 <= workspace(b, "blocks_4x8x4", b_zero_point=1) < 4 * 3000
    assert workspace(b, "blocks_4x8x4", a_zero_point=1) >= 4 * 3000
    assert workspace(weights, None, a_zero_point=1) == workspace(weights, None)


A, B = np.ones((3, 5), np.uint8), np.ones((5, 4), np.int8)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((A.astype("f4"), B), {}, TypeError, "use gemm"),
        ((A, B.astype("i2")), {}, TypeError, "b is int16"),
        ((A, B), {"a_zero_point": -1}, ValueError, "a_zero_point is -1, .* from 0 to 255"),
        ((A, B), {"b_zero_point": [0, 0, 128, 0]}, ValueError, "b_zero_point holds 128"),
        ((A, B), {"a_zero_point": 2**80}, ValueError, "a_zero_point"),
        ((A, B), {"a_zero_point": 1.5}, TypeError, "integers"),
        ((A, B), {"a_zero_point": [[1, 2, 3]]}, ValueError, "one per row"),
        ((A, B), {"a_zero_point": [1, 2, 3, 4]}, ValueError, "one per row"),
        ((A, B), {"b_zero_point": [[1], [2], [3], [4]]}, ValueError, "one per column"),
        ((A, B, np.ones(4)), {}, TypeError, "Dequantize takes a float bias"),
        ((A, B, [1, 2, 3]), {}, ValueError, r"bias has shape \(3,\)"),
        ((A, B, [0, 0, 2**31, 0]), {}, ValueError, "element 2 of bias"),
        ((A, B), {"output": 0.5}, TypeError, "Requantize"),
        ((A, B), {"output": clgemm.Requantize([1, 2, 3])}, ValueError, "scale has shape"),
        ((A, B), {"output": clgemm.Dequantize(row_scale=[1, 2])}, ValueError, "row_scale has shape"),
        ((A, B), {"overflow": "saturate"}, ValueError, "'raise', 'wrap'"),
    ],
)
def test_refusals(arguments, options, error, message):
    with pytest.raises(error, match=message) as refusal:
        clgemm.gemmlowp(*arguments, **options)
    assert clgemm.GemmLowp.validate(*arguments, **options).message == str(refusal.value)
