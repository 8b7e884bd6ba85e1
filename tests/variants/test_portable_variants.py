"""What GPUs without the newer tensor cores run: weights decoded in tiles, and four-way dot products."""

import os

import ml_dtypes
import numpy as np
import pytest
from convolution import CASES, convolve
from reference import ON_GPU, assert_same, fitting, relative_error, small_integers
from test_w4a8_variants import exact_rows
from test_w4a16_variants import SCHEMES, exact_weights, product
from tiers import thorough

import clgemm
from clgemm import _tuner, quant
from clgemm.quant import QParams, QuantizedArray, linear, quantize

# A work-item of the first decodes whole words, and one of the second half a word.
TILES = [("tiled_32x32x16", "float32"), ("tiled_128x128x8", "float32")]
DOTS = ["w4a8_tiled_64x64", "w4a8_gemv_4x256"]
if ON_GPU:
    TILES = [
        (kernel.name, dtype)
        for stem, dtype in [("tiled", "float32"), ("turing", "float16")]
        for kernel in clgemm.kernels("linear", dtype)
        if kernel.name.startswith(stem) and (stem == "turing" or kernel.family == "native")
    ]
    DOTS += ["w4a8_tiled_128x64", "w4a8_gemv_1x256", "w4a8_gemv_8x256"]
PLATFORM = clgemm.default_device().platform
EDGES = [(1, 1, 33, 1), (3, 31, 47, 1), (32, 32, 64, 1), (131, 129, 201, 1), (5, 17, 333, 3)]


@pytest.mark.parametrize(("kernel", "dtype"), TILES)
def test_weights_at_the_edges_of_tiles(rng, kernel, dtype):
    for m, n, k, splits in EDGES:
        x, w = small_integers(rng, (m, k), dtype), exact_weights(rng, k, n)
        assert_same(linear(x, w, kernel=f"{kernel}/{splits}"), product(x, w).astype(dtype))


@pytest.mark.parametrize("scheme", SCHEMES if ON_GPU else ["nvfp4", "11 bits", thorough("q4_k")])
def test_formats_are_decoded_in_tiles(rng, scheme):
    k = fitting(70, SCHEMES[scheme])
    x, w = np.eye(k, dtype="f"), quantize(rng.standard_normal((k, 40)), **SCHEMES[scheme])
    op = _tuner._Linear(x, w, "tiled_128x128x8/1")
    assert op.workspace_bytes == 0
    assert_same(op(x, w), w.dequantize())


@pytest.mark.parametrize("scheme", ["nf4", "nvfp4", "q4_1", "q5_0", "3 bits"])
@pytest.mark.parametrize("kernel", [kernel for kernel, dtype in TILES if dtype == "float16"][:1])
def test_turing_rounds_each_weight_once(rng, kernel, scheme):
    w = quantize(rng.standard_normal((70, 40)), **SCHEMES[scheme])
    result = linear(np.eye(70, dtype="float16"), w, kernel=kernel).astype("f")
    np.testing.assert_allclose(result, w.dequantize(), rtol=2**-11, atol=2**-24)


def test_tiles_take_blocks_of_any_shape(rng):
    for axis, block in [(0, 7), (1, 5), (0, None)]:
        x, w = small_integers(rng, (9, 75), "float32"), exact_weights(rng, 75, 37, 4, axis, block)
        assert_same(linear(x, w, kernel="tiled_32x32x16/1"), product(x, w).astype("f"))


@pytest.mark.parametrize(("kernel", "dtype"), TILES)
def test_extreme_scales_in_tiles(rng, kernel, dtype):
    """A column of zeros, and so with a scale of 1, lies beside the others."""
    sizes = [(1e30, 1e-3), (3e37, 1e-30), (1e-30, 1e30)] if dtype == "float32" else [(1e4, 1e-8), (1e-4, 1e5)]
    for x_size, scale in sizes:
        scales = np.full((2, 3), scale) ** [1, 1, 0]
        w = QuantizedArray(
            np.full((64, 3), [7, -3, 0]), QParams(scales, [[1, 0, 0]] * 2, bits=4, axis=0, block=32)
        )
        x = (rng.uniform(1, 2, (65, 64)) * x_size).astype(dtype)
        tolerance = 2e-6 + ml_dtypes.finfo(dtype).eps
        np.testing.assert_allclose(linear(x, w, kernel=f"{kernel}/1"), product(x, w), rtol=tolerance)


def test_padding_meets_no_infinite_weight():
    """Past K the codes are zero, which here stands for a number beyond float32."""
    w = QuantizedArray(
        np.ones((37, 2), int), QParams(np.full((2, 2), 1e38), [[1, 0]] * 2, bits=4, axis=0, block=32)
    )
    assert_same(linear(np.zeros((2, 37), "f"), w, kernel="tiled_32x32x16/1"), np.zeros((2, 2), "f"))


