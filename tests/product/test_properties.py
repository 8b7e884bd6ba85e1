"""Drawn options, kernels, shapes and strides against exact references.

Options cost a program each and shapes cost nothing, so every example tries its options on several shapes.
"""

import numpy as np
import pytest
import reference
from reference import (
    FLOATS,
    WRITABLE_FORMS,
    apply_stage,
    assert_same,
    integer_product,
    random,
    small_integers,
)

import clgemm

hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies
pytestmark = pytest.mark.sweep

SHAPES_PER_EXAMPLE = 6
SIZES = st.sampled_from([5, 1, 2, 3, 7, 8, 15, 16, 17, 31, 33, 0]) | st.integers(1, 70)
EXACT_ACTIVATIONS = {None: lambda x: x, "relu": lambda x: np.maximum(x, 0), "abs": np.abs}


def for_drawn_examples(check):
    def test(pytestconfig):
        settings = hypothesis.settings(
            max_examples=pytestconfig.option.examples,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )

        def example(data, seed):
            check(data.draw, np.random.default_rng(seed))

        seeded = hypothesis.seed(check.__name__)
        seeded(settings(hypothesis.given(st.data(), st.integers(0, 2**32))(example)))()

    return test


def pick(draw, *choices):
    return draw(st.sampled_from(choices))


def in_some_form(draw, x):
    return WRITABLE_FORMS[pick(draw, *WRITABLE_FORMS)](x) if x.ndim else x


def broadcastable(draw, shape):
    """A shape that broadcasts to `shape`."""
    return tuple(pick(draw, size, 1) for size in shape[draw(st.integers(0, len(shape))) :])


def operand_shapes(draw, allows_vectors):
    m, n, k = draw(SIZES), draw(SIZES), draw(SIZES)
    batches = tuple(draw(st.lists(st.integers(1, 3), max_size=2)))
    a, b = (*broadcastable(draw, batches), m, k), (*broadcastable(draw, batches), k, n)
    return pick(draw, (a, b), (a, b), ((k,), b), (a, (k,))) if allows_vectors else (a, b)


def product_kernel(draw, operation, dtype):
    """A kernel, and a function that puts b into a form that the kernel takes."""
    kernel = pick(draw, None, pick(draw, *clgemm.kernels(operation, dtype)))
    if (kernel is None or kernel.family != "native") and draw(st.booleans()):
        return kernel, clgemm.prepare
    return kernel, lambda b: b


def assert_gives(draw, function, expected, *operands, **options):
    if expected.ndim and draw(st.booleans()):
        options["out"] = in_some_form(draw, np.full_like(expected, 7))
    assert_same(np.asarray(function(*operands, **options)).astype(expected.dtype, casting="equiv"), expected)


@for_drawn_examples
def test_gemm(draw, rng):
    dtype, activation, has_c = pick(draw, *FLOATS), pick(draw, *EXACT_ACTIVATIONS), draw(st.booleans())
    out_dtype = pick(draw, dtype, "float32") if dtype == "float16" else dtype
    kernel, pack = product_kernel(draw, "gemm", dtype)
    options = {"activation": activation, "out_dtype": out_dtype, "kernel": kernel}
    options["precision"] = pick(draw, "highest", "high", "fast")
    for _ in range(SHAPES_PER_EXAMPLE):
        a, b = (small_integers(rng, shape, dtype) for shape in operand_shapes(draw, allows_vectors=True))
        alpha, beta = pick(draw, 1, -2, 0.5, 0), pick(draw, 1, -0.5, 0)
        exact = alpha * np.matmul(a, b, dtype=np.float64)
        c = np.asarray(small_integers(rng, broadcastable(draw, exact.shape), dtype))
        expected = np.asarray(EXACT_ACTIVATIONS[activation](exact + has_c * beta * c), out_dtype)
        operands = (
            in_some_form(draw, a),
            pack(in_some_form(draw, b)),
            in_some_form(draw, c) if has_c else None,
        )
        assert_gives(draw, clgemm.gemm, expected, *operands, alpha=alpha, beta=beta, **options)


