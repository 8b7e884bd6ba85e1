"""Independent references, written from the formulas in docs/, and helpers to make and compare arrays."""

import math
from decimal import ROUND_HALF_UP, Decimal

import ml_dtypes
import numpy as np
import pytest

import clgemm

ON_GPU = clgemm.default_device().type == "gpu"
needs_opencl_queue = pytest.mark.skipif(
    clgemm.default_device() not in clgemm.devices(), reason="the default device is CUDA's"
)
HAS_FLOAT64 = bool(clgemm.kernels("gemm", "float64"))
FLOATS = ["float16", "float32", "float64"][: 2 + HAS_FLOAT64]
# Every further float that the core multiplies, so a new one is tested without being named here.
SMALL_FLOATS = [
    dtype.name
    for dtype in clgemm._core.DTYPES
    if dtype.name not in FLOATS and clgemm.Gemm.validate(np.ones(1, dtype), np.ones(1, dtype))
]
SIGN_PAIRS = [(a, b) for a in ("uint8", "int8") for b in ("uint8", "int8")]
TOPK_DTYPES = [
    kind + bits
    for kind in ("uint", "int", "float")
    for bits in ("8", "16", "32", "64")
    if kind + bits != "float8"
]


def as_sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def random(rng, shape, dtype):
    if "float" in np.dtype(dtype).name:
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def small_integers(rng, shape, dtype):
    """Floats whose products and sums are exact in any order, even as TF32."""
    return rng.integers(-3, 4, shape).astype(dtype)


def every_code(dtype):
    """All the values of a float of up to 16 bits, in the order of their bits."""
    dtype = np.dtype(dtype)
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)


def around_every_tie(dtype):
    """The float32 midpoints between a narrower float's values, the numbers beside them, and the values."""
    values = every_code(dtype).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    ties = (values[:-1] / 2 + values[1:] / 2).view(np.int32)
    return np.concatenate([values, *((ties + step).view(np.float32) for step in (-1, 0, 1))])


def any_bits(rng, shape, dtype):
    """Every kind of value, NaN payloads included, with the extremes and both zeros many times over."""
    x = random(rng, shape, f"u{np.dtype(dtype).itemsize}")
    top = np.iinfo(x.dtype).max
    special = np.array([0, 1, top, top >> 1, (top >> 1) + 1], x.dtype)
    return np.where(rng.random(shape) < 0.02, rng.choice(special, shape), x).view(dtype)


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def in_records(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


# Each gives an array with the values of x.
WRITABLE_FORMS = {
    "plain": np.copy,
    "transposed": np.asfortranarray,
    "sliced": lambda x: np.repeat(np.repeat(x, 2, 0), 3, -1)[::2][..., ::3],
    "offset": lambda x: np.pad(x, 1)[(slice(1, -1),) * x.ndim],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "unaligned": unaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "in records": in_records,
    "resident": clgemm.to_device,
    "resident transposed": lambda x: clgemm.to_device(x.T).T,
}


def assert_same(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype.name in SMALL_FLOATS:
        # NumPy does not know their NaN.
        assert actual.dtype == expected.dtype
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected, strict=True)


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual, np.float64) - expected) / np.linalg.norm(expected)


