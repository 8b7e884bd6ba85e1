"""Named formats and codebooks, against their definitions. What loops over formats() covers a new one."""

import gc
import math
import pickle
import weakref
import xml.etree.ElementTree as ElementTree

import ml_dtypes
import numpy as np
import pytest
from reference import assert_same, fitting

import clgemm
from clgemm.quant import QParams, QuantizedArray, calibrate, formats, quantize

pytestmark = pytest.mark.filterwarnings("error")

LARGEST = np.finfo(np.float32).max
SMALL_FLOATS = ["float8_e4m3fn", "float8_e5m2", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
NAMED = [{"format": name, "axis": 0} for name in formats()]
SCHEMES = [
    *NAMED,
    {"codebook": [0.5, -1, 3], "axis": 0, "block": 16},
    {"codebook": np.sinh(np.linspace(-3, 3, 200)) / 1000},
    {"dtype": "float6_e3m2fn", "axis": 1},
    {"bits": 2},
    {"bits": 3, "axis": 0, "block": 32},
    {"symmetric": True},
    {"symmetric": True, "narrow": True, "axis": 1},
    {"dtype": "uint16", "bits": 11, "axis": 1, "block": 4},
]


def named(options):
    return options.get("format") or "-".join(options)


def each(schemes):
    return pytest.mark.parametrize("options", schemes, ids=named)


def assert_same_numbers(actual, expected):
    assert actual.params == expected.params
    assert np.asarray(actual.values).tobytes() == expected.values.tobytes()
    assert_same(actual.dequantize(), expected.dequantize())


def weights(rng, rows=128, columns=6):
    """Columns of different sizes, one of halves and quarters that tie, and a block of zeros."""
    w = rng.standard_t(4, (rows, columns)) * 10.0 ** rng.integers(-3, 3, columns)
    w[:, 0] = rng.integers(-16, 17, rows) / 4
    w[:64, 1] = 0
    return w.astype(np.float32)


def levels_of(dtype):
    levels = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype).astype(np.float32)
    return np.unique(levels[np.isfinite(levels)])


def around_ties(levels):
    ties = (levels[:-1] + levels[1:]) / np.float32(2)
    return np.concatenate([levels, ties, np.nextafter(ties, -LARGEST), np.nextafter(ties, LARGEST)])


def saturating_cast(x, dtype):
    largest = np.float32(ml_dtypes.finfo(dtype).max)
    return np.clip(x, -largest, largest).astype(dtype)


def test_the_table():
    sizes = {name: (row.bits_per_value, row.block) for name, row in formats().items()}
    assert (
        sizes.items()
        >= {
            **{"fp8_e4m3": (8, None), "fp8_e5m2": (8, None), "nvfp4": (4.5, 16), "nf4": (4.5, 64)},
            **{"mxfp8": (8.25, 32), "mxfp6": (6.25, 32), "mxfp4": (4.25, 32), "mxint8": (8.25, 32)},
            **{"q8_0": (8.5, 32), "q4_0": (4.5, 32), "q4_1": (5, 32), "q5_0": (5.5, 32)},
            **{
                "q5_1": (6, 32),
                "q2_k": (2.625, 16),
                "q3_k": (3.4375, 16),
                "q4_k": (4.5, 32),
                "q5_k": (5.5, 32),
            },
            **{"q6_k": (6.5625, 16), "iq4_nl": (4.5, 32), "iq4_xs": (4.25, 32), "qoq": (4.0625, 128)},
        }.items()
    )
    assert ["q4_0", "int4", "float16", "4.5", "32"] in [line.split() for line in repr(formats()).splitlines()]
    rows = ElementTree.fromstring(formats()._repr_html_()).find("tbody")
    assert [row[0].text for row in rows] == list(formats())
    assert pickle.loads(pickle.dumps(formats())) == formats()


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_small_floats_round_every_tie_to_even_and_saturate(dtype):
    levels = levels_of(dtype)
    x = np.append(around_ties(levels), np.float32([np.inf, -np.inf, 1e30, -0.0]))
    params = QParams(2, dtype=dtype)
    result = quantize(2 * x, params)
    assert result.values.tobytes() == saturating_cast(x, dtype).tobytes()
    assert_same(result.dequantize(), 2 * saturating_cast(x, dtype).astype(np.float32))
    assert (params.qmin, params.qmax) == (levels[0], levels[-1])


