"""What test_typing.py gives to the checkers. Each must refuse just the lines that end in "# wrong"."""

from typing import Any

import numpy as np
import pyopencl.array
from numpy.typing import NDArray
from typing_extensions import assert_type

import clgemm
from clgemm import DeviceArray, quant
from clgemm.typing import Precision

Host = NDArray[Any]


def products(x: NDArray[np.float32], d: DeviceArray, shared: pyopencl.array.Array, level: Precision) -> None:
    packed = clgemm.prepare(x, precision=level)
    assert_type(clgemm.gemm(x, d, 1.0, alpha=2, activation="relu", precision="fast", device="gpu"), Host)
    assert_type(clgemm.gemm(d, packed, activation=clgemm.Activation("tanh", scale=2)), DeviceArray)
    assert_type(clgemm.gemm(shared, [[1.0]], out_dtype="float32"), DeviceArray)
    assert_type(clgemm.gemm(x, x, out=d), DeviceArray)
    assert_type(clgemm.gemm(d, d, out=x), NDArray[np.float32])
    assert_type(clgemm.gemmlowp(d, x, overflow="wrap", output=clgemm.Requantize(0.5)), DeviceArray)
    assert_type(clgemm.requantize([1], clgemm.FixedPoint(*clgemm.quantize_multiplier(0.5))), Host)
    assert_type(clgemm.matmul(d, packed), DeviceArray)
    assert_type(clgemm.matmul(d, x, dtype=np.float64), Host)
    assert_type(clgemm.topk(d, np.int64(3), largest=False).indices, DeviceArray)
    values, _ = clgemm.topk(x, 3)
    assert_type(values, Host)
    op = clgemm.Gemm(clgemm.TensorInfo((2, 2), "float32"), packed, precision="high")
    assert_type(op(d, packed), DeviceArray)
    assert_type(clgemm.TopK(x, 2)(x).values, Host)
    clgemm.gemm(x, x, precision="hgih")  # wrong
    clgemm.gemm(x, x, activation="rleu")  # wrong
    clgemm.gemm(x, x, alhpa=2)  # wrong
    clgemm.gemm(x, x).numpy()  # wrong
    clgemm.gemm(d, d).tolist()  # wrong
    clgemm.gemm(x, x, out=[1.0])  # wrong
    clgemm.gemmlowp(x, x, overflow="warp")  # wrong
    clgemm.matmul(d, x).numpy()  # wrong
    clgemm.topk(x, 2.5)  # wrong
    clgemm.topk(d, 2).values.nmupy()  # wrong
    clgemm.Gemm(x, x, precison="high")  # wrong
    clgemm.GemmLowp.validate(x, x, overflow="warp")  # wrong
    op(x, packed).numpy()  # wrong
    clgemm.prepare(x, precision="low")  # wrong
    clgemm.Activation("elu", slope=1)  # wrong
    clgemm.FixedPoint(1, 1, rounding="even")  # wrong
    clgemm.Kernel("naive")  # wrong
    clgemm.kernels("gemn", "float32")  # wrong


def arrays(x: Host, d: DeviceArray, packed: clgemm.Packed, optional: Host | None) -> None:
    assert_type(d[0, ::-1, None, ...].mT.transpose(1, 0).astype("float16").copy() @ packed, DeviceArray)
    assert_type(d @ x, Host)
    assert_type(packed @ d, DeviceArray)
    assert_type(clgemm.from_pyopencl(d.to_pyopencl()), DeviceArray)
    assert_type(len(d) + d.size + float(d), float)
    (x @ d).sum()
    (d == 0).all()
    np.asarray(d).sum()
    np.from_dlpack(d, device="cpu").sum()
    clgemm.gemm(x, x, out=optional).sum()
    d @= d
    d[[0, 1]]  # wrong
    d.tranpose()  # wrong
    clgemm.to_device(d + d)  # wrong
    clgemm.from_pyopencl(x)  # wrong


