"""Which nodes run on clgemm, and the schedule of a whole graph."""

from onnx import NodeProto

from clgemm import Device, DeviceError
from clgemm.onnx import _convolutions, _embeddings, _products
from clgemm.onnx._graph import MICROSOFT, PRIVATE, Graph, described, reads
from clgemm.onnx._operands import Operands, layer_step
from clgemm.onnx._schedule import Schedule, Step
from clgemm.quant import QuantizedArray

# Each gives the steps of a node: one for its own output, then any that are fused with what follows it.
# A node that gets none is no layer.
_LAYERS = {
    ("", "MatMul"): _products.float_product,
    ("", "Gemm"): _products.float_product,
    ("", "MatMulInteger"): _products.matmul_integer,
    ("", "QLinearMatMul"): _products.qlinear_matmul,
    (MICROSOFT, "QGemm"): _products.qgemm,
    (MICROSOFT, "MatMulNBits"): _products.matmul_nbits,
    ("", "Conv"): _convolutions.float_convolution,
    ("", "ConvInteger"): _convolutions.conv_integer,
    ("", "QLinearConv"): _convolutions.qlinear_conv,
    ("", "Gather"): _embeddings.gather,
    (MICROSOFT, "GatherBlockQuantized"): _embeddings.gather_block_quantized,
}


def _other_step(operands: Operands, node: NodeProto) -> Step:
    if node.domain == PRIVATE:
        return layer_step(node, node.output[0], QuantizedArray.dequantize, operands.tensor(node.input[0]))
    return Step(node, reads(node), list(filter(None, node.output)))


def schedule_of(graph: Graph, device: Device) -> tuple[Schedule, list[NodeProto]]:
    """Return the schedule, and the nodes that are layers."""
    schedule, layers = Schedule(graph), []
    operands = Operands(graph, schedule, device)
    for node in graph.nodes:
        try:
            build = _LAYERS.get((node.domain, node.op_type))
            steps = build(operands, node) if build else []
            layers += [node] * bool(steps)
            for step in steps or [_other_step(operands, node)]:
                schedule.planner.add(step)
        except (MemoryError, DeviceError):
            raise
        except Exception as error:
            raise ValueError(f"Model: {described(node)} cannot run: {error}") from error
    return schedule, layers
