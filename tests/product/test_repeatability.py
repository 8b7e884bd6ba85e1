"""Sums of random floats show any change in their order."""

import numpy as np
import pytest
from reference import random

import clgemm

pytestmark = pytest.mark.unsanitized

# The deep ones split K on a GPU.
SHAPES = [(300, 290, 700), (20, 70, 9000), (1, 500, 3000)]


@pytest.mark.parametrize(
    ("dtype", "precision"), [("float32", "highest"), ("float32", "fast"), ("float16", "highest")]
)
def test_products_give_the_same_bits_wherever_their_operands_lie(rng, dtype, precision):
    for m, n, k in SHAPES:
        a, b = random(rng, (m, k), dtype), random(rng, (k, n), dtype)
        shifted = np.concatenate([a.ravel()[:1], a.ravel()])[1:].reshape(a.shape)
        results = [clgemm.gemm(x, b, precision=precision) for x in [a, shifted, clgemm.to_device(a)] * 3]
        assert len({np.asarray(result).tobytes() for result in results}) == 1


def test_unsorted_topk_keeps_its_order(rng):
    x = rng.integers(0, 999, (3, 100000)).astype(np.float32)
    assert len({clgemm.topk(x, 500, sorted=False).indices.tobytes() for _ in range(5)}) == 1


def test_a_new_process_gives_the_same_bits(rng, run_python, tmp_path):
    a, b = random(rng, (20, 9000), "float32"), random(rng, (9000, 70), "float32")
    np.savez(tmp_path / "operands.npz", a=a, b=b)
    script = "import sys, numpy, clgemm; print(clgemm.gemm(**numpy.load(sys.argv[1])).tobytes().hex())"
    assert (
        run_python("-c", script, tmp_path / "operands.npz").stdout.strip()
        == clgemm.gemm(a, b).tobytes().hex()
    )