def layers(x: Host, d: DeviceArray, unknown: quant.QuantizedArray) -> None:
    w = quant.quantize(x, format="q4_0", axis=0, method="awq", inputs=[x, d])
    statistics = quant.Statistics(4)
    statistics.add(x, d)
    assert_type(statistics.loss(x, quant.quantize(x, method=("awq", "gptq"), inputs=statistics)), float)
    params = quant.calibrate([x, x], "uint8", method="mse")
    assert_type(w.T.values, Host)
    assert_type(quant.quantize(d, params).dequantize(), DeviceArray)
    assert_type(quant.QuantizedArray(d, params).values, DeviceArray)
    assert_type(quant.linear(x, w, quantize_x="int8", activation="gelu"), Host)
    assert_type(quant.linear(quant.quantize(d), unknown, x), DeviceArray)
    assert_type(quant.linear(w, w, output=params, rounding="double").dequantize(), Host)
    assert_type(quant.linear(x, quant.load("model.gguf")["up.weight"].T, out=d), DeviceArray)
    assert_type(quant.compare(x, w).sqnr_db, float)
    quant.compare(x, {name: quant.quantize(x, format=name, axis=0) for name in quant.formats()}).plot()
    quant.linear(unknown, unknown)
    unknown.dequantize()
    quant.quantize(x, format="q4")  # wrong
    quant.quantize(x, symetric=True)  # wrong
    quant.quantize(x).dequantize().numpy()  # wrong
    quant.calibrate(x, method="gptq")  # wrong
    quant.linear(x, x)  # wrong
    quant.linear(x, w, quantize_x="int5")  # wrong
    quant.linear(x, w).dequantize()  # wrong
    quant.linear(x, w, output=params).sum()  # wrong
    quant.linear(x, w, output=params, out=x)  # wrong
    quant.compare(x, w).plot("value")  # wrong
    clgemm.gemm(x, w)  # wrong


def convolutions(x: Host, d: DeviceArray, w: quant.QuantizedArray, params: quant.QParams) -> None:
    filters = clgemm.PackedFilters(d, layout="NHWC")
    assert_type(clgemm.conv2d(x, filters, d, stride=(1, 2), padding="same", layout="NHWC"), Host)
    assert_type(clgemm.conv2d(d, x, padding=[1, 0, 1, 0], activation="relu", precision="fast"), DeviceArray)
    assert_type(clgemm.conv2d(x, x, out=d), DeviceArray)
    assert_type(quant.conv2d(quant.quantize(d), w, groups=2, output="int32"), DeviceArray)
    assert_type(quant.conv2d(x, w, output=params, rounding="double").dequantize(), Host)
    clgemm.conv2d(x, x, layout="nhwc")  # wrong
    clgemm.conv2d(x, x, padding="full")  # wrong
    clgemm.conv2d(x, x, strides=2)  # wrong
    clgemm.conv2d(x, x).numpy()  # wrong
    clgemm.PackedFilters(x, precision="low")  # wrong
    quant.conv2d(x, x)  # wrong
    quant.conv2d(x, w, output="int8")  # wrong
    quant.conv2d(x, w, output=params).sum()  # wrong


def searches(x: Host, d: DeviceArray, w: quant.QuantizedArray) -> None:
    index = clgemm.Index(w, "cosine", device="cpu")
    index.add(d)
    assert_type(index.search(x, 3).indices, Host)
    assert_type(index.search(d, len(index)).values, DeviceArray)
    clgemm.Index(x, "euclidean")  # wrong
    index.search(x, 3).values.numpy()  # wrong


def models(x: Host, d: DeviceArray) -> None:
    model = clgemm.onnx.Model("model.onnx", device="cpu")
    q = model.quantize([{"x": x}, {"x": d}], weights={"bits": 4}, activations=None, rounding="double")
    assert_type(q.run({"x": x})["y"], Host)
    model.sensitivity(q, {"x": x}).plot()
    model.quantize([], activations="dyanmic")  # wrong
    model.quantize([], rounding="up")  # wrong
    print(model.layer)  # wrong
