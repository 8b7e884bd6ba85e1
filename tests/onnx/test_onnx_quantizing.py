"""quantize, compare, sensitivity and save."""

import os
import pickle
from functools import partial

import numpy as np
import pytest
from onnx_models import (
    TIERS,
    assert_close,
    convnet,
    in_runtime,
    model_of,
    node,
    normal,
    onnx,
    onnxruntime,
    perceptron,
    quantized_by_runtime,
    saved_copy,
    signal_convnet,
    weights_of,
)
from reference import assert_same
from tiers import thorough

import clgemm
from clgemm.quant import calibrate, compare, linear, quantize

pytestmark = TIERS
INT8 = {"symmetric": True, "axis": 1}
IS_OLD = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 30)
BLOCKS = {"bits": 4, "axis": 0, "block": 32}


@pytest.fixture
def check_saved(tmp_path):
    return partial(saved_copy, path=tmp_path / "q.onnx")


# One rounding that a float's last bit has tipped moves a result by a step.
A_STEP = 1e-2


@pytest.mark.parametrize(
    "make, weights, activations, operator, least_db, tolerance",
    [
        (perceptron, None, "static", "QLinearMatMul", 32, 0),
        pytest.param(
            *(perceptron, {"axis": -1, "bits": 7}, "static", "QLinearConv", 28, 0),
            marks=[
                pytest.mark.thorough,
                pytest.mark.skipif(IS_OLD, reason="its QLinearConv takes one zero point"),
            ],
        ),
        (perceptron, None, "dynamic", "MatMulInteger", 33, A_STEP),
        (perceptron, None, None, "MatMulNBits", 38, 1e-5),
        (perceptron, BLOCKS, None, "MatMulNBits", 15, 1e-5),
        thorough(perceptron, BLOCKS, "dynamic", "MatMulNBits", 15, 2 * A_STEP),
        (perceptron, BLOCKS, "static", "MatMulNBits", 15, A_STEP),
        (perceptron, {"format": "q4_0", "axis": 0}, None, "MatMulNBits", 15, 1e-5),
        (perceptron, {"bits": 3, "axis": 0, "block": 48}, None, "MatMulNBits", 9, 1e-5),
        thorough(perceptron, {"axis": 0, "block": 8}, "dynamic", "DequantizeLinear", 33, A_STEP),
        thorough(perceptron, {"format": "fp8_e4m3", "axis": 1}, None, "DequantizeLinear", 25, 1e-5),
        (perceptron, INT8 | {"method": "smoothquant"}, "static", "Div", 32, 0),
        (convnet, None, "static", "QLinearConv", 31, 0),
        (convnet, None, "dynamic", "ConvInteger", 33, A_STEP),
        (convnet, {"axis": 1}, "dynamic", "Conv", 33, A_STEP),
        (convnet, None, None, "Conv", 36, 1e-5),
        (signal_convnet, None, "static", "QLinearConv", 30, 0),
        (signal_convnet, None, "dynamic", "ConvInteger", 33, A_STEP),
        (signal_convnet, BLOCKS | {"method": "gptq"}, None, "Conv", 15, 1e-5),
        (convnet, BLOCKS | {"method": "gptq"}, None, "Conv", 16, 1e-5),
    ],
)
def test_schemes(rng, check_saved, make, weights, activations, operator, least_db, tolerance):
    proto, samples = make(rng)
    model = clgemm.onnx.Model(proto)
    q = model.quantize(iter(samples), weights=weights, activations=activations)
    assert q.layers == model.layers
    assert list(q.left_in_float) == ["third"] * (activations == "dynamic")
    assert (
        least_db < compare(in_runtime(proto, samples[0])["y"], q.run(samples[0])["y"]).sqnr_db < least_db + 12
    )
    saved = check_saved(q, samples[0], tolerance)
    assert operator in {each.op_type for each in saved.graph.node}
    assert not weights_of(saved).keys() & weights_of(proto).keys()


@pytest.mark.parametrize("rounding", ["even", thorough("double")])
def test_a_static_layer_is_linears_integer_only_one(rng, rounding):
    proto, samples = perceptron(rng)
    model, constants = clgemm.onnx.Model(proto), weights_of(proto)
    of_x = calibrate([feeds["x"] for feeds in samples], "uint8")
    of_y = calibrate([model.run(feeds, "h1")["h1"] for feeds in samples], "uint8")
    x, w = normal(rng, 2000, 40), quantize(constants["w1"].T, **INT8)
    expected = linear(quantize(x, of_x), w, constants["b1"], output=of_y, rounding=rounding)
    assert_same(model.quantize(samples, rounding=rounding).run({"x": x}, "h1")["h1"], expected.dequantize())


