"""Zero points, scales and biases that vary with the batch as well as the column."""

import numpy as np
import pytest
from reference import apply_stage, assert_same, integer_product, random

import clgemm

pytestmark = pytest.mark.sweep


@pytest.mark.parametrize("shape", [(2, 1, 1, 40), (3, 1, 40), (2, 3, 1, 40), (2, 1, 1, 1), (1, 40)])
@pytest.mark.parametrize("b_batches", [(), (2, 3)])
def test_each_batch_gets_its_own(rng, shape, b_batches):
    a, b = random(rng, (2, 3, 35, 50), "uint8"), random(rng, (*b_batches, 50, 40), "int8")
    zero_points, bias = random(rng, shape, "int8"), rng.integers(-999, 999, (*shape[:-1], 40))
    stage = clgemm.Requantize(rng.uniform(1e-4, 1e-3, shape))
    sums = integer_product(a, b, 0, 9, zero_points)
    expected = apply_stage(sums + bias.astype(np.int32), stage)
    assert_same(clgemm.gemmlowp(a, b, bias, a_zero_point=9, b_zero_point=zero_points, output=stage), expected)
    assert_same(clgemm.requantize(sums, stage, bias), expected)


def test_onnx_runtime_agrees(rng):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    feeds = {
        name: random(rng, shape, "uint8")
        for name, shape in [("a", (2, 3, 5)), ("b", (2, 5, 4)), ("z", (2, 1, 4))]
    }
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> product (uint8[2,3,5] a, uint8[2,5,4] b, uint8[2,1,4] z)'
        " => (int32[2,3,4] y) { y = MatMulInteger(a, b, , z) }"
    )
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_same(clgemm.gemmlowp(feeds["a"], feeds["b"], b_zero_point=feeds["z"]), expected)


@pytest.mark.parametrize("shape", [(3, 1, 4), (2, 4), (3, 1), (2, 2, 1, 4)])
def test_other_shapes_are_refused(shape):
    a, b, values = np.ones((2, 3, 5), np.int8), np.ones((2, 5, 4), np.int8), np.ones(shape, np.int8)
    for option in ({"b_zero_point": values}, {"bias": values}, {"output": clgemm.Requantize(values)}):
        with pytest.raises(ValueError, match="per column"):
            clgemm.gemmlowp(a, b, **option)
