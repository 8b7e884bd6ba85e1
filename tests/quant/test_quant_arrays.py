"""QParams, quantize() and QuantizedArray."""

import base64
import pickle

import ml_dtypes
import numpy as np
import pytest
from reference import assert_same

import clgemm
from clgemm.quant import QParams, QuantizedArray, calibrate, quantize

pytestmark = pytest.mark.filterwarnings("error")

GRANULARITIES = [
    {},
    {"axis": 0},
    {"axis": -2},
    {"axis": 2},
    {"axis": 1, "block": 4},
    {"axis": 1, "block": 5},
    {"axis": -1, "block": 7},
    {"axis": 0, "block": 10**12},
]


def by_formula(x, params):
    """One element at a time, with the indices of ONNX's specification."""
    values, reals = np.empty(x.shape, params.dtype), np.empty(x.shape, np.float32)
    for index in np.ndindex(x.shape):
        group = list(index)
        if params.block:
            group[params.axis] //= params.block
        else:
            group = [] if params.axis is None else [index[params.axis]]
        scale, zero_point = params.scale[tuple(group)], int(params.zero_point[tuple(group)])
        value = min(max(round(float(np.float32(x[index]) / scale)) + zero_point, params.qmin), params.qmax)
        values[index], reals[index] = value, np.float32(value - zero_point) * scale
    return values, reals


@pytest.mark.parametrize("granularity", GRANULARITIES, ids=str)
@pytest.mark.parametrize(("dtype", "bits"), [("int8", 2), ("uint8", 5), ("int16", 12), ("uint16", None)])
def test_follows_the_formula(rng, dtype, bits, granularity):
    x = rng.standard_normal((3, 10, 7))
    params = calibrate(0.7 * x, dtype, bits=bits, **granularity)
    values, reals = by_formula(x, params)
    result = quantize(x, params)
    assert result.shape == x.shape and result.params is params
    assert_same(result.values, values)
    assert_same(result.dequantize(), reals)


@pytest.mark.parametrize("granularity", GRANULARITIES, ids=str)
def test_resident_arrays_give_the_same_bits(rng, granularity):
    x = rng.standard_normal((3, 10, 7), np.float32)
    expected = quantize(x, dtype="uint8", **granularity)
    result = quantize(clgemm.to_device(x), dtype="uint8", **granularity)
    assert result.params == expected.params
    assert type(result.values) is type(result.dequantize()) is clgemm.DeviceArray
    assert_same(result.values, expected.values)
    assert_same(result.dequantize(), expected.dequantize())


@pytest.mark.parametrize("place", [np.asarray, clgemm.to_device])
def test_saturates_before_it_casts_and_refuses_nan(place):
    params = QParams(0.5, 0, "uint8")
    x = np.float32([2**32, np.inf, 3e38, -(2**32), -np.inf, 0.25, 0.75])
    assert_same(quantize(place(x), params).values, np.uint8([255, 255, 255, 0, 0, 0, 2]))
    for given in (params, None):
        with pytest.raises(ValueError, match="NaN"):
            quantize(place(np.float32([1, -np.nan])), given)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("method", ["minmax", "percentile", "mse"])
def test_a_dead_channel_comes_back_as_zeros(method, symmetric):
    result = quantize([[0, 1], [0, -2]], axis=1, symmetric=symmetric, method=method)
    assert result.params.scale[0] == 1
    assert_same(result.dequantize()[:, 0], np.zeros(2, np.float32))


