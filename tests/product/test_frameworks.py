"""Bit for bit against real runs of ONNX Runtime and LiteRT."""

import numpy as np
import pytest
from reference import assert_same, random

import clgemm

pytestmark = pytest.mark.sweep

M, N, K = 96, 80, 40


def run_onnx(operator, first, constants, result_dtype, **attributes):
    runtime, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    helper = onnx.helper

    def value(name, dtype):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)

    tensors = [onnx.numpy_helper.from_array(np.asarray(x), f"c{i}") for i, x in enumerate(constants)]
    node = helper.make_node(operator, ["x", *(tensor.name for tensor in tensors)], ["y"], **attributes)
    graph = helper.make_graph([node], "test", [value("x", first.dtype)], [value("y", result_dtype)], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return runtime.InferenceSession(model.SerializeToString()).run(None, {"x": first})[0]


def scales(rng, kind):
    """Powers of two put many sums exactly on a tie."""
    return {
        "ties": np.float32(2**-4),
        "tensor": np.float32(0.0371),
        "channel": np.where(np.arange(N) % 2, 2**-3, rng.uniform(0.01, 0.2, N)).astype(np.float32),
    }[kind]


# Without VNNI, ONNX Runtime's uint8 x int8 saturates its pairs of products, so it is no reference for those.
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_matmul_integer(rng, dtype):
    a, b = random(rng, (2, M, K), dtype), random(rng, (K, N), dtype)
    a_zero_point, b_zero_point = random(rng, (), dtype), random(rng, N, dtype)
    expected = run_onnx("MatMulInteger", a, [b, a_zero_point, b_zero_point], "int32")
    assert_same(clgemm.gemmlowp(a, b, a_zero_point=a_zero_point, b_zero_point=b_zero_point), expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("kind", ["ties", "tensor", "channel"])
def test_qlinear_matmul_rounds_to_even(rng, dtype, kind):
    zero_point = np.array(101, dtype)
    a, b = ((rng.integers(-12, 13, shape) + 101).astype(dtype) for shape in [(M, K), (K, N)])
    a_scale, b_scale, y_scale = np.float32(0.75), scales(rng, kind), np.float32(0.75)
    b_zero_point = np.full(b_scale.shape, zero_point)
    expected = run_onnx(
        "QLinearMatMul", a, [a_scale, zero_point, b, b_scale, b_zero_point, y_scale, zero_point], dtype
    )
    stage = clgemm.Requantize(a_scale * b_scale / y_scale, zero_point, dtype)
    assert_same(
        clgemm.gemmlowp(a, b, a_zero_point=zero_point, b_zero_point=zero_point, output=stage), expected
    )


def run_litert(operator, a, b, bias, a_quantization, b_scale, y_quantization):
    """A 1 x 1 convolution is a product too."""
    pixel = [1, 1] if operator == "CONV_2D" else []
    options = ("Conv2DOptions", {"strideW": 1, "strideH": 1}) if pixel else ("FullyConnectedOptions", {})
    x, w = a.reshape(M, *pixel, K), b.T.reshape(N, *pixel, K)
    y = run_litert_node(operator, *options, x, a_quantization, w, b_scale, 0, bias, y_quantization)
    return y.reshape(M, N)


def run_litert_node(operator, options, fields, x, x_quantization, w, w_scale, w_axis, bias, y_quantization):
    """Run a one-operator model on LiteRT's reference kernels, which work out the result's shape."""
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    import flatbuffers
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def make(kind, **fields):
        made = getattr(schema, kind + "T")()
        vars(made).update(fields)
        return made

    def tensor(shape, dtype, scale, zero_point, buffer=0, axis=0):
        scale = np.atleast_1d(scale).astype(np.float32)
        quantization = make("QuantizationParameters", scale=scale, zeroPoint=np.full(scale.size, zero_point))
        quantization.quantizedDimension = axis
        return make(
            "Tensor",
            shape=shape,
            type=getattr(schema.TensorType, dtype),
            buffer=buffer,
            quantization=quantization,
        )

    tensors = [
        tensor(x.shape, "INT8", *x_quantization),
        tensor(w.shape, "INT8", w_scale, 0, buffer=1, axis=w_axis),
        tensor(bias.shape, "INT32", x_quantization[0] * w_scale, 0, buffer=2),
        tensor([1] * x.ndim, "INT8", *y_quantization),
    ]
    node = make(
        "Operator",
        inputs=[0, 1, 2],
        outputs=[3],
        builtinOptions=make(options, **fields),
        builtinOptionsType=getattr(schema.BuiltinOptions, options),
    )
    code = getattr(schema.BuiltinOperator, operator)
    model = make(
        "Model",
        version=3,
        operatorCodes=[make("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code, version=3)],
        subgraphs=[make("SubGraph", tensors=tensors, inputs=[0], outputs=[3], operators=[node])],
        buffers=[
            make("Buffer"),
            *(make("Buffer", data=np.frombuffer(each.tobytes(), np.uint8)) for each in (w, bias)),
        ],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = Interpreter(
        model_content=bytes(builder.Output()), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    return interpreter.get_tensor(3)


@pytest.mark.parametrize(("operator", "rounding"), [("CONV_2D", "double"), ("FULLY_CONNECTED", "float64")])
@pytest.mark.parametrize("kind", ["ties", "tensor", "channel"])
def test_litert(rng, operator, rounding, kind):
    a, b = (rng.integers(-12, 13, shape).astype(np.int8) for shape in [(M, K), (K, N)])
    bias, b_scale = rng.integers(-99, 99, N).astype(np.int32), scales(rng, kind)
    expected = run_litert(operator, a, b, bias, (0.75, -3), b_scale, (0.625, 5))
    stage = clgemm.Requantize(0.75 * b_scale.astype(np.float64) / 0.625, 5, rounding=rounding)
    assert_same(clgemm.gemmlowp(a, b, bias, a_zero_point=-3, output=stage), expected)
