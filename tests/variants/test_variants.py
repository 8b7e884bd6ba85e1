"""Every variant that the device can run, forced, around the edges of its tile."""

import itertools
import re

import numpy as np
import pytest
from reference import (
    FLOATS,
    ON_GPU,
    SIGN_PAIRS,
    SMALL_FLOATS,
    assert_same,
    every_code,
    integer_product,
    random,
    run_guarded,
    small_integers,
)

import clgemm


def variants(operation, dtypes, **options):
    """Off a GPU, a small float takes only the last tile of each engine and family, since all decode alike."""
    listed = []
    for dtype in dtypes:
        kernels = clgemm.kernels(operation, dtype, **options)
        if dtype in SMALL_FLOATS and not ON_GPU:
            kernels = {
                (re.match("[a-z]+", k.name)[0], k.family): k for k in kernels if k.family != "reshaped"
            }.values()
        listed += [pytest.param(dtype, kernel, id=f"{dtype}-{kernel.name}") for kernel in kernels]
    return listed


def edge_shapes(kernel):
    sizes = [sorted({1, tile - 1, tile, tile + 1} - {0}) for tile in kernel._tile]
    tile_m, tile_n, tile_k = kernel._tile
    return [*itertools.product(*sizes), (2 * tile_m + 3, 2 * tile_n + 16, 9 * tile_k)]


@pytest.mark.parametrize(("dtype", "kernel"), variants("gemm", FLOATS + SMALL_FLOATS, precision="fast"))
def test_float_edges(rng, dtype, kernel):
    for m, n, k in edge_shapes(kernel):
        a, b = small_integers(rng, (2, m, k), dtype), small_integers(rng, (2, k, n), dtype)
        op = clgemm.Gemm(a, b, kernel=kernel, precision="fast")
        assert op.kernel == kernel
        assert_same(
            run_guarded(op, a, b), (a.astype(np.float64) @ b.astype(np.float64)).astype(op.result.dtype)
        )


@pytest.mark.parametrize(("dtype", "kernel"), variants("gemm", FLOATS + SMALL_FLOATS, precision="fast"))
def test_edges_read_nothing_that_an_earlier_call_left(dtype, kernel):
    for (m, n, k), value in [((70, 130, 40), np.nan), ((33, 65, 17), 1)]:
        a, b = np.full((m, k), value, dtype), np.full((k, n), value, dtype)
        result = clgemm.gemm(a, b, kernel=kernel, precision="fast")
        assert_same(result, np.full((m, n), k * float(a[0, 0]) ** 2, result.dtype))


@pytest.mark.parametrize(("dtype", "kernel"), variants("gemm", ["float16", *SMALL_FLOATS]))
def test_narrow_floats_are_summed_in_float32(dtype, kernel):
    a, b = np.ones((2, 4096), dtype), np.ones((4096, 2), dtype)
    assert (clgemm.gemm(a, b, kernel=f"{kernel.name}/1") == 4096).all()


@pytest.mark.parametrize(("dtype", "kernel"), variants("gemm", SMALL_FLOATS, precision="fast"))
def test_every_code_is_decoded_on_either_side(dtype, kernel):
    codes, one = every_code(dtype), np.ones((1, 1), dtype)
    for a, b in [(codes[:, None], one), (one, codes[None])]:
        result = clgemm.gemm(a, b, kernel=kernel, precision="fast")
        assert_same(result.ravel(), codes.astype(result.dtype))


# On a CPU, the GPU kernel's largest tile takes longer than all its others, and packing changes none of them.
@pytest.mark.parametrize(
    ("dtype", "kernel"),
    [
        case
        for case in variants("gemmlowp", ["uint8"])
        if ON_GPU or not re.search("tiled_(256|128.*packed)", case.id)
    ],
)
def test_integer_edges(rng, dtype, kernel):
    for m, n, k in edge_shapes(kernel):
        a, b, bias = random(rng, (2, m, k), dtype), random(rng, (2, k, n), "int8"), rng.integers(-99, 99, n)
        op = clgemm.GemmLowp(a, b, bias, a_zero_point=200, b_zero_point=-7, kernel=kernel)
        assert_same(run_guarded(op, a, b, bias), integer_product(a, b, bias, 200, -7))


