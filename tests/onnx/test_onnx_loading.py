"""Models as people have them, and what is refused."""

import pickle
import weakref
from pathlib import Path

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
        'ImportError: clgemm.onnx needs onnx and onnxruntime: pip install "clgemm[onnx]"'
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


def test_a_released_pickle():
    """Release 0.1.0 made it from a model of opset 11, and stored these results of its own."""
    with (Path(__file__).parent / "model_0.1.0.pickle").open("rb") as file:
        feeds, cases = pickle.load(file)
    for model, results in cases:
        assert_close(model.run(feeds), results)
        assert model.layers == ["embedding", "signal", "first", "second"] and not model.left_in_float
    assert_close(cases[0][0].quantize([feeds]).run(feeds), cases[0][1], 0.05)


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
    for name, values in model._schedule.walk({"t0": X["x"]}, [each.output[0] for each in nodes]):
        made.append(weakref.ref(values[name]))
        assert sum(tensor() is not None for tensor in made) <= 2
    assert len(made) == 6


def test_results_are_the_callers_own():
    model = clgemm.onnx.Model(model_of([node("Identity", "x", "y"), node("Identity", "w", "z")], X, W, "y,z"))
    for result in model.run(X, ["x", "y", "z", "w"]).values():
        result[...] = 7
    assert_close(model.run(X), {"y": np.ones((2, 4), f32), "z": np.eye(4, dtype=f32)})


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
        (node("Relu", "x", "y", "culprit", domain="elsewhere"), "elsewhere"),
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


@pytest.mark.parametrize("where", ["constant", "input", "output", "cast"])
def test_an_unknown_element_type(where):
    proto = model_of([node("Add", "x,w", "a"), node("Cast", "a", "y", to=99 if where == "cast" else 1)], X, W)
    if where == "constant":
        proto.graph.initializer[0].data_type = 99
    elif where != "cast":
        getattr(proto.graph, where)[0].type.tensor_type.elem_type = 99
    with pytest.raises(ValueError, match=r"element type 99|\(Cast\)"):
        clgemm.onnx.Model(proto)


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


def test_feeds_are_converted_and_a_failing_node_is_named(capfd):
    model = clgemm.onnx.Model(model_of([node("Gather", "x,i", "y", "lookup")], X | {"i": np.int32([0])}))
    assert_close(model.run({"x": np.eye(2, 4), "i": [1]}), {"y": f32([[0, 1, 0, 0]])})
    with pytest.raises(ValueError, match="holds 4294967296, but the model takes int32"):
        model.run(X | {"i": [2**32]})
    with pytest.raises(ValueError, match=r"node 'lookup' \(Gather\) failed: .*idx=5"):
        model.run(X | {"i": [5]})
    with pytest.raises(ValueError, match=r"holds 1e\+300, but the model takes float32"):
        model.run({"x": np.full((2, 4), 1e300), "i": [0]})
    assert capfd.readouterr() == ("", "")
