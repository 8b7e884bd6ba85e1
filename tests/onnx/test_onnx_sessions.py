"""The nodes that are not layers, and opsets."""

import gc
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx_models import MICROSOFT, TIERS, assert_close, helper, in_runtime, model_of, node, normal, onnx

import clgemm

pytestmark = TIERS
f32, u8 = np.float32, np.uint8
ONES = np.ones((1, 2, 1, 1), f32)


def opset_of(path):
    return next(opset.version for opset in onnx.load(path).opset_import if not opset.domain)


@pytest.mark.parametrize(
    "operator, x, constants, expected",
    [
        (
            node("ConvTranspose", "x,w,b", "y", group=2),
            ONES,
            {"w": ONES.reshape(2, 1, 1, 1), "b": f32([10, 20])},
            [11, 21],
        ),
        (
            node("AveragePool", "x", "y", kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1),
            np.ones((1, 1, 3), f32),
            {},
            [1, 1],
        ),
        (node("MaxPool", "x", "z,y", kernel_shape=[2]), f32([[[1, 3, 2], [6, 5, 7]]]), {}, [1, 1, 3, 5]),
        (node("ReduceMean", "x", "y"), np.ones(5000, np.float16), {}, [1]),
        (
            node("QuantizeLinear", "x,s", "y"),
            f32([1e10, -1e20, np.inf, 2.5]),
            {"s": f32(1)},
            [255, 0, 255, 2],
        ),
        (
            node("OneHot", "x,depth,v", "y"),
            np.int64([1]),
            {"depth": np.int64([3]), "v": f32([0, 1])},
            [0, 1, 0],
        ),
        (node("LpNormalization", "x", "y", p=1), f32([[-1, 3]]), {}, [-0.25, 0.75]),
    ],
)
def test_known_values(operator, x, constants, expected):
    model = clgemm.onnx.Model(model_of([operator], {"x": x}, constants))
    assert model.run({"x": x})["y"].ravel().tolist() == expected


def test_nodes_are_not_fused(rng):
    """ONNX Runtime's optimizer takes this for a layer normalization, whatever the exponent."""
    nodes = [
        node("ReduceMean", "x", "mean", axes=[-1]),
        node("Sub", "x,mean", "centred"),
        node("Pow", "centred,four", "powers"),
        node("ReduceMean", "powers", "moment", axes=[-1]),
        node("Add", "moment,epsilon", "positive"),
        node("Sqrt", "positive", "root"),
        node("Div", "centred,root", "ratio"),
        node("Mul", "ratio,v", "scaled"),
        node("Add", "scaled,v", "y"),
    ]
    x, v = normal(rng, 3, 8), normal(rng, 8)
    proto = model_of(nodes, {"x": x}, {"four": f32(4), "epsilon": f32(1e-9), "v": v}, opset=17)
    centred = x - x.mean(1, keepdims=True)
    expected = centred / np.sqrt(np.mean(centred**4, 1, keepdims=True)) * v + v
    assert_close(clgemm.onnx.Model(proto).run({"x": x}), {"y": expected})


def scan(inputs, **options):
    row, result = (helper.make_tensor_value_info(name, 1, None) for name in ("row", "result"))
    body = helper.make_graph([node("Softmax", "row", "result", axis=0)], "body", [row], [result])
    return node("Scan", inputs, "y", body=body, num_scan_inputs=1, **options)


@pytest.mark.parametrize(
    "opset, operator",
    [
        (21, node("LSTM", "x,w,r,,lengths", ",y", hidden_size=3)),
        (21, node("LSTM", "x,w,r", "y", hidden_size=3, clip=0.1, activations=["Relu", "Tanh", "Sigmoid"])),
        (21, scan("x", scan_input_axes=[1])),
        (8, scan(",x")),
        (13, node("FusedMatMul", "x,x", "y", domain=MICROSOFT, transB=1, alpha=0.5)),
        (11, node("QLinearSigmoid", "q,s,z,s,z", "y", domain=MICROSOFT)),
        (11, node("DequantizeLinear", "q,s,z", "y", domain=MICROSOFT)),
    ],
)
def test_nodes_give_onnx_runtimes_bits(rng, opset, operator):
    feeds = {"x": normal(rng, 4, 2, 5)}
    constants = {"w": normal(rng, 1, 12, 5), "r": normal(rng, 1, 12, 3), "lengths": np.int32([2, 4])}
    proto = model_of([operator], feeds, constants | {"q": u8([1, 9]), "s": f32(0.1), "z": u8(3)}, opset=opset)
    assert_close(clgemm.onnx.Model(proto).run(feeds), in_runtime(proto, feeds), 0)


