"""The nodes that are not layers, as sessions of ONNX Runtime.

A model has dozens. So they share one arena of memory, and have no threads, which would spin against PoCL's.
"""

import copy
import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from onnx import (
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
    numpy_helper,
    parser,
    version_converter,
)

from clgemm.onnx._graph import (
    Graph,
    all_nodes,
    described,
    first_failing,
    reads,
    schema_of,
    set_items,
    subgraphs,
)

# Larger constants are fed, so that no session holds a copy.
_MOST_EMBEDDED_BYTES = 2**14
# Every supported ONNX Runtime knows these.
_IR_VERSION, _OPSET = 10, 21
# ONNX Runtime would log an error besides raising it.
_FATAL = 4
# The types that only ml_dtypes has, which ONNX Runtime takes and gives as bytes.
_NARROW = ("bfloat16", "float8", "float6", "float4", "int4", "int2")


def _is_narrow(type_name: str) -> bool:
    return any(name in type_name for name in _NARROW)


def _is_embedded(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.nbytes <= _MOST_EMBEDDED_BYTES


def _fed(graph: Graph, nodes: Sequence[NodeProto]) -> list[str]:
    made = {name for node in nodes for name in node.output}
    names = dict.fromkeys(name for node in nodes for name in reads(node))
    return [name for name in names if name not in made and not _is_embedded(graph.constants.get(name))]


def _type_of(graph: Graph, name: str, value: Any) -> TypeProto | None:
    """A variable tensor's shape is left open, since what a model declares of it is often wrong."""
    declared = graph.types.get(name, TypeProto())
    if declared.WhichOneof("value") not in (None, "tensor_type"):
        return declared
    if isinstance(value, list) and value and (element := _type_of(graph, "", value[0])):
        return helper.make_sequence_type_proto(element)
    is_array = isinstance(value, np.ndarray)
    if is_array and name in graph.constants:
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
    number = helper.np_dtype_to_tensor_dtype(value.dtype) if is_array else declared.tensor_type.elem_type
    return helper.make_tensor_type_proto(number, None) if number else None


def _without_bfloat16(graph: Graph, node: NodeProto) -> Iterator[NodeProto]:
    """ONNX Runtime has few kernels for bfloat16, so a node computes in float32 and then rounds."""

    def is_bfloat16(name: str) -> bool:
        known = _type_of(graph, name, graph.constants.get(name))
        return bool(known and known.tensor_type.elem_type == TensorProto.BFLOAT16)

    is_typed = all(graph.types.get(name, TypeProto()).tensor_type.elem_type for name in node.output if name)
    if (
        not any(map(is_bfloat16, node.input))
        or not is_typed
        or any(subgraphs(node))
        or node.op_type == "BitCast"
    ):
        yield node
        return
    wide = copy.deepcopy(node)
    for side, names in enumerate((wide.input, wide.output)):
        set_items(names, [f"{node.name}/{side}/{n}" if is_bfloat16(n) else n for n in names])
    for old, new in dict(zip(node.input, wide.input, strict=True)).items():
        yield from [helper.make_node("Cast", [old], [new], to=TensorProto.FLOAT)] * (old != new)
    yield wide
    for old, new in zip(node.output, wide.output, strict=True):
        yield from [helper.make_node("Cast", [new], [old], to=TensorProto.BFLOAT16)] * (old != new)


def open_session(source: bytes | str, options: Any = None) -> Any:
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL, 1
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=False)


@cache
def _register_arena() -> None:
    """Without one, page faults take most of a long sequence's time. The program may have its own already."""
    kinds = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    with suppress(Exception):
        onnxruntime.create_and_register_allocator(onnxruntime.OrtMemoryInfo("Cpu", *kinds), None)


def shrink_arena() -> None:
    """Free what is not in use, which only the end of a run can do."""
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    text = '<ir_version: 10, opset_import: ["": 21]> g () => (float y) {y = Constant<value_float = 0.0>()}'
    _unoptimized(parser.parse_model(text)).run(None, {}, options)