@pytest.mark.parametrize("kernel", DOTS)
def test_w4a8_at_the_edges(rng, kernel):
    for m, n, k, splits in EDGES:
        x, w = exact_rows(rng, m, k, 32), exact_weights(rng, k, n)
        result = linear(x, w, quantize_x="int8", kernel=f"{kernel}/{splits}")
        assert_same(result, product(x, w).astype("f"))


@pytest.mark.parametrize("kernel", DOTS)
def test_extreme_scales_in_w4a8(rng, kernel):
    for x_size, w_size in [(1e34, 1e-33), (1e-33, 1e30), (1e-15, 1e-15), (1e30, 1e-3)]:
        w = quantize(rng.standard_normal((200, 40)) * w_size, bits=4, axis=0, block=32)
        x = exact_rows(rng, 5, 200, 32) * np.float32(x_size / 254)
        x[4, 199] = np.inf
        result = linear(x, w, quantize_x="int8", kernel=f"{kernel}/1")
        assert relative_error(result[:4], product(x[:4], w)) < 2e-6 and np.isnan(result[4]).all()


@pytest.mark.parametrize("kernel", DOTS if ON_GPU else DOTS[:1])
@pytest.mark.parametrize(("bits", "block"), [(8, 16), *[(8, 128), (2, 48), (5, 64)] * ON_GPU])
def test_w4a8_takes_the_largest_codes_and_zero_points(kernel, bits, block):
    x, top, blocks = np.float32([[127], [-127]]).repeat(256, 1), 2**bits - 1, -(-256 // block)
    params = QParams(np.ones((blocks, 2)), [[0, top]] * blocks, "uint8", bits=bits, axis=0, block=block)
    w = QuantizedArray(np.full((256, 2), [top, 0]), params)
    assert_same(linear(x, w, quantize_x="int8", kernel=f"{kernel}/1"), x @ w.dequantize())


@pytest.mark.parametrize(
    ("name", "dtype"), [("q4_1", "float16"), *[("q5_0", "bfloat16"), ("q8_0", "f")] * ON_GPU]
)
@pytest.mark.parametrize("kernel", DOTS if ON_GPU else DOTS[1:])
def test_w4a8_takes_formats_and_batches(rng, kernel, name, dtype):
    w, x = quantize(rng.standard_normal((200, 40)), format=name, axis=0), exact_rows(rng, 6, 200, 32)
    x = np.asfortranarray(x.reshape(2, 3, 200).astype(dtype))
    result = linear(x, w, quantize_x="int8", kernel=f"{kernel}/1")
    assert relative_error(result.astype("f"), product(x, w)) < 1e-6 + ml_dtypes.finfo(dtype).eps


def test_w4a8_refuses_other_weights():
    x = np.ones((2, 64), "f")
    for scheme in [SCHEMES["nf4"], SCHEMES["11 bits"], {"bits": 4, "axis": 0, "block": 8}]:
        with pytest.raises(ValueError, match="does not fit"):
            linear(x, quantize(np.ones((64, 8)), **scheme), quantize_x="int8", kernel=DOTS[0])


@pytest.mark.skipif(not ON_GPU, reason="a CPU's rules choose other kernels")
@pytest.mark.parametrize("case", ["3x3", "groups", "wide groups"])
def test_filters_are_decoded_in_tiles(rng, case):
    case = CASES[case]
    x, scales = small_integers(rng, case.x, "float32"), 2.0 ** rng.integers(-2, 2, case.filters)
    w = QuantizedArray(rng.integers(-8, 8, case.w), QParams(scales, bits=4, axis=0))
    assert_same(quant.conv2d(x, w, **case.options), np.float32(convolve(x, w.dequantize(), case)))


@pytest.mark.intel
@pytest.mark.skipif(PLATFORM != "Intel(R) OpenCL", reason="it needs Intel's runtime")
def test_the_khronos_form_passes_the_self_check(run_with_shim):
    """The rules choose a dots kernel only while the device has a form."""
    assert run_with_shim("dot_forms.py", "gpu")[0].startswith("w4a8")


def amd_builtin(name, bytes_type):
    """A definition in plain OpenCL C, as a build option."""
    terms = ",".join(f"convert_float4(as_{bytes_type}4({quad}))" for quad in "ab")
    return f"-D__builtin_amdgcn_{name}(a,b,sum,clamp)=(sum+(int)dot({terms}))"


@pytest.mark.unsanitized
@pytest.mark.skipif("Portable" not in PLATFORM, reason="only PoCL takes further options")
@pytest.mark.parametrize(("unsigned_bytes", "kernel"), [("uchar", "w4a8"), ("char", "w4a16")])
def test_a_form_is_used_only_if_it_is_right_for_every_sign(run_with_shim, unsigned_bytes, kernel):
    """This form takes no mixed signs. The second time, its unsigned instruction is wrong."""
    options = [
        os.getenv("POCL_EXTRA_BUILD_FLAGS", ""),
        amd_builtin("sdot4", "char"),
        amd_builtin("udot4", unsigned_bytes),
    ]
    assert run_with_shim("dot_forms.py", "rdna2", POCL_EXTRA_BUILD_FLAGS=" ".join(options))[0].startswith(
        kernel
    )