@pytest.mark.parametrize(
    "opset, old",
    [
        (7, node("BatchNormalization", "x,v,v,v,v", "y", spatial=1)),
        (7, node("Upsample", "x", "y", scales=[1, 1, 1.5, 2.5])),
        (9, node("Upsample", "x,growing", "y", mode="linear")),
        (10, node("Resize", "x,mixed", "y")),
        (10, node("Resize", "x,mixed", "y", mode="linear")),
        (10, node("Pad", "x", "y", pads=[0, 0, 1, 2, 0, 0, 2, 1], mode="reflect")),
        (11, node("Softmax", "x", "y")),
        (11, node("LogSoftmax", "x", "y", axis=2)),
        (11, node("Hardmax", "x", "y")),
        (12, node("ReduceSum", "x", "y", axes=[1])),
    ],
)
def test_an_opset_is_raised_only_as_needed_and_keeps_its_meaning(rng, tmp_path, opset, old):
    feeds, path = {"x": normal(rng, 2, 3, 7, 5)}, tmp_path / "q.onnx"
    constants = {"v": f32([1, 2, 3]), "growing": f32([1, 1, 2, 2.5]), "mixed": f32([1, 1, 0.6, 1.7])}
    constants["w"] = normal(rng, 4, 3, 3, 3)
    proto = model_of([old, node("Conv", "x,w", "z")], feeds, constants, "y,z", opset)
    model, expected = clgemm.onnx.Model(proto), in_runtime(proto, feeds)
    for q, needed in [
        (model, 0),
        (model.quantize([feeds]), 10),
        (model.quantize([], activations="dynamic"), 11),
        (model.quantize([], activations=None), 13),
        (model.quantize([], weights={"bits": 4, "axis": 1}, activations=None), 21),
    ]:
        q.save(path)
        assert opset_of(path) == max(opset, needed)
        for results in q.run(feeds), in_runtime(path, feeds):
            assert_close({"y": results["y"]}, {"y": expected["y"]})
            assert_close({"z": results["z"]}, {"z": expected["z"]}, 0.2)


def test_what_cannot_be_raised_is_named(rng):
    feeds, w = {"x": normal(rng, 4, 2, 16)}, {"w": normal(rng, 16, 3)}
    model = clgemm.onnx.Model(model_of([scan(",x"), node("MatMul", "x,w", "z")], feeds, w, "y,z", 8))
    assert_close(model.quantize([], activations=None).run(feeds), model.run(feeds), 0.02)
    with pytest.raises(ValueError, match=r"'y' \(Scan\) cannot be converted from opset 8"):
        model.quantize([feeds])


def test_the_earliest_and_the_latest_opsets(rng):
    feeds, w = {"x": normal(rng, 4, 16)}, {"w": normal(rng, 16, 3)}
    nodes = [node("Add", "x,x", "a"), node("MatMul", "a,w", "y")]
    for opset in 6, onnx.defs.onnx_opset_version():
        proto = model_of(nodes, feeds, w, opset=opset)
        proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4
        q = clgemm.onnx.Model(proto).quantize([feeds])
        assert_close(q.run(feeds), {"y": 2 * feeds["x"] @ w["w"]}, 0.03)


