import numpy as np
import pytest
from reference import ON_GPU, apply_stage, assert_same, integer_product, random

import clgemm
from clgemm import Dequantize, FixedPoint, IntegerScale, Requantize

TENTH = float(np.float32(0.1))
# Scale, multiplier, shift and sum; then double, single, even, away at zero points 0 and 128, and floor.
ROUNDING_TABLE = [
    (0.25, 2**30, 1, 1, [1, 0, 0, 0, 0, 0]),
    (0.25, 2**30, 1, 2, [1, 1, 0, 1, 1, 0]),
    (0.25, 2**30, 1, 5, [2, 1, 1, 1, 1, 1]),
    (0.25, 2**30, 1, 10, [3, 3, 2, 3, 3, 2]),
    (0.25, 2**30, 1, -2, [-1, 0, 0, -1, 0, -1]),
    (0.25, 2**30, 1, -6, [-2, -1, -2, -2, -1, -2]),
    (0.25, 2**30, 1, -10, [-3, -2, -2, -3, -2, -3]),
    (0.5, 2**30, 0, -3, [-1, -1, -2, -2, -1, -2]),
    (1.5, 1610612736, -1, 3, [5, 5, 4, 5, 5, 4]),
    (1.5, 1610612736, -1, -3, [-4, -4, -4, -5, -4, -5]),
    (TENTH, 1717986944, 3, 25, [3, 3, 2, 3, 3, 2]),
    (TENTH, 1717986944, 3, -5, [-1, -1, 0, -1, 0, -1]),
    (2**-25, 2**30, 24, 2**24 + 1, [1, 1, 0, 1, 1, 0]),
]


@pytest.mark.sweep
@pytest.mark.parametrize(("scale", "multiplier", "shift", "acc", "expected"), ROUNDING_TABLE)
def test_rounding_table(scale, multiplier, shift, acc, expected):
    assert clgemm.quantize_multiplier(scale) == (multiplier, shift)
    numerator, denominator = scale.as_integer_ratio()
    stages = [Requantize(scale, 0, "int16", rounding=name) for name in ["double", "single", "even", "away"]]
    stages += [
        Requantize(scale, 128, "int16", rounding="away"),
        IntegerScale(0, numerator, denominator.bit_length() - 1, "int16"),
    ]
    zero = np.zeros((1, 1), np.int8)
    for stage, value in zip(stages, expected, strict=True):
        value += getattr(stage, "zero_point", 0)
        assert clgemm.requantize([acc], stage).item() == value
        assert clgemm.gemmlowp(zero, zero, [acc], output=stage).item() == value


def hard_sums(rng, columns):
    """The extremes, values around every power of two, and small values, which are often ties."""
    edges = [sign * 2**bit + step for sign in (-1, 1) for bit in range(32) for step in (-1, 0, 1)]
    values = np.concatenate(
        [np.clip(edges, -(2**31), 2**31 - 1), np.arange(-70, 70), random(rng, 60, "int32")]
    )
    return np.repeat(values.astype(np.int32)[:, None], columns, 1)


def stages_per_column(rng, dtype, n, lowest_shift):
    limits = np.iinfo(dtype)
    zero_point = int(rng.integers(limits.min, limits.max)) if lowest_shift else 0
    multipliers = np.resize([0, 1, 2**30, 2**31 - 1, 3 * 2**29, *rng.integers(2**30, 2**31, 2)], n)
    shifts = np.resize(np.arange(lowest_shift, 32), n)
    scales = np.minimum(multipliers * 2.0 ** (-31 - shifts), 2**29)
    offsets = np.resize([0, 2**31 - 1, -(2**31), 17, -3], n)
    return [
        *(
            Requantize(scales, zero_point, dtype, rounding=name)
            for name in ["even", "away", "double", "single", "float64"]
        ),
        *(FixedPoint(multipliers, shifts, zero_point, dtype, rounding=name) for name in ["double", "single"]),
        *(
            IntegerScale(offsets, multipliers, abs(shifts), dtype, rounding=name)
            for name in ["floor", "nearest"]
        ),
    ]


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32"])
@pytest.mark.parametrize("lowest_shift", [0, -30])
def test_every_rounding_on_ties_and_extremes(rng, dtype, lowest_shift):
    acc = hard_sums(rng, 125)
    for stage in stages_per_column(rng, dtype, 125, lowest_shift):
        assert_same(clgemm.requantize(acc, stage), apply_stage(acc, stage))


def test_float64_products_round_before_they_tie():
    """In float64, 5 * 0.3 and 15 * 0.7 land on a tie that the exact products fall short of."""
    acc = np.repeat(np.arange(-3000, 3000, 5, dtype=np.int32)[:, None], 8, 1)
    scales = [0.1, 0.3, 0.7, 1 / 6, 1 / 14, np.nextafter(0.1, 0), 2**-33, 5e-324]
    stage = Requantize(scales, -3, "int32", rounding="float64")
    assert_same(clgemm.requantize(acc, stage), apply_stage(acc, stage))


def test_float_stages_round_each_operation(rng):
    """A fused multiply-add gives other bits on some of these."""
    acc = rng.integers(-(2**24), 2**24, (64, 64)).astype(np.int32)
    away = Requantize(rng.uniform(0.1, 0.4, 64), 2**22 + 1, "int32", rounding="away")
    for stage in [away, Dequantize(rng.random(64), row_scale=rng.random(64), bias=rng.normal(0, 1e6, 64))]:
        assert_same(clgemm.requantize(acc, stage), apply_stage(acc, stage))


