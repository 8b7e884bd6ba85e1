"""The operators that ONNX Runtime's quantizer puts between layers, as standard ones."""

from collections.abc import Iterable, Iterator

from onnx import GraphProto, NodeProto, helper

from clgemm.onnx._graph import MICROSOFT, all_nodes, attributes, set_items, take_name

_QLINEAR = {
    f"QLinear{name}": name
    for name in (
        "Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid", "Softmax", "Where"
    )
}  # fmt: skip


def use_standard_quantizers(nodes: Iterable[NodeProto]) -> None:
    """ONNX Runtime's own QuantizeLinear serves opsets that lacked 4 or 16 bits, so upgrade those first."""
    for node in all_nodes(nodes):
        if node.domain == MICROSOFT and node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            node.domain = ""


def _in_floats(node: NodeProto, opset: int, taken: set[str]) -> Iterator[NodeProto]:
    """Yield the float operator between DequantizeLinear and QuantizeLinear, or else the node itself."""
    op_type = _QLINEAR.get(node.op_type) if node.domain == MICROSOFT else None
    options, names = attributes(node) if op_type else {}, list(node.input)
    if op_type == "Concat":
        names = names[2:] + names[:2]
    operands = [names.pop(0)] if op_type == "Where" and names else []
    # Each input is three names, and the output's scale and zero point follow. That gives its type.
    is_complete = len(names) % 3 == 2 and names[-1]
    # Opset 13 changed the meaning of Softmax's axis.
    means_the_same = not options.pop("channels_last", 0) and (options.pop("opset", opset) < 13) == (
        opset < 13
    )
    if not (op_type and is_complete and means_the_same):
        yield node
        return
    stem = f"{node.name}/float"
    for start in range(0, len(names) - 2, 3):
        operands.append(take_name(stem, taken))
        yield helper.make_node("DequantizeLinear", names[start : start + 3], operands[-1:])
    result = take_name(stem, taken)
    yield helper.make_node(op_type, operands, [result], node.name, **options)
    yield helper.make_node("QuantizeLinear", [result, *names[-2:]], node.output)


def expand_qlinear_operators(graph: GraphProto, opset: int, constants: Iterable[str]) -> None:
    taken = {*constants, *(value.name for value in graph.input)}
    taken.update(name for node in all_nodes(graph.node) for name in node.output)
    set_items(graph.node, [each for node in graph.node for each in _in_floats(node, opset, taken)])
