"""Models as people have them, and what is refused."""

import pickle
import weakref

import numpy as np
import pytest
from onnx_models import (
    MICROSOFT,
    TIERS,
    assert_close,
    helper,
    in_runtime,
    model_of,
    node,
    normal,
    numpy_helper,
    onnx,
    perceptron,
)

import clgemm

pytestmark = TIERS
f32 = np.float32
X = {"x": np.ones((2, 4), f32)}
W = {"w": np.eye(4, dtype=f32)}


def test_onnx_is_imported_on_first_use(run_python):
    script = "import sys, clgemm; assert 'onnx' not in sys.modules; sys.modules['onnx'] = None; clgemm.onnx"
    assert (
        'ImportError: clgemm.onnx needs the onnx package: pip install "clgemm[onnx]"'
        in run_python("-c", script).stderr
    )
    assert not hasattr(clgemm, "onyx")


def test_any_batch_and_inner_tensors(rng):
    proto, samples = perceptron(rng)
    before = proto.SerializeToString()
    model = clgemm.onnx.Model(proto)
    assert proto.SerializeToString() == before
    assert model.layers == ["first", "second", "third"] and "3 layers among 4 nodes" in repr(model)
    proto.graph.output.append(helper.make_empty_tensor_value_info("a1"))
    for feeds in [*samples, {"x": normal(rng, 0, 40)}]:
        assert_close(model.run(feeds, ["y", "a1"]), in_runtime(proto, feeds))
    assert list(model.run(samples[0])) == ["y"] and list(model.run(samples[0], "h2")) == ["h2"]
    assert_close(pickle.loads(pickle.dumps(model)).run(samples[0]), model.run(samples[0]), 0)


def test_feeds_may_be_resident():
    model = clgemm.onnx.Model(model_of([node("MatMul", "x,w", "y")], X, W))
    assert_close(model.run({"x": clgemm.to_device(X["x"])}), {"y": X["x"]})


def test_external_data(rng, tmp_path):
    proto, (feeds, _) = perceptron(rng)
    expected, path = in_runtime(proto, feeds), tmp_path / "модель 1.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert_close(clgemm.onnx.Model(path).run(feeds), expected)
    with pytest.raises(ValueError, match="'w1' was not loaded; pass the model's path"):
        clgemm.onnx.Model(onnx.load(path, load_external_data=False))
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(ValueError, match=r"external data of .*1\.onnx"):
        clgemm.onnx.Model(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ValueError, match=r"weights\.bin"):
        clgemm.onnx.Model(str(path))


def test_external_data_in_a_cache_of_links(rng, tmp_path):
    """That is how the Hugging Face hub's client keeps a model."""
    proto, (feeds, _) = perceptron(rng)
    expected, snapshot, blobs = in_runtime(proto, feeds), tmp_path / "snapshot", tmp_path / "blobs"
    snapshot.mkdir(), blobs.mkdir()
    onnx.save(proto, snapshot / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    for name, blob in ("model.onnx", "a"), ("data", "b"):
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../blobs/{blob}")
    assert_close(clgemm.onnx.Model(snapshot / "model.onnx").run(feeds), expected)
    (blobs / "b").rename(tmp_path / "elsewhere")
    (blobs / "b").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ValueError, match="external data"):
        clgemm.onnx.Model(snapshot / "model.onnx")


def test_nodes_without_names_or_order():
    nodes = [
        node("MatMul", "b,w", "y"),
        node("MatMul", "x,w", "a", "same"),
        node("MatMul", "a,w", "b", "same"),
    ]
    model = clgemm.onnx.Model(model_of([*nodes, node("MatMul", "x,w", "same")], X, W))
    assert model.layers == ["same", "b", "y", "same_2"]
    assert_close(model.run(X), {"y": X["x"]})


