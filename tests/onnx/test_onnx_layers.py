"""Each kind of layer, against ONNX Runtime.

Without VNNI, its uint8 times int8 saturates, so such pairs keep their weights within 7 bits here.
"""

import ml_dtypes
import numpy as np
import pytest
from onnx_models import (
    MICROSOFT,
    TIERS,
    assert_close,
    convnet,
    in_runtime,
    model_of,
    node,
    normal,
    perceptron,
    quantized_by_runtime,
)
from reference import assert_same, random
from tiers import thorough

import clgemm

pytestmark = TIERS
f32, u8 = np.float32, np.uint8


def check(nodes, feeds, constants=None, tolerance=1e-5, optimized=False, layers=("y",)):
    proto = model_of(nodes, feeds, constants)
    model = clgemm.onnx.Model(proto)
    assert model.layers == list(layers)
    assert_close(model.run(feeds), in_runtime(proto, feeds, optimized), tolerance)
    return model


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    "a, b", [((2, 5, 7), (7, 3)), ((7,), (7, 3)), ((5, 7), (7,)), ((2, 1, 5, 7), (3, 7, 4))]
)
def test_matmul(rng, a, b, is_constant):
    x, w = {"x": normal(rng, *a)}, {"w": normal(rng, *b)}
    check([node("MatMul", "x,w", "y")], *((x, w) if is_constant else (x | w,)))


def test_matmul_of_wide_integers_is_no_layer(rng):
    x, w = rng.integers(-9, 9, (2, 4, 4))
    check([node("MatMul", "x,w", "y")], {"x": x}, {"w": w}, layers=())


@pytest.mark.parametrize("c", [(), (3,), (5, 1), (5, 3)])
@pytest.mark.parametrize("is_constant", [True, False])
def test_gemm(rng, c, is_constant):
    x, others = {"x": normal(rng, 7, 5)}, {"w": normal(rng, 3, 7), "c": normal(rng, *c)}
    gemm = node("Gemm", "x,w,c", "y", transA=1, transB=1, alpha=0.5, beta=-2.0)
    check([gemm], *((x, others) if is_constant else (x | others,)))


WINDOWS = [
    {},
    {"pads": [2, 0, 1, 3], "strides": [2, 1], "dilations": [1, 2]},
    {"auto_pad": "SAME_UPPER", "strides": [2, 3]},
    {"auto_pad": "SAME_LOWER", "strides": [1, 2]},
    {"auto_pad": "VALID", "group": 2},
]


def filters(window):
    return 6, 4 // window.get("group", 1), 2, 3


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("is_constant", [True, False])
def test_conv(rng, window, is_constant):
    x, others = {"x": normal(rng, 2, 4, 9, 8)}, {"w": normal(rng, *filters(window)), "b": normal(rng, 6)}
    check([node("Conv", "x,w,b", "y", **window)], *((x, others) if is_constant else (x | others,)))


def test_conv_in_three_dimensions_is_no_layer(rng):
    x, w = normal(rng, 2, 3, 4, 4, 4), normal(rng, 4, 3, 2, 2, 2)
    check([node("Conv", "x,w", "y")], {"x": x}, {"w": w}, layers=())


@pytest.mark.parametrize(
    "window", [{"pads": [2, 1], "strides": [2], "dilations": [3]}, {"auto_pad": "SAME_LOWER", "group": 2}]
)
def test_convolutions_in_one_dimension(rng, window):
    shape = 6, 4 // window.get("group", 1), 2
    x, others = {"x": normal(rng, 2, 4, 19)}, {"w": normal(rng, *shape), "b": normal(rng, 6)}
    conv = node("Conv", "x,w,b", "y", **window)
    check([conv], x, others), check([conv], x | others)
    constants = {"q": random(rng, shape, u8), "xz": u8(77), "wz": u8(120), "yz": u8(130), "b": others["b"]}
    constants |= {"xs": f32(0.5), "ws": f32(2.0 ** -np.arange(5, 11)), "ys": f32(1.5)}
    check([node("DequantizeLinear", "q,ws", "w", axis=0), conv], x, constants)
    x = {"x": random(rng, (2, 4, 19), u8)}
    check([node("ConvInteger", "x,q,xz,wz", "y", **window)], x, constants)
    check([node("QLinearConv", "x,xs,xz,q,ws,wz,ys,yz", "y", **window)], x, constants)


