"""Embeddings, and what quantize leaves in float."""

import pickle

import numpy as np
import pytest
from onnx_models import (
    TIERS,
    assert_close,
    helper,
    in_runtime,
    model_of,
    node,
    normal,
    numpy_helper,
    saved_copy,
)

import clgemm
from clgemm.quant import compare

pytestmark = TIERS
f32 = np.float32


def language_model(rng, width=64, head="Transpose", dtype=f32):
    table = normal(rng, 500, width).astype(dtype)
    nodes = [node("Gather", "table,ids", "x", "embedding"), node("MatMul", "x,w", "h", "body")]
    constants = {"table": table, "w": normal(rng, width, width).astype(dtype)}
    if head == "Gemm":
        nodes.append(node("Gemm", "h,table", "y", "head", transB=1))
    else:
        nodes += [node("Transpose", "table", "t")] * (head == "Transpose") + [
            node("MatMul", "h,t", "y", "head")
        ]
        constants |= {"t": table.T} if head == "copy" else {}
    feeds = {"ids": rng.integers(-500, 500, 30)}
    return model_of(nodes, feeds, constants, opset=11), feeds


@pytest.mark.parametrize(
    "form, options",
    [
        ({}, {}),
        ({"head": "Gemm"}, {"activations": "dynamic"}),
        ({"head": "copy", "width": 40}, {"activations": None}),
        ({}, {"weights": {"symmetric": True, "axis": 1, "method": "awq"}, "activations": None}),
        pytest.param({"dtype": np.float16}, {"activations": None}, marks=pytest.mark.thorough),
    ],
)
def test_a_tied_table_is_stored_once(rng, tmp_path, form, options):
    proto, feeds = language_model(rng, **form)
    model = clgemm.onnx.Model(proto)
    q = model.quantize([feeds], **options)
    assert q.layers == model.layers == ["embedding", "body", "head"]
    assert_close(q.run(feeds), in_runtime(proto, feeds), 0.03)
    saved = saved_copy(q, feeds, 2e-3, tmp_path / "q.onnx")
    assert saved.ByteSize() < 1.6 * 500 * form.get("width", 64) + 6000
    for reports in model.compare(q, feeds), model.sensitivity(q, feeds):
        assert 40 < reports["embedding"].sqnr_db < 50
    with pytest.raises(ValueError, match=r"'embedding'.*index 500 is out of bounds"):
        q.run({"ids": [500]})


@pytest.mark.parametrize("skip, other", [("head", "embedding"), ("embedding", "head")])
def test_a_tied_table_stays_tied_in_float(rng, tmp_path, skip, other):
    proto, feeds = language_model(rng)
    q = clgemm.onnx.Model(proto).quantize([feeds], skip=skip)
    assert q.left_in_float == {
        skip: "it is in skip",
        other: f"it shares its table with {skip!r}, which stays in float",
    }
    assert saved_copy(q, feeds, 1e-5, tmp_path / "q.onnx").ByteSize() < proto.ByteSize()


@pytest.mark.parametrize("activations", ["static", "dynamic"])
@pytest.mark.parametrize("op_type, shape", [("MatMul", (70_000, 1)), ("Conv", (1, 70_000, 1))])
def test_sums_that_could_overflow(activations, op_type, shape):
    feeds = {"x": np.ones((1, *shape[-2:]) if op_type == "Conv" else (1, 70_000), f32)}
    model = clgemm.onnx.Model(model_of([node(op_type, "x,w", "y")], feeds, {"w": np.ones(shape, f32)}))
    q = model.quantize([feeds], activations=activations)
    assert q.run(feeds)["y"].item() == 70_000
    assert q.left_in_float == {"y": "a sum of 70000 products could overflow int32"}


@pytest.mark.parametrize(
    "activations, has_samples, layer, reason",
    [
        ("static", True, "b", "its input has outliers"),
        ("dynamic", True, "b", "its input has outliers"),
        ("dynamic", False, "y", "it is an output head"),
    ],
)
def test_outliers_do_not_drown_the_other_inputs(rng, tmp_path, activations, has_samples, layer, reason):
    """As before GPT-2's head, one channel is hundreds of times the others, and matters little."""
    nodes, constants, feeds = [], {"offset": f32(np.arange(64) == 7) * 900}, {"x": normal(rng, 40, 64)}
    for x, y in zip("xab", "aby", strict=True):
        constants[f"w{y}"] = normal(rng, 64, 64) / 8 * (np.arange(64) != 7)[:, None].astype(f32)
        nodes += [node("Add", f"{x},offset", "shifted")] * (y == layer)
        nodes.append(node("MatMul", f"{'shifted' if y == layer else x},w{y}", y))
    model = clgemm.onnx.Model(model_of(nodes, feeds, constants))
    q = model.quantize([feeds] * has_samples, activations=activations)
    assert compare(model.run(feeds), q.run(feeds))["y"].sqnr_db > 30
    assert q.left_in_float[layer] == f"only its activations: {reason}" and "a" not in q.left_in_float
    assert q.quantize([], activations=None).left_in_float == q.left_in_float
    saved_copy(q, feeds, 0.02, tmp_path / "q.onnx")


def test_outliers_do_not_drown_the_other_outputs(rng):
    feeds, w = {"x": normal(rng, 40, 64)}, normal(rng, 64, 64)
    w[:, 0] *= 900
    q = clgemm.onnx.Model(model_of([node("MatMul", "x,w", "y")], feeds, {"w": w})).quantize([feeds])
    assert compare((feeds["x"] @ w)[:, 1:], q.run(feeds)["y"][:, 1:]).sqnr_db > 35
    assert q.left_in_float == {"y": "only its activations: its output has outliers"}


def test_everything_that_is_left_is_reported(rng):
    def branch(inner, **constants):
        tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
        return helper.make_graph([inner], "branch", [], [helper.make_empty_tensor_value_info("r")], tensors)

    branches = {
        "then_branch": branch(node("Conv", "x,w", "r", "inner")),
        "else_branch": branch(node("Gather", "own,ids", "r"), own=normal(rng, 3, 4)),
    }
    nodes = [
        node("Conv", "x,w", "quantized"),
        node("Conv", "x,w", "skipped"),
        node("ConvTranspose", "x,w", "up"),
        node("MatMul", "x,x", "attention"),
        node("Gather", "points,ids", "short"),
        node("Gather", "mask,ids", "infinite"),
        node("If", "flag", "y", **branches),
    ]
    feeds = {"x": normal(rng, 2, 4, 4), "ids": np.int64([[0, 1]]), "flag": np.array(True)}
    constants = {
        "w": normal(rng, 4, 4, 1),
        "points": normal(rng, 9, 2),
        "mask": np.full((2, 32), -np.inf, f32),
    }
    model = clgemm.onnx.Model(model_of(nodes, feeds, constants))
    q = model.quantize([], activations=None, skip="skipped")
    for report in pickle.loads(pickle.dumps(q)).left_in_float, pickle.loads(pickle.dumps(q.left_in_float)):
        assert repr(report).splitlines() == [
            "skipped    it is in skip",
            "up         ConvTranspose is not a layer",
            "attention  it has no constant weights",
            "short      its table's rows have under 16 values",
            "infinite   its table is not finite",
            "r          it is inside If 'y'",
            "inner      it is inside If 'y'",
        ]
    assert not model.left_in_float