@pytest.mark.parametrize(
    "stage",
    [
        Requantize(0.5, 10, "int16", min=10),
        Requantize(0.5, 10, "int16", rounding="away", min=-7, max=90),
        Requantize(0.5, 3, "int16", min=0, max=0),
        FixedPoint(2**30, 0, -(2**31), "int32", min=5),
        FixedPoint(2**30, 0, 2**31 - 1, "int32", max=-5),
        IntegerScale(5, 3, 2, "int16", min=-4, max=200),
    ],
    ids=repr,
)
def test_bounds(rng, stage):
    acc = hard_sums(rng, 3)
    assert_same(clgemm.requantize(acc, stage), apply_stage(acc, stage))


def one_kernel_per_engine():
    """The narrowest variant of each kernel file, and on a GPU, where builds are quick, the widest too."""
    engines = {}
    for kernel in clgemm.kernels("gemmlowp", "uint8"):
        engines.setdefault(kernel.name.split("_")[0].rstrip("0123456789"), []).append(kernel.name)
    names = {variants[index] for variants in engines.values() for index in ([0, -1] if ON_GPU else [-1])}
    return sorted(names)


@pytest.mark.parametrize("kernel", one_kernel_per_engine())
@pytest.mark.parametrize("kind", range(8))
@pytest.mark.sweep
def test_fused_equals_stand_alone(rng, kernel, kind):
    m, n, k = 70, 304, 96
    scales = 2.0 ** -rng.integers(9, 12, n)
    stage = [
        Requantize(scales, 3, "int8", min=-100),
        Requantize(2**-10, 128, "uint8", rounding="away"),
        Requantize(scales * 16, -5, "int16", rounding="double"),
        FixedPoint(2**30, 3, 7, "int32", rounding="single"),
        IntegerScale(rng.integers(0, 9999, n), 3, 11, "uint8", rounding="nearest"),
        Requantize(scales * 0.3, 1, "int8", rounding="float64"),
        IntegerScale(-77, 5, 12, "int8"),
        Dequantize(scales, "float16", row_scale=rng.random(m), bias=rng.random(n), activation="relu"),
    ][kind]
    a, b, bias = random(rng, (m, k), "uint8"), random(rng, (k, n), "int8"), rng.integers(-9999, 9999, n)
    acc = integer_product(a, b, 0, 120, -3)
    fused = clgemm.gemmlowp(a, b, bias, a_zero_point=120, b_zero_point=-3, output=stage, kernel=kernel)
    assert_same(fused, apply_stage((acc + bias).astype(np.int32), stage))
    assert_same(clgemm.requantize(acc, stage, bias), fused)


def test_requantize_takes_any_shape_and_strides(rng):
    stage = Requantize(0.25, 0, "int16")
    for acc in [np.int32(10), hard_sums(rng, 6).reshape(2, -1, 2, 3).T, np.zeros((0, 4), np.int32)]:
        expected = apply_stage(np.atleast_1d(acc), stage).reshape(acc.shape)
        assert_same(clgemm.requantize(acc, stage), expected)
        assert_same(clgemm.requantize(clgemm.to_device(acc), stage), expected)


def test_scales_far_from_one():
    stage = Requantize([1, 2, 2**-40], 7, rounding="double")
    assert clgemm.requantize([50, 50, 50], stage).tolist() == [57, 107, 7]


def test_quantize_multiplier():
    table = {
        0: (0, 0), 1.0: (2**30, -1), 0.1: (1717986918, 3), 1 - 2**-33: (2**30, -1), 2**-32: (2**30, 31),
        2**-33: (0, 0), 2**29: (2**30, -30), 2**30: (2**31 - 1, -30), 1e300: (2**31 - 1, -30),
    }  # fmt: skip
    assert {scale: clgemm.quantize_multiplier(scale) for scale in table} == table
    assert_same(np.stack(clgemm.quantize_multiplier(list(table)), 1), np.int32(list(table.values())))
    for scale in [-1e-9, np.nan, np.inf]:
        with pytest.raises(ValueError, match="finite and not negative"):
            clgemm.quantize_multiplier(scale)


def test_a_stage_is_a_snapshot():
    scales = np.array([1.0, 2.0])
    stage = Requantize(scales)
    scales[:] = 0
    assert clgemm.requantize([3, 3], stage).tolist() == [3, 6]
    with pytest.raises(AttributeError, match="immutable"):
        stage.scale = 3


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Requantize(-0.1), ValueError, "Requantize: scale is -0.1"),
        (lambda: Requantize([1, np.nan]), ValueError, "scale holds nan"),
        (lambda: Requantize(2**30), ValueError, "below 2"),
        (lambda: Requantize("1"), TypeError, "scale"),
        (lambda: Requantize(1, 128), ValueError, "zero_point is 128, but int8 holds"),
        (lambda: Requantize(1, [1, 2]), ValueError, "one value"),
        (lambda: Requantize(1, 0, "float32"), TypeError, "dtype is float32"),
        (lambda: Requantize(1, min=5, max=4), ValueError, "min 5 is above max 4"),
        (lambda: Requantize(1, 0, "uint8", min=-1), ValueError, "min is -1"),
        (lambda: Requantize(1, rounding="floor"), ValueError, "'even', 'away', 'double', 'single'"),
        (lambda: FixedPoint(2**31, 0), ValueError, "multiplier"),
        (lambda: FixedPoint(-1, 0), ValueError, "multiplier"),
        (lambda: FixedPoint(0.5, 0), TypeError, "integers"),
        (lambda: FixedPoint(1, -31), ValueError, "from -30 to 31"),
        (lambda: IntegerScale(0, 1, -1), ValueError, "from 0 to 31"),
        (lambda: Dequantize(np.inf), ValueError, "finite"),
        (lambda: Dequantize(1, "int8"), TypeError, "float32 or float16, or bfloat16"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make()
