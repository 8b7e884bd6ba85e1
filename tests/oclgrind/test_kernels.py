"""Every portable kernel, on work small enough to simulate. conftest.py fails a test on any report."""

import ctypes
import itertools
import os
import re

import numpy as np
import pytest
import reference
from reference import ON_GPU, any_bits, apply_stage, assert_same, integer_product, random, small_integers
from tiers import thorough

import clgemm
from clgemm import quant

assert clgemm.default_device().platform == "Oclgrind", "run these with `make oclgrind`"


def at_the_end(x, alignment=1):
    """A copy that ends where its buffer does. Buffers have spare room, which would hide a read past it."""
    x = np.asarray(x)
    if x.ndim > 1 and not x.flags.c_contiguous:
        return at_the_end(x.T).T
    whole = np.zeros(max(1 << x.nbytes.bit_length(), 512), np.uint8)
    offset = (whole.size - x.nbytes) // alignment * alignment
    whole[offset:][: x.nbytes] = x.ravel().view(np.uint8)
    return clgemm.to_device(whole)._view(x.shape, x.dtype, None, offset)


def run(op, *operands, place=at_the_end):
    infos = op.result if isinstance(op, clgemm.TopK) else [op.result]
    outs = [place(np.zeros(info.shape, info.dtype)) for info in infos]
    workspace = at_the_end(np.zeros(op.workspace_bytes, np.uint8), alignment=128)
    operands = [place(x) if isinstance(x, np.ndarray) else x for x in operands]
    return op(*operands, out=outs if len(outs) > 1 else outs[0], workspace=workspace)


def variants(operation, dtype):
    """Each pose takes the kernels that the other cannot, and the block kernel's work-groups differ."""
    kernels = clgemm.kernels(operation, dtype)
    return [kernel for kernel in kernels if ON_GPU or not kernel.name.startswith(("tiled", "gemv"))]


def shapes(kernel):
    """Tails in all three sizes; then past a tile's edges, for enough steps to reuse both local buffers."""
    m, n, k = kernel._tile
    return [
        ((3, 5, 7), at_the_end),
        ((m + 1, n + 3, 2 * k + 1) if m * n <= 2048 else (9, 13, 2 * k + 1), clgemm.to_device),
    ]


def in_turn(kernels, *choices):
    """Each kernel, with the choices taken in turn."""
    cases = zip(kernels, itertools.cycle(choices))
    return [pytest.param(kernel, choice, id=f"{kernel.name}-{choice}") for kernel, choice in cases]


FLOAT_KERNELS = variants("gemm", "float32")


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        *in_turn([k for k in FLOAT_KERNELS if "gemv" not in k.name], "float32", "float16", "float32"),
        *in_turn([k for k in FLOAT_KERNELS if "gemv" in k.name], "float32"),
        *in_turn(variants("gemm", "float64")[::3], "float64"),
    ],
)
def test_float_products(rng, kernel, dtype):
    for (m, n, k), place in shapes(kernel):
        a, b, c = (small_integers(rng, shape, dtype) for shape in [(m, k), (k, n), (m, n)])
        op = clgemm.Gemm(a, b, c, kernel=f"{kernel.name}/1")
        assert_same(run(op, a, b, c, place=place), a @ b + c)


# Tiles of bytes are slow to simulate, and those that read a packed b differ in nothing else.
INTEGER_KERNELS = [k for k in variants("gemmlowp", "uint8") if not re.match("tiled_(?!32x).*packed", k.name)]


@pytest.mark.parametrize(("kernel", "orders"), in_turn(INTEGER_KERNELS, "CC", "FF", "CF", "FC", "CC"))
def test_integer_products_with_sums(rng, kernel, orders):
    for (m, n, k), place in shapes(kernel):
        a, b = random(rng, (m, k), "uint8").copy(orders[0]), random(rng, (k, n), "int8").copy(orders[1])
        bias, stage = random(rng, n, "int8").astype(np.int32), clgemm.Requantize(rng.random(n) / 999)
        zero_points = {"a_zero_point": random(rng, m, "uint8"), "b_zero_point": random(rng, n, "int8")}
        op = clgemm.GemmLowp(a, b, bias, output=stage, kernel=f"{kernel.name}/1", **zero_points)
        expected = apply_stage(integer_product(a, b, bias, **zero_points), stage)
        assert_same(run(op, a, b, bias, place=place), expected)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 270, 41), (14, 270, 35), (150, 3, 20)])
