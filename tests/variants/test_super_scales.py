"""Formats with two levels of scales through every variant, beside their twins with whole float32 scales."""

import functools
import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from reference import ON_GPU, assert_same, relative_error
from tiers import thorough

import clgemm
from clgemm.quant import QParams, QuantizedArray, linear, quantize

NAMES = ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs", "qoq"]
HALVES = ["float16", "bfloat16"] if ON_GPU else []


@functools.cache
def weights(name, k, n, axis=0):
    """Neighbouring columns, scale groups and super-blocks all differ in size."""
    rng = np.random.default_rng(k * n)
    sizes = np.outer(rng.uniform(1, 4, k // 16 + 1).repeat(16)[:k], rng.uniform(0.1, 9, n))
    reals = (rng.standard_normal((k, n)) + 0.5) * sizes * (1 + np.arange(k) // 256)[:, None]
    w = quantize(reals.astype("f"), format=name, axis=axis)
    p = w.params
    shared = {"bits": p.bits, "axis": axis, "block": p.block, "offset": p.offset, "codebook": p.codebook}
    return w, QuantizedArray(w.values, QParams(p.scale, 0, p.dtype, **shared))


def variants():
    """All are thorough but for one format of every third kernel. The formats take turns."""
    kernels = [
        (dtype, kernel)
        for dtype in ["float32", *HALVES, "int8"]
        for kernel in clgemm.kernels("linear", dtype)
        if not kernel.name.startswith("w8a8")
        and (dtype not in HALVES or re.search("mma|turing", kernel.name))
    ]
    for index, (dtype, kernel) in enumerate(kernels):
        for name in NAMES:
            case = pytest.param if index % 3 == 0 and name == NAMES[index % len(NAMES)] else thorough
            yield case(dtype, kernel, name, id=f"{dtype}-{kernel.name}-{name}")


def outcome(x, w, **options):
    try:
        return linear(x, w, **options)
    except ValueError as error:
        assert "does not fit" in str(error)
        return str(error)


@pytest.mark.parametrize(("dtype", "kernel", "name"), list(variants()))
def test_every_variant_gives_the_bits_of_whole_scales(rng, dtype, kernel, name):
    """The splits of K start inside super-blocks."""
    tile_m, tile_n, _ = kernel._tile
    is_w4a8, short = dtype == "int8", 100 * (name == "qoq")
    for m, n, k, splits in [(1, 1, 256, 1), (tile_m, tile_n - 1, 768, 1), (tile_m + 1, tile_n + 1, 1792, 3)]:
        w, twin = weights(name, k - short, n)
        x = rng.standard_normal((m, k - short)).astype("f" if is_w4a8 else dtype)
        options = {"kernel": f"{kernel.name}/{splits}", "quantize_x": "int8" if is_w4a8 else None}
        result = outcome(x, w, **options)
        if isinstance(result, str):
            assert result == outcome(x, twin, **options)
            continue
        if is_w4a8 and name == "qoq":  # whose activations have a scale per token, unlike its twin's
            rows = quantize(x, symmetric=True, axis=0).dequantize()
            assert m * n == 1 or relative_error(result, rows.astype("d") @ w.dequantize()) < 1e-5
        elif splits > 1:
            assert_same(result, linear(x, twin, **options))
        if m * n > 1:
            bound = 0.02 if is_w4a8 else max(float(ml_dtypes.finfo(dtype).eps), 2e-6)
            assert relative_error(result.astype("f"), x.astype("d") @ w.dequantize()) < bound


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(512, 70, 0), (70, 512, 1), (1, 512, 1)], ids=str)
@pytest.mark.parametrize("kernel", [None, thorough("blocks_4x8x4")])
def test_scales_and_offsets_are_the_hosts(name, shape, kernel):
    """The identity picks out each weight. The block kernel takes them dequantized."""
    w, _ = weights(name, *shape)
    assert_same(linear(np.eye(shape[0], dtype="f"), w, kernel=kernel) + 0, w.dequantize() + 0)


@pytest.mark.parametrize("device", ["h100", "without_wgmma", "t4", "generic", "avx512"])
def test_the_rules_choose_the_arithmetic_of_whole_scales(plan, device):
    for name, m, quantize_x in itertools.product(NAMES, [1, 16, 2048], [0, 1]):
        layer = {"format": name, "dtype": "float16", "m": m, "n": 4096, "k": 4096, "quantize_x": quantize_x}
        own, twins = (plan(device=device, whole_scales=whole, **layer).kernel for whole in (0, 1))
        # The tile of a tensor core may depend on the work of decoding.
        assert own == twins or ("mma" in own and own.split("_")[0] == twins.split("_")[0])


@pytest.mark.parametrize("name", NAMES[::3])
def test_weights_in_a_checkpoints_order(rng, name):
    w = quantize(rng.standard_normal((40, 512), "f"), format=name, axis=1)
    assert_same(linear(np.eye(512, dtype="f"), w.T) + 0, w.dequantize().T + 0)


@pytest.mark.parametrize("dtype", ["float16", *HALVES[1:]])
def test_a_column_of_zeros_and_a_super_block_of_them(rng, dtype):
    reals = rng.standard_normal((512, 40), "f") * 300
    reals[:, 3] = reals[256:, 5] = 0
    w = quantize(reals, format="q4_k", axis=0)
    for rows in (1, 300):
        x = (rng.standard_normal((rows, 512)) / 64).astype(dtype)
        result = linear(x, w).astype("f")
        assert not result[:, 3].any()
        assert relative_error(result, x.astype("d") @ w.dequantize()) < float(ml_dtypes.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["q4_k", "q6_k"])
@pytest.mark.parametrize("spread", [2**8, 2**14])
def test_a_small_super_block_beside_a_large_one_keeps_its_digits(rng, name, spread):
    reals = rng.standard_normal((512, 40), "f")
    reals[:256] *= spread
    w = quantize(reals, format=name, axis=0)
    result = linear(np.eye(256, 512, 256, "float16"), w)
    np.testing.assert_allclose(result.astype("f"), w.dequantize()[256:], rtol=2**-10, atol=2**-9)


def test_one_scale_group_of_qoq_is_multiplied_as_bytes(rng):
    (w, twin), x = weights("qoq", 100, 33), rng.standard_normal((5, 100), "f")
    assert_same(linear(x, w, quantize_x="int8"), linear(x, twin, quantize_x="int8"))