# A CPU takes long over the large tiles of the GPU kernel, whose arithmetic is that of the small ones.
@pytest.mark.parametrize(
    ("dtype", "kernel"),
    [case for case in variants("gemmlowp", ["uint8"]) if ON_GPU or not re.search("tiled_(?!32x)", case.id)],
)
def test_extreme_values_up_to_the_largest_safe_k(dtype, kernel):
    """A pair of these overflows 16 bits, their sums are beyond a float's 24, and the raw ones beyond 31."""
    k = (2**31 - 1) // (200 * 134)
    a, b = np.uint8([[255], [0]]).repeat(k, 1), np.int8([[127, -128]]).repeat(k, 0)
    sums = clgemm.gemmlowp(a, b, [1, 1], a_zero_point=200, b_zero_point=-7, kernel=f"{kernel.name}/1")
    assert_same(sums, integer_product(a, b, 1, 200, -7))


# On a CPU, the large tiles of the GPU kernel take long to build and share all their code with the small ones.
THOROUGH = [
    kernel.name
    for kernel in clgemm.kernels("gemmlowp", "int8")
    if ON_GPU
    or kernel.name.endswith(("32x32x16", "128_6", "4x8x4_both_packed"))
    or kernel.name.startswith(("vnni", "amx"))
]
THOROUGH_FOR_FLOATS = [name for name in THOROUGH if not name.startswith(("vnni", "amx"))]


@pytest.mark.parametrize("kernel", THOROUGH)
def test_sign_pairs_and_transposes(rng, kernel):
    for (a_dtype, b_dtype), (a_order, b_order) in zip(SIGN_PAIRS, ["FF", "FC", "CF", "CC"], strict=True):
        a, b = random(rng, (150, 208), a_dtype).copy(a_order), random(rng, (208, 272), b_dtype).copy(b_order)
        assert_same(clgemm.gemmlowp(a, b, kernel=kernel), integer_product(a, b))


@pytest.mark.parametrize("kernel", THOROUGH_FOR_FLOATS)
def test_float_epilogue_into_a_transposed_result(rng, kernel):
    a, b = small_integers(rng, (150, 72), "float16"), small_integers(rng, (72, 272), "float16")
    for c in [small_integers(rng, (150, 272), "float16"), small_integers(rng, 272, "float16")]:
        expected = np.maximum(2 * (a @ b) - c, 0)
        for out in [clgemm.empty((150, 272), "float16"), clgemm.empty((272, 150), "float16").T]:
            assert_same(
                clgemm.gemm(a, b, c, alpha=2, beta=-1, activation="relu", kernel=kernel, out=out), expected
            )


@pytest.mark.parametrize("kernel", THOROUGH)
@pytest.mark.parametrize("splits", [2, 5])
def test_split_k_is_exact_and_repeatable(rng, kernel, splits):
    a, b = random(rng, (2, 20, 1500), "uint8"), random(rng, (2, 1500, 70), "int8")
    op = clgemm.GemmLowp(a, b, a_zero_point=9, b_zero_point=4, kernel=f"{kernel}/{splits}")
    assert op.workspace_bytes >= 2 * op.result.nbytes, "K is split"
    assert_same(run_guarded(op, a, b), integer_product(a, b, 0, 9, 4))
    if kernel not in THOROUGH_FOR_FLOATS or kernel.startswith("turing"):
        return
    x, y = random(rng, (20, 1500), "float32"), random(rng, (1500, 70), "float32")
    first, second = (clgemm.gemm(x, y, kernel=f"{kernel}/{splits}", precision="fast") for _ in range(2))
    assert_same(first, second)
    np.testing.assert_allclose(first, x @ y, atol=0.3)


def on_tensor_cores(operation, dtypes, native=False, **options):
    """On a device that has none, another variant stands in for theirs."""
    cases = [c for c in variants(operation, dtypes, **options) if (c.values[1].family == "native") == native]
    return [case for case in cases if re.search("mma|turing", case.id)] or cases[:1]