def test_what_is_saved_opens_as_the_original_did(rng, tmp_path):
    """From opset 21, ONNX Runtime's optimizer fails on a Transpose after int8."""
    nodes = [
        node("QuantizeLinear", "x,s,zero", "q"),
        node("DequantizeLinear", "q,s,zero", "d"),
        node("Transpose", "d", "y"),
        node("Conv", "x,w", "z"),
    ]
    feeds, path = {"x": normal(rng, 2, 3, 7, 5)}, tmp_path / "q.onnx"
    proto = model_of(
        nodes, feeds, {"s": f32(0.1), "zero": np.int8(1), "w": normal(rng, 4, 3, 3, 3)}, "y,z", 13
    )
    model = clgemm.onnx.Model(proto)
    model.save(path)
    assert_close(in_runtime(path, feeds), in_runtime(proto, feeds), 0)
    try:
        model.quantize([], weights={"bits": 4, "axis": 1}, activations=None).save(path)
    except ValueError as error:
        assert "from opset 13 to 21" in str(error)
    assert_close(in_runtime(path, feeds), in_runtime(proto, feeds), 0.2)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_narrow_types_go_in_and_out(dtype):
    number, x = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), f32([[1, -2, 3]])
    feeds = {"x": x, "narrow": x.astype(dtype)}
    nodes = [node("Cast", "x", "y", to=number), node("Cast", "narrow", "z", to=1)]
    results = clgemm.onnx.Model(model_of(nodes, feeds, outputs="y,z")).run(feeds)
    assert results["y"].dtype == dtype and results["y"].tolist() == results["z"].tolist() == x.tolist()


def test_arithmetic_in_bfloat16(rng):
    x, v = normal(rng, 2, 3, 8).astype(ml_dtypes.bfloat16)
    nodes = [node("Mul", "x,x", "a"), node("Sub", "a,v", "b"), node("Relu", "b", "y")]
    y = clgemm.onnx.Model(model_of(nodes, {"x": x}, {"v": v})).run({"x": x})["y"]
    assert y.dtype == x.dtype and y.tolist() == np.maximum(x * x - v, 0).tolist()


def test_a_sequence_passes_a_layer(rng):
    nodes = [
        node("SplitToSequence", "x", "rows"),
        node("SequenceEmpty", "", "nothing"),
        node("ConcatFromSequence", "rows", "a", axis=0),
        node("MatMul", "a,w", "b"),
        node("SequenceInsert", "rows,b", "more"),
        node("SequenceInsert", "nothing,b", "one"),
        node("ConcatFromSequence", "more", "y", axis=0),
        node("ConcatFromSequence", "one", "z", axis=0),
    ]
    feeds = {"x": normal(rng, 3, 4)}
    proto = model_of(nodes, feeds, {"w": normal(rng, 4, 4)}, "y,z")
    assert_close(clgemm.onnx.Model(proto).run(feeds), in_runtime(proto, feeds))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads as Linux lists them")
def test_the_nodes_between_layers_are_one_session_without_threads(rng, monkeypatch):
    nodes = [
        node(op_type, f"t{index}" + ",w" * (op_type == "MatMul"), f"t{index + 1}")
        for index, op_type in enumerate(["MatMul", "Relu", "Neg", "Exp"] * 5)
    ]
    feeds = {"t0": normal(rng, 3, 4)}
    model = clgemm.onnx.Model(model_of(nodes, feeds, {"w": normal(rng, 4, 4)}, "t20"))
    model.run(feeds, "t1")
    gc.collect()
    threads, opened, session = len(os.listdir("/proc/self/task")), [], clgemm.onnx._sessions.open_session
    monkeypatch.setattr(
        "clgemm.onnx._sessions.open_session", lambda *given: opened.append(1) or session(*given)
    )
    model.run(feeds), model.run(feeds)
    assert len(opened) == 5 and len(os.listdir("/proc/self/task")) <= threads


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads memory as Linux reports it")
def test_memory_goes_with_the_model():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    nodes = [node("Expand", "x,shape", "large"), node("ReduceMax", "large", "y")]
    feeds = {"x": f32([2])}
    model = clgemm.onnx.Model(model_of(nodes, feeds, {"shape": np.int64([2**26])}))
    before = resident()
    assert model.run(feeds)["y"] == 2
    del model
    assert resident() < before + 2**26
