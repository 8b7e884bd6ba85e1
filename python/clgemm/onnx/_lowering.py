"""The nodes that stand for a quantized layer. They are what a quantized model runs, and what it saves."""

from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from clgemm.onnx import _nbits
from clgemm.onnx._float_layers import FloatLayer
from clgemm.onnx._graph import MICROSOFT, PRIVATE, Array
from clgemm.onnx._quantized import BYTES, suits_integers
from clgemm.onnx._writer import Writer
from clgemm.quant import QParams, QuantizedArray, calibrate, quantize

# Half of int32, which leaves the other half for the sums.
_LARGEST_BIAS = 2.0**30


def _with_room_for_bias(w: QuantizedArray, bias: Array, x: QParams, y: QParams) -> QuantizedArray:
    """Mend the scales that cannot express an int32 bias, which counts in steps of x's scale times w's.

    Those of columns near zero are too fine to reach it. Columns of zeros have a scale of 1, which is too
    coarse.
    """
    params = w.params
    least, is_dead = np.abs(bias) / x.scale / _LARGEST_BIAS, (w.values == params.zero_point).all(0)
    if params.axis is None:
        least, is_dead = least.max(), is_dead.all()
    scale = np.maximum(np.where(is_dead, y.scale / x.scale / 256, params.scale), least).astype(np.float32)
    if np.array_equal(scale, params.scale):
        return w
    return quantize(
        w.dequantize(), QParams(scale, params.zero_point, params.dtype, bits=params.bits, axis=params.axis)
    )


def _is_standard(params: QParams) -> bool:
    """Whether ONNX Runtime's DequantizeLinear takes these."""
    is_fp8 = params.dtype.name.startswith("float8") and not params.block
    return (params.dtype.kind in "iu" or is_fp8) and params.codebook is None and params.offset is None


