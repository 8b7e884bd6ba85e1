"""bool() and comparisons of a DeviceArray mean what they do in NumPy."""

import operator

import numpy as np
import pytest
from reference import assert_same

import clgemm


def test_truth():
    assert not clgemm.to_device(np.zeros(1)) and clgemm.to_device(np.ones((1, 1)))
    with pytest.raises(ValueError, match="ambiguous"):
        bool(clgemm.to_device(np.ones(2)))


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.lt, operator.ge])
def test_comparisons_are_elementwise(compare):
    x, y = np.float32([1, 2, np.nan]), np.float32([1, 3, np.nan])
    for other in (y, clgemm.to_device(y), 2):
        assert_same(compare(clgemm.to_device(x), other), compare(x, np.asarray(other)))
        assert_same(compare(other, clgemm.to_device(x)), compare(np.asarray(other), x))


def test_it_stays_hashable():
    first, second = clgemm.to_device([1, 2]), clgemm.to_device([1, 2])
    assert {first: 1, second: 2}[second] == 2
