"""Test data from Google's gemmlowp (Apache-2.0), which is not part of this project.

CLGEMM_TEST_VECTORS names the folder that holds it.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from reference import assert_same

import clgemm

FOLDER = Path(os.environ.get("CLGEMM_TEST_VECTORS", Path(__file__).parents[3] / "shared" / "vectors"))
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="missing the gemmlowp test vectors")


@pytest.mark.parametrize("case", ["real", "pc_small", "pc_large"])
def test_products(case):
    with np.load(FOLDER / "gemmlowp_real.npz") as file:
        data = {key.split(".")[1]: file[key] for key in file if key.startswith(case + ".")}
    stage = clgemm.IntegerScale(
        data["result_offset"].ravel(), data["result_mult"].ravel(), data["result_shift"], rounding="nearest"
    )
    # gemmlowp's channels are rows, and it adds its offsets.
    zero_points = {"a_zero_point": -data["rhs_offset"], "b_zero_point": -data["lhs_offset"].ravel()}
    assert_same(
        clgemm.gemmlowp(data["rhs"].T, data["lhs"].T, output=stage, **zero_points).T, data["expected"]
    )


def test_fixed_point_arithmetic():
    with np.load(FOLDER / "requant_gemmlowp.npz") as file:
        legal = file["multiplier"] >= 0
        acc, multiplier, shift, high, expected = (
            file[key][legal] for key in ("acc", "multiplier", "shift", "high_mul", "expected")
        )
        with pytest.raises(ValueError, match="multiplier"):
            clgemm.FixedPoint(file["multiplier"], 0)
    assert_same(clgemm.requantize(acc, clgemm.FixedPoint(multiplier, 0, 0, "int32")), high)
    stage = clgemm.FixedPoint(multiplier, shift, 0, "int32")
    assert_same(clgemm.requantize(acc, stage), expected)
    assert_same(clgemm.gemmlowp(np.int8([0]), np.zeros((1, acc.size), np.int8), acc, output=stage), expected)
