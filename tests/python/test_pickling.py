import pickle

import numpy as np
import pytest
from reference import assert_same

import clgemm
from clgemm import _pickling

OPTIONS = [
    clgemm.Activation("tanh", scale=2),
    clgemm.Requantize([0.5, 0.25], 3, "uint8", rounding="single", min=3),
    clgemm.FixedPoint(2**30, [1, -1]),
    clgemm.IntegerScale(1, 2, 3, rounding="nearest"),
    clgemm.Dequantize(0.5, "float16", row_scale=[[1.0], [2.0]], activation=clgemm.Activation("elu")),
    clgemm.Kernel("reshaped", clgemm.LhsInfo(4, 4, 2, True), clgemm.RhsInfo(8, 4)),
    clgemm.TensorInfo.of(np.ones((2, 3), np.int8).T),
]
WEIGHTS = np.arange(6, dtype=np.int8).reshape(2, 3)


@pytest.mark.parametrize(
    "option", [*OPTIONS, clgemm.kernels("topk", "int8")[0]], ids=lambda x: type(x).__name__
)
def test_options_round_trip(option):
    copy = pickle.loads(pickle.dumps(option))
    assert option.__reduce__()[1][0] == _pickling.VERSION
    assert copy == option and hash(copy) == hash(option) and repr(copy) == repr(option)


@pytest.mark.parametrize("pack", [clgemm.prepare, lambda b: clgemm.reshape_rhs(b, clgemm.RhsInfo(2, 4))])
def test_packed_round_trips(pack):
    copy = pickle.loads(pickle.dumps(pack(WEIGHTS)))
    assert_same(clgemm.gemmlowp(np.eye(2, dtype=np.int8), copy), WEIGHTS.astype(np.int32))


def test_format_1_opens():
    """These are what a pickle of format 1 holds. They must never change."""
    from clgemm._pickling import restore

    lhs = restore(1, "LhsInfo", {"m0": 4, "k0": 4, "v0": 2, "transpose": True, "interleave": False})
    rhs = restore(1, "RhsInfo", {"n0": 8, "k0": 4, "h0": 1, "transpose": False, "interleave": False})
    elu = restore(1, "Activation", {"name": "elu", "alpha": 1.0})
    unbounded = {"min": None, "max": None}
    stored = {
        "Activation": {"name": "tanh", "scale": 2.0, "input_scale": 1.0},
        "Requantize": {
            "scale": np.array([0.5, 0.25]),
            "zero_point": 3,
            "dtype": "uint8",
            "rounding": "single",
            "min": 3,
            "max": None,
        },
        "FixedPoint": {
            "multiplier": 2**30,
            "shift": np.array([1, -1]),
            "zero_point": 0,
            "dtype": "int8",
            "rounding": "double",
            **unbounded,
        },
        "IntegerScale": {
            "offset": 1,
            "multiplier": 2,
            "shift": 3,
            "dtype": "uint8",
            "rounding": "nearest",
            **unbounded,
        },
        "Dequantize": {
            "scale": 0.5,
            "dtype": "float16",
            "row_scale": np.array([[1.0], [2.0]]),
            "bias": None,
            "activation": elu,
        },
        "Kernel": {"family": "reshaped", "lhs": lhs, "rhs": rhs, "name": None},
        "TensorInfo": {"shape": (3, 2), "dtype": "int8", "strides": (1, 3), "_layout": None},
    }
    assert [restore(1, name, state) for name, state in stored.items()] == OPTIONS
    packed = restore(1, "Packed", {"data": WEIGHTS, "shape": (2, 3), "info": None, "precision": "highest"})
    assert_same(packed.numpy(), WEIGHTS)
    with pytest.raises(ValueError, match="upgrade clgemm"):
        restore(_pickling.VERSION + 1, "Activation", {})
