"""Arrays whose elements 32 bits cannot count. Run with `-m large`."""

import numpy as np
import pytest

import clgemm

pytestmark = pytest.mark.large
ROWS, COLUMNS = 2**16 + 3, 2**15
FAMILIES = [None, "blocks_4x8x4", "tiled_64x64x16"]


@pytest.fixture(autouse=True)
def release_memory():
    yield
    clgemm.release_memory()


@pytest.mark.parametrize("kernel", [None, "single", "select", "radix_sort"])
def test_topk_of_a_long_row(kernel):
    x = np.zeros(2**31 + 8, np.int8)
    x[-1] = 1
    assert clgemm.topk(x, 1, kernel=kernel).indices.tolist() == [2**31 + 7]


@pytest.mark.parametrize("axis", [0, 1])
def test_topk_of_many_rows(axis):
    x = np.zeros((ROWS, COLUMNS), np.int8)
    x[-1, -1] = 1
    indices = clgemm.topk(x, 1, axis).indices.ravel()
    assert indices[-1] == x.shape[axis] - 1 and not indices[:-1].any()


@pytest.mark.parametrize("kernel", FAMILIES)
def test_a_large_operand(kernel):
    x, ones = np.zeros((ROWS, COLUMNS), np.int8), np.ones(COLUMNS, np.int8)
    x[-1, -1] = 5
    for sums in [clgemm.gemmlowp(x, ones, kernel=kernel), clgemm.gemmlowp(ones, x.T, kernel=kernel)]:
        assert sums[-1] == 5 and not sums[:-1].any()


def test_large_packed_weights_and_their_sums():
    b = np.zeros((COLUMNS, ROWS), np.int8)
    b[-1, -1] = 5
    sums = clgemm.gemmlowp(np.full(COLUMNS, 3, np.int8), clgemm.prepare(b), a_zero_point=1)
    assert sums[-1] == 10 and not sums[:-1].any()


@pytest.mark.parametrize("kernel", FAMILIES)
def test_a_large_result(kernel):
    a, b = np.ones((ROWS, 1), np.int8), np.ones((1, COLUMNS), np.int8)
    a[-1], b[:, -1] = 2, 3
    result = clgemm.gemmlowp(a, b, output=clgemm.Requantize(1), kernel=kernel)
    assert result[-1, -1] == 6 and result.sum(dtype=np.int64) == (ROWS + 1) * (COLUMNS + 2)
