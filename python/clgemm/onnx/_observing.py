"""What quantizing needs to know of each layer's inputs and outputs, from one pass over the samples."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from clgemm.onnx._feeds import checked_feeds
from clgemm.onnx._float_layers import FloatLayer
from clgemm.onnx._graph import Array, Graph
from clgemm.onnx._schedule import Schedule

# Outliers have stretched an 8-bit range too far if the median magnitude is below this many of its steps.
_FEWEST_STEPS = 2
# How many values of each sample that median is taken over.
_DRAWN = 256


class Spread:
    """A tensor's values by column, since some methods divide each of a product's inputs by its own number."""

    def __init__(self) -> None:
        self.extremes: Array = np.zeros((2, 1), np.float32)
        """The least and the greatest values, with 0 between them."""
        self._drawn: list[tuple[Array, Array]] = []

    def add(self, rows: Array, name: str) -> None:
        low, high = self.extremes
        widened = np.minimum(low, rows.min(0, initial=0)), np.maximum(high, rows.max(0, initial=0))
        self.extremes = np.array(widened, np.float32)
        if not np.isfinite(self.extremes).all():
            raise ValueError(
                f"{name} holds NaN or infinity, so it has no range; mend the sample, or skip the layer"
            )
        if rows.size:
            row, column = np.random.default_rng(len(self._drawn)).integers(rows.shape, size=(_DRAWN, 2)).T
            self._drawn.append((np.abs(rows[row, column].astype(np.float32)), column))

    def has_outliers(self, divisors: Array | None = None) -> bool:
        """Zeros do not count, since every range holds them exactly."""
        divisors = np.ones(self.extremes.shape[1]) if divisors is None else divisors
        sizes = [size for drawn, column in self._drawn for size in drawn / divisors[column] if size]
        return bool(sizes and np.median(sizes) < _FEWEST_STEPS * np.ptp(self.extremes / divisors) / 255)


@dataclass
class Observed:
    x: Spread = field(default_factory=Spread)
    y: Spread = field(default_factory=Spread)
    inputs: list[Array] = field(default_factory=list)


def observe(
    graph: Graph, schedule: Schedule, layers: list[FloatLayer], samples: Iterable[Any], keeps_inputs: bool
) -> dict[str, Observed] | None:
    """Return None if there are no samples."""
    if isinstance(samples, Mapping) or not isinstance(samples, Iterable):
        raise TypeError(
            f"quantize: samples must be a list or an iterator of feeds, not a {type(samples).__name__}"
        )
    by_output = {layer.node.output[0]: layer for layer in layers}
    seen = {layer.node.name: Observed() for layer in layers}
    number = None
    for number, sample in enumerate(samples):
        feeds = checked_feeds(graph, sample, f"quantize: sample {number}")
        for name, values in schedule.walk(feeds, by_output):
            layer, y = by_output[name], values[name]
            node, observed = layer.node, seen[layer.node.name]
            x = schedule.evaluate(values, [node.input[0]])[node.input[0]]
            if layer.addend:
                y = y - layer.options.get("beta", 1) * schedule.evaluate(values, [layer.addend])[layer.addend]
            rows = x.reshape(-1, 1) if layer.is_convolution else layer.rows(x)
            subject = f"of layer {node.name!r} on sample {number}"
            observed.x.add(rows.reshape(-1, rows.shape[-1]), f"quantize: the input {subject}")
            observed.y.add(y.reshape(-1, 1), f"quantize: the output {subject}")
            if keeps_inputs:
                # A feed may be a buffer that the iterator refills.
                observed.inputs.append(x if x.flags.writeable else x.copy())
    return None if number is None else seen