@pytest.mark.parametrize("ids", [np.int64(3), np.int32([[0, -1, 4], [4, 2, -5]]), np.zeros((0, 2), np.int64)])
def test_embeddings(rng, ids):
    feeds, table = {"ids": np.asarray(ids)}, normal(rng, 5, 7)
    model = check([node("Gather", "table,ids", "y")], feeds, {"table": table}, 0)
    check([node("Gather", "table,ids", "y", axis=1)], feeds, {"table": table}, 0, layers=())
    if ids.size:
        with pytest.raises(ValueError, match=r"'y' \(Gather\) failed: index 5"):
            model.run({"ids": np.full_like(ids, 5)})


@pytest.mark.parametrize("window", WINDOWS)
def test_integer_convolutions(rng, window):
    feeds = {"x": random(rng, (2, 4, 9, 8), u8)}
    constants = {"w": random(rng, filters(window), u8), "xz": u8(77), "wz": u8(120), "yz": u8(130)}
    check([node("ConvInteger", "x,w,xz,wz", "y", **window)], feeds, constants)
    constants |= {"xs": f32(0.5), "ws": f32(2.0 ** -np.arange(5, 11)), "ys": f32(1.5)}
    constants["b"] = rng.integers(-9999, 9999, 6, np.int32)
    check([node("QLinearConv", "x,xs,xz,w,ws,wz,ys,yz,b", "y", **window)], feeds, constants)


def test_conv_integer_is_exact_beyond_float32():
    x, w = np.full((1, 600, 1, 1), 255, u8), np.full((1, 600, 1, 1), 255, u8)
    w[0, 0] = 254
    model = check([node("ConvInteger", "x,w", "y")], {"x": x}, {"w": w})
    assert model.run({"x": x})["y"].item() == 600 * 255 * 255 - 255


@pytest.mark.parametrize("inputs", ["x,w", thorough("x,w,xz"), thorough("x,w,,wz"), "x,w,xz,wz"])
def test_matmul_integer(rng, inputs):
    feeds = {"x": random(rng, (2, 5, 40), u8), "xz": np.array(9, u8)}
    check(
        [node("MatMulInteger", inputs, "y")], feeds, {"w": random(rng, (40, 6), u8), "wz": random(rng, 6, u8)}
    )