class Lowering:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, writer: Writer, layer: FloatLayer, rounding: str, precedes_float_layer: bool) -> None:
        self._writer, self._layer, self._rounding = writer, layer, rounding
        self._precedes_float_layer = precedes_float_layer
        self._add, self._constant = writer.add, writer.constant
        # The one node that multiplies keeps the layer's name, and a convolution's attributes.
        window = layer.options if layer.is_convolution else {}
        self._main: dict[str, Any] = {"name": layer.node.name, **window}

    def replace(
        self, w: QuantizedArray, activations: str | None, extremes: tuple[Array, Array] | None
    ) -> None:
        """`extremes` are those of the input and the output, which static activations need."""
        layer, node = self._layer, self._layer.node
        self._writer.begin(node)
        dtype = helper.np_dtype_to_tensor_dtype(layer.stored.dtype)
        x = node.input[0]
        if dtype != TensorProto.FLOAT and not layer.is_embedding:
            x = self._add("Cast", x, to=TensorProto.FLOAT)
        if layer.options.get("transA") and (rank := layer.rank) > 1:
            x = self._add("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])
        divisor: Any = 1
        if w.input_scale is not None:
            divisor, w = w.input_scale, QuantizedArray(w.values, w.params)
            x = self._add("Div", x, self._constant(divisor, "input_scale"))
        if layer.is_embedding:
            y = self._embedding(node.input[1], w)
        elif extremes and activations == "static":
            y = self._static(x, w, calibrate(extremes[0] / divisor, "uint8"), calibrate(extremes[1], "uint8"))
        else:
            y = self._dynamic(x, w) if activations else self._weight_only(x, w)
        if dtype != TensorProto.FLOAT:
            y = self._add("Cast", y, to=dtype)
        if layer.addend:
            beta = self._constant(np.array(layer.options.get("beta", 1), layer.stored.dtype), "beta")
            self._add("Add", y, self._add("Mul", layer.addend, beta))
        self._writer.end(node)

    def _static(self, x: str, w: QuantizedArray, of_x: QParams, of_y: QParams) -> str:
        x_params, y_params = self._parameters(of_x, "x"), self._parameters(of_y, "y")
        x, bias = self._add("QuantizeLinear", x, *x_params), self._layer.bias
        if not suits_integers(w.params, 1):
            return self._weight_only(self._reals(x, *x_params), w)
        options = self._main | ({} if self._rounding == "even" else {"rounding": self._rounding})
        biases = []
        if bias is not None:
            w = _with_room_for_bias(w, bias, of_x, of_y)
            steps = np.rint(bias / (of_x.scale * w.params.scale).astype(np.float64))
            biases = [self._constant(steps.astype(np.int32), "bias")]
        if self._layer.is_convolution:
            w_names = self._bytes(w, self._layer.stored.shape)
            y = self._add("QLinearConv", x, *x_params, *w_names, *y_params, *biases, **options)
        elif biases:
            # No standard integer product has a bias, so the rows become the pixels of one image.
            k, n = w.shape
            x = self._add(
                "Transpose", self._add("Reshape", x, self._integers(1, -1, 1, k)), perm=[0, 3, 1, 2]
            )
            y = self._add(
                "QLinearConv", x, *x_params, *self._bytes(w, (n, k, 1, 1)), *y_params, *biases, **options
            )
            y = self._add("Reshape", self._add("Transpose", y, perm=[0, 2, 3, 1]), self._integers(-1, n))
        else:
            y = self._add("QLinearMatMul", x, *x_params, *self._bytes(w), *y_params, **options)
        if self._precedes_float_layer:
            return self._reals(y, *y_params)
        return self._add("DequantizeLinear", y, *y_params)

    def _dynamic(self, x: str, w: QuantizedArray) -> str:
        is_convolution, params = self._layer.is_convolution, w.params
        if params.block and self._is_nbits(params):
            return self._matmul_nbits(x, w, accuracy_level=4)
        x, x_scale, x_zero_point = self._writer.add_several("DynamicQuantizeLinear", [x], 3)
        # ONNX Runtime's ConvInteger takes one zero point.
        if not suits_integers(params, 1) or (is_convolution and np.ptp(params.zero_point.astype(int))):
            return self._weight_only(self._reals(x, x_scale, x_zero_point), w)
        values, scale, zero_point = self._bytes(w, self._layer.stored.shape if is_convolution else None)
        if is_convolution:
            scale = self._constant(self._by_channel(params.scale), "w_scale")
        operator = "ConvInteger" if is_convolution else "MatMulInteger"
        sums = self._add(operator, x, values, x_zero_point, zero_point, **self._main)
        floats = self._add("Cast", sums, to=TensorProto.FLOAT)
        return self._plus_bias(self._add("Mul", floats, self._add("Mul", x_scale, scale)))

    def _weight_only(self, x: str, w: QuantizedArray) -> str:
        layer = self._layer
        # Given DequantizeLinear and MatMul, ONNX Runtime makes a MatMulNBits of its own, which rounds x.
        if self._is_nbits(w.params):
            return self._matmul_nbits(x, w)
        if not layer.is_convolution:
            return self._plus_bias(self._add("MatMul", x, self._dequantized(w), **self._main))
        weights = self._add("Reshape", self._dequantized(w.T), self._integers(*layer.stored.shape))
        biases = [] if layer.bias is None else [self._constant(layer.bias, "bias")]
        return self._add("Conv", x, weights, *biases, **self._main)

    def _embedding(self, ids: str, w: QuantizedArray) -> str:
        """Its constants are those of a MatMulNBits, so that a tied output head shares them."""
        (codes, scales), sizes = _nbits.write_weights(w)
        table = self._add("Reshape", self._constant(codes, "w"), self._integers(len(codes), -1))
        options = {"bits": sizes["bits"], "block_size": sizes["block_size"], **self._main}
        y = self._add(
            "GatherBlockQuantized", table, ids, self._constant(scales, "w_scale"), domain=MICROSOFT, **options
        )
        if sizes["K"] % sizes["block_size"]:
            y = self._add("Slice", y, *map(self._integers, (0, sizes["K"], -1)))
        return y

    def _integers(self, *values: int) -> str:
        return self._constant(np.array(values, np.int64), "shape")

    def _by_channel(self, values: Array) -> Array:
        return values.reshape(-1, *[1] * (self._layer.stored.ndim - 2))

    def _reals(self, values: str, scale: str, zero_point: str) -> str:
        """DequantizeLinear, spelled out for a float product, which ONNX Runtime would otherwise make integer.

        It would quantize the weights of a skipped layer, and fail on those whose scales run along K.
        """
        values, zero_point = (self._add("Cast", name, to=TensorProto.FLOAT) for name in (values, zero_point))
        return self._add("Mul", self._add("Sub", values, zero_point), scale)

    def _is_nbits(self, params: QParams) -> bool:
        is_integer = params.dtype.kind in "iu" and _is_standard(params)
        return is_integer and not self._layer.is_convolution and _nbits.can_hold(params)

    def _matmul_nbits(self, x: str, w: QuantizedArray, **options: int) -> str:
        tensors, sizes = _nbits.write_weights(w)
        names = map(self._constant, tensors, ("w", "w_scale", "w_zero_point"))
        return self._plus_bias(
            self._add("MatMulNBits", x, *names, domain=MICROSOFT, **self._main, **sizes, **options)
        )

    def _plus_bias(self, y: str) -> str:
        bias = self._layer.bias
        return y if bias is None else self._add("Add", y, self._constant(self._by_channel(bias), "bias"))

    def _parameters(self, params: QParams, role: str) -> list[str]:
        return [
            self._constant(params.scale, f"{role}_scale"),
            self._constant(params.zero_point, f"{role}_zero_point"),
        ]

    def _bytes(self, w: QuantizedArray, shape: tuple[int, ...] | None = None) -> list[str]:
        """Add the values, scale and zero point of an integer operator's weights, as filters of `shape`."""
        values, zero_point = w.values, w.params.zero_point
        if not np.ptp(zero_point.astype(int)):
            zero_point = zero_point.flat[0]
        # Without VNNI, ONNX Runtime adds pairs of uint8 times int8 in 16 bits, which only 7-bit weights fit.
        if values.dtype == np.int8 and w.params.bits == 8:
            values, zero_point = (
                np.asarray(part).view(np.uint8) ^ np.uint8(128) for part in (values, zero_point)
            )
        if shape is None:
            zero_point = np.broadcast_to(zero_point, w.params.scale.shape)
        tensors = values if shape is None else values.T.reshape(shape), w.params.scale, zero_point
        return list(map(self._constant, tensors, ("w", "w_scale", "w_zero_point")))

    def _dequantized(self, w: QuantizedArray) -> str:
        params = w.params
        if not _is_standard(params):
            return self._add(
                "Dequantize", self._constant(w, "w"), domain=PRIVATE, layer=self._layer.node.name
            )
        dtype: Any = params.dtype
        if params.bits <= 4:
            dtype = ml_dtypes.int4 if params.dtype.kind == "i" else ml_dtypes.uint4
        tensors = [w.values.astype(dtype), params.scale]
        if params.zero_point.any():
            tensors.append(params.zero_point.astype(dtype))
        names = map(self._constant, tensors, ("w", "w_scale", "w_zero_point"))
        if params.block or np.dtype(dtype).name not in BYTES:
            self._writer.require_opset(21 if params.block or params.dtype.kind in "iu" else 19)
        elif params.axis is not None:
            self._writer.require_opset(13)
        return self._add("DequantizeLinear", *names, axis=params.axis, block_size=params.block or None)
