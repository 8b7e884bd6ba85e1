"""The one public class."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from onnx import ModelProto, NodeProto

from clgemm import Device, _core, _pickling, quant
from clgemm.onnx import _loading, _saving, _sessions
from clgemm.onnx._feeds import checked_feeds
from clgemm.onnx._float_layers import is_quantized
from clgemm.onnx._graph import Array, Graph, reads
from clgemm.onnx._layers import schedule_of
from clgemm.onnx._quantizing import quantized_graph
from clgemm.onnx._schedule import Values
from clgemm.quant import LayerReports, Report
from clgemm.quant._left_in_float import LeftInFloat
from clgemm.typing import AnyArray, DeviceLike, Rounding

Feeds = Mapping[str, AnyArray]


def _owned(value: Any) -> Any:
    """Feeds and constants are read-only, and layers that share a launch give strided parts of its result."""
    return np.require(value, requirements=["C", "W"]) if isinstance(value, np.ndarray) else value


class Model:
    """An ONNX model whose products, convolutions and embeddings, its `layers`, run on clgemm.

    It is immutable. The other nodes run on the host, in ONNX Runtime. What neither can run is a ValueError.

    >>> import onnx
    >>> model = Model(onnx.parser.parse_model('''
    ...     <opset_import: ["": 21]>
    ...     network (float[rows, 2] x) => (float[rows, 1] y) <float[2, 1] w = {127, 0.25}> {y = MatMul(x, w)}
    ... '''))
    >>> feeds = {"x": np.float32([[1, 4]])}
    >>> q = model.quantize([feeds], activations=None)
    >>> model.run(feeds)["y"].item(), q.run(feeds)["y"].item()
    (128.0, 127.0)
    >>> model.compare(q, feeds)["y"].max_error, model.sensitivity(q, feeds)["y"].max_error
    (1.0, 1.0)
    >>> q.save("int8.onnx")
    """

    def __init__(
        self, path_or_proto: str | os.PathLike[str] | ModelProto, *, device: DeviceLike | None = None
    ) -> None:
        opened = _core.open_device(device)
        self._build(_loading.load(path_or_proto), opened, {})
        layers = set(self.layers)
        _sessions.check(self._graph, [node for node in self._graph.nodes if node.name not in layers])

    def _build(self, graph: Graph, device: Device, left_in_float: Mapping[str, str]) -> Model:
        self._graph, self._device, self._left_in_float = graph, device, LeftInFloat(left_in_float)
        self._schedule, self._layers = schedule_of(graph, device)
        weakref.finalize(self, _sessions.shrink_arena).atexit = False
        return self

    @property
    def left_in_float(self) -> LeftInFloat:
        """What quantize() left in float when it made this model, and why."""
        return self._left_in_float

    @property
    def layers(self) -> list[str]:
        """The names of the nodes that clgemm runs, in order. A node without one goes by its first output."""
        return [node.name for node in self._layers]

    def run(self, feeds: Feeds, outputs: Iterable[str] | None = None) -> dict[str, Array]:
        """Return the model's outputs, or the tensors that `outputs` names, which may be inner ones."""
        names = (
            self._graph.outputs if outputs is None else [outputs] if isinstance(outputs, str) else [*outputs]
        )
        for name in names:
            if name not in self._graph:
                made = [node.output[0] for node in self._graph.nodes if node.name == name]
                hint = f"that node writes {made[0]!r}" if made else f"its outputs are {self._graph.outputs}"
                raise ValueError(f"run: the model has no tensor {name!r}; {hint}")
        results = self._schedule.evaluate(checked_feeds(self._graph, feeds, "run: feeds"), names)
        return {name: _owned(value) for name, value in results.items()}

    def quantize(
        self,
        samples: Iterable[Feeds],
        *,
        weights: Mapping[str, Any] | None = None,
        activations: Literal["static", "dynamic"] | None = "static",
        skip: Iterable[str] = (),
        rounding: Rounding = "even",
    ) -> Model:
        """Return a model whose float layers with constant weights are quantized, except those in `skip`.

        `weights` holds options of quant.quantize(), for weights seen as (K, N); by default, symmetric int8
        per column. `activations` is "static", with ranges from `samples`; "dynamic", with ranges from each
        run; or None, for floats. `rounding` is that of integer-only layers. The result's `left_in_float` says
        what stayed as it was, and why.
        """
        graph, left = quantized_graph(
            self._graph, self._schedule, self._layers, samples, weights, activations, skip, rounding
        )
        earlier = (node.name for node in self._layers if is_quantized(self._graph, node))
        kept = {name: self._left_in_float[name] for name in earlier if name in self._left_in_float}
        return Model.__new__(Model)._build(graph, self._device, kept | left)

    def compare(self, q: Model, feeds: Feeds) -> LayerReports:
        """Measure each layer's output in `q` against that in this model. Errors add up along the way."""
        layers = self._layers_in(q, "compare")
        names = [node.output[0] for node in layers]
        noise = self._noise(checked_feeds(self._graph, feeds, "compare: feeds"))
        expected, actual = (
            model._schedule.evaluate(checked_feeds(model._graph, feeds, "compare: feeds") | noise, names)
            for model in (self, q)
        )
        reports: dict[str, Report] = {}
        for node, name in zip(layers, names, strict=True):
            axis = 1 if "Conv" in node.op_type else None
            reports |= quant.compare(
                {node.name: expected.pop(name)}, {node.name: actual.pop(name)}, axis=axis
            )
        return LayerReports(reports)

    def sensitivity(self, q: Model, feeds: Feeds) -> LayerReports:
        """Measure this model's first output with one layer taken from `q`, for each that `q` changed."""
        layers = self._layers_in(q, "sensitivity")
        changed = {node.output[0]: node for node in layers if q._graph.makers.get(node.output[0]) != node}
        known, first = checked_feeds(self._graph, feeds, "sensitivity: feeds"), self._graph.outputs[0]
        known |= self._noise(known)
        expected = self._schedule.evaluate(known, [first])[first]
        reports: dict[str, Report] = {}
        for name, values in self._schedule.walk(known, [first, *changed]):
            if node := changed.get(name):
                so_far = known | values
                replaced = q._schedule.evaluate(self._schedule.evaluate(so_far, self._fed(node, q)), [name])
                actual = self._schedule.evaluate(so_far | replaced, [first])[first]
                reports |= quant.compare({node.name: expected}, {node.name: actual})
        return LayerReports(reports)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for ONNX Runtime, or raise ValueError. A failure leaves the old file."""
        _saving.save(self._graph, path)

    def _noise(self, feeds: Values) -> Values:
        """Draw the random tensors once, so that runs differ only by what was quantized."""
        names = [node.output[0] for node in self._graph.nodes if node.op_type.startswith("Random")]
        return self._schedule.evaluate(feeds, names)

    def _layers_in(self, q: Model, caller: str) -> list[NodeProto]:
        """Layers are matched by the names of their outputs, which quantizers tend to keep."""
        if not isinstance(q, Model):
            raise TypeError(f"{caller}: q must be a Model, as from quantize(), not a {type(q).__name__}")
        layers = [node for node in self._layers if node.output[0] in q._graph]
        if self._layers and not layers:
            raise ValueError(
                f"{caller}: q has none of this model's layers, such as {self._layers[0].output[0]!r}"
            )
        return layers

    def _fed(self, node: NodeProto, q: Model) -> list[str]:
        """Return the inputs of a layer that are no constants, which must be all that `q` needs for it."""
        names = [name for name in reads(node) if not self._graph.is_constant(name)]
        if q._schedule.planner.plan(names, node.output[:1])[1]:
            raise ValueError(
                f"sensitivity: q does not compute layer {node.name!r} from {names}, as this model does"
            )
        return names

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"proto": self._graph.proto.SerializeToString(), "constants": self._graph.constants}
        return _pickling.reduce("onnx.Model", state | {"left_in_float": dict(self._left_in_float)})

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Model:
        graph = Graph(ModelProto.FromString(state["proto"]), state["constants"])
        return cls.__new__(cls)._build(graph, _core.default_device(), state.get("left_in_float", {}))

    def __repr__(self) -> str:
        graph = self._graph
        return (
            f"<clgemm.onnx.Model {list(graph.inputs)} -> {graph.outputs}, "
            f"{len(self._layers)} layers among {len(graph.nodes)} nodes, on {self._device.name}>"
        )