@pytest.mark.parametrize("name", ["fp8_e4m3", "fp8_e5m2"])
def test_fp8(rng, name):
    w, dtype = weights(rng), formats()[name].dtype
    scale = np.abs(w).max(0) / np.float32(ml_dtypes.finfo(dtype).max)
    result = quantize(w, format=name, axis=1)
    assert_same(result.params.scale, scale)
    assert result.values.tobytes() == saturating_cast(w / scale, dtype).tobytes()
    assert_same(quantize(w, dtype=dtype, axis=1).dequantize(), result.dequantize())
    assert calibrate(w, format=name).scale == scale.max()


@pytest.mark.parametrize(("name", "emax"), [("mxfp8", 8), ("mxfp6", 2), ("mxfp4", 2), ("mxint8", 0)])
@pytest.mark.parametrize("size", [1, 1e-37, 1e-42, 1e34])
def test_microscaling(rng, name, emax, size):
    w = weights(rng, 70) * np.float32(size)
    w[:4, 2] = np.float32([7.99, -7.99, 4, np.nextafter(np.float32(8), np.float32(0))]) * np.float32(size)
    expected = np.zeros_like(w)
    for start, column in np.ndindex(3, 6):
        block = w[32 * start : 32 * start + 32, column].astype(np.float64)
        if block.any():
            scale = 2.0 ** max(math.floor(math.log2(np.abs(block).max())) - emax, -127)
            if name == "mxint8":
                levels = np.clip(np.rint(block / scale * 64), -127, 127) / 64
            else:
                levels = saturating_cast(block / scale, formats()[name].dtype).astype(np.float64)
            expected[32 * start : 32 * start + 32, column] = levels * scale
    np.testing.assert_array_equal(quantize(w, format=name, axis=0).dequantize(), expected)


def test_nvfp4(rng):
    w = weights(rng)
    blocks, tensor_scale = w.reshape(8, 16, 6), np.abs(w).max() / np.float32(448 * 6)
    scales = np.clip(np.abs(blocks).max(1, keepdims=True) / np.float32(6) / tensor_scale, 2**-6, 448)
    scales = scales.astype("float8_e4m3fn").astype(np.float32)
    values = saturating_cast(blocks * (np.float32(1) / tensor_scale / scales), "float4_e2m1fn")
    result = quantize(w, format="nvfp4", axis=0)
    assert result.values.tobytes() == values.tobytes()
    assert_same(result.dequantize(), (values.astype(np.float32) * (scales * tensor_scale)).reshape(w.shape))
    assert_same(result.params.scale, scales[:, 0] * tensor_scale)


@pytest.mark.parametrize("size", [2, 3, 16, 17, 100, 256])
def test_a_codebook_takes_the_nearest_entry_and_the_lower_of_two(rng, size):
    codebook = rng.permutation(np.arange(-300, 300, dtype=np.float32))[:size]
    x = around_ties(np.sort(codebook))
    result = quantize(4 * x, codebook=codebook)
    assert (result.params.scale, result.params.bits) == (4, max(2, math.ceil(math.log2(size))))
    nearest = [min(codebook.tolist(), key=lambda entry: (abs(entry - v), entry)) for v in x.tolist()]
    is_plain = (x == 0) | (np.abs(x) > 1e-30)
    assert_same(codebook[result.values][is_plain], np.float32(nearest)[is_plain])
    assert_same(result.dequantize(), 4 * codebook[result.values])


def test_nf4_takes_any_block(rng):
    w = weights(rng)
    assert_same(calibrate(w, format="nf4", axis=0, block=128).scale, np.abs(w).max(0, keepdims=True))
    assert_same(quantize(np.zeros(3), format="nf4", axis=0).values, np.uint8([7, 7, 7]))


@each(NAMED)
def test_storage_is_the_formats_own(rng, options):
    w, row = weights(rng, 256, 64), formats()[options["format"]]
    result = quantize(w, **options)
    assert (result.params.format, result.values.dtype) == (row.name, row.dtype)
    beyond_blocks = {"nvfp4": 4, "qoq": 4 * 64}.get(row.name, 0) if row.block else 4 * len(w)
    assert result.nbytes == row.bits_per_value * w.size / 8 + beyond_blocks
    assert row.name in repr(result)


@each(SCHEMES)
def test_calibrating_first_or_in_batches_changes_nothing(rng, options):
    w = weights(rng, fitting(128, options))
    assert_same_numbers(quantize(w, calibrate(w, **options)), quantize(w, **options))
    params = pickle.loads(pickle.dumps(calibrate([w / 2, w, w / 4], **options)))
    if params.offset is None:
        assert_same_numbers(quantize(w, params), quantize(w, **options))