def test_the_rules_on_flat_and_tall_shapes(rng, dtype, m, n, k):
    a, b = small_integers(rng, (m, k), dtype), small_integers(rng, (k, n), dtype)
    operator = clgemm.Gemm if dtype == "float32" else clgemm.GemmLowp
    for weights in [b, clgemm.prepare(at_the_end(b))]:
        assert np.array_equal(run(operator(a, weights), a, weights), integer_product(a, b))


def test_a_split_k_and_no_k(rng):
    for k in [50, 0]:
        a, b = random(rng, (2, 5, k), "uint8"), random(rng, (2, k, 9), "int8")
        op = clgemm.GemmLowp(a, b, a_zero_point=9, b_zero_point=4, kernel="tiled_32x32x16/3")
        assert_same(run(op, a, b), integer_product(a, b, 0, 9, 4))


@pytest.mark.parametrize(
    "stage",
    [
        None,
        clgemm.FixedPoint(2**30, np.arange(13) - 3, dtype="int16"),
        clgemm.IntegerScale(3, 5, 7),
        clgemm.Dequantize(0.5, "float16", row_scale=[1, 2, 3], bias=np.arange(13)),
    ],
    ids=lambda stage: type(stage).__name__,
)
def test_output_stages(rng, stage):
    acc = rng.integers(-9999, 9999, (3, 13), np.int32)
    expected = apply_stage(acc, stage)
    assert_same(clgemm.requantize(at_the_end(acc), stage, out=at_the_end(0 * expected)), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_packing(rng, dtype, order):
    b = random(rng, (37, 35), dtype).copy(order)
    assert_same(clgemm.prepare(at_the_end(b)).numpy(), b)
    info = clgemm.RhsInfo(3, 4, 2, True, True)
    assert_same(clgemm.reshape_rhs(at_the_end(b), info).numpy(), reference.pack_blocks(b, info))


def topk_variants(*families):
    listed = clgemm.kernels("topk", "int8")
    return [
        kernel.name for kernel in listed if kernel.family in families and (ON_GPU or "item" in kernel.name)
    ]


def check_topk(x, k, kernel, axis=-1):
    assert_same(run(clgemm.TopK(x, k, axis, kernel=kernel), x).indices, reference.topk(x, k, axis)[1])


@pytest.mark.parametrize("dtype", ["int8", "float32", "uint64"])
@pytest.mark.parametrize("kernel", topk_variants("single", "select"))
def test_selection(rng, monkeypatch, kernel, dtype):
    if dtype == "uint64":
        # The optimizer compares wide entries as vectors, and Oclgrind widens a true lane to 255, not 1.
        monkeypatch.setenv(
            "OCLGRIND_BUILD_OPTIONS", f"{os.getenv('OCLGRIND_BUILD_OPTIONS')} -disable-llvm-passes"
        )
    check_topk(any_bits(rng, (2, 301), dtype), 5, kernel)
    check_topk(any_bits(rng, (70, 2), dtype), 70, kernel, axis=0)
    # A rising row makes every value a candidate, which overflows the lists of the threshold kernel.
    check_topk(np.sort(random(rng, 5000, dtype)), 9, kernel)


@pytest.mark.parametrize("kernel", topk_variants("radix_sort"))
def test_sorting(rng, kernel):
    """A GPU's scan is slow to simulate, and runs for each byte of each row."""
    check_topk(any_bits(rng, (70, 2), "int8"), 70, kernel, axis=0)
    check_topk(any_bits(rng, 1100, "float32" if "group" in kernel else "float16"), 9, kernel)
    if not ON_GPU:
        check_topk(any_bits(rng, (2, 1100), "uint64"), 1100, kernel)


@pytest.mark.skipif(not ON_GPU, reason="the other pose runs it")
@pytest.mark.parametrize(("n", "k"), [(3000, 300), (2100, 1100)])
def test_topk_in_the_largest_work_groups_and_in_global_memory(rng, n, k):
    check_topk(random(rng, n, "float32"), k, "single_group")


def exact_params(rng, x, dtype, **scheme):
    """Scales are powers of two, so that products of small integers are exact in any order."""
    fitted = quant.calibrate(x, dtype, **scheme)
    scale = 2.0 ** rng.integers(-2, 2, fitted.scale.shape)
    zero_point = rng.integers(fitted.qmin, fitted.qmax + 1, scale.shape)
    return quant.QParams(scale, zero_point, dtype, **scheme)


def resident(q):
    """The constructor would copy the values away from their buffer's end."""
    return quant.QuantizedArray._holding(at_the_end(q.values), q.params)


@pytest.mark.parametrize(
    ("dtype", "bits", "axis", "block", "x_dtype"),
    [("int8", 4, 0, 32, "float32"), ("uint8", 8, 1, None, "float16"), ("int16", 9, 0, 7, "float32")],
)
def test_weight_only_products(rng, dtype, bits, axis, block, x_dtype):
    """Few rows decode in registers where the blocks allow it, and more rows into local memory."""
    for k, n, row_counts in [(531, 19, [1, 3]), (37, 35, [70])]:
        params = exact_params(rng, np.ones((k, n), "float32"), dtype, bits=bits, axis=axis, block=block)
        w = quant.QuantizedArray(rng.integers(params.qmin, params.qmax + 1, (k, n)).astype(dtype), params)
        on_device = resident(w)
        for rows in row_counts:
            x, bias = small_integers(rng, (rows, k), x_dtype), small_integers(rng, n, "float32")
            expected = x @ w.dequantize().astype(np.float64) + bias
            assert_same(quant.linear(at_the_end(x), on_device, at_the_end(bias)), expected.astype(x_dtype))


def quantized_as(x, name):
    return quant.quantize(x, format=name, axis=0 if quant.formats()[name].block else 1)


@pytest.mark.parametrize(
    ("kernel", "name"),
    in_turn(
        [kernel for kernel in clgemm.kernels("linear", "float32") if kernel.name.startswith("w4a16")],
        *("nf4", "mxfp6", "q5_0", "fp8_e4m3", "nvfp4", "q4_1"),
    ),
)
def test_weight_kernels(rng, kernel, name):
    if kernel.name.startswith("w4a16_gemv_") != ON_GPU:
        pytest.skip("the other pose runs it")
    x, w = random(rng, (3, 75), "float32"), quantized_as(random(rng, (75, 19), "float32"), name)
    result = quant.linear(at_the_end(x), resident(w), kernel=kernel)
    np.testing.assert_allclose(result, x @ w.dequantize(), atol=1e-4)


@pytest.mark.skipif(not ON_GPU, reason="the other pose runs it")
@pytest.mark.parametrize(
    ("kernel", "name", "quantize_x"),
    [
        ("tiled_128x128x8", "q5_0", None),
        ("tiled_16x128x16", "nvfp4", None),
        ("w4a8_gemv_4x256", "q5_0", "int8"),
        ("w4a8_tiled_64x64", "q4_1", "int8"),
    ],
)
def test_weights_in_tiles_and_in_dot_products(rng, kernel, name, quantize_x):
    x, w = random(rng, (3, 75), "float32"), quantized_as(random(rng, (75, 19), "float32"), name)
    result = quant.linear(at_the_end(x), resident(w), quantize_x=quantize_x, kernel=f"{kernel}/1")
    assert reference.relative_error(result, x @ w.dequantize()) < (0.02 if quantize_x else 1e-6)


@pytest.mark.parametrize("quantize_x", ["int8", "fp8_e4m3"])
def test_activations_that_are_quantized_in_the_call(rng, quantize_x):
    x, w = random(rng, (3, 75), "float32"), quant.quantize(random(rng, (75, 9), "float32"), axis=1)
    result = quant.linear(at_the_end(x), w, quantize_x=quantize_x)
    assert reference.relative_error(result, x @ w.dequantize()) < 0.05


def test_activations_that_are_quantized_in_blocks(rng):
    x, w = random(rng, (5, 75), "float32"), quantized_as(random(rng, (75, 9), "float32"), "q4_1")
    result = quant.linear(at_the_end(x), w, quantize_x="int8")
    assert reference.relative_error(result, x @ w.dequantize()) < 0.02


@pytest.mark.parametrize(
    ("size", "k", "block", "quantize_x"),
    [(4, 76, 32, None), (128, 256, 32, "nvfp4"), (64, 192, 32, "mxint8"), (256, 1280, 3, "int8")],
)
def test_activations_that_are_rotated(rng, size, k, block, quantize_x):
    """Blocks of 3 make several windows of a short row."""
    x = random(rng, (2, k), "float32")
    w = quant.quantize(random(rng, (k, 3), "float32"), bits=4, axis=0, block=block, rotate=size)
    result = quant.linear(at_the_end(x), w, quantize_x=quantize_x)
    assert reference.relative_error(result, x @ w.dequantize()) < (0.3 if quantize_x == "nvfp4" else 0.03)


@pytest.mark.parametrize(("axis", "block"), [(None, None), (0, None), (1, None), (0, 2), (1, 3), (1, 16)])
def test_quantizing(rng, axis, block):
    x = 9 * random(rng, (5, 43), "float32")
    q = quant.quantize(x, exact_params(rng, x, "int8", bits=5, axis=axis, block=block))
    assert_same(quant.quantize(at_the_end(x), q.params).values, q.values)
    assert_same(resident(q).dequantize(), q.dequantize())


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 300), {}),
        ((5, 43), {"bits": 3, "axis": 0}),
        ((5, 43), {"format": "mxfp6", "axis": 1}),
        ((36, 3), {"format": "nf4", "axis": 0, "rotate": 4}),
        ((256, 1), {"format": "q2_k", "axis": 0}),
    ],
    ids=str,
)
def test_choosing_scales_and_indexing(rng, shape, options):
    x = random(rng, shape, "float32")
    there, here = quant.quantize(at_the_end(x), **options), quant.quantize(x, **options)
    assert_same(there.dequantize(), here.dequantize())
    index = np.s_[:, [0, -1, 0]] if options.get("axis") == 0 else np.s_[::-2]
    assert_same(there[index].values, here[index].values)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5, 3), {"bits": 3, "axis": 0, "block": 4}),
        ((5, 3), {"format": "nf4", "axis": 0}),
        ((257,), {"symmetric": True}),
    ],
    ids=str,
)
def test_clipping(rng, shape, options):
    x = random(rng, shape, "float32")
    assert_same(*(quant.quantize(a, method="mse", **options).dequantize() for a in (at_the_end(x), x)))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        thorough((66, 2), {"bits": 4, "axis": 1, "rotate": 2}),
        ((3, 1), {"format": "q4_1", "axis": 0}),
        thorough((2, 65), {"bits": 4}),
    ],
    ids=str,
)
def test_gptq(rng, shape, options):
    w, x, gradients = (random(rng, sides, "float32") for sides in (shape, (3, shape[0]), (3, shape[1])))
    statistics = quant.Statistics(len(w))
    statistics.add(at_the_end(x), at_the_end(gradients) if shape[1] > 2 else None)
    ours = quant.quantize(at_the_end(w), method="gptq", inputs=statistics, **options)
    assert statistics.loss(w, ours) <= statistics.loss(w, quant.quantize(w, **options))