def by_columns(x):
    return x.swapaxes(-1, -2).copy().swapaxes(-1, -2)


@pytest.mark.parametrize(("dtype", "kernel"), on_tensor_cores("gemm", ["float16", "float64"], native=True))
def test_operands_are_read_in_place_either_way_round(rng, dtype, kernel):
    """Past K lies the next batch, or NaN, and neither may be added."""
    for m, n, k in [(8, 8, 8), (136, 264, 200)]:
        a, b = np.full((3, m, k + 8), np.nan, dtype), np.full((2, 1, k + 8, n), np.nan, dtype)
        a[..., :k], b[..., :k, :] = (
            small_integers(rng, (3, m, k), dtype),
            small_integers(rng, (2, 1, k, n), dtype),
        )
        for left, right in itertools.product([a, by_columns(a)], [b, by_columns(b)]):
            left, right = left[..., :k], right[..., :k, :]
            op = clgemm.Gemm(left, right, kernel=f"{kernel.name}/1")
            assert_same(run_guarded(op, left, right), (left.astype(np.float64) @ right).astype(dtype))


@pytest.mark.parametrize(
    "kernel", [k.name for k in clgemm.kernels("gemm", "float32") if k.name == "gemv_4x16x256"]
)
def test_gemv_gives_the_same_bits_at_any_alignment(rng, kernel):
    a, b = random(rng, (3, 1204), "float32"), random(rng, (1204, 36), "float32")
    for order, splits in itertools.product("CF", [1, 2]):
        results = []
        for margin in (0, 1):
            wide_a, wide_b = (
                np.pad(a, margin, constant_values=np.nan),
                np.pad(b, margin, constant_values=np.nan),
            )
            left = clgemm.to_device(wide_a)
            right = clgemm.to_device(wide_b) if order == "C" else clgemm.to_device(wide_b.T.copy()).T
            inside = (slice(margin, -margin or None),) * 2
            results.append(clgemm.gemm(left[inside], right[inside], kernel=f"{kernel}/{splits}").numpy())
        assert_same(*results)
        np.testing.assert_allclose(results[0], a.astype(np.float64) @ b, atol=1e-3)


@pytest.mark.parametrize(("dtype", "kernel"), on_tensor_cores("gemm", ["float64"], native=True))
def test_views_may_cut_aligned_pairs_at_either_end(rng, dtype, kernel):
    a, b = small_integers(rng, (134, 50), dtype), small_integers(rng, (50, 70), dtype)
    for view in np.s_[:-1, :-1], np.s_[1:, 1:]:
        for left, right in itertools.product(
            *([clgemm.to_device(x), clgemm.to_device(x.T).T] for x in (a, b))
        ):
            assert_same(clgemm.gemm(left[view], right[view], kernel=f"{kernel.name}/1"), a[view] @ b[view])


@pytest.mark.parametrize(("dtype", "kernel"), on_tensor_cores("gemmlowp", ["int8"]))
def test_every_way_of_rounding_to_bytes(rng, dtype, kernel):
    """Half of the scaled sums are ties, and the larger scales take them past a byte, 2^22 and int32."""
    a, b = rng.integers(-3, 4, (130, 48), dtype), rng.integers(-3, 4, (48, 272), dtype)
    sums = integer_product(a, b)
    for scale, (zero_point, least) in itertools.product(
        [0.5, 9, 2.0**20, 2.0**29], [(0, -128), (-7, -128), (3, 3)]
    ):
        output = clgemm.Requantize(scale, zero_point, min=least)
        expected = np.clip(np.rint(sums * float(scale)) + zero_point, least, 127).astype(dtype)
        op = clgemm.GemmLowp(a, b, output=output, kernel=f"{kernel.name}/1")
        assert_same(run_guarded(op, a, b), expected)