def rotation_matrix(length, size):
    hadamard = np.ones((1, 1))
    while len(hadamard) < size:
        hadamard = np.block([[hadamard, hadamard], [hadamard, -hadamard]])
    return np.kron(np.eye(length // size), hadamard / np.sqrt(size))


def integer_product(a, b, bias=0, a_zero_point=0, b_zero_point=0):
    """The int32 sums. float64 holds them exactly."""
    if np.ndim(a_zero_point) == 1:
        a_zero_point = np.reshape(a_zero_point, (-1, 1))
    exact = (a.astype(np.float64) - a_zero_point) @ (b.astype(np.float64) - b_zero_point)
    return np.clip(exact + bias, -(2**31), 2**31 - 1).astype(np.int32)


def shift_rounding_away(x, shift):
    return (x + 2 ** (shift - 1) - (x < 0)) >> shift if shift else x


def double_rounding(x, multiplier, shift):
    x = min(max(x << max(-shift, 0), -(2**31)), 2**31 - 1)
    return shift_rounding_away((x * multiplier + 2**30) >> 31, max(shift, 0))


def single_rounding(x, multiplier, shift):
    return (x * multiplier + 2 ** (30 + shift)) >> (31 + shift)


def _round_away(y):
    return int(Decimal(y).to_integral_value(ROUND_HALF_UP))


def _per_element(function, *arrays):
    return np.frompyfunc(function, len(arrays), 1)(*(np.asarray(x).astype(object) for x in arrays))


def _unbounded(acc, stage):
    """A stage's result before any saturation, in Python's integers."""
    if isinstance(stage, clgemm.IntegerScale):
        product = _per_element(lambda x, offset, m: (x + offset) * m, acc, stage.offset, stage.multiplier)
        return _per_element(
            shift_rounding_away if stage.rounding == "nearest" else int.__rshift__, product, stage.shift
        )
    if stage.rounding in ("double", "single"):
        fixed = (
            (stage.multiplier, stage.shift)
            if isinstance(stage, clgemm.FixedPoint)
            else clgemm.quantize_multiplier(stage.scale)
        )
        rule = double_rounding if stage.rounding == "double" else single_rounding
        return _per_element(rule, acc, *fixed) + stage.zero_point
    if stage.rounding == "float64":
        return _per_element(_round_away, acc * np.asarray(stage.scale, np.float64)) + stage.zero_point
    scaled = acc.astype(np.float32) * np.asarray(stage.scale, np.float32)
    if stage.rounding == "even":
        return _per_element(round, scaled) + stage.zero_point
    return _per_element(_round_away, scaled + np.float32(stage.zero_point))


def apply_stage(acc, stage):
    if stage is None:
        return acc
    if isinstance(stage, clgemm.Dequantize):
        row_scale = np.asarray(stage.row_scale, np.float32)
        scale = (row_scale[:, None] if row_scale.ndim == 1 else row_scale) * np.asarray(
            stage.scale, np.float32
        )
        x = acc.astype(np.float32) * scale + np.asarray(0 if stage.bias is None else stage.bias, np.float32)
        return {None: x, "relu": np.maximum(x, 0)}[stage.activation].astype(stage.dtype)
    limits = np.iinfo(stage.dtype)
    low = limits.min if stage.min is None else stage.min
    high = limits.max if stage.max is None else stage.max
    return np.clip(_unbounded(acc, stage), low, high).astype(stage.dtype)


def pack_blocks(matrix, info):
    """The layout of docs/layouts.md, for one matrix."""
    is_lhs = isinstance(info, clgemm.LhsInfo)
    lines = matrix if is_lhs else matrix.T
    width, group, k0 = (info.m0, info.v0, info.k0) if is_lhs else (info.n0, info.h0, info.k0)
    lines = np.pad(lines, [(0, -lines.shape[0] % (width * group)), (0, -lines.shape[1] % k0)])
    strips = lines.shape[0] // (width * group)
    axes = dict(zip("suibj", range(5), strict=True))
    outer, inner = "ij" if info.transpose != is_lhs else "ji"
    order = "sb" + (outer + "u" if info.interleave else "u" + outer) + inner
    return (
        lines.reshape(strips, group, width, -1, k0)
        .transpose([axes[name] for name in order])
        .reshape(strips, -1)
    )


def topk(x, k, axis=-1, largest=True):
    """np.unique ranks NaN last and both zeros alike, and a stable sort keeps ties in order."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    indices = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


GUARD_BYTES = 4096


def run_guarded(op, *operands):
    """Run an operator on a poisoned workspace, and check that it writes nothing around it or its results."""

    def fenced(shape, dtype):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        # 0xFF is NaN in every float type.
        whole = clgemm.to_device(np.full(size + 2 * GUARD_BYTES, 0xFF, np.uint8))
        return whole, whole._view(shape, dtype, None, GUARD_BYTES)

    is_topk = isinstance(op, clgemm.TopK)
    results = [fenced(info.shape, info.dtype) for info in (op.result if is_topk else [op.result])]
    workspace = fenced((op.workspace_bytes,), "uint8")
    outs = [view for _, view in results]
    op(*operands, out=outs if is_topk else outs[0], workspace=workspace[1])
    for whole, _ in (*results, workspace):
        data = whole.numpy()
        assert (data[:GUARD_BYTES] == 0xFF).all() and (data[-GUARD_BYTES:] == 0xFF).all()
    return [out.numpy() for out in outs] if is_topk else outs[0].numpy()


def fitting(length, options):
    """The next length that the format among quantize()'s options takes."""
    step = ("format" in options and clgemm.quant.formats()[options["format"]].super_block) or 1
    return -(-length // step) * step


def used_bytes():
    return clgemm.default_device()._details["used_bytes"]