def _unoptimized(proto: ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    # Its rewrites change results: they move roundings, quantize float weights, and fuse near matches.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    _register_arena()
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False
    return open_session(proto.SerializeToString(), options)


def _open(graph: Graph, nodes: Sequence[NodeProto], outputs: Sequence[str], values: Mapping[str, Any]) -> Any:
    names = dict.fromkeys(name for node in nodes for name in reads(node))
    types = {name: _type_of(graph, name, values.get(name)) or TypeProto() for name in _fed(graph, nodes)}
    schemas = [schema for node in all_nodes(nodes) if (schema := schema_of(node, graph.opsets))]
    # It has no kernels for some recent operators, and expands them by their inputs' shapes.
    if any(schema.has_context_dependent_function and schema.since_version > _OPSET for schema in schemas):
        types |= {name: graph.types[name] for name in types if graph.rank(name) and name in graph.types}
    body = helper.make_graph(
        [each for node in nodes for each in _without_bfloat16(graph, node)],
        "clgemm",
        [helper.make_value_info(*each) for each in types.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [
            numpy_helper.from_array(graph.constants[n], n)
            for n in names
            if _is_embedded(graph.constants.get(n))
        ],
    )
    # onnx.helper writes a later opset than ONNX Runtime opens. An earlier one may have the same operators.
    version = max(
        [min(graph.opset, _OPSET), *(schema.since_version for schema in schemas if not schema.domain)]
    )
    opsets = [helper.make_opsetid(*each) for each in (graph.opsets | {"": version}).items()]
    proto = helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION)
    try:
        return _unoptimized(proto)
    except Exception:
        # It also gets the kernels for an operator's newest version late.
        if version > _OPSET:
            with suppress(Exception):
                return _unoptimized(version_converter.convert_version(proto, _OPSET))
        raise


def _checked_open(
    graph: Graph, nodes: Sequence[NodeProto], outputs: Sequence[str], values: Mapping[str, Any]
) -> Any:
    try:
        return _open(graph, nodes, outputs, values)
    except Exception as error:
        node = first_failing(nodes, lambda start: _open(graph, start, start[-1].output, values))
        raise ValueError(f"{described(node)} cannot run in ONNX Runtime: {error}") from error


def check(graph: Graph, nodes: Sequence[NodeProto]) -> None:
    """Refuse what ONNX Runtime cannot run, as far as the types of the nodes' inputs are known by now."""
    typed = {name for name in _fed(graph, nodes) if _type_of(graph, name, graph.constants.get(name))}
    typed.update(graph.constants)
    known = []
    for node in nodes:
        if typed.issuperset(reads(node)):
            typed.update(node.output)
            known.append(node)
    if known:
        _checked_open(graph, known, known[-1].output, graph.constants)


def _to_runtime(value: Any) -> Any:
    if not _is_narrow(value.dtype.name):
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.require(value, requirements="C"))
    tensor = numpy_helper.from_array(value)
    made = onnxruntime.OrtValue.ortvalue_from_shape_and_type(value.shape, tensor.data_type)
    ctypes.memmove(made.data_ptr(), tensor.raw_data, made.tensor_size_in_bytes())
    return made


def _from_runtime(value: Any) -> Any:
    if not _is_narrow(value.data_type()):
        return value.numpy().copy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(
        TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data)
    )


class Session:
    """Consecutive nodes. It opens on its first run, when the types of its inputs are certain."""

    def __init__(self, graph: Graph, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> None:
        self._graph, self._nodes = graph, nodes
        self.inputs, self.outputs = _fed(graph, nodes), list(outputs)
        self._session: Any = None
        self._has_narrow_types = False

    def __call__(self, values: Mapping[str, Any]) -> Sequence[Any]:
        if self._session is None:
            session = _checked_open(self._graph, self._nodes, self.outputs, values)
            ends = *session.get_inputs(), *session.get_outputs()
            self._has_narrow_types = any(_is_narrow(end.type) for end in ends)
            self._session = session
        try:
            if not self._has_narrow_types:
                return list(self._session.run(self.outputs, {name: values[name] for name in self.inputs}))
            feeds = {name: _to_runtime(values[name]) for name in self.inputs}
            return list(map(_from_runtime, self._session.run_with_ort_values(self.outputs, feeds)))
        except MemoryError:
            raise
        except Exception as error:
            named = (described(node) for node in self._nodes if f"Name:'{node.name}'" in str(error))
            raise ValueError(f"{next(named, 'ONNX Runtime')} failed: {error}") from error
