"""matmul's and the cast's kernels, on arrays that end where their buffers do."""

import numpy as np
import pytest
from matmul_operands import operand
from test_kernels import at_the_end

import clgemm
from clgemm import _core


@pytest.mark.parametrize(
    ("a_dtype", "b_dtype", "m", "orders"),
    [
        ("?", "?", 5, "CCC"),
        ("i2", "i1", 5, "CFC"),
        ("i8", "i8", 5, "FCC"),
        ("c8", "c8", 2, "CCF"),
        ("c8", "c8", 21, "CCC"),
        ("f4", "c8", 21, "FFF"),
    ],
)
def test_products(rng, a_dtype, b_dtype, m, orders):
    a, b = operand(rng, (m, 9), a_dtype).copy(orders[0]), operand(rng, (9, 17), b_dtype).copy(orders[1])
    out = at_the_end(np.zeros_like(a @ b, order=orders[2]))
    np.testing.assert_array_equal(clgemm.matmul(at_the_end(a), at_the_end(b), out).numpy(), a @ b)


@pytest.mark.parametrize(("m", "n", "k"), [(3, 3, 3), (2, 1, 19)])
def test_batches_of_small_matrices(rng, m, n, k):
    a, b = operand(rng, (16, m, k), "f4"), operand(rng, (16, k, n), "f4")
    out = at_the_end(np.zeros_like(a @ b))
    np.testing.assert_array_equal(clgemm.matmul(at_the_end(a), at_the_end(b), out).numpy(), a @ b)


@pytest.mark.parametrize(("source", "dtype"), [("i1", "c8"), ("c16", "?"), ("f4", "i2"), ("c8", "c8")])
@pytest.mark.parametrize("order", "CF")
def test_casts(rng, source, dtype, order):
    x = operand(rng, (19, 17), source).copy(order)
    out = at_the_end(np.zeros(x.shape, dtype))
    np.testing.assert_array_equal(_core.cast(at_the_end(x), out=out).numpy(), x.astype(dtype))