def test_awq_clips_a_short_last_block(rng):
    w, x = random(rng, (19, 3), "float32"), random(rng, (3, 19), "float32") + 1
    options = {"bits": 3, "axis": 0, "block": 16, "symmetric": True}
    ours = quant.quantize(at_the_end(w), method="awq", alpha=0, inputs=x, **options)
    errors = (x @ (np.asarray(q.dequantize()) - w) for q in (ours, quant.quantize(w, **options)))
    assert np.less(*map(np.linalg.norm, errors))


def test_a_race_is_reported(capfd):
    """Shows that race detection is on, and that reports arrive where conftest.py looks for them."""
    opencl, handle = ctypes.CDLL("libOpenCL.so.1"), ctypes.c_void_p

    def create(function, *arguments):
        function.restype = handle
        return handle(function(*arguments, None))

    source = ctypes.c_char_p(b"kernel void race(void) { volatile local int x; x = get_local_id(0); }")
    platform, device, items = handle(), handle(), ctypes.byref(ctypes.c_size_t(2))
    opencl.clGetPlatformIDs(1, ctypes.byref(platform), None)
    opencl.clGetDeviceIDs(platform, ctypes.c_uint64(1), 1, ctypes.byref(device), None)
    context = create(opencl.clCreateContext, None, 1, ctypes.byref(device), None, None)
    queue = create(opencl.clCreateCommandQueue, context, device, ctypes.c_uint64(0))
    program = create(opencl.clCreateProgramWithSource, context, 1, ctypes.byref(source), None)
    opencl.clBuildProgram(program, 0, None, None, None, None)
    opencl.clEnqueueNDRangeKernel(
        queue, create(opencl.clCreateKernel, program, b"race"), 1, None, items, items, 0, None, None
    )
    opencl.clFinish(queue)
    assert "data race" in capfd.readouterr().err
