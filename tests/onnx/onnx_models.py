"""Small models, and ONNX Runtime as their reference."""

import numpy as np
import pytest

import clgemm

onnxruntime = pytest.importorskip("onnxruntime")
# Without the package, "onnx" alone would find this folder.
helper = pytest.importorskip("onnx.helper")
numpy_helper = pytest.importorskip("onnx.numpy_helper")
onnx = pytest.importorskip("onnx")

TIERS = [pytest.mark.sweep, pytest.mark.unsanitized]
MICROSOFT = "com.microsoft"


def node(op_type, inputs, outputs, name=None, **attributes):
    """Names are separated by commas, so that an absent input can be empty."""
    return helper.make_node(
        op_type, inputs.split(",") if inputs else [], outputs.split(","), name, **attributes
    )


def model_of(nodes, feeds, constants=None, outputs="y", opset=21, **options):
    """The first dimension of each input is dynamic."""
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [f"{name}_rows", *x.shape[1:]][: x.ndim]
        )
        for name, x in feeds.items()
    ]
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split(",")]
    domains = {each.domain for each in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    graph = helper.make_graph(nodes, "test", inputs, results, tensors)
    return helper.make_model(graph, opset_imports=opsets, **{"ir_version": 10} | options)


def in_runtime(model, feeds, optimized=True):
    """Run a path or a proto."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip((value.name for value in session.get_outputs()), session.run(None, feeds), strict=True))


def quantized_by_runtime(proto, samples, form, folder):
    """Return the path of what ONNX Runtime's quantizer makes. `form` is "QDQ", "QOperator" or "dynamic"."""
    tools = pytest.importorskip("onnxruntime.quantization")
    source, path, remaining = folder / "float.onnx", folder / "quantized.onnx", iter(samples)
    onnx.save(onnx.shape_inference.infer_shapes(proto), source)

    class Reader(tools.CalibrationDataReader):
        def get_next(self):
            return next(remaining, None)

    unsigned = tools.QuantType.QUInt8
    if form == "dynamic":
        tools.quantize_dynamic(source, path, weight_type=unsigned)
    else:
        options = {"per_channel": True, "reduce_range": True, "activation_type": unsigned}
        tools.quantize_static(source, path, Reader(), tools.QuantFormat[form], **options)
    return path


def assert_close(actual, expected, tolerance=1e-5):
    """Compare two dicts of results, relative to the largest value of each."""
    assert list(actual) == list(expected)
    for name, value in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (value.dtype, value.shape), name
        limit = tolerance * np.abs(value).max(initial=0) if value.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual[name], value, rtol=0, atol=limit, err_msg=name)


def weights_of(proto):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}


def saved_copy(q, feeds, tolerance, path):
    """Save, check, and run in ONNX Runtime and again in clgemm. Return the saved proto."""
    result = q.run(feeds)
    q.save(path)
    onnx.checker.check_model(path, full_check=True)
    for optimized in (True, False):
        assert_close(result, in_runtime(path, feeds, optimized), tolerance)
    loaded = clgemm.onnx.Model(path)
    assert loaded.layers == q.layers
    assert_close(loaded.run(feeds), result, 0)
    return onnx.load(path)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def perceptron(rng):
    """Return three layers, whose outputs are h1, h2 and y, and two samples."""
    nodes = [
        node("Gemm", "x,w1,b1", "h1", "first", transB=1),
        node("Relu", "h1", "a1"),
        node("MatMul", "a1,w2", "h2", "second"),
        node("Gemm", "h2,w3", "y", "third"),
    ]
    shapes = {"w1": (48, 40), "b1": (48,), "w2": (48, 32), "w3": (32, 10)}
    constants = {name: normal(rng, *shape) for name, shape in shapes.items()}
    samples = [{"x": normal(rng, rows, 40)} for rows in (24, 9)]
    return model_of(nodes, samples[0], constants), samples


def convnet(rng):
    """Return three convolutions, one of them in groups, and two samples."""
    nodes = [
        node("Conv", "x,w1,b1", "h1", "first", pads=[1, 1, 1, 1]),
        node("Relu", "h1", "a1"),
        node("MaxPool", "a1", "p1", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p1,w2,b2", "h2", "second", auto_pad="SAME_UPPER", strides=[2, 1]),
        node("Conv", "h2,w3", "y", "third", group=2),
    ]
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 8, 3, 3), "b2": (8,), "w3": (6, 4, 2, 2)}
    constants = {name: normal(rng, *shape) for name, shape in shapes.items()}
    samples = [{"x": normal(rng, images, 3, 12, 10)} for images in (3, 1)]
    return model_of(nodes, samples[0], constants), samples


def signal_convnet(rng):
    """Return three convolutions in one dimension, and two samples."""
    nodes = [
        node("Conv", "x,w1,b1", "h1", "first", pads=[2, 1], dilations=[2]),
        node("Relu", "h1", "a1"),
        node("Conv", "a1,w2,b2", "h2", "second", auto_pad="SAME_UPPER", strides=[2]),
        node("Conv", "h2,w3", "y", "third", group=2),
    ]
    shapes = {"w1": (8, 3, 9), "b1": (8,), "w2": (8, 8, 9), "b2": (8,), "w3": (6, 4, 4)}
    constants = {name: normal(rng, *shape) for name, shape in shapes.items()}
    samples = [{"x": normal(rng, signals, 3, 60)} for signals in (3, 1)]
    return model_of(nodes, samples[0], constants), samples
