"""Raising a model's opset, for operators that its own lacks, without changing what it means."""

from collections.abc import Iterator, Sequence

from onnx import GraphProto, ModelProto, NodeProto, helper, version_converter

from clgemm.onnx._graph import (
    ORIGINAL_OPSET,
    all_nodes,
    attributes,
    described,
    first_failing,
    set_items,
    subgraphs,
)

_SHRUNK = "/shrunk"


def _portable(node: NodeProto, old: int, new: int) -> Iterator[NodeProto]:
    """Yield nodes of the old opset that mean the same as `node`, and that the converter gets right."""
    make, options = helper.make_node, attributes(node)
    op_type = "" if node.domain else node.op_type
    if op_type == "Scan" and old < 9 <= new:
        raise ValueError(f"{described(node)} cannot be converted from opset {old}, where it has a batch axis")
    if op_type == "Hardmax" and old < 13 <= new:
        (x,), (y,) = node.input, node.output
        yield make("Flatten", [x], [f"{y}/rows"], axis=options.get("axis", 1))
        yield make("Hardmax", [f"{y}/rows"], [f"{y}/flat"], node.name, axis=1)
        yield make("Shape", [x], [f"{y}/shape"])
        yield make("Reshape", [f"{y}/flat", f"{y}/shape"], [y])
    elif op_type == "Resize" and old < 11 <= new and options.get("mode", "nearest") == "nearest":
        # It rounds coordinates up along the axes that shrink, and down along those that grow.
        (x, scales), (y,) = node.input, node.output
        yield make("Clip", [scales], [f"{y}/down"], max=1.0)
        yield make("Resize", [x, f"{y}/down"], [y + _SHRUNK])
        yield make("Clip", [scales], [f"{y}/up"], min=1.0)
        yield make("Resize", [y + _SHRUNK, f"{y}/up"], [y], node.name)
    else:
        yield node


def _make_portable(graph: GraphProto, old: int, new: int) -> None:
    for node in graph.node:
        for body in subgraphs(node):
            _make_portable(body, old, new)
    set_items(graph.node, [each for node in graph.node for each in _portable(node, old, new)])


def _keep_coordinates(resize: NodeProto) -> None:
    """Opset 11 gave Resize other defaults than its old behaviour."""
    options = attributes(resize) | {
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "ceil" if resize.output[0].endswith(_SHRUNK) else "floor",
    }
    set_items(resize.attribute, [helper.make_attribute(*each) for each in options.items()])


def convert(proto: ModelProto, old: int, new: int) -> None:
    def convert_only(nodes: Sequence[NodeProto]) -> None:
        start = helper.make_graph(nodes, "start", proto.graph.input, [], proto.graph.initializer)
        version_converter.convert_version(helper.make_model(start, opset_imports=proto.opset_import), new)

    _make_portable(proto.graph, old, new)
    try:
        converted = version_converter.convert_version(proto, new)
    except Exception as error:
        subject = described(first_failing(list(proto.graph.node), convert_only))
        raise ValueError(f"{subject} cannot be converted from opset {old} to {new}: {error}") from error
    for field in ("node", "initializer"):
        set_items(getattr(proto.graph, field), list(getattr(converted.graph, field)))
    set_items(proto.opset_import, list(converted.opset_import))
    helper.set_model_props(proto, {ORIGINAL_OPSET: str(old)} | {p.key: p.value for p in proto.metadata_props})
    for node in all_nodes(proto.graph.node):
        if (node.domain, node.op_type) == ("", "Resize") and old < 11 <= new:
            _keep_coordinates(node)