@pytest.mark.parametrize("options", [{"format": "nf4", "axis": 0}, BLOCKS | {"method": "awq"}])
def test_weights_are_those_of_quantize(rng, options):
    proto, samples = perceptron(rng)
    constants, x = weights_of(proto), samples[0]["x"]

    def refilled(buffer=np.empty_like(x[:8])):  # noqa: B008
        for rows in np.split(x, 3):
            buffer[...] = rows
            yield {"x": buffer}

    q = clgemm.onnx.Model(proto).quantize(refilled(), weights=options, activations=None)
    w = quantize(constants["w1"].T, inputs=x if "method" in options else None, **options)
    for model in (q, pickle.loads(pickle.dumps(q))):
        assert_close(model.run(samples[0], "h1"), {"h1": x @ w.dequantize() + constants["b1"]})


@pytest.mark.parametrize("activations", ["static", None])
@pytest.mark.parametrize("c", ["row", "matrix", "fed"])
def test_every_attribute_of_gemm(rng, check_saved, c, activations):
    feeds = {"x": normal(rng, 40, 5), "fed": 9 * normal(rng, 5, 1)}
    constants = {"w": normal(rng, 40, 6), "row": normal(rng, 1, 6), "matrix": 9 * normal(rng, 5, 6)}
    proto = model_of([node("Gemm", f"x,w,{c}", "y", transA=1, alpha=0.5, beta=-2.0)], feeds, constants)
    q = clgemm.onnx.Model(proto).quantize([feeds], activations=activations)
    assert_close(q.run(feeds), in_runtime(proto, feeds), 0.02)
    check_saved(q, feeds, 1e-5)


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="Gemm takes only matrices")
def test_gemm_of_a_higher_rank(rng):
    feeds, constants = {"x": normal(rng, 5, 40, 5)}, {"w": normal(rng, 40, 6), "b": normal(rng, 6)}
    model = clgemm.onnx.Model(model_of([node("Gemm", "x,w,b", "y", transA=1)], feeds, constants, opset=29))
    expected = {"y": feeds["x"].swapaxes(1, 2) @ constants["w"] + constants["b"]}
    assert_close(model.run(feeds), expected)
    assert_close(model.quantize([feeds]).run(feeds), expected, 0.02)


@pytest.mark.thorough
def test_float16_stays_so(rng, check_saved):
    feeds, w = {"x": np.float16(normal(rng, 5, 40))}, np.float16(normal(rng, 40, 6))
    proto = model_of([node("MatMul", "x,w", "y")], feeds, {"w": w})
    q = clgemm.onnx.Model(proto).quantize([feeds])
    assert_close(q.run(feeds), in_runtime(proto, feeds), 0.03)
    check_saved(q, feeds, 1e-3)


def test_dead_channels_keep_their_bias(rng, check_saved):
    feeds, w = {"x": 255 * rng.random((20, 40), np.float32)}, 1e-3 * normal(rng, 40, 3)
    w[:, 1], w[:, 2] = 0, 1e-9 * w[:, 2]
    proto = model_of([node("Gemm", "x,w,b", "y")], feeds, {"w": w, "b": np.float32([0, 0.4, -0.7])})
    q = clgemm.onnx.Model(proto).quantize([feeds])
    assert np.abs(q.run(feeds)["y"][:, 1:] - [0.4, -0.7]).max() < 0.02
    check_saved(q, feeds, 0)


def test_what_was_shared_stays_so(rng, check_saved):
    nodes = [node("MatMul", "x,w", "a"), node("MatMul", "a,w", "b"), node("MatMul", "x,v", "c")]
    feeds, constants = {"x": normal(rng, 9, 40)}, {"w": normal(rng, 40, 40), "v": normal(rng, 40, 50)}
    saved = check_saved(
        clgemm.onnx.Model(model_of(nodes, feeds, constants, "b,c")).quantize([feeds]), feeds, 0
    )
    matrices = sorted((w.dtype.name, w.shape) for w in weights_of(saved).values() if w.ndim == 2)
    assert matrices == [("uint8", (40, 40)), ("uint8", (40, 50))]
    assert [each.op_type for each in saved.graph.node].count("QuantizeLinear") == 2


