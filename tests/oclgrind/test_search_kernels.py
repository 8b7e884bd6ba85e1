"""The kernels of a search, and the product's sink for one."""

import copy

import numpy as np
import pytest
from neighbours import check_search

from clgemm import Index
from clgemm.quant import quantize


@pytest.mark.parametrize(
    ("options", "metric", "offset"),
    [
        (None, "l2", 1000),
        ({"axis": 0, "symmetric": False}, "cosine", 0),
        ({"axis": 0, "symmetric": True}, "l2", 1000),
        ({"axis": 1, "format": "q4_1"}, "dot", 0),
    ],
)
def test_search(rng, options, metric, offset):
    """Far from the origin, the spares and the sweep run too."""
    x = rng.standard_normal((195, 5), np.float32) + offset
    vectors = x if options is None else quantize(x, **options)
    check_search(copy.copy(Index(vectors, metric)).search(x[:2], 2), vectors, x[:2], metric)


def test_a_scan_or_runners_up(rng):
    x = rng.standard_normal((1100, 3), np.float32)
    for queries in (x[:1], x[:13]):
        check_search(Index(x).search(queries, 32), x, queries, "dot")


def test_adding_and_sorting_in_the_workspace(rng):
    x = rng.standard_normal((600, 1))
    index = Index(x[:5])
    index.add(x[5:])
    check_search(index.search(x[0], 600), x, x[0], "dot")