@each(
    [
        options
        for options in NAMED
        if formats()[options["format"]].block and not formats()[options["format"]].sub_scale_bits
    ]
)
def test_a_short_last_block_is_a_block_of_its_own(rng, options):
    w = weights(rng, 69)
    w[-1, 2] = 2 * np.abs(w).max()
    assert_same(quantize(w, **options).dequantize()[64:], quantize(w[64:], **options).dequantize())


@each(SCHEMES)
def test_transposing(rng, options):
    w = weights(rng, fitting(70, options))
    result = quantize(w, **options)
    flipped = options | ({"axis": 1 - options["axis"]} if "axis" in options else {})
    assert_same_numbers(result.T, quantize(w.T.copy(), **flipped))
    assert_same_numbers(result.T.T, result)
    assert result.T is result.T and result.T.nbytes == result.nbytes


def test_a_transpose_is_freed_with_its_array():
    gc.disable()
    try:
        result = quantize(np.ones((2, 3, 4)), axis=-1, block=2)
        assert (result.T.shape, result.T.params.scale.shape) == ((4, 3, 2), (2, 3, 2))
        references = [weakref.ref(result), weakref.ref(result.T), weakref.ref(result.T.T)]
        del result
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


@each(SCHEMES)
def test_pickles_are_packed_and_whole(rng, options):
    result = quantize(weights(rng, fitting(257, options), 63), **options)
    pickled = pickle.dumps(result)
    copy = pickle.loads(pickled)
    assert_same_numbers(copy, result)
    assert copy.nbytes == result.nbytes and repr(copy) == repr(result)
    assert len(pickled) < result.nbytes + 700 + 4 * np.size(options.get("codebook", ()))
    assert b"clgemm.quant" not in pickled


@each(SCHEMES)
@pytest.mark.parametrize("method", ["minmax", "percentile", "mse"])
def test_round_trips_are_finite_and_keep_zeros(rng, options, method):
    for size in (0, 1e-45, 1e-39, 1e-30, 7e4, 1e7, 0.7 * LARGEST, LARGEST):
        w = np.float32(size) * rng.uniform(-1, 1, (fitting(33, options), 4)).astype(np.float32)
        w[0], w[1, 0], w[:, 3] = -size, size, size
        for x in (w, -w, np.abs(w), np.resize(np.float32([-size, 1, 2]), (2, fitting(3, options))).T):
            try:
                assert np.isfinite(quantize(x, method=method, **options).dequantize()).all(), size
            except ValueError as error:
                assert "float16 scales" in str(error) and not 1e-4 < size < 65504
    assert not quantize(np.zeros((fitting(3, options), 2)), method=method, **options).dequantize().any()


@pytest.mark.parametrize("place", [np.asarray, clgemm.to_device])
@pytest.mark.parametrize("method", ["minmax", "mse", "gptq", "awq", "smoothquant"])
@pytest.mark.parametrize(
    ("name", "reach"), [("q8_0", 65504 * 127), ("q4_0", 65504 * 8), ("q5_0", 65504 * 16), ("q4_1", 65504)]
)
def test_what_float16_scales_cannot_express_is_refused(rng, name, reach, method, place):
    w = rng.uniform(-1, 1, (64, 2)).astype(np.float32)
    w[3, 1] = -1
    options = {"format": name, "axis": 0, "method": method}
    if method not in ("minmax", "mse"):
        options["inputs"] = rng.standard_normal((200, 64)) * np.geomspace(1, 3, 64)
    largest = w * np.float32(reach)
    error = np.asarray(quantize(place(largest), **options).dequantize()) - largest
    assert np.linalg.norm(error) < 0.2 * np.linalg.norm(largest)
    # Input scales may bring what is just beyond back within reach.
    for size in (1e3 * reach, 1e-12) if method in ("awq", "smoothquant") else (1.01 * reach, 1e-9):
        with pytest.raises(ValueError, match=f"float16 scales of {name} cannot"):
            quantize(place(w * np.float32(size)), **options)


@each(SCHEMES)
def test_empty_arrays(options):
    for shape in [(0, 3), (fitting(3, options), 0)]:
        result = pickle.loads(pickle.dumps(quantize(np.zeros(shape), method="mse", **options)))
        assert_same(result.T.dequantize(), np.zeros(shape[::-1], np.float32))