def test_shared_weights_are_packed_once(rng, monkeypatch):
    nodes = [
        node("Constant", "", "w", value=numpy_helper.from_array(normal(rng, 4, 4))),
        node("Identity", "w", "alias"),
        node("Transpose", "w", "transposed"),
        node("MatMul", "x,w", "a"),
        node("Gemm", "a,alias", "b"),
        node("MatMul", "b,transposed", "y"),
    ]
    prepare, calls = clgemm.prepare, []
    monkeypatch.setattr(clgemm, "prepare", lambda b, **options: calls.append(b) or prepare(b, **options))
    proto = model_of(nodes, X)
    model = clgemm.onnx.Model(proto)
    assert len(calls) == 2
    assert_close(model.run(X), in_runtime(proto, X))
    assert len(calls) == 2


def test_dead_tensors_are_freed():
    nodes = [node("MatMul", f"t{index},w", f"t{index + 1}") for index in range(6)]
    model = clgemm.onnx.Model(model_of(nodes, {"t0": X["x"]}, W, "t6"))
    made = []
    for step, values in model._schedule.walk({"t0": X["x"]}, ["t6"]):
        made.append(weakref.ref(values[step.outputs[0]]))
        assert sum(tensor() is not None for tensor in made) <= 2
    assert len(made) == 6


def test_results_are_the_callers_own():
    model = clgemm.onnx.Model(model_of([node("Identity", "x", "y"), node("Identity", "w", "z")], X, W, "y,z"))
    for result in model.run(X, ["x", "y", "z", "w"]).values():
        result[...] = 7
    assert_close(model.run(X), {"y": np.ones((2, 4), f32), "z": np.eye(4, dtype=f32)})


@pytest.mark.parametrize(
    "opset, old",
    [
        (7, node("BatchNormalization", "x,v,v,v,v", "y", spatial=1)),
        (9, node("BatchNormalization", "x,v,v,v,v", "y", momentum=0.9)),
        pytest.param(
            9,
            node("Upsample", "x,scales", "y", mode="linear"),
            marks=pytest.mark.skipif(
                onnx.__version__.startswith("1.23."), reason="onnx 1.23 converts it wrongly"
            ),
        ),
        (11, node("Softmax", "x", "y")),
        (11, node("DequantizeLinear", "q,s,z", "y")),
        (11, node("DequantizeLinear", "q,s,z", "y", domain=MICROSOFT)),
    ],
)
def test_old_opsets_keep_their_meaning(rng, opset, old):
    feeds = {"x": normal(rng, 2, 3, 4, 5)}
    constants = {
        "v": f32([1, 2, 3]),
        "scales": f32([1, 1, 2, 2]),
        "q": np.uint8([1, 9]),
        "s": f32(2),
        "z": np.uint8(3),
    }
    proto = model_of([old], feeds, constants, opset=opset)
    assert_close(clgemm.onnx.Model(proto).run(feeds), in_runtime(proto, feeds))


def test_weights_that_are_listed_as_inputs(rng):
    weights = {"w": normal(rng, 4, 20)}
    model = clgemm.onnx.Model(
        model_of([node("MatMul", "x,w", "y")], X | weights, weights, opset=8, ir_version=3)
    )
    assert_close(model.run(X), {"y": X["x"] @ weights["w"]})
    with pytest.raises(ValueError, match="'w', which is a constant"):
        model.run(X | weights)