@pytest.mark.parametrize("method", ["minmax", "percentile", "mse"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
@pytest.mark.parametrize("granularity", [{}, {"axis": 0}, {"axis": 1, "block": 2}], ids=str)
def test_empty_arrays(shape, granularity, method):
    result = quantize(np.zeros(shape), method=method, **granularity)
    assert_same(result.dequantize(), np.zeros(shape, np.float32))
    assert str(shape) in repr(result)


@pytest.mark.parametrize("method", ["minmax", "percentile", "mse"])
def test_a_scalar(method):
    result = quantize(-254, symmetric=True, method=method)
    assert_same(result.values, np.array(-127, np.int8))
    assert_same(result.dequantize(), np.array(-254, np.float32))


def test_any_array_gives_the_result_of_its_clean_copy(rng):
    x = rng.standard_normal((6, 8), np.float32)
    views = [x.T, x[::-1, ::2], x.astype(">f4"), np.broadcast_to(x[0], (3, 8)), x.astype("f2"), x.tolist()]
    for view in [*views, list(x), (100 * x).astype(np.int64)]:
        before = np.array(view)
        expected = quantize(np.array(view, np.float32, order="C"), axis=0, block=4)
        result = quantize(view, axis=0, block=4)
        assert result.params == expected.params
        assert_same(result.values, expected.values)
        assert_same(view, before)


def test_objects_are_snapshots():
    scale, values = np.float32([1, 2]), np.int8([3, 4])
    resident = clgemm.to_device(values)
    made = [QuantizedArray(given, QParams(scale, axis=0)) for given in (values, resident)]
    scale[:] = values[:] = 9
    clgemm._core.pack(values, None, out=resident)
    for array in made:
        assert_same(array.dequantize(), np.float32([3, 8]))
    for array in (made[0].values, made[0].params.scale, made[0].params.zero_point, quantize([1.0]).values):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    for holder, name in [(made[0], "values"), (made[0], "params"), (made[0].params, "scale")]:
        with pytest.raises(AttributeError):
            setattr(holder, name, None)


def test_params_compare_by_value():
    params = QParams([0.1, 2], [1, 1], "uint8", axis=1)
    same = QParams(np.float32([0.1, 2]), 1, np.uint8, bits=8, axis=np.int64(1))
    assert params == same and hash(params) == hash(same)
    assert QParams(-0.0, offset=-0.0) == QParams(0, offset=0)
    assert QParams([[0.5]], [3]) == QParams(0.5, 3)
    others = [QParams([0.1, 2], 1, axis=1), QParams([0.1, 2], 1, "uint8", bits=7, axis=1), QParams(0.1)]
    assert params not in others


@pytest.mark.parametrize("place", [np.asarray, clgemm.to_device])
def test_scales_may_be_negative_or_zero_and_have_offsets(place):
    params = QParams([-0.5, 0, 2], [1, 3, 0], axis=1, offset=[0, 7, 0.25])
    result = quantize(place(np.float32([[1, 5, 4.25], [-2, np.inf, -1]])), params)
    assert_same(result.values, np.int8([[-1, 3, 2], [5, 3, -1]]))
    assert_same(result.dequantize(), np.float32([[1, 7, 4.25], [-2, 7, -1.75]]))
    assert pickle.loads(pickle.dumps(params)) == params != QParams(params.scale, params.zero_point, axis=1)


@pytest.mark.parametrize("dtype", [{}, {"dtype": ml_dtypes.int4}, {"dtype": "int8", "bits": 4}], ids=str)
def test_integers_of_ml_dtypes(dtype):
    params = QParams([0.5, 2], np.array([1, -2], ml_dtypes.int4), axis=1, **dtype)
    result = QuantizedArray(np.array([[-8, 7], [0, 3]], ml_dtypes.int4), params)
    assert_same(result.dequantize(), np.float32([[-4.5, 18], [-0.5, 10]]))
    assert params == QParams([0.5, 2], [1, -2], bits=4, axis=1)
    assert calibrate([1, 3], "uint2") == QParams(1, 0, "uint8", bits=2)


def test_onnx_writes_no_blocks_as_0():
    assert QParams([1, 2], axis=1, block=0) == QParams([1, 2], axis=1)
    assert calibrate([1.0], block=0) == calibrate([1.0])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16"])
def test_a_typed_zero_point_without_a_dtype_warns(dtype):
    zero_point = np.dtype(dtype).type(3)
    with pytest.warns(UserWarning, match=f'dtype="{dtype}"') as caught:
        assert QParams(0.5, zero_point) == QParams(0.5, 3)
    assert caught[0].filename == __file__
    assert QParams(0.5, zero_point, "int8") == QParams(0.5, np.int8(3)) == QParams(0.5, np.int32(3))


def test_nbytes_counts_what_is_stored():
    values, scale = np.zeros((8, 3), np.int8), np.ones((2, 3), np.float16)

    def nbytes(*arguments, **options):
        return QuantizedArray(values, QParams(*arguments, bits=3, axis=0, block=4, **options)).nbytes

    assert nbytes(scale, 1) == 9 + 12
    assert nbytes(scale.astype(np.float64)) == 9 + 24
    assert nbytes(scale, np.eye(2, 3, dtype=int)) == 9 + 12 + 3
    assert nbytes(scale, offset=0.5) == 9 + 12 + 12
    assert nbytes(scale, offset=0.1) == 9 + 24 + 24


def test_input_scales_and_order_are_undone_and_kept():
    values, params = np.int8([[1, 2], [3, 4], [5, 6]]), QParams([[1, 1], [10, 10]], axis=0, block=2)
    result = QuantizedArray._holding(values, params, np.float32([1, 2, 4]), np.array([2, 0, 1]))
    expected = np.float32([[3, 4], [25, 30], [0.25, 0.5]])
    for array, reals in [(result, expected), (result.T, expected.T), (result.T.T, expected)]:
        for copy in (array, pickle.loads(pickle.dumps(array))):
            assert_same(copy.dequantize(), reals)
            assert copy.nbytes == 6 + 16 + 12 + 12
    assert QuantizedArray(values, params).input_scale is None
    with pytest.raises(ValueError, match="no permutation"):
        QuantizedArray._holding(values, params, None, np.array([0, 0, 1]))


@pytest.mark.parametrize("params", [QParams([0.5], [1], axis=1), QParams(0.5, 1, axis=1)], ids=repr)
def test_one_scale_serves_any_array_as_in_onnx(params):
    expected = np.int8([[3, 5, -5]])
    assert_same(quantize([[1, 2, -3]], params).values, expected)
    assert_same(quantize(clgemm.to_device(np.float32([1, 2, -3])), params).values, expected[0])
    given = QuantizedArray(expected, params)
    assert given.params == QParams(0.5, 1)
    assert_same(given.dequantize(), np.float32([[1, 2, -3]]))
    identity = QuantizedArray(np.eye(3, dtype=np.int8), QParams(1))
    assert_same(clgemm.quant.linear(given, identity, output=params).values, expected)


def test_one_scale_for_an_axis_of_one_index_keeps_its_axis():
    assert quantize([[1], [2]], QParams([0.5], axis=1)).params.axis == 1


def test_reprs():
    assert repr(QParams(1 / 255, 3, "uint8")) == "<QParams uint8 per tensor, scale 0.003922, zero point 3>"
    assert repr(quantize([[7, 14], [0, 0]], bits=4, symmetric=True, axis=0, block=2)) == (
        "<QuantizedArray (2, 2) int4 per block of 2 along axis 0, scale 1 to 2, zero point 0>"
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: QParams([1, np.nan], axis=0), ValueError, "scale holds nan"),
        (lambda: QParams(1e-60), ValueError, "1e-60, which is too small for float32"),
        (lambda: QParams(1e60), ValueError, "finite in float32"),
        (lambda: QParams("1"), TypeError, "real numbers"),
        (lambda: QParams([1, 2]), ValueError, "need an axis"),
        (lambda: QParams([[1]], axis=0), ValueError, "1-D scale"),
        (lambda: QParams([1, 2], block=2), ValueError, "needs the axis"),
        (lambda: QParams([1, 2], axis=1, block=2), ValueError, "as many dimensions"),
        (lambda: QParams([1], axis=0, block=-1), ValueError, "block is -1"),
        (lambda: QParams([1], axis=0, block=2**70), ValueError, f"block is {2**70}"),
        (lambda: QParams([1], axis=0.0), TypeError, "axis must be an integer"),
        (lambda: QParams(1, 0.5), TypeError, "zero_point is float64"),
        (lambda: QParams(1, 128), ValueError, "holds 128, but .* -128 to 127"),
        (lambda: QParams(1, 16, "uint8", bits=4), ValueError, "0 to 15"),
        (lambda: QParams([1, 2], [0, 0, 0], axis=0), ValueError, r"zero_point has shape \(3,\)"),
        (lambda: QParams(1, 0, "int3"), TypeError, "bits=3"),
        (lambda: QParams(1, 0, "int32"), TypeError, "dtype is int32"),
        (lambda: QParams(1, bits=1), ValueError, "from 2 to 8"),
        (lambda: QParams(1, bits=9), ValueError, "from 2 to 8"),
        (lambda: quantize([1.0], "uint8"), TypeError, "did you mean dtype='uint8'"),
        (lambda: quantize([1.0], QParams(1), bits=4), TypeError, "drop bits"),
        (lambda: quantize([[1, np.nan]], QParams(1)), ValueError, r"NaN at \(0, 1\)"),
        (lambda: quantize(np.ones((2, 3)), QParams([1, 2], axis=1)), ValueError, r"must have shape \(3,\)"),
        (lambda: quantize(np.ones(5), QParams([1, 2], axis=0, block=2)), ValueError, r"shape \(3,\)"),
        (lambda: quantize(np.ones(2), QParams([1, 2], axis=1)), ValueError, "no axis 1"),
        (lambda: quantize([1j]), TypeError, "complex128"),
        (lambda: quantize([True]), TypeError, "bool"),
        (lambda: quantize([[1], [1, 2]]), ValueError, "x is not an array"),
        (lambda: quantize(np.ma.array([1.0])), TypeError, "masked"),
        (lambda: quantize(quantize([1.0])), TypeError, "x is not an array: .*dequantize"),
        (lambda: np.argmax(quantize([1.0, 2.0])), TypeError, "use the .values"),
        (lambda: quantize(clgemm.to_device([1])), TypeError, "DeviceArray of int64"),
        (lambda: QuantizedArray([1.0], QParams(1)), TypeError, "must be integers"),
        (lambda: QParams(1, offset=np.inf), ValueError, "offset holds inf"),
        (lambda: QParams(1, offset=[1, 2]), ValueError, "offset has shape"),
        (lambda: QParams(1, 1, "float8_e5m2"), ValueError, "zero_point must be 0"),
        (lambda: QParams(1, -128, narrow=True), ValueError, "-127 to 127"),
        (lambda: QuantizedArray([[1]], QParams(1), input_scale=[1, 2]), ValueError, "input_scale has shape"),
        (lambda: QuantizedArray([[1]], QParams(1), input_scale=[0]), ValueError, "input_scale holds 0"),
        (lambda: QuantizedArray([1], 0.5), TypeError, "must be a QParams"),
        (lambda: QuantizedArray(np.uint8([200]), QParams(1)), ValueError, "200, but .* -128 to 127"),
        (lambda: QuantizedArray([1], QParams([1, 2], axis=0)), ValueError, "values has shape"),
        (lambda: QuantizedArray(clgemm.to_device(np.uint8([1])), QParams(1)), TypeError, "values is uint8"),
        (lambda: QuantizedArray(clgemm.to_device(np.int8([8])), QParams(1, bits=4)), ValueError, "-8 to 7"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


PARAMS = QParams([[0.5, 0.25]], [[1, 2]], "uint8", bits=4, axis=0, block=2)
VALUES = np.uint8([[0, 15], [3, 4]])
# QuantizedArray(VALUES, PARAMS) in format 1. These bytes must never change.
STORED = (
    b"\x80\x04\x95z\x01\x00\x00\x00\x00\x00\x00\x8c\x10clgemm._pickling\x8c\x07restore\x93\x94K\x01\x8c"
    b"\x14quant.QuantizedArray}(\x8c\x06values\x8c\x16numpy._core.multiarray\x8c\x0c_reconstruct\x93\x94"
    b"\x8c\x05numpy\x94\x8c\x07ndarray\x93\x94K\x00\x85C\x01b\x94\x87R(K\x01K\x02K\x02\x86h\x02\x8c\x05dty"
    b"pe\x93\x94\x8c\x02u1\x89\x88\x87R\x94(K\x03\x8c\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89"
    b"C\x04\x00\x0f\x03\x04tb\x8c\x06paramsh\x00K\x01\x8c\rquant.QParams}(\x8c\x05scaleh\x01h\x03K\x00\x85"
    b"h\x04\x87R(K\x01K\x01K\x02\x86h\x05\x8c\x02f4\x89\x88\x87R(K\x03\x8c\x01<NNNJ\xff\xff\xff\xffJ\xff"
    b"\xff\xff\xffK\x00tb\x89C\x08\x00\x00\x00?\x00\x00\x80>tb\x8c\nzero_pointh\x01h\x03K\x00\x85h\x04\x87"
    b"R(K\x01K\x01K\x02\x86h\x06\x89C\x02\x01\x02tb\x8c\x05dtype\x8c\x05uint8\x8c\x04bitsK\x04\x8c\x04axis"
    b"K\x00\x8c\x05blockK\x02u\x87Ru\x87R."
)


@pytest.mark.parametrize("place", [np.asarray, clgemm.to_device])
def test_pickles_name_no_device(place):
    pickled = pickle.dumps(quantize(place(QuantizedArray(VALUES, PARAMS).dequantize()), PARAMS))
    for copy in (pickle.loads(pickled), pickle.loads(STORED)):
        assert copy.params == PARAMS and not copy.values.flags.writeable
        assert_same(copy.values, VALUES)
    assert b"clgemm.quant" not in pickled and b"clgemm._core" not in pickled


# A list of the two objects below, as version 0.1.0 pickled it. These bytes must never change.
RELEASED = base64.b64decode("""
gASV9gEAAAAAAABdKIwQY2xnZW1tLl9waWNrbGluZ4wHcmVzdG9yZZOUSwGMDXF1YW50LlFQYXJhbXOUfSiMBXNjYWxllIwWbnVtcHku
X2NvcmUubXVsdGlhcnJheYwMX3JlY29uc3RydWN0k5SMBW51bXB5lIwHbmRhcnJheZOUSwCFQwFilIdSKEsBSwKFaASMBWR0eXBlk5SM
AmY0iYiHUpQoSwOMATyUTk5OSv////9K/////0sAdGKJQwgAAAA/AABAQHRijAp6ZXJvX3BvaW50lGgDaAVLAIVoBodSKEsBSwKFaAeM
AmkyiYiHUihLA2gJTk5OSv////9K/////0sAdGKJQwTU/gcAdGKMBWR0eXBllIwFaW50MTaMBGJpdHOUSwyMBGF4aXOUSv////+MBWJs
b2NrlE51h1JoAEsBjBRxdWFudC5RdWFudGl6ZWRBcnJheX0ojAZ2YWx1ZXNoA2gFSwCFaAaHUihLAUsCSwKGaAeMAmkxiYiHUpQoSwOM
AXxOTk5K/////0r/////SwB0YohDBIAFAH90YowGcGFyYW1zaABLAWgBfShoAmgDaAVLAIVoBodSKEsBKWgIiUMEAACAPnRiaApoA2gF
SwCFaAaHUihLASloD4lDAf10YmgLjARpbnQ4aAxLCGgNTmgOTnWHUnWHUmUu
""")


def test_released_pickles_open():
    params, array = pickle.loads(RELEASED)
    assert params == QParams([0.5, 3], [-300, 7], "int16", bits=12, axis=-1)
    assert array.params == QParams(0.25, -3) and array.input_scale is None
    assert_same(array.values, np.int8([[-128, 0], [5, 127]]))


def test_format_2_opens():
    """This is what a pickle of format 2 holds. It must never change."""
    from clgemm._pickling import restore

    state = {
        **{"dtype": "int8", "bits": 3, "axis": 0, "block": None, "codebook": None, "narrow": False},
        **{"factor": 1.0, "format": None, "multiplier": None, "unrounded_offset": None},
        "stored_scale": ("float16", (2,), 16, b"\x00\x38\x00\xc0"),
        "offset": ("float16", (2,), 16, b"\x00\x00\x00\x3c"),
        "zero_point": ("int8", (2,), 3, bytes([0b001_111])),
    }
    params = restore(2, "quant.QParams", state)
    assert params == QParams([0.5, -2], [-1, 1], bits=3, axis=0, offset=[0, 1])
    state = {"values": ("int8", (2, 2), 3, bytes([0b01_011_100, 0b111_0])), "params": params}
    state |= {"input_scale": None, "input_order": None, "input_axis": 0}
    assert_same(restore(2, "quant.QuantizedArray", state).values, np.int8([[-4, 3], [1, -1]]))
    with pytest.raises(ValueError, match="damaged"):
        restore(2, "quant.QuantizedArray", state | {"values": ("int8", (2, 2), 3, b"\0")})
    with pytest.raises(ValueError, match="upgrade clgemm"):
        restore(4, "quant.QuantizedArray", state)


def test_long_pickles_are_packed_in_pieces(rng):
    values = rng.integers(-4, 4, 2**20 + 11, np.int8)
    assert_same(pickle.loads(pickle.dumps(QuantizedArray(values, QParams(1, bits=3)))).values, values)


def test_importing_loads_no_plotting_library(run_python):
    finished = run_python("-c", "import sys, clgemm.quant; print('matplotlib' in sys.modules)")
    assert finished.stdout == "False\n", finished.stderr
