"""Rotated weights, against Sylvester's Hadamard matrix."""

import pickle

import numpy as np
import pytest
from reference import assert_same, rotation_matrix

import clgemm
from clgemm.quant import QuantizedArray, compare, quantize


@pytest.mark.parametrize(("size", "columns"), [(2, 1), (8, 70), (128, 3), (1024, 2)])
def test_the_values_are_those_of_the_rotated_weights(rng, size, columns):
    w, rotation = (
        rng.standard_normal((max(2 * size, 64), columns), np.float32),
        rotation_matrix(max(2 * size, 64), size),
    )
    q = quantize(w, dtype="int16", axis=1, rotate=size)
    stored = QuantizedArray(q.values, q.params).dequantize()
    assert q.rotation == size and f"rotated in {size}s" in repr(q)
    np.testing.assert_allclose(stored, rotation @ w, atol=1e-4)
    np.testing.assert_allclose(q.dequantize(), rotation @ stored, atol=1e-5)
    assert_same(QuantizedArray(q.values, q.params, rotation=size).dequantize(), q.dequantize())
    assert_same(pickle.loads(pickle.dumps(q)).T.dequantize(), q.dequantize().T)
    for other in (clgemm.to_device(w), np.asfortranarray(w)):
        same = quantize(other, dtype="int16", axis=1, rotate=size)
        assert_same(same.values, q.values)
        assert_same(same.dequantize(), q.dequantize())


@pytest.mark.parametrize("method", ["minmax", "mse", "gptq", "awq"])
def test_it_spreads_outliers(rng, method):
    w, x = rng.standard_normal((256, 32)), rng.standard_normal((600, 256))
    w[::64] *= 30
    options = {"bits": 4, "axis": 1, "method": method} | ({"inputs": x} if method in ("gptq", "awq") else {})
    plain, rotated = (compare(w, quantize(w, rotate=size, **options)).sqnr_db for size in (None, 256))
    assert rotated > plain + (method != "awq")


@pytest.mark.parametrize(
    ("shape", "size", "message"),
    [
        ((576, 2), 128, "the largest that does is 64"),
        ((96, 2), 48, "power of two"),
        ((4096, 2), 2048, "2 to 1024"),
        ((64, 2), 0, "power of two"),
        ((64,), 32, r"needs a \(K, N\) weight"),
    ],
)
def test_a_size_that_does_not_fit_says_what_would(shape, size, message):
    with pytest.raises(ValueError, match=message):
        quantize(np.ones(shape), rotate=size)