def stage_maker(draw, rng):
    """A function that makes stages of one drawn kind for an m x n result."""
    dtype, per_column = pick(draw, "int8", "uint8", "int16", "int32"), draw(st.booleans())
    kind, rounding = pick(
        draw,
        *(("Requantize", rounding) for rounding in ["even", "away", "double", "single", "float64"]),
        *(("FixedPoint", rounding) for rounding in ["double", "single"]),
        *(("IntegerScale", rounding) for rounding in ["floor", "nearest"]),
        *(("Dequantize", name) for name in ["float32", "float16"]),
        (None, None),
    )

    def make(m, n):
        def integers(low, high):
            return rng.integers(low, high, n if per_column else None)

        scale = integers(1, 8) * 2.0 ** integers(-16, -4)
        low, high = np.sort(random(rng, 2, dtype)).tolist() if draw(st.booleans()) else (None, None)
        options = {"dtype": dtype, "rounding": rounding, "min": low, "max": high}
        if kind == "Requantize":
            return clgemm.Requantize(scale, random(rng, (), dtype), **options)
        if kind == "FixedPoint":
            return clgemm.FixedPoint(integers(0, 2**31), integers(-3, 16), random(rng, (), dtype), **options)
        if kind == "IntegerScale":
            return clgemm.IntegerScale(integers(-999, 999), integers(0, 99), integers(0, 20), **options)
        row_scale = rng.random((m, 1)) / 8
        return kind and clgemm.Dequantize(scale, rounding, row_scale=row_scale, bias=integers(-9, 9))

    return make


@for_drawn_examples
def test_gemmlowp(draw, rng):
    a_dtype, b_dtype = pick(draw, *reference.SIGN_PAIRS)
    a_zero, b_zero = (pick(draw, "none", "one", "many") for _ in range(2))
    kernel, pack = product_kernel(draw, "gemmlowp", a_dtype)
    has_bias, make_stage = draw(st.booleans()), stage_maker(draw, rng)
    for _ in range(SHAPES_PER_EXAMPLE):
        a_shape, b_shape = operand_shapes(draw, allows_vectors=False)
        a, b, m, n = random(rng, a_shape, a_dtype), random(rng, b_shape, b_dtype), a_shape[-2], b_shape[-1]
        rows = (*broadcastable(draw, a_shape[:-2]), m, 1)
        zero_points = {
            name: 0 if kind == "none" else random(rng, () if kind == "one" else shape, dtype)
            for name, kind, shape, dtype in [
                ("a_zero_point", a_zero, rows, a_dtype),
                ("b_zero_point", b_zero, n, b_dtype),
            ]
        }
        bias, stage = rng.integers(-(10**5), 10**5, n, np.int32) * has_bias, make_stage(m, n)
        expected = apply_stage(integer_product(a, b, bias, **zero_points), stage)
        operands = (
            in_some_form(draw, a),
            pack(in_some_form(draw, b)),
            in_some_form(draw, bias) if has_bias else None,
        )
        assert_gives(draw, clgemm.gemmlowp, expected, *operands, output=stage, kernel=kernel, **zero_points)


@pytest.mark.intel
@for_drawn_examples
def test_topk(draw, rng):
    dtype = pick(draw, *reference.TOPK_DTYPES)
    kernel = pick(draw, None, pick(draw, *clgemm.kernels("topk", dtype)))
    for _ in range(SHAPES_PER_EXAMPLE):
        shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=3))
        axis = draw(st.integers(-len(shape), len(shape) - 1))
        n = shape[axis] = draw(SIZES | st.integers(70, 1500))
        k, largest = pick(draw, min(n, 3), draw(st.integers(0, n)), n), draw(st.booleans())
        # Few distinct values make many ties.
        x = rng.choice(reference.any_bits(rng, pick(draw, 2000, 20, 2), dtype), shape)
        values, indices = clgemm.topk(in_some_form(draw, x), k, axis, largest=largest, kernel=kernel)
        expected_values, expected_indices = reference.topk(x, k, axis, largest)
        assert_same(indices, expected_indices)
        assert np.asarray(values).tobytes() == expected_values.tobytes()


@for_drawn_examples
def test_reshaping(draw, rng):
    dtype = pick(draw, "uint8", "float16", "int32", "int64")
    for _ in range(SHAPES_PER_EXAMPLE):
        x = random(rng, (draw(SIZES) + 1, draw(SIZES) + 1), dtype)
        reshape, kind = pick(draw, (clgemm.reshape_lhs, clgemm.LhsInfo), (clgemm.reshape_rhs, clgemm.RhsInfo))
        info = kind(
            *(draw(st.integers(1, most)) for most in (17, 17, 4)), draw(st.booleans()), draw(st.booleans())
        )
        assert_same(reshape(in_some_form(draw, x), info).numpy(), reference.pack_blocks(x, info))