@pytest.mark.parametrize("op_type, x, w", [("Gemm", (30, 8), (8, 8)), ("Conv", (2, 8, 5, 5), (8, 8, 1, 1))])
def test_a_skipped_layer_stays_in_float(rng, check_saved, op_type, x, w):
    """ONNX Runtime quantizes the weights of a layer that lies between DequantizeLinear and QuantizeLinear."""
    nodes = [node(op_type, f"{source},w,b", target) for source, target in zip("xhg", "igy", strict=True)]
    nodes.append(node("Identity", "i", "h"))
    feeds, constants = {"x": normal(rng, *x)}, {"w": normal(rng, *w), "b": normal(rng, 8)}
    q = clgemm.onnx.Model(model_of(nodes, feeds, constants)).quantize([feeds], skip="g")
    inner = q.run(feeds, ["h", "g"])
    alone = model_of(nodes[1:2], {"h": inner["h"]}, constants, "g")
    assert_close({"g": inner["g"]}, in_runtime(alone, {"h": inner["h"]}))
    saved = check_saved(q, feeds, 3 * A_STEP)
    assert np.mean(in_runtime(saved, feeds)["y"] != q.run(feeds)["y"]) < 0.04


def test_quantizing_again_takes_what_was_skipped(rng):
    proto, samples = perceptron(rng)
    model = clgemm.onnx.Model(proto)
    first = model.quantize([], weights={"axis": 0, "block": 8}, activations=None, skip=["third"])
    mixed = first.quantize([], weights=BLOCKS, activations=None)
    assert_close(mixed.run(samples[0], "h2"), first.run(samples[0], "h2"), 0)
    assert list(first.sensitivity(mixed, samples[0])) == ["third"]


@pytest.mark.parametrize("make", [perceptron, convnet])
def test_compare_and_sensitivity(rng, make):
    proto, samples = make(rng)
    model, feeds, outputs = clgemm.onnx.Model(proto), samples[0], ["h1", "h2", "y"]
    q = model.quantize(samples)
    reports, alone = model.compare(q, feeds), model.sensitivity(q, feeds)
    assert isinstance(reports, clgemm.quant.LayerReports) and list(reports) == list(alone) == model.layers
    floats, integers = model.run(feeds, outputs), q.run(feeds, outputs)
    for layer, output in zip(model.layers, outputs, strict=True):
        assert reports[layer].sqnr_db == pytest.approx(compare(floats[output], integers[output]).sqnr_db)
        only = model.quantize(samples, skip=set(model.layers) - {layer})
        assert alone[layer].sqnr_db == compare(floats["y"], only.run(feeds)["y"]).sqnr_db
        assert list(model.sensitivity(only, feeds)) == [layer]
    assert model.compare(only, feeds)["first"].sqnr_db == np.inf
    with pytest.raises(TypeError, match="q must be a Model"):
        model.compare(feeds, q)
    with pytest.raises(ValueError, match="none of this model's layers"):
        model.sensitivity(clgemm.onnx.Model(model_of([node("Relu", "x", "z")], feeds, outputs="z")), feeds)


def test_products_of_one_input_share_a_launch_and_stay_layers(rng, monkeypatch):
    nodes = [node("MatMul", f"x,w{name}", name) for name in "qkv"]
    nodes += [node("Concat", "q,k,v", "all", axis=-1), node("Tanh", "all", "y")]
    feeds, constants = (
        {"x": normal(rng, 2, 9, 40)},
        {f"w{n}": normal(rng, 40, ord(n) - 100) / 9 for n in "qkv"},
    )
    proto = model_of(nodes, feeds, constants, "y,k")
    model, gemm, calls = clgemm.onnx.Model(proto), clgemm.gemm, []
    monkeypatch.setattr(clgemm, "gemm", lambda *given, **options: calls.append(1) or gemm(*given, **options))
    results = model.run(feeds)
    assert len(calls) == 1 and results["k"].flags.c_contiguous
    assert_close(results, in_runtime(proto, feeds))
    alone = model.sensitivity(model.quantize([feeds]), feeds)
    for layer in "qkv":
        only = model.quantize([feeds], skip=set("qkv") - {layer}).run(feeds)
        assert alone[layer].sqnr_db == pytest.approx(compare(results["y"], only["y"]).sqnr_db, abs=0.01)


def test_sensitivity_to_another_tools_layers(rng, tmp_path):
    """In q, the step that quantizes the second layer's input is fused into the first layer."""
    nodes = [node("MatMul", "x,w", "h"), node("MatMul", "h,w", "g"), node("Identity", "g", "y")]
    feeds, w = {"x": normal(rng, 24, 40)}, normal(rng, 40, 40)
    proto = model_of(nodes, feeds, {"w": w})
    path = quantized_by_runtime(proto, [feeds], "QDQ", tmp_path)
    alone = clgemm.onnx.Model(proto).sensitivity(clgemm.onnx.Model(path), feeds)

    onnx.utils.extract_model(path, tmp_path / "second.onnx", ["h"], ["g"], check_model=False)
    h = feeds["x"] @ w
    expected = compare(h @ w, in_runtime(tmp_path / "second.onnx", {"h": h}, optimized=False)["g"])
    assert list(alone) == ["h", "g"] and alone["g"].sqnr_db == pytest.approx(expected.sqnr_db, abs=0.05)


