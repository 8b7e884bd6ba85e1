"""Running only the steps that some tensors need, and keeping each value only until its last use."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from clgemm import DeviceError
from clgemm.onnx._graph import Graph, described

Values = dict[str, Any]


class Step(NamedTuple):
    """What runs for `node`. With its neighbours fused in, it reads and writes other tensors than the node."""

    node: NodeProto
    inputs: Sequence[str]
    outputs: Sequence[str]
    run: Callable[[Values], Sequence[Any]]
    bypassed: Sequence[str] = ()
    """The tensors between the node and those outputs. If one is known, the step would ignore its value."""


class Schedule:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._steps: list[Step] = []
        self._makers: dict[str, list[int]] = {}

    def add(self, step: Step) -> None:
        """Steps come in the order of execution. A tensor is made by the first that can."""
        for name in step.outputs:
            self._makers.setdefault(name, []).append(len(self._steps))
        self._steps.append(step)

    def plan(self, known: Iterable[str], wanted: Iterable[str]) -> tuple[list[Step], set[str]]:
        """Return the steps that lead from `known` to `wanted`, and the inputs that they lack."""
        given, steps = frozenset(known), self._steps
        seen, pending, needed, lacking = set(given), list(wanted), set(), set()
        while pending:
            name = pending.pop()
            if name in seen or name in self._graph.constants:
                continue
            seen.add(name)
            if name in self._makers:
                maker = next(index for index in self._makers[name] if given.isdisjoint(steps[index].bypassed))
                needed.add(maker)
                pending += steps[maker].inputs
            else:
                lacking.add(name)
        return [steps[index] for index in sorted(needed)], lacking

    def walk(self, known: Mapping[str, Any], wanted: Iterable[str]) -> Iterator[tuple[Step, Values]]:
        """Yield each step when it has run, with its inputs, its outputs and all that later steps read."""
        steps, lacking = self.plan(known, wanted)
        if lacking:
            raise ValueError(f"the feeds lack the input {min(lacking)!r}")
        uses = Counter(name for step in steps for name in step.inputs)
        constants = self._graph.constants
        values = {**{name: constants[name] for name in uses if name in constants}, **known}
        for step in steps:
            values.update(_results(step, values))
            yield step, values
            uses.subtract(step.inputs)
            for name in (*step.inputs, *step.outputs):
                if not uses[name]:
                    values.pop(name, None)

    def evaluate(self, known: Mapping[str, Any], wanted: Sequence[str]) -> Values:
        results = {name: known.get(name, self._graph.constants.get(name)) for name in wanted}
        for step, values in self.walk(known, wanted):
            results.update((name, values[name]) for name in step.outputs if name in results)
        return results


def _results(step: Step, values: Values) -> Values:
    try:
        # Masks overflow to infinity on purpose, and ONNX has no warnings.
        with np.errstate(all="ignore"):
            results = step.run(values)
    except (MemoryError, DeviceError):
        raise
    except Exception as error:
        # The reference evaluator wraps a TypeError in another, which does not say what happened.
        cause = error.__cause__ if isinstance(error, TypeError) and error.__cause__ else error
        raise ValueError(f"{described(step.node)} failed: {cause}") from error
    return dict(zip(step.outputs, results, strict=True))
