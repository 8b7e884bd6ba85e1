"""What quantizing needs to know of each layer's inputs and outputs, from one pass over the samples."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from clgemm.onnx._feeds import checked_feeds
from clgemm.onnx._float_layers import FloatLayer
from clgemm.onnx._graph import Array, Graph
from clgemm.onnx._schedule import Schedule


@dataclass
class Observed:
    """The extremes are the least and the greatest values, with 0 between them."""

    x_extremes: Array
    """For each of a product's K inputs, since some methods divide each by its own number."""
    y_extremes: Array
    inputs: list[Array] = field(default_factory=list)


def _widened(extremes: Array, x: Array, axis: int | None, name: str) -> Array:
    low, high = (
        np.minimum(extremes[0], x.min(axis, initial=0)),
        np.maximum(extremes[1], x.max(axis, initial=0)),
    )
    widened = np.array([low, high], np.float32)
    if not np.isfinite(widened).all():
        raise ValueError(
            f"{name} holds NaN or infinity, so it has no range; mend the sample, or skip the layer"
        )
    return widened


def observe(
    graph: Graph, schedule: Schedule, layers: list[FloatLayer], samples: Iterable[Any], keeps_inputs: bool
) -> dict[str, Observed]:
    if isinstance(samples, Mapping) or not isinstance(samples, Iterable):
        raise TypeError(
            f"quantize: samples must be a list or an iterator of feeds, not a {type(samples).__name__}"
        )
    by_output = {layer.node.output[0]: layer for layer in layers}
    seen = {layer.node.name: Observed(np.zeros(2), np.zeros(2)) for layer in layers}
    number = None
    for number, sample in enumerate(samples):
        feeds = checked_feeds(graph, sample, f"quantize: sample {number}")
        for step, values in schedule.walk(feeds, by_output):
            if not (layer := by_output.get(step.outputs[0])):
                continue
            node, observed = layer.node, seen[layer.node.name]
            y = values[node.output[0]]
            x = schedule.evaluate(values, [node.input[0]])[node.input[0]]
            if layer.addend:
                y = y - layer.options.get("beta", 1) * schedule.evaluate(values, [layer.addend])[layer.addend]
            rows = x.reshape(-1, 1) if layer.is_convolution else layer.rows(x)
            subject = f"of layer {node.name!r} on sample {number}"
            observed.x_extremes = _widened(
                observed.x_extremes, rows.reshape(-1, rows.shape[-1]), 0, f"quantize: the input {subject}"
            )
            observed.y_extremes = _widened(observed.y_extremes, y, None, f"quantize: the output {subject}")
            if keeps_inputs:
                # A feed may be a buffer that the iterator refills.
                observed.inputs.append(x if x.flags.writeable else x.copy())
    if number is None:
        raise ValueError(
            "quantize: samples is empty, but this scheme needs some; was the iterator used already?"
        )
    return seen