@pytest.mark.parametrize(("dtype", "kernel"), on_tensor_cores("gemmlowp", ["uint8"]))
def test_persistent_work_groups_take_many_tiles(rng, dtype, kernel):
    """More than 32 each, of one step; and then several, of more steps than any ring holds."""
    for batches, k in [(9001, 16), (601, 1040)]:
        a, b = random(rng, (batches, 3, k), dtype), random(rng, (batches, k, 16), "int8")
        op = clgemm.GemmLowp(a, b, a_zero_point=200, b_zero_point=-7, kernel=f"{kernel.name}/1")
        assert_same(run_guarded(op, a, b), integer_product(a, b, 0, 200, -7))


@pytest.mark.parametrize("prepared_for", ["high", "fast"])
@pytest.mark.parametrize(("dtype", "kernel"), on_tensor_cores("gemm", ["float32"], precision="high"))
def test_three_tf32_products_are_as_exact_as_float32(rng, dtype, kernel, prepared_for):
    a, b = random(rng, (20, 3000), dtype), random(rng, (3000, 140), dtype)
    expected = a.astype(np.float64) @ b
    found = clgemm.gemm(
        a, clgemm.prepare(b, precision=prepared_for), precision="high", kernel=f"{kernel.name}/1"
    )
    assert np.linalg.norm(found - expected) < 1.5e-6 * np.linalg.norm(expected)
    largest, quarter = np.float32([[np.finfo(dtype).max]]), np.float32([[0.25]])
    for a, b in [(largest, quarter), (quarter, largest)]:
        found = clgemm.gemm(a, clgemm.prepare(b, precision=prepared_for), precision="high", kernel=kernel)
        np.testing.assert_allclose(found, largest / 4, rtol=1e-3)


@pytest.mark.parametrize(("dtype", "kernel"), on_tensor_cores("gemm", ["float32"], precision="fast"))
def test_b_prepared_for_high_precision_serves_every_variant(rng, dtype, kernel):
    a, b = small_integers(rng, (70, 300), dtype), small_integers(rng, (300, 272), dtype)
    weights = clgemm.prepare(b, precision="high")
    assert_same(clgemm.gemm(a, weights, precision="fast", kernel=f"{kernel.name}/2"), a @ b)


@pytest.mark.parametrize("precision", ["high", "fast"])
def test_preparing_float32_loses_no_bits(rng, precision):
    largest = np.finfo(np.float32).max
    b = np.float32([*rng.standard_normal(59), largest, -largest, 1e-45, np.inf, np.nan]).reshape(8, 8)
    assert_same(clgemm.prepare(b, precision=precision).numpy(), b)


@pytest.mark.parametrize("suffix", ["/banana", "/", "/0", "/-2", "/2x", "/2/2"])
def test_only_a_count_of_splits_may_follow_a_name(suffix):
    square = clgemm.TensorInfo((64, 64), "float32")
    assert "number of splits" in clgemm.Gemm.validate(square, square, kernel=f"blocks_4x8x4{suffix}").message


@pytest.mark.parametrize("family", ["native", "reshaped_only_rhs", "reshaped"])
def test_families(rng, family):
    a, b = small_integers(rng, (150, 70), "float32"), small_integers(rng, (70, 90), "float32")
    for kernel in [family, clgemm.Kernel(family)]:
        op = clgemm.Gemm(a, b, kernel=kernel)
        assert op.kernel.family == family and op.kernel in clgemm.kernels("gemm", "float32")
        assert_same(op(a, b), a @ b)


def test_the_heuristics_hold_on_random_shapes(rng):
    for m, n, k in np.exp(rng.uniform(0, np.log(3000 if ON_GPU else 400), (30, 3))).astype(int):
        a, b = random(rng, (m, k), "int8"), random(rng, (k, n), "int8")
        for weights in [b, clgemm.prepare(b)]:
            assert_same(run_guarded(clgemm.GemmLowp(a, weights), a, weights), integer_product(a, b))


@pytest.mark.skipif("H100" not in clgemm.default_device().name, reason="the device is no H100")
def test_an_h100_passes_the_self_check():
    square = clgemm.TensorInfo((4096, 4096), "int8")
    assert clgemm.GemmLowp(square, square).kernel.name.startswith("wgmma")