@pytest.mark.parametrize("options", [{"format": "fp8_e4m3"}, {"codebook": [-1, 1]}], ids=named)
@pytest.mark.parametrize("method", ["minmax", "percentile", "mse"])
def test_a_scalar(options, method):
    result = pickle.loads(pickle.dumps(quantize(-448, method=method, **options)))
    assert_same(result.dequantize(), np.array(-448, np.float32))


@each(SCHEMES)
def test_least_squares_is_never_worse(rng, options):
    w = weights(rng, fitting(128, options))
    w[:, 2], w[:, 3] = 5 + rng.random(len(w)), 0.3
    mse, min_max = (
        np.square(quantize(w, method=method, **options).dequantize() - w.astype(np.float64)).sum()
        for method in ("mse", "minmax")
    )
    assert mse <= 1.0001 * min_max


@each(SCHEMES)
@pytest.mark.parametrize("rows", [128, 70])
def test_resident_arrays_give_the_same_bits(rng, options, rows):
    w = weights(rng, fitting(rows, options))
    result = quantize(clgemm.to_device(w), **options)
    assert type(result.values) is type(result.dequantize()) is clgemm.DeviceArray
    assert_same_numbers(result, quantize(w, **options))
    assert_same_numbers(result.T, quantize(w, **options).T)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_resident_small_floats_are_floats(rng, dtype):
    x = rng.standard_normal((64, 3)).astype(dtype)
    expected = quantize(x.astype(np.float32), format="q4_0", axis=0)
    assert_same_numbers(quantize(x, format="q4_0", axis=0), expected)
    assert_same_numbers(quantize(clgemm.to_device(x), format="q4_0", axis=0), expected)


def test_options_may_repeat_what_a_format_says():
    x = np.float32([1, -2, 3])
    repeated = calibrate(x, "int8", format="q4_0", bits=4, symmetric=True, axis=0, block=32)
    assert repeated == calibrate(x, format="q4_0", axis=0)
    assert calibrate(x, format="q8_0", axis=0, narrow=True).qmin == -127
    assert calibrate(x, format="fp8_e4m3", min_scale=2).scale == 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"format": "Q4_0"}, ValueError, "'Q4_0', but must be one of fp8_e4m3, .*q4_0"),
        ({"format": ["q4_0"]}, ValueError, "must be one of"),
        ({"format": "q4_0"}, ValueError, "needs the axis"),
        ({"format": "nf4", "block": 32}, ValueError, "needs the axis"),
        ({"format": "mxfp4", "axis": 0, "block": 16}, ValueError, "blocks of 32"),
        ({"format": "q4_0", "axis": 0, "bits": 8, "narrow": True}, ValueError, "settles bits and narrow"),
        ({"format": "q4_1", "axis": 0, "symmetric": True}, ValueError, "settles symmetric"),
        ({"format": "nf4", "axis": 0, "codebook": [0, 1]}, ValueError, "settles codebook"),
        ({"format": "mxfp8", "axis": 0, "min_scale": 1}, ValueError, "settles min_scale"),
        ({"format": "fp8_e4m3", "dtype": "int8"}, ValueError, "settles dtype"),
        ({"codebook": [1]}, ValueError, "2 to 256"),
        ({"codebook": range(257)}, ValueError, "2 to 256"),
        ({"codebook": [[0, 1]]}, ValueError, "2 to 256"),
        ({"codebook": [0, np.nan]}, ValueError, "holds nan"),
        ({"codebook": [0, 0]}, ValueError, "only zeros"),
        ({"codebook": [0, 1], "bits": 4}, ValueError, "codebook of 2 takes 2"),
        ({"codebook": [0, 1], "dtype": "int16"}, TypeError, "indexed by uint8"),
        ({"dtype": "float4_e2m1fn", "bits": 3}, ValueError, "takes 4"),
        ({"dtype": "uint8", "narrow": True}, ValueError, "signed integers"),
        ({"narrow": 1}, TypeError, "True or False"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        quantize([1.0, 2.0], **options)


def test_values_from_elsewhere_must_be_of_the_format():
    fp4 = QParams(2, dtype="float4_e2m1fn")
    assert_same(QuantizedArray([0.5, -6], fp4).dequantize(), np.float32([1, -12]))
    with pytest.raises(TypeError, match="view"):
        QuantizedArray(np.uint8([7]), fp4)
    with pytest.raises(ValueError, match="unpack"):
        QuantizedArray(np.uint8([0x21]).view("float4_e2m1fn"), fp4)
    with pytest.raises(ValueError, match="allow 0 to 2"):
        QuantizedArray([3], QParams(1, codebook=[0, 1, 2]))