def test_branches_and_functions(rng):
    def branch(op_type):
        result = helper.make_empty_tensor_value_info(op_type)
        return helper.make_graph([node(op_type, "h,v", op_type)], op_type, [], [result])

    body = [node("MatMul", "a,b", "c", "inner")]
    function = helper.make_function("local", "Dense", ["a", "b"], ["c"], body, [helper.make_opsetid("", 13)])
    nodes = [
        node("Dense", "x,w", "h", domain="local"),
        node("If", "flag", "y", then_branch=branch("Add"), else_branch=branch("Mul")),
    ]
    constants, flag = {"w": normal(rng, 4, 4), "v": normal(rng, 4)}, {"flag": np.array(True)}
    proto = model_of(nodes, X | flag, constants, opset=13, functions=[function])
    model = clgemm.onnx.Model(proto)
    assert len(model.layers) == 1
    for feeds in (X | flag, X | {"flag": np.array(False)}):
        assert_close(model.run(feeds), in_runtime(proto, feeds))
        assert_close(model.quantize([feeds]).run(feeds), model.run(feeds), 0.03)


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize(
    "bad, reason",
    [
        (node("Frobnicate", "x", "y", "culprit"), "Frobnicate"),
        (node("QLinearAdd", "x", "y", "culprit", domain=MICROSOFT), "QLinearAdd"),
        (
            node("QLinearGlobalAveragePool", "x,w,w,w,w", "y", "culprit", domain=MICROSOFT, channels_last=1),
            "Pool",
        ),
        (node("Dequantize", "x", "y", "culprit", domain="clgemm"), "reserved"),
        (node("MatMul", "x", "y", "culprit"), "input size 1"),
        (node("MatMul", "x,nowhere", "y", "culprit"), "'nowhere', which nothing makes"),
        (node("MatMul", "x,y", "y", "culprit"), "its own output"),
        (node("Relu", "x", "w", "culprit"), "already has a value"),
        (node("MatMulNBits", "x,w,w", "y", "culprit", domain=MICROSOFT, K=4, N=4), "block_size"),
    ],
)
def test_a_node_that_cannot_run_is_named_at_load(bad, reason, opset):
    with pytest.raises(ValueError, match=f"(?s)'culprit'.*{reason}"):
        clgemm.onnx.Model(model_of([bad], X, W, opset=opset))


def test_a_node_that_cannot_be_converted_is_named():
    nodes = [node("Relu", "x", "a"), node("ImageScaler", "a", "b", "culprit"), node("Relu", "b", "y")]
    with pytest.raises(ValueError, match=r"'culprit' \(ImageScaler\)"):
        clgemm.onnx.Model(model_of(nodes, X, opset=7))


def test_a_scan_with_a_batch_axis_is_refused():
    row, result = map(helper.make_empty_tensor_value_info, ("row", "result"))
    body = helper.make_graph([node("Relu", "row", "result")], "body", [row], [result])
    with pytest.raises(ValueError, match=r"'y' \(Scan\) cannot be converted from opset 8"):
        clgemm.onnx.Model(model_of([node("Scan", ",x", "y", body=body, num_scan_inputs=1)], X, opset=8))


def test_what_is_no_model(tmp_path):
    path, whole = tmp_path / "model.onnx", model_of([node("MatMul", "x,w", "y")], X, W).SerializeToString()
    with pytest.raises(FileNotFoundError):
        clgemm.onnx.Model(path)
    for content in (b"", whole[:-40], b"version https://git-lfs.github.com/spec/v1\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.onnx"):
            clgemm.onnx.Model(path)
    with pytest.raises(TypeError, match="not a bytes"):
        clgemm.onnx.Model(whole)


@pytest.mark.parametrize(
    "feeds, outputs, error, message",
    [
        (X["x"], None, TypeError, r"a dict with an array for each of \['x'\]"),
        ({}, None, ValueError, r"lacks the inputs \['x'\]"),
        (X | {"z": 1}, None, ValueError, "'z', which is no input"),
        ({"x": np.ones((2, 5), f32)}, None, ValueError, r"\(2, 5\), but the model takes \(x_rows, 4\)"),
        ({"x": np.ones((2, 4), np.uint8)}, None, TypeError, "uint8, but the model takes float32"),
        ({"x": np.ma.ones((2, 4))}, None, TypeError, "masked"),
        (X, ["product"], ValueError, "that node writes 'y'"),
    ],
)
def test_bad_feeds_and_outputs(feeds, outputs, error, message):
    with pytest.raises(error, match=message):
        clgemm.onnx.Model(model_of([node("MatMul", "x,w", "y", "product")], X, W)).run(feeds, outputs)


def test_feeds_are_converted_and_a_failing_node_is_named():
    model = clgemm.onnx.Model(model_of([node("Gather", "x,i", "y", "lookup")], X | {"i": np.int32([0])}))
    assert_close(model.run({"x": np.eye(2, 4), "i": [1]}), {"y": f32([[0, 1, 0, 0]])})
    with pytest.raises(ValueError, match="holds 4294967296, but the model takes int32"):
        model.run(X | {"i": [2**32]})
    with pytest.raises(ValueError, match=r"node 'lookup' \(Gather\) failed: index 5"):
        model.run(X | {"i": [5]})