@pytest.mark.parametrize(
    "b, scales", [((40, 6), ()), ((40, 6), (1,)), ((40, 6), (6,)), thorough((2, 40, 6), ())]
)
def test_qlinear_matmul(rng, b, scales):
    constants = {"xs": f32(0.03), "xz": u8(100), "ys": f32(0.9), "yz": u8(128), "w": random(rng, b, u8)}
    constants |= {"ws": f32(rng.uniform(0.01, 0.03, scales)), "wz": random(rng, scales, u8) // 8 + u8(112)}
    check(
        [node("QLinearMatMul", "x,xs,xz,w,ws,wz,ys,yz", "y")], {"x": random(rng, (2, 5, 40), u8)}, constants
    )


@pytest.mark.parametrize(
    "output, bias", [thorough("", (6,)), *((",ys,yz", shape) for shape in [(6,), (), (1, 1), (5, 1), (5, 6)])]
)
def test_qgemm(rng, output, bias):
    constants = {"xs": f32(0.03), "xz": u8(100), "ys": f32(0.4), "yz": u8(128), "w": random(rng, (6, 40), u8)}
    constants |= {"ws": f32(0.02), "wz": u8(125), "b": rng.integers(-9999, 9999, bias, np.int32)}
    qgemm = node("QGemm", "x,xs,xz,w,ws,wz,b" + output, "y", domain=MICROSOFT, transB=1, alpha=0.5)
    check([qgemm], {"x": random(rng, (5, 40), u8)}, constants, layers=["y"] * (5 not in bias))


@pytest.mark.parametrize(
    "bits, inputs, level",
    [
        thorough(4, "", 0),
        (4, ",packed,,b", 0),
        thorough(4, ",floats", 0),
        thorough(4, ",floats,groups", 0),
        thorough(8, ",packed", 0),
        (4, "", 4),
    ],
)
def test_matmul_nbits(rng, bits, inputs, level):
    """The last of three blocks is short, and each column's zero points end within a byte."""
    k, n = 96 if "groups" in inputs else 80, 5
    constants = {
        "w": random(rng, (n, 3, 4 * bits), u8),
        "scales": normal(rng, n * 3),
        "packed": random(rng, n * -(-3 * bits // 8), u8),
        "floats": normal(rng, n, 3) + 8,
        "groups": rng.permutation(np.arange(k, dtype=np.int32) // 32),
        "b": normal(rng, n),
    }
    sizes = {"K": k, "N": n, "bits": bits, "block_size": 32, "accuracy_level": level}
    product = node("MatMulNBits", "x,w,scales" + inputs, "y", domain=MICROSOFT, **sizes)
    check([product], {"x": normal(rng, 2, 3, k)}, constants, 1e-2 if level else 1e-5)


@pytest.mark.parametrize(
    "dtype, scales, options",
    [
        thorough("int8", (), {}),
        ("int8", (6,), {"axis": 0}),
        (ml_dtypes.int4, (6, 3), {"axis": -1, "block_size": 16}),
        ("int32", (), {}),
    ],
)
def test_dequantized_weights(rng, dtype, scales, options):
    """They are stored as (N, K), like PyTorch's."""
    constants = {"q": rng.integers(-8, 8, (6, 40)).astype(dtype), "s": f32(rng.uniform(1, 2, scales))}
    constants["b"] = normal(rng, 6)
    weights, feeds = node("DequantizeLinear", "q,s", "w", **options), {"x": normal(rng, 5, 40)}
    check([weights, node("Transpose", "w", "t"), node("MatMul", "x,t", "y")], feeds, constants)
    check([weights, node("Gemm", "x,w,b", "y", transB=1)], feeds, constants)
    check([weights, node("Gemm", "x,w,b", "y", transB=1, alpha=3.0)], feeds, constants)


def test_a_pattern_is_integer_only_and_keeps_its_inner_tensors(rng):
    """With these scales the sums fall on ties, which floats and integers round alike."""
    nodes = [
        node("DequantizeLinear", "x,xs,xz", "real_x"),
        node("DequantizeLinear", "w,ws", "real_w"),
        node("DequantizeLinear", "b,bs", "real_b"),
        node("Gemm", "real_x,real_w,real_b", "sums"),
        node("Relu", "sums", "positive"),
        node("QuantizeLinear", "positive,ys,yz", "y"),
    ]
    feeds = {"x": rng.integers(90, 110, (9, 8), u8)}
    constants = {
        "xs": f32(0.5),
        "xz": u8(100),
        "ws": f32(0.25),
        "bs": f32(0.125),
        "ys": f32(0.25),
        "yz": u8(50),
    }
    constants |= {"w": rng.integers(-5, 6, (8, 6), np.int8), "b": rng.integers(-9, 9, 6, np.int32)}
    model = check(nodes, feeds, constants, layers=["sums"])
    assert [step.node.op_type for step in model._schedule.planner.plan(feeds, ["y"])[0]] == ["Gemm"]
    proto = model_of(nodes, feeds, constants, "sums,real_w,y")
    assert_close(model.run(feeds, ["sums", "real_w", "y"]), in_runtime(proto, feeds, False), 0)


def test_a_pattern_between_two_activations(rng):
    nodes = [
        node("DequantizeLinear", "a,s,z", "real_a"),
        node("DequantizeLinear", "b,s,z", "real_b"),
        node("MatMul", "real_a,real_b", "sums"),
        node("QuantizeLinear", "sums,ys,z", "y"),
    ]
    feeds = {"a": random(rng, (2, 5, 40), u8), "b": random(rng, (2, 40, 6), u8)}
    model = check(
        nodes, feeds, {"s": f32(0.03), "z": u8(128), "ys": f32(0.7)}, optimized=True, layers=["sums"]
    )
    assert len(model._schedule.planner.plan(feeds, ["y"])[0]) == 1


@pytest.mark.parametrize("make", [perceptron, thorough(convnet)])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_models_from_onnx_runtimes_quantizer(rng, tmp_path, make, form):
    proto, samples = make(rng)
    path = quantized_by_runtime(proto, samples, form, tmp_path)
    model = clgemm.onnx.Model(path)
    assert len(model.layers) == 3
    assert_same(model.run(samples[0])["y"], in_runtime(path, samples[0], form != "dynamic")["y"])
