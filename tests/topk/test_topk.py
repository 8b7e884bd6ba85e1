import numpy as np
import pytest
import reference
from reference import ON_GPU, TOPK_DTYPES, any_bits, assert_same, random, run_guarded

import clgemm

VARIANTS = [kernel.name for kernel in clgemm.kernels("topk", "float32")]
# PoCL cannot run the first two.
FOR_GPUS = ["single_group", "select_group", "radix_sort_group"]


def case(kernel, *others):
    marks = [pytest.mark.sweep, pytest.mark.intel] if kernel in FOR_GPUS else []
    return pytest.param(kernel, *others, marks=marks)


def check(x, k, kernel, axis=-1, largest=True):
    values, indices = run_guarded(clgemm.TopK(x, k, axis, largest=largest, kernel=kernel), x)
    expected_values, expected_indices = reference.topk(x, k, axis, largest)
    assert_same(indices, expected_indices)
    assert values.dtype == x.dtype and values.tobytes() == expected_values.tobytes()


# A CPU runtime is slow to build the kernels meant for GPUs, and the sort's three programs, so there they get
# one dtype of each kind.
@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        case(kernel, dtype)
        for kernel in VARIANTS
        for dtype in TOPK_DTYPES
        if ON_GPU or kernel in ("single_item", "select_item") or dtype in ("int8", "float32", "uint64")
    ],
)
def test_every_dtype_and_axis(rng, kernel, dtype):
    for largest in (True, False):
        check(any_bits(rng, (3, 3001), dtype), 40, kernel, largest=largest)
        check(any_bits(rng, (2, 2000, 3), dtype), 100, kernel, axis=1, largest=largest)
        check(any_bits(rng, (300, 2), dtype), 300, kernel, axis=0, largest=largest)


def distributions(rng, n):
    ramp = np.arange(n, dtype=np.float32)
    return np.stack(
        [
            rng.standard_normal(n, np.float32),
            ramp,
            -ramp,
            np.ones_like(ramp),
            rng.integers(0, 3, n).astype(np.float32),
            np.full_like(ramp, np.nan),
            np.full_like(ramp, -np.inf),
            rng.permutation(np.arange(n, dtype=np.int32) + 0x3F800000).view(np.float32),
            # Winners that all fall to the same work-items, each better than the last.
            np.where(ramp % 1024 < 64, ramp, -1).astype(np.float32),
        ]
    )


@pytest.mark.parametrize("kernel", [case(kernel) for kernel in VARIANTS])
@pytest.mark.parametrize(
    ("n", "k"),
    [(1000, 5), (70001, 1), (70001, 100), (300000, 1024), (100000, 5000), (10000, 4096), (10000, 10000)],
)
def test_distributions(rng, kernel, n, k):
    check(distributions(rng, n), k, kernel)


@pytest.mark.parametrize("kernel", [None, *map(case, VARIANTS)])
def test_lengths_around_every_switch_point(rng, kernel):
    for n in {2**bit + step for bit in range(18) for step in (-1, 0, 1)} - {0}:
        x = distributions(rng, n)[[1, 4]]
        for k in {
            min(n, k) for k in ((2, 16, 17, 128, 129, 257, 2048, 2049) if n < 2**13 + 2 else (2, 2049))
        }:
            check(x, k, kernel)


@pytest.mark.parametrize("kernel", [None, *map(case, {"select_group"} & set(VARIANTS))])
def test_a_row_with_several_levels_of_maxima(rng, kernel):
    check(distributions(rng, 2**21 + 77)[[0, 1, 3]], 50, kernel)


@pytest.mark.parametrize("kernel", [None, "single", "select", "radix_sort"])
def test_many_rows(rng, kernel):
    for shape, k in [((3000, 7), 3), ((30, 50, 300), 9)]:
        check(random(rng, shape, "float32"), k, kernel)


@pytest.mark.parametrize("kernel", [None, "single", "select", "radix_sort"])
def test_known_orders(kernel):
    def indices(x, k, **options):
        return clgemm.topk(x, k, kernel=kernel, **options).indices.tolist()

    awkward = np.float32([1, np.nan, -0.0, 0.0, np.inf, -np.nan, 1, -np.inf])
    assert indices(awkward, 8) == [1, 5, 4, 0, 6, 2, 3, 7]
    assert indices(awkward, 8, largest=False) == [7, 2, 3, 0, 6, 4, 1, 5]
    assert indices(np.float32([3, 2, 3, 2, 1, 1]), 3) == [0, 2, 1]
    assert sorted(indices(np.float32([3, 2, 3, 2, 1, 1]), 3, sorted=False)) == [0, 1, 2]
    assert indices(np.int8([-128, 5, 1]), 1) == indices(np.uint8([0, 5, 1]), 1) == [1]


def test_select_needs_little_workspace():
    x = clgemm.TensorInfo((1, 2**24), "float32")
    assert clgemm.TopK(x, 100, kernel="select").workspace_bytes < x.nbytes / 100


def test_empty_results():
    assert clgemm.topk(np.ones((2, 5), np.float32), 0).values.shape == (2, 0)
    assert clgemm.topk(np.ones((0, 5), np.float32), 2).indices.shape == (0, 2)
    assert clgemm.topk(np.ones(0, np.float32), 0).indices.dtype == np.int64


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        *(((np.ones((2, 5)), k), {}, ValueError, "must be from 0 to 5") for k in (-1, 6, 2**32 + 1)),
        ((np.ones((2, 5)), 1.0), {}, TypeError, "k must be an integer"),
        ((np.ones((2, 5)), 1, 2), {}, ValueError, "axis 2 is out of range"),
        ((np.float32(1), 1), {}, ValueError, "out of range"),
        ((np.ones(5, bool), 1), {}, TypeError, "x is bool"),
        ((np.ones(5), 1), {"kernel": "native"}, ValueError, "'single', 'select' or 'radix_sort'"),
        ((np.ones(5), 1), {"kernel": "heap"}, ValueError, "'heap' is unknown"),
    ],
)
def test_refusals(arguments, options, error, message):
    with pytest.raises(error, match=message):
        clgemm.topk(*arguments, **options)
