"""What a search must find, worked out in float64 from all the scores."""

import numpy as np

from clgemm.quant import QuantizedArray

METRICS = ["dot", "cosine", "l2"]


def searched_values(vectors, queries):
    """The numbers that are compared, in float64. Queries have the dtype of scores, whatever the vectors'."""
    x = vectors.dequantize() if isinstance(vectors, QuantizedArray) else vectors
    real = np.float64 if x.dtype == np.float64 else np.float32
    return np.float64(x), np.float64(np.atleast_2d(queries).astype(real))


def all_scores(vectors, queries, metric):
    """Each score, greater for a better vector, and the size that its rounding error is a share of."""
    x, q = searched_values(vectors, queries)
    if metric == "l2":
        distances = np.array([((x - row) ** 2).sum(axis=1) for row in q])
        return -distances, distances
    lengths = np.outer(np.linalg.norm(q, axis=1), np.linalg.norm(x, axis=1))
    if metric == "dot":
        return q @ x.T, lengths
    return q @ x.T / np.where(lengths, lengths, 1), np.ones_like(lengths)


def check_search(found, vectors, queries, metric, exactly=False):
    """Without `exactly`, vectors whose scores differ by no more than rounding may trade places."""
    values, indices = (np.atleast_2d(np.asarray(part)) for part in found)
    scores, sizes = all_scores(vectors, queries, metric)
    is_double = getattr(vectors, "dtype", None) == np.float64
    assert (values.dtype, indices.dtype) == (np.float64 if is_double else np.float32, np.int64)
    values = -values if metric == "l2" else values
    best = np.argsort(-scores, axis=1, kind="stable")[:, : values.shape[1]]
    if exactly:
        np.testing.assert_array_equal(indices, best)
    slack = 0 if exactly else 32 * np.finfo(values.dtype).eps * np.take_along_axis(sizes, indices, 1)
    for places in (indices, best):
        errors = np.abs(values - np.take_along_axis(scores, places, 1))
        assert (errors <= slack).all(), f"scores are off by up to {errors.max()}"
    gaps = np.diff(values, axis=1)
    assert ((gaps < 0) | ((gaps == 0) & (np.diff(indices, axis=1) > 0))).all(), "the order is wrong"
    assert (np.diff(np.sort(indices, axis=1), axis=1) > 0).all(), "a vector is found twice"