def test_random_numbers_are_no_error(rng):
    nodes = [node("RandomNormalLike", "x", "r"), node("Add", "x,r", "a"), node("MatMul", "a,w", "h")]
    nodes += [node("RandomUniformLike", "h", "u", high=9.0), node("Add", "h,u", "y")]
    feeds = {"x": normal(rng, 24, 40)}
    model = clgemm.onnx.Model(model_of(nodes, feeds, {"w": normal(rng, 40, 6)}))
    q = model.quantize([], activations=None)
    assert model.compare(q, feeds)["h"].sqnr_db > 40 and model.sensitivity(q, feeds)["h"].sqnr_db > 40


def test_a_layers_name_stays_text(rng):
    name, feeds = "<b>&", {"x": normal(rng, 24, 40)}
    model = clgemm.onnx.Model(model_of([node("MatMul", "x,w", "y", name)], feeds, {"w": normal(rng, 40, 6)}))
    q = model.quantize([feeds])
    for reports in model.compare(q, feeds), model.sensitivity(q, feeds):
        assert ">&lt;b&gt;&amp;<" in pickle.loads(pickle.dumps(reports))._repr_html_()


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ({"samples": []}, ValueError, "samples is empty"),
        ({"samples": {"x": 1}}, TypeError, "a list or an iterator of feeds"),
        ({"samples": [{"x": np.full((1, 40), np.nan)}]}, ValueError, "layer 'first' on sample 0 holds NaN"),
        ({"skip": ["frist"]}, ValueError, "frist"),
        ({"activations": "int8"}, ValueError, '"static", "dynamic" or None'),
        ({"rounding": "nearest"}, ValueError, "rounding"),
        ({"weights": {"axis": 1, "rotate": 8}}, ValueError, "do not rotate"),
        ({"weights": "nf4"}, TypeError, "a dict"),
        ({"weights": {"bits": 99}}, ValueError, "bits is 99.*'first'"),
    ],
)
def test_bad_arguments(rng, arguments, error, message):
    proto, samples = perceptron(rng)
    with pytest.raises(error, match=message):
        clgemm.onnx.Model(proto).quantize(**{"samples": samples} | arguments)


def test_input_scales_do_not_suit_a_convolution(rng):
    proto, samples = convnet(rng)
    with pytest.raises(ValueError, match=r"skip \['first', 'second', 'third'\]"):
        clgemm.onnx.Model(proto).quantize(samples, weights={"method": "awq"})


def test_a_failed_save_leaves_the_old_file(rng, tmp_path, monkeypatch):
    proto, samples = perceptron(rng)
    model, path = clgemm.onnx.Model(proto), tmp_path / "q.onnx"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=r"layer 'first' has weights .*nf4"):
        model.quantize(samples, weights={"format": "nf4", "axis": 0}).save(path)
    with pytest.raises(ValueError, match="layer 'first' has rounding='double'"):
        model.quantize(samples, rounding="double").save(path)
    with pytest.raises(IsADirectoryError):
        model.save(tmp_path)

    def fail(descriptor):
        raise OSError("the disk is full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        model.save(path)
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["q.onnx"]


def test_saving_never_replaces_the_data_of_another(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("clgemm.onnx._saving.MOST_INLINE_BYTES", 5000)
    (first, (feeds, _)), (second, _) = perceptron(rng), perceptron(rng)
    path, foreign, copy = tmp_path / "q.onnx", tmp_path / "q.onnx.data", tmp_path / "copy.onnx"
    foreign.write_bytes(b"mine")
    for _ in range(2):
        clgemm.onnx.Model(first).save(path)
        assert sorted(os.listdir(tmp_path)) == ["q.onnx", "q.onnx.2.data", "q.onnx.data"]
    copy.write_bytes(path.read_bytes())
    clgemm.onnx.Model(second).save(path)
    assert foreign.read_bytes() == b"mine"
    for saved, proto in (copy, first), (path, second):
        assert_close(in_runtime(saved, feeds), in_runtime(proto, feeds))


def test_a_large_model_gets_external_data(rng, tmp_path, check_saved, monkeypatch):
    proto, samples = perceptron(rng)
    model = clgemm.onnx.Model(proto)
    monkeypatch.setattr("clgemm.onnx._saving.MOST_INLINE_BYTES", 5000)
    for _ in range(2):
        check_saved(model, samples[0], 1e-5)
        assert (tmp_path / "q.onnx.data").stat().st_size == 4 * (48 * 40 + 48 * 32 + 32 * 10)
